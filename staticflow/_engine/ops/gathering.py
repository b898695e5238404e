"""Ops that read or write at positions held in tensors. One out of range fails the run."""

from __future__ import annotations

import math
from collections.abc import Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Shape, Value
from staticflow._engine.ops.axes import counting_along, flattened, moved, part, resized
from staticflow._engine.ops.reduction import product, shared_extremum
from staticflow._engine.ops.registry import op
from staticflow._engine.ops.slicing import fitted


def _from_the_end(index: Value, size: int) -> Value:
    """Let a negative index count from the end."""
    if index.dtype.kind != "i":
        return index
    index = g.cast(index, g.INT64)
    return g.where((index < 0) & (index >= -size), index + size, index)


def _row_numbers(indices: Sequence[Value], shape: Shape) -> Value:
    """Return the row-major positions that an index for each leading axis of `shape` gives."""
    if len(indices) > len(shape):
        raise ValueError(f"{len(indices)} indices are too many for shape {list(shape)}")
    rows = g.checked_indices(indices[0], shape[0])
    for index, size in zip(indices[1:], shape[1:], strict=False):
        rows = rows * size + g.checked_indices(index, size)
    return rows


def _as_rows(x: Value, axes: int) -> Value:
    return g.reshape(x, (math.prod(x.shape[:axes]), *x.shape[axes:]))


def _last_axis_entries(index: Value) -> list[Value]:
    if not index.ndim or index.shape[-1] < 1:
        raise ValueError("the last axis of the index must have a fixed, positive size")
    entries = [part(index, index.ndim - 1, i, 1) for i in range(index.shape[-1])]
    return [g.reshape(entry, index.shape[:-1]) for entry in entries]


def _as_vector(index: Value) -> Value:
    """Accept a scalar, a vector, or a column for a vector."""
    if index.ndim == 2 and g.sizes_agree(index.shape[1], 1):
        return g.reshape(index, index.shape[:1])
    if index.ndim > 1:
        raise ValueError(f"the index must be a scalar or a vector, not shape {list(index.shape)}")
    return index


def _check_updates(table: Value, index: Value, updates: Value) -> None:
    if updates.dtype != table.dtype:
        raise TypeError(f"cannot write {updates.dtype} into {table.dtype}; cast it first")
    if not g.shapes_agree(updates.shape, wanted := index.shape + table.shape[1:]):
        raise ValueError(f"the updates must have shape {list(wanted)}, not {list(updates.shape)}")


def add_rows(table: Value, index: Value, updates: Value) -> Value:
    """Add the updates to the rows at `index`, which is checked already."""
    _check_updates(table, index, updates)
    if index.type.size == 0:
        return table
    return table + g.reshape(g.ScatterAdd(table.shape[0])(updates, index), table.shape)


def set_rows(table: Value, index: Value, updates: Value) -> Value:
    """Replace the rows at `index`, which is checked already. The last update of a row wins."""
    _check_updates(table, index, updates)
    if index.type.size == 0:
        return table
    if g.are_few(index, table.shape[0]):
        return g.SetRows()(table, index, updates)
    winner = g.ScatterMax(table.shape[0])(g.iota(index.shape) + 1, index) - 1
    is_set = g.reshape(winner >= 0, winner.shape + (1,) * (table.ndim - 1))
    return g.where(is_set, g.Take()(_as_rows(updates, index.ndim), winner), table)


def _take_rows(table: Value, rows: Value) -> Value:
    """Look up rows whose numbers are checked already."""
    return g.take(table, rows) if table.shape[0] == 0 else g.Take()(table, rows)


@op("lookup_table_v2", "Ids W")
def embedding(ids: Value, table: Value, *, padding_idx: int = -1) -> Value:
    if table.ndim != 2:
        raise ValueError("the table must be a matrix")
    rows = g.take(table, ids)
    if padding_idx == -1:
        return rows
    return g.where(g.equal(g.reshape(g.cast(ids, g.INT64), (*ids.shape, 1)), padding_idx), 0, rows)


