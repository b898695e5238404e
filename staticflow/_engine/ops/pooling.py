"""Pooling over two or more axes, with sliding windows or a given count of them."""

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
    space_axes,
)

Cover = Callable[[Value, float], Value]
"""(x, what stands outside it) -> its windows, with a new last axis for each pooled one."""

_KSIZE = "KSize KSizeList"
_EMPTY_MAXIMUM = float(np.finfo(np.float32).min)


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


def _maxima(patches: Value, taps: range) -> Value:
    found = g.first_max(patches, taps) if patches.type.is_float else g.reduce_max(patches, taps)
    return g.reshape(found, patches.shape[: taps.start])


def _pooled(
    x: Value, pooling_type: str, cover: Cover, counts: Value | None, least: float = _EMPTY_MAXIMUM
) -> Value:
    """`counts` is 1 for the elements of each window that a mean counts, unless it counts all."""
    patches = cover(x, least if pooling_type == "max" else 0)
    taps = range(x.ndim, patches.ndim)
    if pooling_type == "max":
        return _maxima(patches, taps)
    if pooling_type == "sum":
        return g.reduce_sum(patches, taps)
    if counts is None:
        return g.reduce_mean(patches, taps)
    return g.reduce_sum(patches, taps) / g.reduce_sum(counts, taps)


def _windows(
    axes: Sequence[int], ksize: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[Window]:
    return list(map(Window, axes, ksize, strides, dilations or [1] * len(axes)))


def _extent(window: Window) -> int:
    return (window.size - 1) * window.dilation + 1


def _padding(
    x: Value, windows: Sequence[Window], paddings: Sequence[int], algorithm: str
) -> Widths:
    """Of an odd total, "SAME" puts the larger half after the input, and "SAME_LOWER" before it."""
    solid = [Window(window.axis, _extent(window), window.stride) for window in windows]
    if algorithm == "SAME_LOWER":
        return [(after, before) for before, after in padding_widths(x, solid, paddings, "SAME")]
    return padding_widths(x, solid, paddings, algorithm)


def _overhang(
    x: Value, windows: Sequence[Window], padding: Widths, ceil_mode: bool, starts_inside: bool
) -> Widths:
    """Return how far past the padding a last, partial window reaches on each axis."""
    overhang = []
    for window, (before, after) in zip(windows, padding, strict=True):
        end = before + x.shape[window.axis]
        extra = (_extent(window) - end - after) % window.stride if ceil_mode else 0
        last_start = end + after + extra - _extent(window)
        if ceil_mode and starts_inside and g.known(end) and last_start >= end:
            extra -= window.stride
        overhang.append((0, extra))
    return overhang


def _joined(padding: Widths, overhang: Widths) -> Widths:
    return [(a, b + extra) for (a, b), (_, extra) in zip(padding, overhang, strict=True)]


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
    dilations: Sequence[int] = (),
    starts_inside: bool = False,
) -> Value:
    """Take the "max", "avg" or "sum" of each window. With `adaptive`, `ksize` is the output's size.

    `exclusive` averages leave out the padding, and none counts the overhang of `ceil_mode`.
    `starts_inside` is the rule of ONNX and PyTorch: `ceil_mode` adds no window that starts past the
    input, and no maximum takes its value from the padding. Such a maximum takes integers too.
    """
    takes_integers = starts_inside and pooling_type == "max"
    axes = (space_axes if takes_integers else image_axes)(x, len(ksize), data_format)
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
    windows = _windows(axes, ksize, strides, dilations)
    padding = _padding(x, windows, paddings, padding_algorithm)
    overhang = _overhang(x, windows, padding, ceil_mode, starts_inside)
    for i, (window, (_, extra)) in enumerate(zip(windows, overhang, strict=True)):
        padded = x.shape[window.axis] + sum(padding[i])
        if (
            g.known(padded, extra)
            and window.dilation == 1
            and window.size == padded + extra > padded > 0
        ):
            # A single window may be far larger than the image, and its overhang counts for nothing.
            windows[i], overhang = (
                window._replace(size=padded),
                [*overhang[:i], (0, 0), *overhang[i + 1 :]],
            )
    widths, counts = _joined(padding, overhang), None
    if any(map(any, widths if exclusive else overhang)):
        counted = pad_axes(
            _ones(x, axes), dict(zip(axes, padding, strict=True)), int(not exclusive)
        )
        counts = _sliding(windows, overhang)(counted, 0)
    least = g.value_range(x.dtype)[0] if starts_inside else _EMPTY_MAXIMUM
    return _pooled(x, pooling_type, _sliding(windows, widths), counts, least)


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
    padding_algorithm: str = "EXPLICIT",
    ceil_mode: bool = False,
    dilations: Sequence[int] = (),
    starts_inside: bool = False,
) -> tuple[Value, Value]:
    """The mask holds each maximum's row-major position within its own channel."""
    axes = (space_axes if starts_inside else image_axes)(x, len(ksize))
    if adaptive or global_pooling:
        cover = _adaptive(axes, [1] * len(axes) if global_pooling else ksize)
    else:
        windows = _windows(axes, ksize, strides, dilations)
        padding = _padding(x, windows, paddings, padding_algorithm)
        overhang = _overhang(x, windows, padding, ceil_mode, starts_inside)
        cover = _sliding(windows, _joined(padding, overhang))
    patches = cover(x, g.value_range(x.dtype)[0])
    taps = range(x.ndim, patches.ndim)
    maxima = _maxima(patches, taps)
    is_largest = g.equal(patches, g.reshape(maxima, maxima.shape + (1,) * len(taps)))
    found = is_largest | g.not_equal(patches, patches)
    places = positions(x, tuple(axes))
    nowhere = g.value_range(places.dtype)[1]
    mask = g.reduce_min(g.where(found, cover(places, nowhere), nowhere), taps)
    return maxima, mask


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
