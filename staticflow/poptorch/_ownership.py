"""A model has one training wrapper at a time, whose `destroy()` it offers as its own."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

_in_training: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()


class _Destroy:
    """Keeps neither the model nor the wrapper alive, and a copy of the model gets None."""

    def __init__(self, model: torch.nn.Module, destroy: Callable[[], None]) -> None:
        self._model, self._destroy = weakref.ref(model), weakref.WeakMethod(destroy)

    def __call__(self) -> None:
        if destroy := self._destroy():
            destroy()
        elif (model := self._model()) is not None:
            release(model)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def require_free(model: torch.nn.Module) -> None:
    if model in _in_training:
        raise RuntimeError(
            "Model has already been wrapped in 'poptorch.trainingModel'. "
            "Call destroy() on that wrapper before wrapping it again"
        )


def claim(model: torch.nn.Module, destroy: Callable[[], None]) -> None:
    _in_training.add(model)
    if isinstance(getattr(model, "destroy", None), _Destroy | None):
        vars(model)["destroy"] = _Destroy(model, destroy)


def release(model: torch.nn.Module) -> None:
    _in_training.discard(model)
    if isinstance(vars(model).get("destroy"), _Destroy):
        del vars(model)["destroy"]