def _last_copies_gradient(
    grads: list[Value], results: list[Value], table: Value, index: Value
) -> list[Value | None]:
    return [set_rows(g.full_like(table, 0), g.cast(index, g.INT64), grads[0]), None]


@op("gather", "X Index", axis="Axis")
def gather(
    x: Value, index: Value, *, axis: int = 0, from_the_end: bool = False, overwrite: bool = False
) -> Value:
    """A scalar index drops the axis. With `overwrite`, only a row's last copy has a gradient."""
    axis, index = g.normalize_axis(axis, x.ndim), _as_vector(index)
    rows = g.take(moved(x, axis, 0), _from_the_end(index, x.shape[axis]) if from_the_end else index)
    if overwrite and index.ndim and x.type.is_float and x.shape[axis] > 0:
        (rows,) = g.custom_gradient([rows], [moved(x, axis, 0), index], _last_copies_gradient)
    return moved(rows, 0, axis) if index.ndim else rows


@op("index_select", "X Index")
def index_select(x: Value, index: Value, *, dim: int = 0) -> Value:
    return gather(x, flattened(_as_vector(index)), axis=dim)


@op("gather_nd", "X Index")
def gather_nd(x: Value, index: Value, *, from_the_end: bool = False) -> Value:
    if index.shape[-1:] == (0,):
        return g.broadcast_to(x, index.shape[:-1] + x.shape)
    indices = _last_axis_entries(index)
    rows = _row_numbers(_wrapped(indices, x.shape) if from_the_end else indices, x.shape)
    return _take_rows(_as_rows(x, len(indices)), rows)


def _wrapped(indices: Sequence[Value], shape: Shape) -> list[Value]:
    return [*map(_from_the_end, indices, shape), *indices[len(shape) :]]


def _positions_along(shape: Shape, index: Value, axis: int) -> Value:
    """Return the row-major positions in `shape` that an index along one axis selects."""
    others = zip(resized(index.shape, axis), resized(shape, axis), strict=False)
    if index.ndim != len(shape) or any(g.known(a, b) and a > b for a, b in others):
        raise ValueError(f"an index of shape {list(index.shape)} does not fit {list(shape)}")
    positions = g.checked_indices(index, shape[axis]) * math.prod(shape[axis + 1 :])
    for other in resized(tuple(range(len(shape))), axis):
        positions = positions + counting_along(index.shape, other) * math.prod(shape[other + 1 :])
    return positions


def take_along(x: Value, index: Value, axis: int) -> Value:
    return _take_rows(flattened(x), _positions_along(x.shape, index, axis))


@op("take_along_axis", "Input Index", "Result")
def take_along_axis(x: Value, index: Value, *, Axis: int) -> Value:
    axis = g.normalize_axis(Axis, x.ndim)
    return take_along(x, _from_the_end(index, x.shape[axis]), axis)


@op("index_sample", "X Index")
def index_sample(x: Value, index: Value) -> Value:
    if x.ndim != 2 or index.ndim != 2 or not g.sizes_agree(x.shape[0], index.shape[0]):
        raise ValueError("the input and the index must be matrices with as many rows")
    return take_along(x, index, 1)


@op("multiplex", "X* Ids")
def multiplex(candidates: list[Value], ids: Value) -> Value:
    first, ids = candidates[0], flattened(_as_vector(ids))
    if not all(g.shapes_agree(x.shape, ids.shape + first.shape[1:]) for x in candidates):
        raise ValueError("the inputs must have one shape, with a row for each index")
    rows = g.checked_indices(ids, len(candidates)) * ids.shape[0] + g.iota(ids.shape)
    return _take_rows(g.concat(candidates, 0), rows)


