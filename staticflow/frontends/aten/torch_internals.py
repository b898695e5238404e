"""Every private interface of PyTorch that staticflow uses. A new release is checked against this.

Nothing else in the package imports a private module of torch's, or reads a private attribute.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload as OpOverload
from torch.utils import _pytree as pytree  # noqa: F401
from torch.utils._python_dispatch import TorchDispatchMode

# Ops


def schema_of(op: OpOverload) -> Any:
    return op._schema


def overload_name(op: OpOverload) -> str:
    name: str = op._overloadname
    return name


def is_composite(op: OpOverload) -> bool:
    """Whether PyTorch defines it by other ops, and differentiates those."""
    return bool(op._can_decompose())


def decompositions_of(op: OpOverload) -> list[Callable[..., Any]]:
    """Return PyTorch's ways to write `op` as other ops. Each may return NotImplemented."""
    ways = [
        op.decompose if is_composite(op) else None,
        decomposition_table.get(op),
        getattr(op, "impl_aten", None),
    ]
    return [way for way in ways if way]


# Modes and tensor subclasses

without_functions = torch._C.DisableTorchFunction
without_subclass_functions = torch._C.DisableTorchFunctionSubclass
without_dispatch = torch._C._DisableTorchDispatch
below_autograd = torch._C._AutoDispatchBelowADInplaceOrView
NO_TORCH_FUNCTION = torch._C._disabled_torch_function_impl


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Dynamo never traces a capture, and its guard slows every op.


def wrapper_like(subclass: type, model: torch.Tensor) -> torch.Tensor:
    """Return an instance of `subclass` with the layout of `model`, and no memory."""
    return torch.Tensor._make_wrapper_subclass(
        subclass, model.shape, model.stride(), model.storage_offset(), dtype=model.dtype
    )


SWITCHES_FOR_CAPTURE: list[tuple[object, str, object]] = [
    # Libraries skip their checks of values when they are told that this is an export.
    (torch.compiler, "_is_compiling_flag", True),
    (torch.compiler, "_is_exporting_flag", True),
    (torch.distributions.Distribution, "_validate_args", False),
    # It compares the mask with a causal one, only to give attention a hint.
    (torch.nn.modules.transformer, "_detect_is_causal_mask", lambda _, hint, size: bool(hint)),
]
"""Attributes, each with its owner and the value that it has during a capture."""

# Autograd

FUNCTION_BASE = torch.autograd.function._SingleLevelFunction
"""The class whose `apply` every `autograd.Function` ends in."""


def apply_in_torch(function: type, *args: Any) -> Any:
    return vars(torch._C._FunctionBase)["apply"].__get__(None, function)(*args)


# Modules and optimizers


def own_buffers(module: torch.nn.Module) -> dict[str, Any]:
    """Return the dict itself, in which an assignment to a buffer lands."""
    buffers: dict[str, Any] = module._buffers
    return buffers


def forward_pre_hooks(module: torch.nn.Module) -> dict[int, Any]:
    hooks: dict[int, Any] = module._forward_pre_hooks
    return hooks


def note_step(optimizer: torch.optim.Optimizer) -> None:
    """Keep a scheduler from warning that no `step()` came before its own."""
    optimizer._opt_called = True


# Storages


def use_count(storage: torch.UntypedStorage) -> int:
    return int(torch._C._storage_Use_Count(storage._cdata))


def lazy_clone(tensor: torch.Tensor) -> torch.Tensor:
    """Return a copy that shares the memory until either is written."""
    return tensor._lazy_clone()


def shares_storage(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(first, second))
