"""Scopes own the state that outlives a run: parameters, statistics and optimizer state."""

from __future__ import annotations

import enum
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from staticflow._engine.graph import FLOAT32, Array, DType, TensorType, bfloat16, from_bits, kind_of

CACHE_LINE = 64


class StateLock:
    """Held by a run and by each access to state, so nobody sees half of an update."""

    lock: AbstractContextManager[object] = threading.RLock()

    @classmethod
    def renew(cls) -> None:
        cls.lock = threading.RLock()


os.register_at_fork(after_in_child=StateLock.renew)


def aligned_empty(type: TensorType) -> Array:
    """Allocate row-major memory that starts on a cache line."""
    storage = np.empty(type.nbytes + CACHE_LINE, np.uint8)
    return np.ndarray(type.shape, type.dtype, storage, -storage.ctypes.data % CACHE_LINE)


class Absent(NamedTuple):
    """A value that takes no memory until it is needed: another rank's, or one not made yet."""

    type: TensorType
    make: Callable[[], Array]


class RankStatus(enum.Enum):
    """How a value relates to those of the same name on the other ranks of a job."""

    SET = enum.auto()
    INITIAL = enum.auto()
    """A startup program made it, so it gives way to one that another rank has set."""
    AGREED = enum.auto()
    """All ranks see this value, and may read it from here, so only their common runs change it."""


class Tensor:
    """A scope's live value: `np.array(tensor)` reads it and `set` replaces it."""

    _replacements: ClassVar[int] = 0
    """Counts all changes of address, so a runner can tell that its pointers still hold."""
    _changes: ClassVar[int] = 0
    """Counts all changes of value, so a runner can tell that what it derived still holds."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._array: Array | None = None
        self._dtype: DType | None = None
        """What readers get, if the array is kept in another dtype."""
        self._absent: Absent | None = None
        self._rank_status = RankStatus.SET

    @property
    def _type(self) -> TensorType | None:
        if self._array is None:
            return self._absent and self._absent.type
        return TensorType(self._array.shape, self._dtype or self._array.dtype)

    def set(self, array: ArrayLike, place: object = None) -> None:
        """Store a copy of `array`. Both places share the host's memory, so `place` is optional."""
        given = np.asarray(array)
        if given.dtype == np.uint16:
            given = given.view(bfloat16())
        if kind_of(given.dtype) not in "biuf":
            raise TypeError(f"'{self._name}' can hold numbers only, not dtype {given.dtype}")
        copy = aligned_empty(TensorType(given.shape, given.dtype.newbyteorder("=")))
        copy[...] = given
        self._adopt(copy)

    def _adopt(
        self,
        value: Array | Absent,
        dtype: DType | None = None,
        rank_status: RankStatus = RankStatus.SET,
    ) -> None:
        with StateLock.lock:
            self._array, self._absent = (
                (None, value) if isinstance(value, Absent) else (value, None)
            )
            self._dtype, self._rank_status = dtype, rank_status
            Tensor._replacements += 1
            Tensor._changes += 1

    def shape(self) -> list[int]:
        return list(self._type.shape) if self._type else []

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self._type is None:
            raise RuntimeError(f"'{self._name}' has no value yet; run the startup program first")
        with StateLock.lock:
            if self._absent:
                return np.asarray(self._absent.make(), dtype)
            return np.array(self._array, self._dtype if dtype is None else dtype)

    def __repr__(self) -> str:
        return f"Tensor({self._name!r}, {self._absent.type if self._absent else self._array!r})"


class ScopeVariable:
    """A named entry of a scope."""

    def __init__(self, name: str) -> None:
        self._tensor = Tensor(name)

    def get_tensor(self) -> Tensor:
        return self._tensor


class Scope:
    """Values by name. Programs that use the same name in one scope share the value."""

    def __init__(self) -> None:
        self._variables: dict[str, ScopeVariable] = {}

    def var(self, name: str) -> ScopeVariable:
        """Return the entry of this name, adding an empty one if there is none."""
        return self._variables.setdefault(name, ScopeVariable(name))

    def find_var(self, name: str) -> ScopeVariable | None:
        return self._variables.get(name)

    def local_var_names(self) -> list[str]:
        return list(self._variables)

    def _tensor(self, name: str) -> Tensor:
        """Unlike `var`, add no entry."""
        return self._variables[name]._tensor if name in self._variables else Tensor(name)

    def _has(self, name: str) -> bool:
        return self._tensor(name)._type is not None

    def _array(self, name: str) -> Array | None:
        """Return the live array, which a run updates in place, or else a copy in its dtype."""
        tensor = self._tensor(name)
        return np.array(tensor) if tensor._dtype or tensor._absent else tensor._array

    def _live(self, name: str, stored: DType, declared: DType) -> Array | None:
        """Return the live array. If its dtype is the `declared` one, keep it as `stored`."""
        tensor = self._tensor(name)
        if tensor._absent:
            tensor._adopt(tensor._absent.make(), None, tensor._rank_status)
        array = tensor._array
        if (
            array is not None
            and (tensor._dtype or array.dtype) == declared
            and array.dtype != stored
        ):
            converted = aligned_empty(TensorType(array.shape, stored))
            converted[...] = array
            tensor._adopt(converted, None if stored == declared else declared, tensor._rank_status)
        return tensor._array

    def _detach(self, name: str) -> None:
        """Before this rank alone changes a value in place, leave the old one to the others."""
        tensor = self._tensor(name)
        if tensor._rank_status is not RankStatus.SET:
            tensor.set(tensor)

    def _store(self, arrays: Mapping[str, Array]) -> None:
        """Set several values, with no run in between."""
        with StateLock.lock:
            for name, array in arrays.items():
                self.var(name).get_tensor().set(array)


def _as_stored(array: Array, dtype: DType) -> Array:
    """Files give bfloat16 back as its bits, or as float32."""
    if array.dtype == FLOAT32 and dtype.name == "bfloat16":
        narrow = array.astype(dtype)
        return narrow if np.array_equal(narrow.astype(FLOAT32), array, equal_nan=True) else array
    return from_bits(array, dtype)


def fitted_arrays(types: Mapping[str, TensorType], given: Mapping[str, Any]) -> dict[str, Array]:
    """Return the array for each of `types`, or raise an error that lists all that do not fit."""
    arrays = {x: _as_stored(np.asarray(given[x]), types[x].dtype) for x in types if x in given}
    found = {name: TensorType(array.shape, array.dtype) for name, array in arrays.items()}
    mistakes = [
        f"'{name}' should be {type}, but is {found.get(name, 'missing')}"
        for name, type in types.items()
        if found.get(name) != type
    ]
    if mistakes:
        raise ValueError("the state does not fit: " + "; ".join(mistakes))
    return arrays


_current = Scope()


def global_scope() -> Scope:
    """Return the scope that runs use unless they are given another."""
    return _current


@contextmanager
def scope_guard(scope: Scope) -> Iterator[Any]:
    """Make `scope` the global scope inside the block."""
    global _current
    if not isinstance(scope, Scope):
        raise TypeError(f"scope_guard takes a Scope, not {type(scope).__name__}")
    previous, _current = _current, scope
    try:
        yield
    finally:
        _current = previous
