"""Pooling over two or three axes, with sliding windows or a given count of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Value, Window
from staticflow._engine.graph.primitives.indexing import checked_indices, positions
from staticflow._engine.ops.axes import moved, resized
from staticflow._engine.ops.registry import op
from staticflow._engine.ops.windows import (
    Widths,
    image_axes,
    nearest_rows,
    pad_axes,
    padding_widths,
)

Cover = Callable[[Value, float], Value]
"""(x, what stands outside it) -> its windows, with a new last axis for each pooled one."""

_KSIZE = "KSize KSizeList"
_EMPTY_MAXIMUM = float(np.finfo(np.float32).min)
_NO_POSITION = np.iinfo(np.int32).max


def _sliding(windows: Sequence[Window], widths: Widths) -> Cover:
    by_axis = {window.axis: width for window, width in zip(windows, widths, strict=True)}
    return lambda x, fill: g.unfold(pad_axes(x, by_axis, fill), windows)


def _adaptive(axes: Sequence[int], counts: Sequence[int]) -> Cover:
    """Cover each axis with a count of windows. A count of -1 keeps the size."""

    def cover(x: Value, fill: float) -> Value:
        for axis, count in zip(axes, counts, strict=True):
            size = x.shape[axis]
            count = size if g.known(count) and count == -1 else count
            if g.known(count) and count < 1:
                raise ValueError(f"the output's sizes must be positive, not {list(counts)}")
            if size % count == 0:
                x = g.unfold(x, [Window(axis, size // count, size // count)])
            else:
                x = _uneven_windows(x, axis, count, fill)
        return x

    return cover


def _uneven_windows(x: Value, axis: int, count: int, fill: float) -> Value:
    """Cut out overlapping windows, and fill them up to the length of the longest."""
    size, window = x.shape[axis], g.iota((count, 1))
    index = window * size / count + g.iota((1, size // count + 2))
    inside = index * count < (window + 1) * size
    rows = nearest_rows(x, axis, g.reshape(index, [index.type.size]))
    rows = g.reshape(rows, resized(x.shape, axis, *index.shape))
    inside = g.reshape(inside, index.shape + (1,) * (x.ndim - 1 - axis))
    return moved(g.where(inside, rows, fill), axis + 1, -1)


def _ones(x: Value, axes: Sequence[int]) -> Value:
    return g.full([n if axis in axes else 1 for axis, n in enumerate(x.shape)], 1, x.dtype)


def _pooled(x: Value, pooling_type: str, cover: Cover, counts: Value | None) -> Value:
    """`counts` is 1 for the elements of each window that a mean counts, unless it counts all."""
    patches = cover(x, _EMPTY_MAXIMUM if pooling_type == "max" else 0)
    taps = range(x.ndim, patches.ndim)
    if pooling_type == "max":
        return g.reshape(g.first_max(patches, taps), patches.shape[: x.ndim])
    if counts is None:
        return g.reduce_mean(patches, taps)
    return g.reduce_sum(patches, taps) / g.reduce_sum(counts, taps)


def _overhang(x: Value, window: Window, padding: tuple[int, int]) -> int:
    """Return how far past the padding a last, partial window reaches."""
    return max((window.size - x.shape[window.axis] - sum(padding)) % window.stride, 0)


@op("pool2d", ksize=_KSIZE)
@op("pool3d", ksize=_KSIZE)
def pool(
    x: Value,
    *,
    pooling_type: str,
    ksize: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    adaptive: bool = False,
    global_pooling: bool = False,
    data_format: str = "NCHW",
) -> Value:
    """With `adaptive`, `ksize` is the output's size. `exclusive` averages leave out padding."""
    axes = image_axes(x, len(ksize), data_format)
    if global_pooling or (adaptive and set(ksize) == {1}):
        return g.first_max(x, axes) if pooling_type == "max" else g.reduce_mean(x, axes, True)
    if adaptive:
        # The last axis goes first, so that of tied maxima the first in row-major order wins.
        for axis, count in reversed(list(zip(axes, ksize, strict=True))):
            cover = _adaptive([axis], [count])
            is_even = count != 0 and x.shape[axis] % count == 0
            counts = None if is_even else cover(_ones(x, [axis]), 0)
            x = _pooled(x, pooling_type, cover, counts)
        return x
    windows = list(map(Window, axes, ksize, strides))
    padding = padding_widths(x, windows, paddings, padding_algorithm)
    overhang = [
        (0, _overhang(x, window, width) if ceil_mode else 0)
        for window, width in zip(windows, padding, strict=True)
    ]
    widths = [(a, b + extra) for (a, b), (_, extra) in zip(padding, overhang, strict=True)]
    counts = None
    if any(map(any, widths if exclusive else overhang)):
        counted = pad_axes(
            _ones(x, axes), dict(zip(axes, padding, strict=True)), int(not exclusive)
        )
        counts = _sliding(windows, overhang)(counted, 0)
    return _pooled(x, pooling_type, _sliding(windows, widths), counts)


@op("max_pool2d_with_index", outputs="Out Mask", ksize=_KSIZE)
@op("max_pool3d_with_index", outputs="Out Mask", ksize=_KSIZE)
def max_pool_with_index(
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    adaptive: bool = False,
    global_pooling: bool = False,
) -> tuple[Value, Value]:
    """The mask holds each maximum's row-major position within its own channel."""
    axes = image_axes(x, len(ksize))
    if adaptive or global_pooling:
        cover = _adaptive(axes, [1] * len(axes) if global_pooling else ksize)
    else:
        windows = list(map(Window, axes, ksize, strides))
        cover = _sliding(windows, padding_widths(x, windows, paddings, "EXPLICIT"))
    patches = cover(x, -math.inf)
    taps = range(x.ndim, patches.ndim)
    maxima = g.first_max(patches, taps)
    found = g.equal(patches, maxima) | g.not_equal(patches, patches)
    places = cover(positions(x, tuple(axes)), _NO_POSITION)
    mask = g.reduce_min(g.where(found, places, _NO_POSITION), taps)
    return g.reshape(maxima, mask.shape), mask


@op("unpool", "X Indices")
@op("unpool3d", "X Indices")
def unpool(
    x: Value,
    indices: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    output_size: Sequence[int] = (),
) -> Value:
    """Put each element at its position within a channel of zeros."""
    axes = image_axes(x, len(ksize))
    if not g.shapes_agree(x.shape, indices.shape):
        raise ValueError("the indices must have the shape of the input")
    sizes = output_size or [
        (x.shape[axis] - 1) * stride + taps - 2 * width
        for axis, taps, stride, width in zip(axes, ksize, strides, paddings, strict=True)
    ]
    shape, area = (*x.shape[:2], *sizes), math.prod(sizes)
    index = g.cast(positions(x, (0, 1)), g.INT64) * area + checked_indices(indices, area)
    scatter = g.ScatterAdd(math.prod(shape))
    # Overlapping windows can name one maximum several times.
    return g.reshape(scatter(x, index) / g.maximum(scatter(g.full_like(x, 1), index), 1), shape)
