"""Ops that order elements or look for them. The host finds positions, and kernels fetch them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, TensorType, Value
from staticflow._engine.ops.axes import (
    counting_along,
    flattened,
    moved,
    part,
    resized,
    with_an_axis,
)
from staticflow._engine.ops.dtypes import as_positions, dtype_from_code
from staticflow._engine.ops.elementwise import inverted
from staticflow._engine.ops.gathering import take_along
from staticflow._engine.ops.math import is_nan
from staticflow._engine.ops.registry import op

_MOST_PICKED_IN_KERNELS = 8


def _descending(x: Value) -> Value:
    """Return values in the reverse order. For integers -x could overflow."""
    return -x if x.type.is_float else inverted(x)


def _arg_extremum(op_type: str, largest: bool) -> None:
    @op(op_type, axis="AxisTensor")
    def apply(
        x: Value, *, axis: int, dtype: int, keepdims: bool = False, flatten: bool = False
    ) -> Value:
        along = None if flatten or (x.ndim == 0 and axis in (0, -1)) else axis
        if any(x.shape[each] == 0 for each in g.normalize_axes(along, x.ndim)):
            raise ValueError("there are no elements to choose from")
        position = g.argmax(x if largest else _descending(x), along, keepdims)
        count = x.type.size if along is None else x.shape[along]
        return as_positions(position, count - 1, dtype_from_code(dtype))


_arg_extremum("arg_max", largest=True)
_arg_extremum("arg_min", largest=False)


@dataclass(frozen=True)
class Argsort(g.HostFunction):
    """A stable sort in which NaN is the largest value."""

    axis: int
    descending: bool

    def result_types(self, x: TensorType) -> list[TensorType]:
        return [TensorType(x.shape, g.INT64)]

    def compute(self, x: Array) -> list[Array]:
        rows = np.moveaxis(x, self.axis, -1)
        if self.descending:
            order = rows.shape[-1] - 1 - _stable_order(rows[..., ::-1])[..., ::-1]
        else:
            order = _stable_order(rows)
        return [np.moveaxis(order, -1, self.axis)]


def _stable_order(rows: Array) -> Array:
    """NumPy's default sort is faster than its stable one, which only rows with ties need."""
    order = np.argsort(rows)
    ranked = np.take_along_axis(rows, order, -1)
    has_ties = ~np.all(ranked[..., :-1] < ranked[..., 1:], -1)
    order[has_ties] = np.argsort(rows[has_ties], kind="stable")
    return order


def sorted_positions(x: Value, axis: int, descending: bool = False) -> Value:
    return g.host_call(Argsort(axis, descending), x)[0]


def _first_positions(x: Value, axis: int, k: int, largest: bool) -> Value:
    """Return the start of `sorted_positions`, by picking one element after another."""
    x, size = x if largest else _descending(x), x.shape[axis]
    positions, picked = counting_along(x.shape, axis), []
    left = g.full(x.shape, True, g.BOOL)
    for _ in range(k):
        competing = left if largest else left & g.equal(x, x)
        best = g.reduce_max(g.where(competing, x, g.value_range(x.dtype)[0]), axis, keepdim=True)
        # A NaN is picked only if nothing equals the best.
        eligible = left & (g.equal(x, best) | is_nan(x))
        ranks = g.where(eligible, g.where(is_nan(x), positions + size, positions), 2 * size)
        first = g.reduce_min(ranks, axis, keepdim=True)
        picked.append(g.where(first < size, first, first - size))
        left = left & g.not_equal(positions, picked[-1])
    return g.concat(picked, axis)


def _check_count(k: int, size: int) -> None:
    if g.known(k) and (k < 1 or (g.known(size) and k > size)):
        raise ValueError(f"k must be from 1 to the size of the axis, {size}, not {k}")


