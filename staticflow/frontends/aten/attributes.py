"""Deals with the tensors that a forward pass assigns to the attributes of its modules."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch

from staticflow.frontends.aten.torch_internals import own_buffers
from staticflow.frontends.aten.tracer import Tracer


class _Assignment(NamedTuple):
    holder: dict[str, Any]
    key: str
    name: str
    old: Any
    new: torch.Tensor


class Attributes:
    """A snapshot of a model's attributes, taken before its forward pass."""

    def __init__(self, model: torch.nn.Module, tracer: Tracer) -> None:
        self._tracer = tracer
        self._snapshots = [
            (f"{path}." * bool(path), holder, dict(holder))
            for path, module in model.named_modules()
            for holder in (vars(module), own_buffers(module))
        ]

    def _assignments(self) -> Iterator[_Assignment]:
        """Those of constants to plain attributes are caches, which stay valid and are left out."""
        for prefix, holder, before in self._snapshots:
            for key, new in list(holder.items()):
                old = before.get(key)
                is_new = isinstance(new, torch.Tensor) and new is not old
                if is_new and (self._is_on_device(old) or self._is_on_device(new)):
                    yield _Assignment(holder, key, prefix + key, old, new)

    def _is_on_device(self, x: object) -> bool:
        return self._tracer.has_met(x) and not self._tracer.is_constant(x)

    def assigned_buffers(self, state: Collection[torch.Tensor]) -> dict[int, torch.Tensor]:
        """Return what takes the place of each replaced buffer, by that one's id."""
        found, registered = {}, set(map(id, state))
        for _, _, name, old, new in self._assignments():
            if id(old) in registered and (old.shape, old.dtype) == (new.shape, new.dtype):
                found[id(old)] = new
            elif self._tracer.has_met(old):
                raise NotImplementedError(
                    f"forward replaces the tensor '{name}', but only a registered buffer "
                    "that keeps its shape and dtype lasts from one step to the next"
                )
        return found

    def close(self) -> None:
        """Take the assignments back, since their tensors have no values."""
        for holder, key, _, old, _ in self._assignments():
            holder[key] = old
