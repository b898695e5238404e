"""What the ops on images share: their spatial axes, their padding and lookups along an axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Value, Window
from staticflow._engine.ops.axes import moved
from staticflow._engine.ops.dtypes import require_float

Widths = list[tuple[int, int]]


def is_channels_last(data_format: str) -> bool:
    return data_format.endswith("C")


def space_axes(x: Value, rank: int, data_format: str = "NCHW") -> range:
    """Return the `rank` axes that are neither the batch nor the channels."""
    if x.ndim != rank + 2:
        raise ValueError(f"the input must have {rank + 2} axes, with the batch and the channels")
    first = 1 if is_channels_last(data_format) else 2
    return range(first, first + rank)


def image_axes(x: Value, rank: int, data_format: str = "NCHW") -> range:
    return space_axes(require_float(x), rank, data_format)


def to_channels_last(x: Value, data_format: str) -> Value:
    return x if is_channels_last(data_format) else moved(x, 1, -1)


def from_channels_last(x: Value, data_format: str) -> Value:
    return x if is_channels_last(data_format) else moved(x, -1, 1)


def padding_widths(
    x: Value, windows: Sequence[Window], paddings: Sequence[int], algorithm: str
) -> Widths:
    """Return what to add before and after each window's axis."""
    if algorithm == "VALID":
        return [(0, 0)] * len(windows)
    if algorithm == "SAME":
        totals = [max(w.size - 1 - (x.shape[w.axis] - 1) % w.stride, 0) for w in windows]
        return [(total // 2, total - total // 2) for total in totals]
    if len(paddings) == len(windows):
        return [(width, width) for width in paddings]
    return list(zip(paddings[::2], paddings[1::2], strict=True))


def pad_axes(x: Value, widths: Mapping[int, tuple[int, int]], fill: float = 0) -> Value:
    return g.pad(x, [widths.get(axis, (0, 0)) for axis in range(x.ndim)], fill)


def along(vector: Value, axis: int, rank: int) -> Value:
    """Shape a vector to broadcast along `axis` of a tensor with `rank` axes."""
    return g.reshape(vector, vector.shape + (1,) * (rank - 1 - axis))


def nearest_rows(x: Value, axis: int, index: Value) -> Value:
    """Look up a vector of positions along `axis`. One out of range reads the nearer end."""
    return moved(g.Take()(moved(x, axis, 0), g.cast(index, g.INT64)), 0, axis)