def _chosen(x: Value, index: Value, axis: int, keeps_axis: bool) -> tuple[Value, Value]:
    shape = index.shape if keeps_axis else resized(index.shape, axis)
    return g.reshape(take_along(x, index, axis), shape), g.reshape(index, shape)


@op("argsort", outputs="Out Indices")
def sort(x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    values, axis = with_an_axis(x, axis)
    return _chosen(values, sorted_positions(values, axis, descending), axis, x.ndim > 0)


@op("top_k_v2", outputs="Out Indices", k="K")
def top_k(x: Value, *, k: int, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    values, axis = with_an_axis(x, axis)
    _check_count(k, values.shape[axis])
    if 0 < k <= _MOST_PICKED_IN_KERNELS:
        index = _first_positions(values, axis, k, largest)
    else:
        index = part(sorted_positions(values, axis, largest), axis, 0, k)
    return _chosen(values, index, axis, x.ndim > 0)


@op("kthvalue", outputs="Out Indices")
def kth_value(x: Value, *, k: int, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    values, axis = with_an_axis(x, axis)
    _check_count(k, values.shape[axis])
    index = part(sorted_positions(values, axis), axis, k - 1, 1)
    return _chosen(values, index, axis, keepdim and x.ndim > 0)


@op("mode", outputs="Out Indices")
def mode(x: Value, *, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    """Of the most frequent values the smallest wins, at its last position."""
    values, axis = with_an_axis(x, axis)
    order = sorted_positions(values, axis)
    rows = moved(take_along(values, order, axis), axis, -1)
    after = search_sorted(rows, rows, right=True)
    longest = g.argmax(after - search_sorted(rows, rows), -1, keepdim=True)
    last = moved(take_along(after, longest, rows.ndim - 1) - 1, -1, axis)
    return _chosen(values, take_along(order, last, axis), axis, keepdim and x.ndim > 0)


@dataclass(frozen=True)
class SearchSorted(g.HostFunction):
    right: bool

    def result_types(self, sequences: TensorType, values: TensorType) -> list[TensorType]:
        return [TensorType(values.shape, g.INT64)]

    def compute(self, sequences: Array, values: Array) -> list[Array]:
        found = np.empty(values.shape, g.INT64)
        for row in np.ndindex(sequences.shape[:-1]):
            found[row] = sequences[row].searchsorted(values[row], "right" if self.right else "left")
        return [found]


@op("searchsorted", "SortedSequence Values")
def search_sorted(
    sequences: Value, values: Value, *, out_int32: bool = False, right: bool = False
) -> Value:
    if sequences.ndim != 1 and not (
        sequences.ndim and g.shapes_agree(sequences.shape[:-1], values.shape[:-1])
    ):
        raise ValueError("there must be one sequence, or one for each row of the values")
    (found,) = g.host_call(SearchSorted(right), sequences, values)
    return as_positions(found, sequences.shape[-1], g.INT32 if out_int32 else g.INT64)


@dataclass(frozen=True)
class TruePositions(g.HostFunction):
    count: int

    def result_types(self, mask: TensorType) -> list[TensorType]:
        return [TensorType((self.count, len(mask.shape)), g.INT64)]

    def compute(self, mask: Array) -> list[Array]:
        return [np.argwhere(mask)]


@op("where_index", "Condition")
def nonzero(x: Value) -> Value:
    mask = g.cast(x, g.BOOL)
    (count,) = g.sizes_of(g.reduce_sum(g.cast(mask, g.INT64)))
    return g.host_call(TruePositions(count), mask)[0]


@op("masked_select", "X Mask", "Y")
def masked_select(x: Value, mask: Value) -> Value:
    if mask.dtype != g.BOOL:
        raise TypeError(f"the mask must be bool, not {mask.dtype}")
    shape = g.broadcast_shapes(x.shape, mask.shape)
    x, mask = (flattened(g.broadcast_to(each, shape)) for each in (x, mask))
    return g.take(x, flattened(nonzero(mask)))
