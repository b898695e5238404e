"""Convolutions and their transposes, and an image's windows as columns."""

from __future__ import annotations

from typing import Any

from staticflow._engine.program import Variable, builder
from staticflow._engine.program.mode import result_stem
from staticflow._engine.program.variable import type_of
from staticflow.nn.functional.windows import Padding, Space, per_axis
from staticflow.tensor import add, reshape, unsqueeze
from staticflow.tensor.arguments import Ints, Sizes, as_int, as_ints, as_variable
from staticflow.tensor.building import emit

__all__ = [
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "fold",
    "unfold",
]


def convolve(
    space: Space,
    x: Variable,
    weight: Variable,
    bias: Variable | None,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
    groups: int,
    name: str | None = None,
    transposed: dict[str, Any] | None = None,
) -> Variable:
    """Append a convolution, or its transpose if given that one's own attributes."""
    attrs = {
        "strides": space.sizes("stride", stride),
        "dilations": space.sizes("dilation", dilation),
        "groups": as_int("groups", groups, at_least=1),
        **space.attrs(padding),
        **(transposed or {}),
    }
    if as_variable(weight).ndim != space.checked(x).ndim:
        raise ValueError(f"the weight must have {x.ndim} axes, as x has, but is {type_of(weight)}")
    op_type = f"conv{space.op_rank}d" + ("" if transposed is None else "_transpose")
    # The op type is the stem of the name that the call takes, and so shifts those of later layers.
    may_be_depthwise = space.rank == 2 or (space.rank == 1 and transposed is not None)
    if may_be_depthwise and groups == x.shape[space.channel] != 1 and weight.shape[1] == 1:
        op_type = f"depthwise_{op_type}"
    name = name or result_stem(op_type)
    inputs = {
        "Input": space.to_op(x),
        "Filter": unsqueeze(weight, 2) if space.rank == 1 else weight,
    }
    result = space.from_op(emit(op_type, inputs, attrs, name))
    if bias is None:
        return result
    shape = [size if axis == space.channel else 1 for axis, size in enumerate(result.shape)]
    return add(result, reshape(bias, shape), name)


def output_attrs(space: Space, output_padding: Ints, output_size: Sizes | None) -> dict[str, Any]:
    """Return the attributes that settle the size of a transposed convolution's result."""
    extras = space.sizes("output_padding", output_padding, at_least=0)
    if output_size is None:
        return {"output_padding": extras if any(extras) else [], "output_size": []}
    if any(extras):
        raise ValueError("output_padding and output_size both set the size; give one of them")
    return {
        "output_padding": [],
        "output_size": space.sizes("output_size", output_size, may_vary=True),
    }


@builder
def conv1d(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Variable:
    """Cross-correlate with a weight of shape [filters, channels / groups, length]."""
    return convolve(Space(1, data_format), x, weight, bias, stride, padding, dilation, groups, name)


@builder
def conv2d(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Cross-correlate with a weight of shape [filters, channels / groups, height, width]."""
    return convolve(Space(2, data_format), x, weight, bias, stride, padding, dilation, groups, name)


@builder
def conv3d(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Variable:
    """Cross-correlate with a weight of shape [filters, channels / groups, depth, height, width]."""
    return convolve(Space(3, data_format), x, weight, bias, stride, padding, dilation, groups, name)


@builder
def conv1d_transpose(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Variable:
    """Spread each element over a weight of shape [channels, filters / groups, *taps]."""
    space = Space(1, data_format)
    attrs = output_attrs(space, output_padding, output_size)
    return convolve(space, x, weight, bias, stride, padding, dilation, groups, name, attrs)


@builder
def conv2d_transpose(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Spread each element over a weight of shape [channels, filters / groups, *taps]."""
    space = Space(2, data_format)
    attrs = output_attrs(space, output_padding, output_size)
    return convolve(space, x, weight, bias, stride, padding, dilation, groups, name, attrs)


@builder
def conv3d_transpose(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Variable:
    """Spread each element over a weight of shape [channels, filters / groups, *taps]."""
    space = Space(3, data_format)
    attrs = output_attrs(space, output_padding, output_size)
    return convolve(space, x, weight, bias, stride, padding, dilation, groups, name, attrs)


def _column_attrs(
    kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> dict[str, Any]:
    widths = as_ints("paddings", paddings, at_least=0)
    if len(widths) not in (1, 2, 4):
        raise ValueError(f"paddings must hold one, two or four widths, not {paddings}")
    return {
        "kernel_sizes": per_axis("kernel_sizes", kernel_sizes, 2),
        "strides": per_axis("strides", strides, 2),
        "paddings": widths * (4 // len(widths)),
        "dilations": per_axis("dilations", dilations, 2),
    }


@builder
def unfold(
    x: Variable,
    kernel_sizes: Ints,
    strides: Ints = 1,
    paddings: Ints = 0,
    dilations: Ints = 1,
    name: str | None = None,
) -> Variable:
    """Return each window as a column: [batch, channels * taps, windows].

    Four `paddings` are the top, left, bottom and right ones.
    """
    return emit("unfold", {"X": x}, _column_attrs(kernel_sizes, strides, paddings, dilations), name)


@builder
def fold(
    x: Variable,
    output_sizes: Ints,
    kernel_sizes: Ints,
    strides: Ints = 1,
    paddings: Ints = 0,
    dilations: Ints = 1,
    name: str | None = None,
) -> Variable:
    """Add up the columns that `unfold` makes, each in the place of its window."""
    attrs = _column_attrs(kernel_sizes, strides, paddings, dilations)
    attrs["output_sizes"] = per_axis("output_sizes", output_sizes, 2)
    return emit("fold", {"X": x}, attrs, name)
