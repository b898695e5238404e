"""Padding with a constant, or with a tensor's own elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.axes import part, resized
from staticflow._engine.ops.registry import op
from staticflow._engine.ops.windows import Widths, pad_axes, space_axes


def _pairs(x: Value, axes: Sequence[int], paddings: Sequence[int]) -> dict[int, tuple[int, int]]:
    if len(paddings) != 2 * len(axes):
        raise ValueError(f"{len(axes)} axes need {2 * len(axes)} widths, not {list(paddings)}")
    pairs: Widths = list(zip(paddings[::2], paddings[1::2], strict=True))
    for axis, (before, after) in zip(axes, pairs, strict=True):
        left = x.shape[axis] + min(before, 0) + min(after, 0)
        if g.known(left) and left < 0:
            raise ValueError(f"cannot crop {[-before, -after]} from a size of {x.shape[axis]}")
    return dict(zip(axes, pairs, strict=True))


@op("pad", paddings="Paddings PaddingsList")
def pad(x: Value, *, paddings: Sequence[int], pad_value: float = 0) -> Value:
    return pad_axes(x, _pairs(x, range(x.ndim), paddings), pad_value)


def _extended(x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    size = x.shape[axis]
    if not g.known(size, before, after) or before == after == 0:
        return pad_axes(x, {axis: (before, after)})
    if size == 0 or (mode == "reflect" and max(before, after) >= size):
        raise ValueError(f"a size of {size} is too small to {mode} {max(before, after)} elements")

    piece = functools.partial(part, x, axis)

    def repeated(position: int, times: int) -> Value:
        return g.broadcast_to(piece(position, 1), resized(x.shape, axis, times))

    if mode == "reflect":
        pieces = [piece(before, before, -1), x, piece(size - 2, after, -1)]
    elif mode == "replicate":
        pieces = [repeated(0, before), x, repeated(size - 1, after)]
    else:
        turns = [x] * (before // size + 1 + after // size)
        pieces = [piece(-before % size, before % size), *turns, piece(0, after % size)]
    return g.concat([each for each in pieces if each.shape[axis]], axis)


@op("pad3d", paddings="Paddings PaddingsList")
def pad3d(
    x: Value,
    *,
    paddings: Sequence[int],
    mode: str = "constant",
    value: float = 0,
    data_format: str = "NCDHW",
) -> Value:
    """The widths start with the last spatial axis. A negative one crops."""
    widths = _pairs(x, space_axes(x, 3, data_format)[::-1], paddings)
    if mode == "constant":
        return pad_axes(x, widths, value)
    for axis, (before, after) in widths.items():
        x = _extended(x, axis, max(before, 0), max(after, 0), mode)
    return pad_axes(x, {axis: (min(a, 0), min(b, 0)) for axis, (a, b) in widths.items()})
