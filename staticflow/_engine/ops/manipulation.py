"""Ops that rearrange, repeat and join tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.axes import flattened, part, require_sizes, resized
from staticflow._engine.ops.registry import op

_AXES_SLOTS = "AxesTensor AxesTensorList"


@op("reshape2", shape="Shape ShapeTensor")
def reshape(x: Value, *, shape: list[int]) -> Value:
    """A 0 copies the input's size on that axis, and one -1 takes what is left."""
    failure = f"cannot reshape {list(x.shape)} to {list(shape)}"
    given = list(filter(g.known, shape))
    if given.count(-1) > 1 or min(given, default=0) < -1:
        raise ValueError(f"{failure}: one size may be -1, and none lower")
    if x.type.size == 0 and 0 in shape and -1 not in shape:
        copied = [x.shape[i] if n == 0 and i < x.ndim else n for i, n in enumerate(shape)]
        return g.reshape(x, copied if 0 in copied else shape)
    if 0 in shape[x.ndim :]:
        raise ValueError(f"{failure}: a 0 copies a size, but the input has no such axis")
    # Copied axes cancel, so what is left may be known even where they are not.
    available = math.prod(n for axis, n in enumerate(x.shape) if shape[axis : axis + 1] != [0])
    taken = math.prod(n for n in shape if n > 0 or not g.known(n))
    if g.known(available, taken) and (available % taken if -1 in shape else available != taken):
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


@op("squeeze2", axes=_AXES_SLOTS)
def squeeze(x: Value, *, axes: Sequence[int] = ()) -> Value:
    """An axis whose size is not 1 stays. With no axes given, all are candidates.

    As in Paddle, an unknown size is taken to be 1 while the Program is built.
    """
    named = {g.normalize_axis(axis, max(x.ndim, 1)) for axis in axes} or range(x.ndim)
    kept = [n for axis, n in enumerate(x.shape) if axis not in named or (g.known(n) and n != 1)]
    return g.reshape(x, kept)


@op("unsqueeze2", axes=_AXES_SLOTS)
def unsqueeze(x: Value, *, axes: Sequence[int]) -> Value:
    shape = list(x.shape)
    for axis in axes:
        shape.insert(g.normalize_axis(axis, len(shape) + 1), 1)
    return g.reshape(x, shape)


@op("transpose2")
def transpose(x: Value, *, axis: Sequence[int]) -> Value:
    return g.transpose(x, [g.normalize_axis(each, x.ndim) for each in axis])


@op("concat", "X*", axis="AxisTensor")
def concat(pieces: list[Value], *, axis: int = 0) -> Value:
    return g.concat(pieces, axis)


@op("stack", "X*", "Y")
def stack(pieces: list[Value], *, axis: int = 0) -> Value:
    if not all(g.shapes_agree(x.shape, pieces[0].shape) for x in pieces):
        raise ValueError("the tensors must have one shape")
    return g.concat([unsqueeze(x, axes=[axis]) for x in pieces], axis)


@op("split", axis="AxisTensor", sections="SectionsTensor SectionsTensorList")
def split(x: Value, *, axis: int = 0, num: int = 0, sections: Sequence[int] = ()) -> list[Value]:
    """Cut into `num` equal pieces, or into `sections`, of which one may be -1."""
    axis = g.normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    rest = size - sum(n for n in sections if n != -1 or not g.known(n))
    lengths = [size // num] * num if num > 0 else [rest if n == -1 else n for n in sections]
    if (
        not lengths
        or list(filter(g.known, sections)).count(-1) > 1
        or any(g.known(n) and n < 0 for n in lengths)
        or not g.sizes_agree(sum(lengths), size)
    ):
        pieces = f"sections {list(sections)}" if sections else f"{num} equal pieces"
        raise ValueError(f"cannot split axis {axis} of {list(x.shape)} into {pieces}")
    starts = itertools.accumulate(lengths[:-1], initial=0)
    return [part(x, axis, *span) for span in zip(starts, lengths, strict=True)]


@op("unbind")
@op("unstack", outputs="Y")
def unstack(x: Value, *, axis: int = 0, num: int = -1) -> list[Value]:
    axis = g.normalize_axis(axis, x.ndim)
    count = x.shape[axis] if num == -1 else num
    if not g.known(count):
        raise ValueError(f"axis {axis} needs a fixed size; use unstack and give it `num`")
    if not g.sizes_agree(count, x.shape[axis]):
        raise ValueError(f"axis {axis} of {list(x.shape)} does not hold {count} tensors")
    return [g.reshape(part(x, axis, i, 1), resized(x.shape, axis)) for i in range(count)]


@op("expand_v2", shape="Shape expand_shapes_tensor")
def expand(x: Value, *, shape: list[int]) -> Value:
    """A -1 keeps the input's size."""
    added = len(shape) - x.ndim
    sizes = list(shape)
    for axis, size in enumerate(x.shape if added >= 0 else (), added):
        if sizes[axis] == -1 and (g.known(sizes[axis]) or size != 1):
            sizes[axis] = size
    return g.broadcast_to(x, require_sizes(sizes))


@op("expand_as_v2", "X Y")
def expand_as(x: Value, y: Value) -> Value:
    return g.broadcast_to(x, y.shape)


@op("broadcast_tensors", "X*")
def broadcast_tensors(tensors: list[Value]) -> list[Value]:
    shape = g.broadcast_shapes(*[x.shape for x in tensors])
    return [g.broadcast_to(x, shape) for x in tensors]


def repeated(x: Value, axis: int, times: int, each_element: bool = False) -> Value:
    """Repeat an axis as a whole, or each of its elements in turn."""
    size, step = x.shape[axis], -1 if each_element else 1
    single = g.reshape(x, resized(x.shape, axis, *(1, size)[::step]))
    copies = g.broadcast_to(single, resized(x.shape, axis, *(times, size)[::step]))
    return g.reshape(copies, resized(x.shape, axis, size * times))


@op("tile", repeat_times="RepeatTimes repeat_times_tensor")
def tile(x: Value, *, repeat_times: list[int]) -> Value:
    if any(g.known(times) and times < 0 for times in repeat_times):
        raise ValueError(f"repeat_times {repeat_times} has a negative count")
    x = g.reshape(x, (1,) * (len(repeat_times) - x.ndim) + x.shape)
    for axis, times in enumerate(repeat_times, x.ndim - len(repeat_times)):
        x = x if times == 1 else repeated(x, axis, times)
    return x


@op("flip")
def flip(x: Value, *, axis: Sequence[int]) -> Value:
    axes = g.normalize_axes(axis, x.ndim)
    return g.slice_axes(x, {i: g.Span(x.shape[i] - 1, x.shape[i], -1) for i in axes})


@op("roll", shifts="ShiftsTensor ShiftsTensorList")
def roll(x: Value, *, shifts: Sequence[int], axis: Sequence[int] = ()) -> Value:
    """With no axes, the elements roll in row-major order."""
    if len(shifts) != (len(axis) or 1):
        raise ValueError(f"shifts {list(shifts)} must have one entry for each axis of {list(axis)}")
    if not axis:
        return g.reshape(roll(flattened(x), shifts=shifts, axis=[0]), x.shape)
    for shift, each in zip(shifts, axis, strict=True):
        each = g.normalize_axis(each, x.ndim)
        size = x.shape[each]
        if size and g.known(size, shift) and (cut := -shift % size):
            x = g.concat([part(x, each, cut, size - cut), part(x, each, 0, cut)], each)
    return x
