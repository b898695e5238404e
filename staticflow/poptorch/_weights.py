"""Keeps a model's tensors and their copies on the device in step.

A step leaves the tensors that it trains stale. Each gets a subclass whose first use fetches them
all and puts their classes back, so a training loop copies nothing, and eager code pays nothing.
Where no view could tell, the two copies take the memory of one.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program.scope import Scope, lock_of, store_of
from staticflow.frontends.aten.tensors import as_array, as_real, type_of
from staticflow.frontends.aten.torch_internals import pytree, without_subclass_functions
from staticflow.poptorch import _lending as lending
from staticflow.poptorch import _log as log
from staticflow.poptorch._errors import Error
from staticflow.poptorch._replicas import restart_replicas

_METADATA = {"shape", "dtype", "device", "ndim", "grad", "requires_grad", "is_leaf", "layout"}
_METADATA |= {"size", "dim", "numel"}


def tensors_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return the parameters and buffers, a shared one under each of its names."""
    named = model.named_parameters(remove_duplicate=False)
    buffers = model.named_buffers(remove_duplicate=False)
    return {name: as_real(x) for name, x in itertools.chain(named, buffers)}


def refresh(values: Iterable[object]) -> None:
    """Fetch the trained values of the stale tensors among these."""
    for value in values:
        if isinstance(value, _Stale):
            value._trainer.fetch_trained()


class _Stale:
    _trainer: Weights

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        attribute = getattr(function, "__self__", function)  # That of a property's __get__.
        if getattr(attribute, "__name__", None) in _METADATA:
            with without_subclass_functions():
                return function(*args, **(kwargs or {}))
        refresh(pytree.tree_leaves((args, kwargs)))
        return function(*args, **(kwargs or {}))

    # These look at the class before they touch the values.
    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        refresh([self])
        return self.__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        refresh([self])
        return self.__reduce_ex__(protocol)


@functools.cache
def _stale_class(original: type) -> type:
    # With `_Stale` first, Python would see another layout and refuse the change of class.
    methods = "__torch_function__", "__deepcopy__", "__reduce_ex__"
    return type(original.__name__, (original, _Stale), {x: vars(_Stale)[x] for x in methods})


class Weights:
    """The device's copy of the tensors of `model` that have these names."""

    _clock: ClassVar[int] = 0
    _trained_at: ClassVar[WeakIdKeyDictionary] = WeakIdKeyDictionary()
    """When each tensor last went stale, by which other executors see that it was trained."""

    def __init__(
        self, model: torch.nn.Module, scope: Scope, names: Collection[str], trained: Collection[str]
    ) -> None:
        self._model, self._scope, self._names, self._trained = model, scope, names, trained
        self._tensors = self._find()
        self._stale: dict[str, tuple[type, torch.Tensor | None]] = {}
        """With the class that each had, and its memory if it must return there."""
        self._seen, self._followed = Weights._clock, 0

    @property
    def tensors(self) -> Mapping[str, torch.Tensor]:
        return self._tensors

    def to_device(self, names: Collection[str] | None = None) -> None:
        if unknown := [name for name in names or () if name not in self._names]:
            raise Error(f"the model has no parameter or buffer named {unknown}")
        refresh(self._tensors.values())
        self._tensors = self._find()
        self._upload(self._names if names is None else names)

    def to_host(self) -> None:
        fetched = set(self._stale)
        self.fetch_trained()
        with lock_of(self._scope), torch.inference_mode(False):
            for name in self._names:
                if name not in fetched:
                    self._download(name, self._may_replace(name))

    def fetch_trained(self) -> bool:
        if not self._stale:
            return False
        log.python.debug("Implicit copyWeightsToHost()")
        with lock_of(self._scope), torch.inference_mode(False):
            stale, self._stale = self._stale, {}
            for name, (original, memory) in stale.items():
                tensor = self._tensors[name]
                tensor.__class__ = original
                del tensor._trainer
                if memory is not None:
                    tensor.data = memory
                self._download(name, may_replace=memory is None)
        return True

    def take_over_trained(self) -> None:
        """Upload what other executors have trained since the last look."""
        if self._seen != Weights._clock:
            times = {name: self._trained_at.get(x, 0) for name, x in self._tensors.items()}
            self._upload([name for name, time in times.items() if time > self._seen])
            self._seen = Weights._clock

    def before_step(self) -> None:
        self.take_over_trained()
        if self._trained and not self._stale:
            refresh(self._tensors[name] for name in self._trained)
            for name in self._trained:
                self._require_fit(name, type_of(self._tensors[name]))
            self._seen = Weights._clock = Weights._clock + 1
            with torch.inference_mode(False):
                for name in self._trained:
                    self._make_stale(name)

    def _make_stale(self, name: str) -> None:
        tensor = self._tensors[name]
        original: type = type(tensor)
        memory = None if lending.can_move(tensor) else tensor.data
        # A few readers, such as `torch.tensor`, never ask the class. They see the device's memory.
        self._put(name, lending.point_at(tensor, self._on_device(name)))
        self._stale[name], self._trained_at[tensor] = (original, memory), Weights._clock
        tensor._trainer, tensor.__class__ = self, _stale_class(original)

    def follow_device(self) -> None:
        """Point the stale tensors at their memory again, if another rank's has replaced it."""
        ledger = lock_of(self._scope)
        if self._followed != ledger.replacements:
            with torch.inference_mode(False), without_subclass_functions():
                for name in self._stale:
                    self._put(name, lending.point_at(self._tensors[name], self._on_device(name)))
            self._followed = ledger.replacements

    def _on_device(self, name: str) -> Array:
        return np.asarray(store_of(self._scope).array(name))

    def _put(self, name: str, array: Array) -> None:
        cell = store_of(self._scope).cell(name)
        if array is not cell.array and not (cell.dtype or cell.absent):
            cell.adopt(array)

    def _find(self) -> dict[str, torch.Tensor]:
        tensors = tensors_of(self._model)
        if missing := [name for name in self._names if name not in tensors]:
            raise Error(f"the executable was compiled with {missing}, which the model lacks")
        return {name: tensors[name] for name in self._names}

    def _upload(self, names: Iterable[str]) -> None:
        tensors = {name: self._tensors[name] for name in names}
        refresh(tensors.values())
        for name, tensor in tensors.items():
            self._require_fit(name, type_of(tensor))
        with lock_of(self._scope), torch.inference_mode(False):
            for name, tensor in tensors.items():
                cell = store_of(self._scope).cell(name)
                if lending.can_move(tensor):
                    cell.adopt(lending.lent(tensor))
                else:
                    cell.set(as_array(tensor))
            restart_replicas(self._scope, tensors)

    def _require_fit(self, name: str, now: TensorType) -> None:
        held = store_of(self._scope).cell(name).type
        if held is not None and held != now:
            raise Error(
                f"'{name}' was compiled as {held}, but is now {now}; "
                "destroy() the wrapper, and wrap the model again"
            )

    def _may_replace(self, name: str) -> bool:
        tensor, held = self._tensors[name], store_of(self._scope).cell(name).type
        return lending.can_move(tensor) and type_of(tensor) == held

    def _download(self, name: str, may_replace: bool) -> None:
        tensor, array = self._tensors[name], self._on_device(name)
        if may_replace:
            self._put(name, lending.assign(tensor, array))
        else:
            tensor.data.copy_(lending.readable(array))
