"""Convolution and pooling: ops that slide a window over an image."""

from __future__ import annotations

import math
from collections.abc import Sequence

import staticflow.graph as g
from staticflow.graph import Value, Window
from staticflow.ops.dtypes import require_float
from staticflow.ops.registry import op

Widths = list[tuple[int, int]]


def _image_axes(x: Value, data_format: str) -> tuple[int, int]:
    if x.ndim != 4:
        raise ValueError(f"the input must have four axes, {data_format}")
    require_float(x)
    return (1, 2) if data_format == "NHWC" else (2, 3)


def _padding(x: Value, windows: list[Window], paddings: Sequence[int], algorithm: str) -> Widths:
    """Return what to add before and after each window's axis."""
    if algorithm == "VALID":
        return [(0, 0)] * len(windows)
    if algorithm == "SAME":
        totals = [max(w.size - 1 - (x.shape[w.axis] - 1) % w.stride, 0) for w in windows]
        return [(total // 2, total - total // 2) for total in totals]
    if len(paddings) == len(windows):
        return [(width, width) for width in paddings]
    return list(zip(paddings[::2], paddings[1::2], strict=True))


@op("conv2d", "Input Filter", "Output")
@op("depthwise_conv2d", "Input Filter", "Output")
def conv2d(
    x: Value,
    w: Value,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    axes = _image_axes(x, data_format)
    if w.ndim != 4:
        raise ValueError("the filter must have four axes: filters, channels, height and width")
    if padding_algorithm == "SAME":  # Paddle drops the dilation here.
        dilations = (1, 1)
    windows = list(map(Window, axes, w.shape[2:], strides))
    padding = _padding(x, windows, paddings, padding_algorithm)
    return g.conv(x, w, strides, padding, dilations, groups, channels_last=data_format == "NHWC")


def _pad(x: Value, windows: list[Window], widths: Widths, fill: float) -> Value:
    by_axis = {window.axis: width for window, width in zip(windows, widths, strict=True)}
    return g.pad(x, [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)], fill)


def _overhang(x: Value, window: Window, padding: tuple[int, int]) -> int:
    """Return how far past the padding a last, partial window reaches."""
    return max((window.size - x.shape[window.axis] - sum(padding)) % window.stride, 0)


def _pool(x: Value, axes: Sequence[int], pooling_type: str) -> Value:
    return g.first_max(x, axes) if pooling_type == "max" else g.reduce_mean(x, axes, keepdim=True)


def _pool_windows(x: Value, windows: list[Window], pooling_type: str) -> Value:
    patches = g.unfold(x, windows)
    pooled = _pool(patches, range(x.ndim, patches.ndim), pooling_type)
    return g.reshape(pooled, patches.shape[: x.ndim])


def _pool_adaptively(x: Value, counts: dict[int, int], pooling_type: str) -> Value:
    """Cover each axis with a given count of windows, which overlap if it does not divide."""
    if all(count == 1 for count in counts.values()):
        return _pool(x, list(counts), pooling_type)
    for axis, count in counts.items():
        size = x.shape[axis]
        if size % count == 0:
            x = _pool_windows(x, [Window(axis, size // count, size // count)], pooling_type)
        else:
            bounds = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
            pieces = [g.slice_axes(x, {axis: g.Span(low, high - low)}) for low, high in bounds]
            x = g.concat([_pool(piece, [axis], pooling_type) for piece in pieces], axis)
    return x


@op("pool2d")
def pool2d(
    x: Value,
    *,
    pooling_type: str,
    ksize: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    adaptive: bool = False,
    global_pooling: bool = False,
    data_format: str = "NCHW",
) -> Value:
    """With `adaptive`, `ksize` is the output's size. `exclusive` averages leave out padding."""
    axes = _image_axes(x, data_format)
    if global_pooling:
        return _pool(x, axes, pooling_type)
    if adaptive:
        return _pool_adaptively(x, dict(zip(axes, ksize, strict=True)), pooling_type)
    windows = list(map(Window, axes, ksize, strides))
    padding = _padding(x, windows, paddings, padding_algorithm)
    overhang = [
        (0, _overhang(x, window, width) if ceil_mode else 0)
        for window, width in zip(windows, padding, strict=True)
    ]
    widths = [(a, b + extra) for (a, b), (_, extra) in zip(padding, overhang, strict=True)]
    fill = -math.inf if pooling_type == "max" else 0
    pooled = _pool_windows(_pad(x, windows, widths, fill), windows, pooling_type)
    if pooling_type == "max" or not any(map(any, widths if exclusive else overhang)):
        return pooled
    counted = g.full([n if axis in axes else 1 for axis, n in enumerate(x.shape)], 1, x.dtype)
    counted = _pad(_pad(counted, windows, padding, 0 if exclusive else 1), windows, overhang, 0)
    return pooled / _pool_windows(counted, windows, "avg")
