"""Ops that rearrange or select elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import staticflow.graph as g
from staticflow.graph import Value
from staticflow.ops.registry import op


@op("reshape2")
def reshape(x: Value, *, shape: list[int]) -> Value:
    """A 0 copies the input's size on that axis, and one -1 takes what is left."""
    failure = f"cannot reshape {list(x.shape)} to {list(shape)}"
    if shape.count(-1) > 1 or min(shape, default=0) < -1:
        raise ValueError(f"{failure}: one size may be -1, and none lower")
    if 0 in shape[x.ndim :]:
        raise ValueError(f"{failure}: a 0 copies a size, but the input has no such axis")
    # Copied axes cancel, so what is left may be known even where they are not.
    available = math.prod(n for axis, n in enumerate(x.shape) if shape[axis : axis + 1] != [0])
    taken = math.prod(n for n in shape if n > 0)
    if g.known(available) and (available % taken if -1 in shape else available != taken):
        raise ValueError(f"{failure}: the numbers of elements differ")
    sizes = [
        x.shape[axis] if n == 0 else available // taken if n == -1 else n
        for axis, n in enumerate(shape)
    ]
    return g.reshape(x, sizes)


@op("flatten_contiguous_range")
def flatten(x: Value, *, start_axis: int, stop_axis: int) -> Value:
    shape = x.shape or (1,)
    start, stop = (g.normalize_axis(axis, len(shape)) for axis in (start_axis, stop_axis))
    if start > stop:
        raise ValueError(f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    return g.reshape(x, (*shape[:start], math.prod(shape[start : stop + 1]), *shape[stop + 1 :]))


@op("squeeze2")
def squeeze(x: Value, *, axes: Sequence[int] = ()) -> Value:
    """An axis whose size is not 1 stays. With no axes given, all are candidates."""
    named = {g.normalize_axis(axis, max(x.ndim, 1)) for axis in axes} or range(x.ndim)
    return g.reshape(x, [n for axis, n in enumerate(x.shape) if n != 1 or axis not in named])


@op("unsqueeze2")
def unsqueeze(x: Value, *, axes: Sequence[int]) -> Value:
    shape = list(x.shape)
    for axis in axes:
        shape.insert(g.normalize_axis(axis, len(shape) + 1), 1)
    return g.reshape(x, shape)


@op("transpose2")
def transpose(x: Value, *, axis: Sequence[int]) -> Value:
    return g.transpose(x, [g.normalize_axis(each, x.ndim) for each in axis])


@op("concat", "X*")
def concat(pieces: list[Value], *, axis: int = 0) -> Value:
    return g.concat(pieces, axis)


@op("split")
def split(x: Value, *, axis: int = 0, num: int = 0, sections: Sequence[int] = ()) -> list[Value]:
    """Cut into `num` equal pieces, or into `sections`, of which one may be -1."""
    axis = g.normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    rest = size - sum(n for n in sections if n != -1)
    lengths = [size // num] * num if num > 0 else [rest if n == -1 else n for n in sections]
    if (
        not lengths
        or list(sections).count(-1) > 1
        or any(g.known(n) and n < 0 for n in lengths)
        or not g.sizes_agree(sum(lengths), size)
    ):
        pieces = f"sections {list(sections)}" if sections else f"{num} equal pieces"
        raise ValueError(f"cannot split axis {axis} of {list(x.shape)} into {pieces}")
    starts = itertools.accumulate(lengths[:-1], initial=0)
    return [g.slice_axes(x, {axis: g.Span(*span)}) for span in zip(starts, lengths, strict=True)]


@op("tril_triu")
def triangle(x: Value, *, diagonal: int = 0, lower: bool) -> Value:
    if x.ndim < 2:
        raise ValueError("a triangle needs at least two axes")
    offset = g.iota((1, x.shape[-1]), g.INT32) - g.iota((x.shape[-2], 1), g.INT32)
    return g.where(offset <= diagonal if lower else offset >= diagonal, x, 0)


@op("lookup_table_v2", "Ids W")
def embedding(ids: Value, table: Value, *, padding_idx: int = -1) -> Value:
    if table.ndim != 2:
        raise ValueError("the table must be a matrix")
    rows = g.take(table, ids)
    if padding_idx == -1:
        return rows
    return g.where(g.equal(g.reshape(g.cast(ids, g.INT64), (*ids.shape, 1)), padding_idx), 0, rows)
