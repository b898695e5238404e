"""Ops that read or replace a regular part of a tensor."""

from __future__ import annotations

from collections.abc import Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Region, Shape, Span, Value
from staticflow._engine.ops.axes import part
from staticflow._engine.ops.registry import op

FARTHEST = 2**62
"""The bound of a slice that is open on that side."""
_STARTS, _ENDS = "StartsTensor StartsTensorList", "EndsTensor EndsTensorList"


def _span(size: int, start: int, end: int, step: int) -> Span:
    if step == 0:
        raise ValueError("a slice's step must not be 0")
    if not g.known(size, start, end, step):
        return Span(g.UNKNOWN, g.UNKNOWN)
    first, low, high = start + size * (start < 0), *((-1, size - 1) if step < 0 else (0, size))
    # In Paddle, -1 is the only end that lies before the first element.
    stop = -1 if step < 0 and end == -1 else max(end + size * (end < 0), 0)
    first, stop = min(max(first, low), high), min(stop, high)
    length = (stop - first + step - (1 if step > 0 else -1)) // step
    return Span(first, length, step) if length > 0 else Span(0, 0)


def region_for(
    shape: Shape, axes: Sequence[int], bounds: Sequence[Sequence[int]], dropped: Sequence[int]
) -> tuple[Region, Shape]:
    """Return what (starts, ends, steps) select, and its shape without the `dropped` axes."""
    if any(len(each) != len(axes) for each in bounds):
        raise ValueError(f"{len(axes)} axes need as many starts, ends and strides")
    g.normalize_axes(axes, len(shape))
    spans = {}
    for axis, start, end, step in zip(axes, *bounds, strict=True):
        size = shape[axis]
        if axis not in dropped:
            spans[axis % len(shape)] = _span(size, start, end, step)
        elif g.known(size, start) and not -size <= start < size:
            raise ValueError(f"index {start} is outside axis {axis} of shape {list(shape)}")
        else:
            spans[axis % len(shape)] = Span(start % size, 1)
    region = g.region_of(shape, spans)
    return region, tuple(span.length for axis, span in enumerate(region) if axis not in dropped)


@op("slice", "Input", starts=_STARTS, ends=_ENDS)
@op("strided_slice", "Input", starts=_STARTS, ends=_ENDS, strides="StridesTensor StridesTensorList")
def strided_slice(
    x: Value,
    *,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int] | None = None,
    decrease_axis: Sequence[int] = (),
) -> Value:
    steps = [1] * len(axes) if strides is None else strides
    region, shape = region_for(x.shape, axes, (starts, ends, steps), decrease_axis)
    return g.reshape(g.slice_axes(x, dict(enumerate(region))), shape)


def fitted(value: Value, shape: Shape) -> Value:
    """Broadcast a value that is assigned. As in NumPy, it may have extra leading axes of size 1."""
    extra = max(value.ndim - len(shape), 0)
    if all(g.sizes_agree(size, 1) for size in value.shape[:extra]):
        value = g.reshape(value, value.shape[extra:])
    return g.broadcast_to(value, shape)


@op(
    "set_value",
    "Input ValueTensor",
    starts=_STARTS,
    ends=_ENDS,
    steps="StepsTensor StepsTensorList",
)
def set_value(
    x: Value,
    value: Value,
    *,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    steps: Sequence[int],
    decrease_axes: Sequence[int] = (),
) -> Value:
    region, shape = region_for(x.shape, axes, (starts, ends, steps), decrease_axes)
    piece = g.reshape(fitted(value, shape), [span.length for span in region])
    place = g.Assemble(x.shape, (region,))
    return g.where(place(g.full(piece.shape, True, g.BOOL)), place(piece), x)


@op("crop_tensor", shape="Shape ShapeTensor", offsets="Offsets OffsetsTensor")
def crop(x: Value, *, shape: Sequence[int], offsets: Sequence[int]) -> Value:
    """A size of -1 takes the rest of its axis."""
    if not len(shape) == len(offsets) == x.ndim:
        raise ValueError("shape and offsets must have an entry for each axis")
    for axis, (size, offset) in enumerate(zip(shape, offsets, strict=True)):
        x = part(x, axis, offset, x.shape[axis] - offset if g.known(size) and size == -1 else size)
    return x


@op("tril_triu")
def triangle(x: Value, *, diagonal: int = 0, lower: bool) -> Value:
    if x.ndim < 2:
        raise ValueError("a triangle needs at least two axes")
    dtype = g.index_dtype(x.shape[-1] + x.shape[-2] + abs(diagonal))
    offset = g.iota((1, x.shape[-1]), dtype) - g.iota((x.shape[-2], 1), dtype)
    return g.where(offset <= diagonal if lower else offset >= diagonal, x, 0)


def _diagonal_span(rows: int, columns: int, offset: int) -> Span:
    """Return where a diagonal lies in a flattened matrix."""
    if not g.known(rows, columns):
        return Span(g.UNKNOWN, g.UNKNOWN)
    row, column = max(-offset, 0), max(offset, 0)
    length = min(rows - row, columns - column)
    return Span(row * columns + column, length, columns + 1) if length > 0 else Span(0, 0)


def _two_axes(first: int, second: int, rank: int) -> list[int]:
    """Return an order of all axes that ends with these two."""
    others = set(range(rank)).difference(g.normalize_axes([first, second], rank))
    return [*sorted(others), first % rank, second % rank]


@op("diagonal", "Input")
def diagonal(x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    x = g.transpose(x, _two_axes(axis1, axis2, x.ndim))
    *batch, rows, columns = x.shape
    flat = g.reshape(x, (*batch, rows * columns))
    return part(flat, len(batch), *_diagonal_span(rows, columns, offset))


@op("trace", "Input")
def trace(x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return g.reduce_sum(diagonal(x, offset=offset, axis1=axis1, axis2=axis2), -1)


def _on_diagonal(x: Value, offset: int, fill: float) -> Value:
    *batch, length = x.shape or (1,)
    side = length + abs(offset)
    flat = (*batch, side * side)
    region = g.region_of(flat, {len(batch): _diagonal_span(side, side, offset)})
    matrices = g.Assemble(flat, (region,), fill)(g.reshape(x, (*batch, length)))
    return g.reshape(matrices, (*batch, side, side))


@op("diag_embed", "Input")
def diag_embed(x: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    matrices = _on_diagonal(x, offset, 0)
    order = _two_axes(dim1, dim2, matrices.ndim)
    return g.transpose(matrices, map(order.index, range(matrices.ndim)))


@op("diag_v2")
def diag(x: Value, *, offset: int = 0, padding_value: float = 0) -> Value:
    if x.ndim > 2:
        raise ValueError("the input must be a vector or a matrix")
    return diagonal(x, offset=offset) if x.ndim == 2 else _on_diagonal(x, offset, padding_value)
