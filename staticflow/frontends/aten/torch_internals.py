"""Every private interface of PyTorch that staticflow uses. A new release is checked against this.

Nothing else in the package imports a private module of torch's, or reads a private attribute.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table
from torch._library.custom_ops import OPDEFS
from torch._ops import OpOverload as OpOverload
from torch._ops import OpOverloadPacket
from torch.autograd.function import FunctionMeta
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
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


def _call_scripted(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    """In an export, TorchScript would call the module's Python source, and get that wrong."""
    was_exporting, torch.compiler._is_exporting_flag = torch.compiler.is_exporting(), False
    try:
        return torch.nn.Module.__call__(module, *args, **kwargs)
    finally:
        torch.compiler._is_exporting_flag = was_exporting


SWITCHES_FOR_CAPTURE: list[tuple[object, str, object]] = [
    # Libraries skip their checks of values when they are told that this is an export.
    (torch.compiler, "_is_compiling_flag", True),
    (torch.compiler, "_is_exporting_flag", True),
    (torch.jit.ScriptModule, "__call__", _call_scripted),
    (torch.distributions.Distribution, "_validate_args", False),
    # It compares the mask with a causal one, only to give attention a hint.
    (torch.nn.modules.transformer, "_detect_is_causal_mask", lambda _, hint, size: bool(hint)),
]
"""Attributes, each with its owner and the value that it has during a capture."""


def load_dynamo() -> None:
    """Meta kernels import it, and it would remember what capture puts in place of functions."""
    import torch._dynamo  # noqa: F401


CHECK_OF_ALL = torch, "_check_tensor_all_with"
"""The function in which `torch._check_tensor_all` ends."""
ASSERT = torch._assert


class LibraryOp(NamedTuple):
    """The Python functions of a `torch.library.custom_op`."""

    forward: Callable[..., Any]
    setup_context: Callable[..., Any] | None
    backward: Callable[..., Any] | None


def library_op(op: OpOverload) -> LibraryOp | None:
    definition = OPDEFS.get(schema_of(op).name)
    if definition is None:
        return None
    forward = definition._backend_fns.get("cpu", definition._init_fn)
    return LibraryOp(forward, definition._setup_context_fn, definition._backward_fn)


def overload_called(function: object) -> OpOverload | None:
    """Return the op that this is, or the only overload of the packet that it is."""
    if isinstance(function, OpOverloadPacket) and function.overloads() == ["default"]:
        return function.default
    return function if isinstance(function, OpOverload) else None


# Autograd

StandIn = Callable[[Any, tuple[Any, ...]], Any]
"""Takes a subclass of `autograd.Function`, and the arguments of its `apply`."""


def rerouted_apply(stand_in: StandIn, is_wanted: Callable[[], bool]) -> tuple[type, str, Any]:
    """Return the attribute to replace, so that every `Function.apply` ends in `stand_in`.

    That includes one that was bound long before, as in `gelu = Gelu.apply`.
    """
    if torch.__version__ >= "2.14":
        return FunctionMeta, "__getattribute__", _watching_native_apply(stand_in, is_wanted)

    def apply(function: Any, *args: Any) -> Any:
        if is_wanted():
            return stand_in(function, args)
        return vars(torch._C._FunctionBase)["apply"].__get__(None, function)(*args)

    return torch.autograd.function._SingleLevelFunction, "apply", classmethod(apply)


def _watching_native_apply(stand_in: StandIn, is_wanted: Callable[[], bool]) -> Any:
    """An `apply` in C++ reads `_backward_cls`, turns gradients off, and then reads `forward`."""
    grad_modes: dict[type, bool] = {}

    def attribute(function: Any, name: str) -> Any:
        found = type.__getattribute__(function, name)
        if name == "_backward_cls" and is_wanted():
            grad_modes[function] = torch.is_grad_enabled()
        if name != "forward" or not is_wanted() or function not in grad_modes:
            return found
        had_grad = grad_modes.pop(function)
        takes_context = function.setup_context is torch.autograd.Function.setup_context

        def forward(*args: Any, **kwargs: Any) -> Any:
            bound = inspect.signature(found).bind(*args, **kwargs)
            if bound.kwargs:
                raise NotImplementedError(f"pass {list(bound.kwargs)} to apply by position")
            with torch.set_grad_enabled(had_grad):
                return stand_in(function, bound.args[takes_context:])

        return forward

    return attribute


def gradient_hooks(tensor: torch.Tensor) -> list[Callable[..., Any]]:
    return list((tensor._backward_hooks or {}).values())


def accumulation_hooks(tensor: torch.Tensor) -> list[Callable[..., Any]]:
    """Return those that run once the gradient is in `tensor.grad`."""
    return list((tensor._post_accumulate_grad_hooks or {}).values())


class BackwardHooks(NamedTuple):
    before: list[Callable[..., Any]]
    full: list[Callable[..., Any]]
    deprecated: list[Callable[..., Any]]


