"""What a model's own Python may do around its ops: hooks, checks, devices, seeds and sizes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch

from staticflow._engine.program.transaction import user_line
from staticflow.frontends.aten import table, torch_internals
from staticflow.frontends.aten.branches import answer_that_goes_on
from staticflow.frontends.aten.calls import Call
from staticflow.frontends.aten.custom_functions import apply_library_op
from staticflow.frontends.aten.functions import Functions, tracing
from staticflow.frontends.aten.hooks import Hooks
from staticflow.frontends.aten.marks import is_capturing
from staticflow.frontends.aten.rules.checks import require
from staticflow.frontends.aten.selections import Selections
from staticflow.frontends.aten.tracer import Tracer

_Tensor = torch.Tensor
_READ_STRIDES = {_Tensor.stride, _Tensor.is_contiguous, _Tensor.storage_offset}


class _ModelFunctions(Functions):
    def __init__(self, tracer: Tracer, hooks: Hooks, selections: Selections) -> None:
        super().__init__(tracer)
        self._selections = selections
        self.twins |= {
            _Tensor.__bool__: self._truth,
            _Tensor.contiguous: self._contiguous,
            _Tensor.ipu: lambda x, *args, **kwargs: x,
            _Tensor.item: self._item,
            _Tensor.register_hook: hooks.register,
            _Tensor.requires_grad.__get__: lambda x: x.requires_grad or hooks.requires_grad(x),
            torch_internals.ASSERT: self._assert,
        }

    def is_known(self, x: torch.Tensor) -> bool:
        return super().is_known(x) and not self._selections.padding_of(x)

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        self.tracer.depends_on_strides |= function in _READ_STRIDES
        if "device" in kwargs:
            kwargs = kwargs | {"device": _on_host(kwargs["device"])}
        if function is _Tensor.to:
            args = tuple(map(_on_host, args))
        if self._selections:
            result = self._selections.call_function(function, args, kwargs)
            if result is not NotImplemented:
                return result
        op = torch_internals.overload_called(function)
        if op and not table.find(table.REWRITES, op) and (body := torch_internals.library_op(op)):
            with self:
                return apply_library_op(self.tracer, body, Call(op, args, kwargs))
        return super().call(function, args, kwargs)

    def _truth(self, x: torch.Tensor) -> bool:
        if self._selections.padding_of(x) or self.is_known(x) or x.numel() != 1:
            return bool(x)
        if (answer := answer_that_goes_on()) is None:
            return bool(x)
        require(x.bool() == answer)
        return answer

    def _assert(self, condition: Any, message: str) -> None:
        if torch.is_tensor(condition) and not self.is_known(condition):
            require(condition)
        else:
            torch_internals.ASSERT(bool(condition), message)

    def _item(self, x: torch.Tensor) -> Any:
        """A number that only goes into a check can stay a tensor."""
        if self.is_known(x) or answer_that_goes_on(may_compare=True) is None:
            return x.item()
        return x.detach().reshape(())

    def _contiguous(self, x: torch.Tensor, **options: Any) -> torch.Tensor:
        """ATen is not asked if there is nothing to do."""
        self.tracer.note_copy_by_strides(x)
        return x.contiguous(**options)


def _on_host(x: Any) -> Any:
    """PopTorch calls the device "ipu". Here its tensors say "cpu"."""
    return "cpu" if isinstance(x, str | torch.device) and str(x).startswith("ipu") else x


class _Unseedable:
    """Stands in for PyTorch's generator, from which the device does not draw."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        if name in ("manual_seed", "seed", "set_state") and is_capturing():
            raise NotImplementedError(
                f"{user_line()} seeds PyTorch's generator inside forward, but the device has its "
                "own; use Options.randomSeed or the wrapper's rng_state"
            )
        return getattr(self._generator, name)


def _check_all(original: Callable[..., None], kind: type, condition: Any, message: Any) -> None:
    if is_capturing() and isinstance(condition, torch.Tensor) and condition.dtype == torch.bool:
        require(condition)
    else:
        original(kind, condition, message)


def tracing_model(
    tracer: Tracer, hooks: Hooks, selections: Selections
) -> AbstractContextManager[None]:
    """Do what `tracing` does, for a whole model's code."""
    check_of_all, generator = torch_internals.CHECK_OF_ALL, _Unseedable(torch.default_generator)
    replacements = [
        (torch, "default_generator", generator),
        (torch.random, "default_generator", generator),
        (*check_of_all, partial(_check_all, getattr(*check_of_all))),
        (*torch_internals.BACKWARD_HOOK, hooks.for_module),
    ]
    return tracing(tracer, _ModelFunctions(tracer, hooks, selections), replacements)