@op("scatter", "X Ids Updates")
def scatter(x: Value, index: Value, updates: Value, *, overwrite: bool = True) -> Value:
    """Without `overwrite`, a row becomes the sum of its updates."""
    rows = _row_numbers([_as_vector(index)], x.shape)
    if overwrite:
        return set_rows(x, rows, updates)
    return add_rows(set_rows(x, rows, g.full_like(updates, 0)), rows, updates)


@op("scatter_nd_add", "X Index Updates")
def scatter_nd_add(x: Value, index: Value, updates: Value) -> Value:
    indices = _last_axis_entries(index)
    rows = _row_numbers(indices, x.shape)
    return g.reshape(add_rows(_as_rows(x, len(indices)), rows, updates), x.shape)


@op("index_add", "X Index AddValue")
def index_add(x: Value, index: Value, updates: Value, *, axis: int = 0) -> Value:
    axis = g.normalize_axis(axis, x.ndim)
    if updates.ndim != x.ndim:
        raise ValueError("the value must have as many axes as the input")
    table = moved(x, axis, 0)
    rows = _row_numbers([flattened(_as_vector(index))], table.shape)
    return moved(add_rows(table, rows, moved(updates, axis, 0)), 0, axis)


@op("index_put", "x indices* value", "out")
def index_put(x: Value, indices: list[Value], value: Value, *, accumulate: bool = False) -> Value:
    rows = _row_numbers(_wrapped(indices, x.shape), x.shape)
    table = _as_rows(x, len(indices))
    updates = fitted(value, rows.shape + table.shape[1:])
    return g.reshape((add_rows if accumulate else set_rows)(table, rows, updates), x.shape)


@op("put_along_axis", "Input Index Value", "Result")
def put_along_axis(
    x: Value, index: Value, value: Value, *, Axis: int, Reduce: str, Include_self: bool = True
) -> Value:
    axis = g.normalize_axis(Axis, x.ndim)
    index = _from_the_end(index, x.shape[axis])
    rows, table = _positions_along(x.shape, index, axis), flattened(x)
    value = fitted(value, index.shape)
    if Reduce == "assign":
        return g.reshape(set_rows(table, rows, value), x.shape)
    if Reduce == "add" and Include_self:
        return g.reshape(add_rows(table, rows, value), x.shape)
    hits = add_rows(g.full(table.shape, 0, g.INT64), rows, g.full_like(rows, 1))
    keeps_own = g.equal(hits, 0) | Include_self
    if Reduce not in ("add", "mean"):
        _check_updates(table, rows, value)
        return _combine_along(x, g.reshape(keeps_own, x.shape), index, value, axis, Reduce)
    total = add_rows(g.where(keeps_own, table, 0), rows, value)
    if Reduce == "mean":
        total = total / g.cast(hits + g.cast(keeps_own, g.INT64), x.dtype)
    return g.reshape(total, x.shape)


def _combine_along(
    x: Value, keeps_own: Value, index: Value, value: Value, axis: int, how: str
) -> Value:
    """Offer every value to every place along the axis, and reduce those that it was meant for."""
    lowest, highest = g.value_range(x.dtype)
    neutral = {"amax": lowest, "amin": highest}.get(how, 1)
    widths = [(0, 0 if i == axis else n - index.shape[i]) for i, n in enumerate(x.shape)]
    if not g.known(*x.shape, *index.shape):
        return x
    index, value = (
        moved(g.reshape(each, (*each.shape, 1)), -1, axis)
        for each in (g.pad(g.cast(index, g.INT64), widths, -1), g.pad(value, widths))
    )
    places = counting_along(resized(x.shape, axis, x.shape[axis], 1), axis)
    own = g.reshape(g.where(keeps_own, x, neutral), resized(x.shape, axis, x.shape[axis], 1))
    terms = g.concat([own, g.where(g.equal(index, places), value, neutral)], axis + 1)
    if how in ("amax", "amin"):
        return shared_extremum(g.reduce_max if how == "amax" else g.reduce_min, terms, [axis + 1])
    return product(terms, [axis + 1])