def backward_hooks(module: torch.nn.Module) -> BackwardHooks:
    """Return a module's own, with those that are registered for all modules."""
    base = torch.nn.Module  # A scripted module refuses its own methods.
    return BackwardHooks(base._get_backward_pre_hooks(module), *base._get_backward_hooks(module))


BACKWARD_HOOK = torch.nn.modules.module, "BackwardHook"
"""The class that a module's call makes from its full hooks and those before them."""


def hooks_ever_registered() -> int:
    return int(torch.utils.hooks.RemovableHandle.next_id)


# Modules and optimizers


def own_buffers(module: torch.nn.Module) -> dict[str, Any]:
    """Return the dict itself, in which an assignment to a buffer lands."""
    buffers: dict[str, Any] = module._buffers
    return buffers


def forward_pre_hooks(module: torch.nn.Module) -> dict[int, Any]:
    hooks: dict[int, Any] = module._forward_pre_hooks
    return hooks


def step_hooks(optimizer: torch.optim.Optimizer) -> list[Callable[..., Any]]:
    own = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks
    shared = _global_optimizer_pre_hooks, _global_optimizer_post_hooks
    return [hook for hooks in (*own, *shared) for hook in hooks.values()]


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


# The graphs that Dynamo makes

enter_autocast, exit_autocast = torch.amp._enter_autocast, torch.amp._exit_autocast
TRACEABLE_SWITCHES = {torch._C._set_grad_enabled, torch._C._log_api_usage_once, enter_autocast}
"""The calls without operands or tensors that a capture can follow."""


def compile_lock() -> Any:
    """Return what Dynamo holds while it traces."""
    from torch._dynamo.convert_frame import compile_lock

    return compile_lock


def trace_recurrent_layers_for(
    backend: str, layers: Collection[object], example_results: Callable[..., Any]
) -> None:
    """Have Dynamo look into RNN, GRU and LSTM for this back end. Its own switch is for all."""
    from torch._dynamo import config, utils
    from torch._dynamo.variables.builder import VariableBuilder

    wrap, run = VariableBuilder.wrap_module, utils.run_node

    def is_ours(graph: Any) -> bool:
        return getattr(getattr(graph, "compiler_fn", None), "__name__", None) == backend

    def wrap_module(builder: Any, module: torch.nn.Module) -> Any:
        if not (isinstance(module, torch.nn.RNNBase) and is_ours(builder.tx.output)):
            return wrap(builder, module)
        with config.patch(allow_rnn=True):
            return wrap(builder, module)

    def run_node(graph: Any, node: torch.fx.Node, args: Any, kwargs: Any, module: Any) -> Any:
        if node.target in layers and is_ours(graph) and not kwargs:
            return example_results(node.target, *args)
        return run(graph, node, args, kwargs, module)

    VariableBuilder.wrap_module, utils.run_node = wrap_module, run_node


def hint(size: int | torch.SymInt) -> int | None:
    """Return its value in the call that was traced, and add no guard."""
    return size if isinstance(size, int) else size.node.hint


def unusual_kind(example: torch.Tensor) -> str:
    """Name what sets a fake tensor apart from a strided one in the CPU's memory, if anything."""
    if not isinstance(example, torch._subclasses.FakeTensor):
        return type(example).__name__
    if example.is_nested or example.is_quantized:
        return "nested" if example.is_nested else "quantized"
    if example.layout is not torch.strided:
        return str(example.layout)
    return "" if example.device.type == "cpu" else str(example.device.type)


def is_float(node: torch.fx.Node) -> bool:
    """Whether it is an argument that was a Python float, and comes as a tensor."""
    argument = node.meta.get("grapharg")
    is_number = argument and argument.pass_arg_as_tensor and not argument.is_tensor
    return bool(is_number and node.meta["example_value"].dtype is torch.float64)


def checkpoint_policy(body: torch.fx.GraphModule) -> dict[str, Any]:
    """Return the `context_fn` that `checkpoint` was given, as a keyword."""
    policy = body.meta.get("_checkpoint_context_fn")
    return {"context_fn": policy} if policy else {}


def is_transform(function: object) -> bool:
    """Whether it opens a level of vmap, grad or forward-mode differentiation."""
    return getattr(function, "__name__", "").endswith(("_increment_nesting", "_enter_dual_level"))


def is_transforming() -> bool:
    is_dual = torch.autograd.forward_ad._current_level >= 0
    return bool(is_dual or torch._C._are_functorch_transforms_active())


# Autograd, for a node of ours in its graph


def retains_graph() -> bool:
    """Whether the backward pass that is running may be run again."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def is_zero_tensor(tensor: torch.Tensor) -> bool:
    """Whether it is all zeros, without memory for them."""
    return bool(tensor._is_zerotensor())


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base
