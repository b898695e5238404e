"""Convolutions as single calls, which make their filters to fit the input."""

from __future__ import annotations

from typing import Any

from staticflow._engine.program import Variable, builder, names
from staticflow.nn.functional.convolution import convolve, output_attrs
from staticflow.nn.functional.windows import Padding, Space, per_axis
from staticflow.nn.parameters import (
    AttrLike,
    make_bias,
    make_filter,
)
from staticflow.static.nn.layers import features
from staticflow.tensor.arguments import Ints
from staticflow.tensor.elementwise import activate

__all__ = ["conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]


def _convolution(
    space: Space,
    x: Variable,
    filters: int,
    taps: Ints,
    geometry: tuple[Ints, Padding, Ints],
    groups: int | None,
    attrs: tuple[AttrLike, AttrLike],
    use_cudnn: bool,
    act: str | None,
    name: str | None,
    transposed: dict[str, Any] | None = None,
) -> Variable:
    channels = features(space.checked(x), space.channel, space.channel + 1)
    groups, is_transposed = 1 if groups is None else groups, transposed is not None
    is_depthwise = space.rank == 2 and groups == channels != 1 and not use_cudnn
    is_depthwise &= filters == groups or not is_transposed  # Only the default name differs.
    name = name or names.generate(
        "depthwise_" * is_depthwise + f"conv{space.rank}d" + "_transpose" * is_transposed
    )
    taps = per_axis("filter_size", taps, space.rank)
    weight = make_filter(name, (channels, filters), taps, groups, x.dtype, attrs[0], is_transposed)
    bias = make_bias(name, filters, x.dtype, attrs[1])
    return activate(
        convolve(space, x, weight, bias, *geometry, groups, name, transposed), act, name
    )


def _fitting_taps(
    space: Space,
    x: Variable,
    output_size: Ints | None,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
) -> list[int]:
    """Return the size of the filter whose transposed convolution gives `output_size`."""
    if output_size is None:
        raise ValueError("give filter_size, or an output_size from which it follows")
    totals = map(sum, space.pairs(0 if isinstance(padding, str) else padding))
    sizes = [features(space.checked(x), axis, axis + 1) for axis in space.axes]
    along = (
        space.sizes("output_size", output_size),
        space.sizes("stride", stride),
        space.sizes("dilation", dilation),
    )
    return [
        (wanted + padded - (size - 1) * step - 1) // gap + 1
        for size, padded, wanted, step, gap in zip(sizes, totals, *along, strict=True)
    ]


@builder
def conv2d(
    input: Variable,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Cross-correlate with new filters."""
    sizes = num_filters, filter_size, (stride, padding, dilation), groups
    options = (param_attr, bias_attr), use_cudnn, act, name
    return _convolution(Space(2, data_format), input, *sizes, *options)


@builder
def conv3d(
    input: Variable,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """Cross-correlate with new filters."""
    sizes = num_filters, filter_size, (stride, padding, dilation), groups
    options = (param_attr, bias_attr), use_cudnn, act, name
    return _convolution(Space(3, data_format), input, *sizes, *options)


@builder
def conv2d_transpose(
    input: Variable,
    num_filters: int,
    output_size: Ints | None = None,
    filter_size: Ints | None = None,
    padding: Padding = 0,
    stride: Ints = 1,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Spread each element over new filters, whose size may follow from `output_size`."""
    space, geometry = Space(2, data_format), (stride, padding, dilation)
    taps = filter_size or _fitting_taps(space, input, output_size, *geometry)
    options = (param_attr, bias_attr), use_cudnn, act, name, output_attrs(space, 0, output_size)
    return _convolution(space, input, num_filters, taps, geometry, groups, *options)


@builder
def conv3d_transpose(
    input: Variable,
    num_filters: int,
    output_size: Ints | None = None,
    filter_size: Ints | None = None,
    padding: Padding = 0,
    stride: Ints = 1,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """Spread each element over new filters, whose size may follow from `output_size`."""
    space, geometry = Space(3, data_format), (stride, padding, dilation)
    taps = filter_size or _fitting_taps(space, input, output_size, *geometry)
    options = (param_attr, bias_attr), use_cudnn, act, name, output_attrs(space, 0, output_size)
    return _convolution(space, input, num_filters, taps, geometry, groups, *options)
