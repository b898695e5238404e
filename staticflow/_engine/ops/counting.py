"""Ops that group or count equal elements."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, TensorType, Value
from staticflow._engine.ops.axes import flattened, moved, part
from staticflow._engine.ops.cumulative import running
from staticflow._engine.ops.dtypes import as_positions, dtype_from_code
from staticflow._engine.ops.gathering import add_rows, gather
from staticflow._engine.ops.manipulation import repeated
from staticflow._engine.ops.registry import op
from staticflow._engine.ops.search import search_sorted


@dataclass(frozen=True)
class GroupRows(g.HostFunction):
    """Gives the number of groups of equal rows, the group of each row, and each group's first row.

    The last is padded to the number of rows.
    """

    consecutive: bool

    def result_types(self, rows: TensorType) -> list[TensorType]:
        return [TensorType(shape, g.INT64) for shape in ((), rows.shape[:1], rows.shape[:1])]

    def compute(self, rows: Array) -> list[Array]:
        keys = rows.reshape(len(rows), rows.size // max(len(rows), 1))
        order = (
            np.arange(len(keys)) if self.consecutive or not keys.size else np.lexsort(keys.T[::-1])
        )
        is_first = np.ones(len(keys), bool)
        is_first[1:] = np.any(keys[order[1:]] != keys[order[:-1]], 1)
        groups = np.empty_like(order)
        groups[order] = np.cumsum(is_first) - 1
        return [is_first.sum(), groups, np.resize(order[is_first], len(keys))]


def _tally(bins: Value, count: int, weights: Value | None = None) -> Value:
    weights = g.full_like(bins, 1) if weights is None else weights
    return add_rows(g.full((count,), 0, weights.dtype), bins, weights)


def _groups(x: Value, axis: list[int], dtype: int, consecutive: bool) -> list[Value]:
    """Return the distinct slices, their first positions, each slice's group, and their counts."""
    x, along = (x, g.normalize_axis(axis[0], x.ndim)) if axis else (flattened(x), 0)
    total, groups, firsts = g.host_call(GroupRows(consecutive), moved(x, along, 0))
    (count,) = g.sizes_of(total)
    firsts = part(firsts, 0, 0, count)
    indices = [
        as_positions(each, x.shape[along], dtype_from_code(dtype))
        for each in (firsts, groups, _tally(groups, count))
    ]
    return [gather(x, firsts, axis=along), *indices]


@op("unique", outputs="Out Indices Index Counts")
def unique(x: Value, *, axis: list[int], dtype: int) -> list[Value]:
    return _groups(x, axis, dtype, consecutive=False)


@op("unique_consecutive", outputs="Out Index Counts")
def unique_consecutive(x: Value, *, axis: list[int], dtype: int) -> list[Value]:
    values, _, groups, counts = _groups(x, axis, dtype, consecutive=True)
    return [values, groups, counts]


@op("bincount", "X Weights?", minlength="MinLengthTensor")
def bincount(x: Value, weights: Value | None, *, minlength: int = 0) -> Value:
    if x.ndim != 1 or x.dtype.kind not in "iu":
        raise TypeError(f"the input must be a vector of integers, not {x.type}")
    (count,) = g.sizes_of(g.maximum(g.reduce_max(g.cast(x, g.INT64)) + 1, minlength))
    if weights is not None and not weights.type.is_float:
        weights = g.cast(weights, g.FLOAT64)
    return _tally(g.checked_indices(x, count), count, weights)


@op("histogram")
def histogram(x: Value, *, bins: int, min: float = 0, max: float = 0) -> Value:
    """Equal bounds stand for the range of the data."""
    if min > max:
        raise ValueError(f"min {min} is above max {max}")
    x = g.cast(flattened(x), g.FLOAT64)
    low, high = (g.full((), bound, g.FLOAT64) for bound in (min, max))
    if min == max:
        low, high = g.reduce_min(x), g.reduce_max(x)
        margin = g.cast(g.equal(low, high), g.FLOAT64)
        low, high = low - margin, high + margin
    position = g.maximum(g.minimum(g.cast((x - low) * bins / (high - low), g.INT64), bins - 1), 0)
    return _tally(position, bins, g.cast((x >= low) & (x <= high), g.INT64))


@op("repeat_interleave", "X RepeatsTensor?")
def repeat_interleave(x: Value, counts: Value | None, *, dim: int, Repeats: int = 0) -> Value:
    axis = g.normalize_axis(dim, x.ndim)
    if counts is None:
        return repeated(x, axis, Repeats, each_element=True)
    if counts.dtype.kind not in "iu":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    counts = g.broadcast_to(g.cast(counts, g.INT64), (x.shape[axis],))
    (total,) = g.sizes_of(g.where(g.reduce_min(counts) < 0, -1, g.reduce_sum(counts)))
    if g.known(total) and total < 0:
        raise ValueError("repeats must not be negative")
    ends = running(g.Add(), 0, counts, 0)
    return gather(x, search_sorted(ends, g.iota((total,)), right=True), axis=axis)
