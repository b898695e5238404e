"""Scopes own the state that outlives a run: parameters, statistics and optimizer state."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from staticflow._engine.graph import FLOAT32, Array, DType, TensorType, from_bits, is_half
from staticflow._engine.program.store import Cell, Ledger, Store
from staticflow._engine.program.transaction import warn_user


class Tensor:
    """A scope's live value: `np.array(tensor)` reads it and `set` replaces it."""

    _lengths: Sequence[Sequence[int]] = ()

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    def set(self, array: ArrayLike, place: object = None) -> None:
        """Store a copy of `array`. Both places share the host's memory, so `place` is optional."""
        self._cell.set(array)

    def shape(self) -> list[int]:
        return list(self._cell.type.shape) if self._cell.type else []

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """Return, for each level of LoD, the lengths of the sequences that the rows form."""
        return [list(level) for level in self._lengths]

    def set_recursive_sequence_lengths(
        self, recursive_sequence_lengths: Sequence[Sequence[int]]
    ) -> None:
        """Group the rows into sequences of these lengths."""
        levels = [list(map(operator.index, level)) for level in recursive_sequence_lengths]
        if any(length < 0 for level in levels for length in level):
            raise ValueError(f"a sequence cannot have a negative length, as in {levels}")
        self._lengths = levels

    def has_valid_recursive_sequence_lengths(self) -> bool:
        """Return whether each level's lengths add up to the items of the next."""
        counts = [*map(len, self._lengths[1:]), *self.shape()[:1]]
        return not self._lengths or list(map(sum, self._lengths)) == counts

    def lod(self) -> list[list[int]]:
        """Return the offsets at which the sequences start, and at which the last ends."""
        return [list(itertools.accumulate(level, initial=0)) for level in self._lengths]

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Group the rows into sequences between these offsets."""
        if any(level[0] for level in lod):
            raise ValueError(f"offsets start at 0, unlike {lod}; are they lengths?")
        lengths = [[b - a for a, b in itertools.pairwise(level)] for level in lod]
        self.set_recursive_sequence_lengths(lengths)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self._cell.copied(dtype)

    def _get_dims(self) -> list[int]:
        return self.shape()

    def _dtype(self) -> DType | None:
        return self._cell.type and self._cell.type.dtype

    def _is_initialized(self) -> bool:
        return self._cell.type is not None

    def __repr__(self) -> str:
        cell = self._cell
        return f"Tensor({cell.name!r}, {cell.absent.type if cell.absent else cell.array!r})"


class ScopeVariable:
    """A named entry of a scope."""

    def __init__(self, cell: Cell) -> None:
        self._tensor = Tensor(cell)

    def get_tensor(self) -> Tensor:
        return self._tensor


class Scope:
    """Values by name. Programs that use the same name in one scope share the value."""

    def __init__(self) -> None:
        self._store = Store()
        self._variables: dict[str, ScopeVariable] = {}

    def var(self, name: str) -> ScopeVariable:
        """Return the entry of this name, adding an empty one if there is none."""
        return self._variables.setdefault(name, ScopeVariable(self._store.cell(name)))

    def find_var(self, name: str) -> ScopeVariable | None:
        return self.var(name) if name in self._store.cells else None

    def local_var_names(self) -> list[str]:
        return list(self._store.cells)


def store_of(scope: Scope) -> Store:
    return scope._store


def replace_cell(scope: Scope, cell: Cell) -> None:
    """Unlike `adopt`, it leaves the old cell's value to whoever else holds that."""
    with lock_of(scope):
        scope._store.cells[cell.name] = cell
        scope._variables.pop(cell.name, None)
        cell.ledger.replacements += 1
        cell.ledger.changes += 1


def lock_of(owner: Scope | Tensor) -> Ledger:
    """While it is held, no run changes the scope."""
    return (owner._store if isinstance(owner, Scope) else owner._cell).ledger.permitted()


def loose_tensor(name: str, array: Array) -> Tensor:
    """Return a tensor that belongs to no scope, and holds `array` itself."""
    return Tensor(Cell(name, Ledger(), array))


def _as_stored(array: Array, dtype: DType) -> Array:
    """Files give bfloat16 back as its bits, or as float32. Widening 16-bit floats loses nothing."""
    if is_half(array.dtype) and dtype == FLOAT32:
        return array.astype(dtype)
    if array.dtype == FLOAT32 and dtype.name == "bfloat16":
        narrow = array.astype(dtype)
        return narrow if np.array_equal(narrow.astype(FLOAT32), array, equal_nan=True) else array
    return from_bits(array, dtype)


def fitted_arrays(types: Mapping[str, TensorType], given: Mapping[str, Any]) -> dict[str, Array]:
    """Return the array for each of `types`, or raise an error that lists all that do not fit."""
    arrays = {x: _as_stored(np.asarray(given[x]), types[x].dtype) for x in types if x in given}
    require_fit(types, {name: TensorType(x.shape, x.dtype) for name, x in arrays.items()})
    return arrays


def require_fit(types: Mapping[str, TensorType], found: Mapping[str, TensorType]) -> None:
    mistakes = [
        f"'{name}' should be {type}, but is {found.get(name, 'missing')}"
        for name, type in types.items()
        if found.get(name) != type
    ]
    if mistakes:
        raise ValueError("the state does not fit: " + "; ".join(mistakes))


def install_weights(scope: Scope, weights: dict[str, Array]) -> None:
    """Take a loaded model's weights over, and warn if they replace other values."""
    store = scope._store
    if replaced := [x for x in weights if store.has(x) and _differs(store.array(x), weights[x])]:
        others = f" and {len(replaced) - 1} more" * (len(replaced) > 1)
        warn_user(
            f"this model's weights replace other values of '{replaced[0]}'{others}, also for the "
            "Programs that read those; to keep both, load and run each model in a Scope of its own"
        )
    store.take_all(weights)


def _differs(old: Array | None, new: Array) -> bool:
    return old is not None and not np.array_equal(old, new, equal_nan=new.dtype.kind == "f")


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
