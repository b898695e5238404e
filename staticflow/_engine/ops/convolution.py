"""Convolutions and their transposes, over two or three axes, and their windows as columns."""

from __future__ import annotations

import math
from collections.abc import Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Shape, Value, Window
from staticflow._engine.graph.primitives.convolution import Conv
from staticflow._engine.graph.primitives.transposed_convolution import ConvTranspose
from staticflow._engine.ops.registry import op
from staticflow._engine.ops.windows import (
    Widths,
    from_channels_last,
    image_axes,
    is_channels_last,
    padding_widths,
    to_channels_last,
)

_OUTPUT_SIZE = "OutputSize OutputSizeList"


def _geometry(
    x: Value,
    w: Value,
    strides: Sequence[int],
    dilations: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
    data_format: str,
) -> tuple[list[Window], Widths]:
    axes = image_axes(x, len(strides), data_format)
    if w.ndim != x.ndim:
        raise ValueError(f"the filter must have {x.ndim} axes, as the input has")
    if algorithm == "SAME":  # Paddle drops the dilation here.
        dilations = [1] * len(axes)
    windows = list(map(Window, axes, w.shape[2:], strides, dilations))
    return windows, padding_widths(x, windows, paddings, algorithm)


@op("conv2d", "Input Filter", "Output", traits=g.Trait.CONVOLUTION)
@op("conv3d", "Input Filter", "Output", traits=g.Trait.CONVOLUTION)
@op("depthwise_conv2d", "Input Filter", "Output", traits=g.Trait.CONVOLUTION)
def conv(
    x: Value,
    w: Value,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    windows, padding = _geometry(x, w, strides, dilations, paddings, padding_algorithm, data_format)
    dilations = [window.dilation for window in windows]
    return g.conv(x, w, strides, padding, dilations, groups, is_channels_last(data_format))


@op(
    "conv2d_transpose",
    "Input Filter",
    "Output",
    output_size=_OUTPUT_SIZE,
    traits=g.Trait.CONVOLUTION,
)
@op(
    "conv3d_transpose",
    "Input Filter",
    "Output",
    output_size=_OUTPUT_SIZE,
    traits=g.Trait.CONVOLUTION,
)
@op(
    "depthwise_conv2d_transpose",
    "Input Filter",
    "Output",
    output_size=_OUTPUT_SIZE,
    traits=g.Trait.CONVOLUTION,
)
def conv_transpose(
    x: Value,
    w: Value,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    output_padding: Sequence[int] = (),
    output_size: Sequence[int] = (),
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    """A stride maps several sizes to one. `output_padding` or `output_size` picks among them."""
    windows, padding = _geometry(x, w, strides, dilations, paddings, padding_algorithm, data_format)
    least = [
        (x.shape[axis] - 1) * stride + (taps - 1) * dilation + 1 - sum(width)
        for (axis, taps, stride, dilation), width in zip(windows, padding, strict=True)
    ]
    extras = output_padding or [0] * len(least)
    sizes = tuple(output_size or map(sum, zip(least, extras, strict=True)))
    for size, low, stride in zip(sizes, least, strides, strict=True):
        if g.known(size, low) and not max(low, 1) <= size < low + stride:
            raise ValueError(
                f"the output's sizes {list(sizes)} must be positive, and exceed {least} "
                f"by less than the strides {list(strides)}"
            )
    x = to_channels_last(x, data_format)
    if not g.sizes_agree(x.shape[-1], w.shape[0]):
        raise ValueError(f"the input has {x.shape[-1]} channels, but the filter takes {w.shape[0]}")
    forward = Conv(tuple(strides), tuple(padding), tuple(each.dilation for each in windows), groups)
    return from_channels_last(ConvTranspose(forward, sizes)(x, w), data_format)


_TAPS_BEFORE_STOPS = (0, 1, 4, 5, 2, 3)  # Its own inverse.


def _frame(paddings: Sequence[int], sign: int = 1) -> Widths:
    top, left, bottom, right = (sign * width for width in paddings)
    return [(0, 0), (0, 0), (top, bottom), (left, right)]


@op("unfold", outputs="Y")
def unfold(
    x: Value, *, kernel_sizes: Shape, strides: Shape, paddings: Shape, dilations: Shape
) -> Value:
    windows = map(Window, image_axes(x, 2), kernel_sizes, strides, dilations)
    patches = g.transpose(g.unfold(g.pad(x, _frame(paddings)), windows), _TAPS_BEFORE_STOPS)
    return g.reshape(
        patches, (x.shape[0], math.prod(patches.shape[1:4]), math.prod(patches.shape[4:]))
    )


@op("fold", outputs="Y")
def fold(
    x: Value,
    *,
    output_sizes: Shape,
    kernel_sizes: Shape,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
) -> Value:
    windows = tuple(map(Window, (2, 3), kernel_sizes, strides, dilations))
    padded = [n + sum(width) for n, width in zip(output_sizes, _frame(paddings)[2:], strict=True)]
    stops = list(map(Window.stops, windows, padded))
    taps, columns = math.prod(kernel_sizes), math.prod(stops)
    if x.ndim != 3 or x.shape[1] % taps > 0 or not g.sizes_agree(x.shape[2], columns):
        raise ValueError(f"the input must have shape [batch, channels * {taps}, {columns}]")
    planes = x.shape[0], x.shape[1] // taps
    patches = g.transpose(g.reshape(x, (*planes, *kernel_sizes, *stops)), _TAPS_BEFORE_STOPS)
    return g.pad(g.Fold(windows, (*planes, *padded))(patches), _frame(paddings, -1))
