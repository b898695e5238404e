"""Primitives whose addresses come from data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from staticflow._engine.graph.core import Array, Primitive, Value
from staticflow._engine.graph.primitives.elementwise import (
    Add,
    Elementwise,
    Maximum,
    cast,
    check_index,
    equal,
    not_equal,
    where,
)
from staticflow._engine.graph.primitives.movement import reshape
from staticflow._engine.graph.primitives.reduction import reduce_max, reduce_min
from staticflow._engine.graph.primitives.sources import full, iota
from staticflow._engine.graph.types import (
    INT32,
    INT64,
    DType,
    TensorType,
    normalize_axes,
    shapes_agree,
    types_agree,
)

_LARGEST_INT32 = 2**31 - 1


class Take(Primitive):
    """`table[index]`. An index out of range reads the nearest row; `take` reports it first."""

    def infer(self, table: TensorType, index: TensorType) -> TensorType:
        if index.dtype != INT64:
            raise TypeError(f"indices must be int64, not {index.dtype}")
        if not table.shape or (table.shape[0] == 0 and index.size):
            raise ValueError(f"a table of shape {list(table.shape)} has no rows to look up")
        return table.with_shape(index.shape + table.shape[1:])

    def reference(self, table: Array, index: Array) -> Array:
        return np.take(table, index, axis=0, mode="clip")

    def vjp(self, grad: Value, out: Value, table: Value, index: Value) -> tuple[Value, None]:
        return ScatterAdd(table.shape[0])(grad, index), None


@dataclass(frozen=True)
class ScatterAdd(Primitive):
    """The adjoint of Take: adds the updates to a table of zeros, in order."""

    rows: int
    combine: ClassVar[Elementwise] = Add()

    def infer(self, updates: TensorType, index: TensorType) -> TensorType:
        table = updates.with_shape((self.rows, *updates.shape[len(index.shape) :]))
        if not shapes_agree(Take().infer(table, index).shape, updates.shape):
            raise ValueError(f"updates {updates} do not match indices {index}")
        return table

    def reference(self, updates: Array, index: Array) -> Array:
        table = np.zeros((self.rows, *updates.shape[index.ndim :]), updates.dtype)
        ufunc: Any = self.combine.reference
        ufunc.at(table, index.clip(0, self.rows - 1), updates)
        return table

    def vjp(self, grad: Value, out: Value, updates: Value, index: Value) -> tuple[Value, None]:
        return Take()(grad, index), None


class ScatterMax(ScatterAdd):
    """Keeps the largest of 0 and a row's updates, which are integers."""

    combine = Maximum()


class SetRows(Primitive):
    """Operands (table, index, rows): the table with those rows. Of equal indices, the last wins.

    Its cost is that of the rows, where the result takes the table's place.
    """

    def infer(self, table: TensorType, index: TensorType, rows: TensorType) -> TensorType:
        if not types_agree(Take().infer(table, index), rows):
            raise ValueError(f"rows {rows} do not match indices {index} of {table}")
        return table

    def reference(self, table: Array, index: Array, rows: Array) -> Array:
        result = table.copy()
        result[index.clip(0, len(table) - 1)] = rows
        return result

    def vjp(
        self, grad: Value, out: Value, table: Value, index: Value, rows: Value
    ) -> tuple[Value, None, Value]:
        by_rows, count = Take()(grad, index), index.type.size
        if count != 1:
            last = LastOccurrence(table.shape[0])(reshape(index, (count,)))
            wins = reshape(equal(last, iota((count,))), index.shape + (1,) * (table.ndim - 1))
            by_rows = where(wins, by_rows, 0)
        return self(grad, index, full(rows.shape, 0, rows.dtype)), None, by_rows


@dataclass(frozen=True)
class LastOccurrence(Primitive):
    """For each element of a vector of indices, the position of the last that takes the same row."""

    rows: int

    def infer(self, index: TensorType) -> TensorType:
        if index.dtype != INT64 or len(index.shape) != 1 or self.rows < 1:
            raise TypeError(f"{index} is no vector of int64 indices of {self.rows} rows")
        return index

    def reference(self, index: Array) -> Array:
        backwards = index.clip(0, self.rows - 1)[::-1]
        _, first, inverse = np.unique(backwards, return_index=True, return_inverse=True)
        return (len(index) - 1 - first[inverse][::-1]).astype(INT64)


def are_few(index: Value, rows: int) -> bool:
    """Whether it pays to touch only these of a table's rows."""
    return 0 < index.type.size * 4 <= rows


def checked_indices(index: Value, limit: int) -> Value:
    if index.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {index.dtype}")
    return check_index(cast(index, INT64), limit)


def take(table: Value, index: Value) -> Value:
    """Look up rows. An index out of range fails the run."""
    index = checked_indices(index, table.shape[0] if table.ndim else 0)
    if table.shape[:1] == (0,) and index.type.size <= 0:
        return full(index.shape + table.shape[1:], 0, table.dtype)
    return Take()(table, index)


def index_dtype(largest: int) -> DType:
    """Return int32, which is faster, if it has room above `largest` for a mark of "none"."""
    return INT32 if largest < _LARGEST_INT32 else INT64


def positions(x: Value, axes: tuple[int, ...]) -> Value:
    """Return row-major positions within `axes`, shaped to broadcast against `x`."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    return iota(shape, index_dtype(math.prod(shape)))


def positions_of(x: Value, wanted: Value, axes: tuple[int, ...]) -> Value:
    """Return `positions` where `x` equals `wanted` or is NaN, and the largest integer elsewhere."""
    places = positions(x, axes)
    return where(equal(x, wanted) | not_equal(x, x), places, np.iinfo(places.dtype).max)


def first_position_of(x: Value, wanted: Value, axes: tuple[int, ...]) -> Value:
    """Return where `x` first equals `wanted`, or is NaN, within `axes`, which keep size 1."""
    places = positions_of(x, wanted, axes)
    if places.dtype == INT64:  # Along one axis it always fuses, so these gigabytes are not stored.
        places = reduce_min(places, max(axes, key=x.shape.__getitem__), keepdim=True)
    return reduce_min(places, axes, keepdim=True)


def argmax(x: Value, axis: int | None, keepdim: bool = False) -> Value:
    """Return the position of the first maximum along `axis`, or within the whole."""
    axes = normalize_axes(axis, x.ndim)
    first = first_position_of(x, reduce_max(x, axes, keepdim=True), axes)
    return first if keepdim else reshape(first, [n for i, n in enumerate(x.shape) if i not in axes])
