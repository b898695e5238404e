"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from staticflow.program import Variable, builder, names
from staticflow.tensor import add, reshape, scale
from staticflow.tensor.arguments import (
    Ints,
    as_choice,
    as_float,
    as_int,
    as_ints,
    as_pair,
    as_variable,
    reject_unsupported,
)
from staticflow.tensor.building import emit

Padding = str | Ints | Sequence[Sequence[int]]
""""SAME", "VALID", one width, [height, width], [top, bottom, left, right], or a pair per axis."""


def image_axes(x: Variable, data_format: str) -> tuple[int, int, int]:
    """Return the axes of the channels, the height and the width."""
    as_choice("data_format", data_format, ("NCHW", "NHWC"))
    if as_variable(x).ndim != 4:
        raise ValueError(f"'{x.name}' must have four axes, {data_format}, but is {x._type}")
    return data_format.index("C"), data_format.index("H"), data_format.index("W")


def _layout_attrs(x: Variable, padding: Any, data_format: str) -> dict[str, Any]:
    channel, *space = image_axes(x, data_format)
    algorithm = "EXPLICIT"
    if isinstance(padding, str):
        algorithm, padding = as_choice("padding", padding.upper(), ("SAME", "VALID")), 0
    elif isinstance(padding, list | tuple) and padding and isinstance(padding[0], list | tuple):
        if [len(pair) for pair in padding] != [2] * 4 or any([*padding[0], *padding[channel]]):
            raise ValueError(f"padding {padding} needs four pairs, with zeros for N and C")
        padding = [width for axis in space for width in padding[axis]]
    widths = as_ints("padding", padding, at_least=0)
    if len(widths) not in (1, 2, 4):
        raise ValueError(f"padding must hold one, two or four widths, not {padding}")
    return {
        "paddings": widths * 2 if len(widths) == 1 else widths,
        "padding_algorithm": algorithm,
        "data_format": data_format,
    }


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
    attrs = {
        "strides": as_pair("stride", stride),
        "dilations": as_pair("dilation", dilation),
        "groups": as_int("groups", groups, at_least=1),
        **_layout_attrs(x, padding, data_format),
    }
    channel = data_format.index("C")
    op_type = "depthwise_conv2d" if groups == x.shape[channel] != 1 else "conv2d"
    name = name or names.generate(op_type)
    result = emit(op_type, {"Input": x, "Filter": weight}, attrs, name)
    if bias is None:
        return result
    shape = [size if axis == channel else 1 for axis, size in enumerate(result.shape)]
    return add(result, reshape(bias, shape), name)


def _pool(
    pooling_type: str,
    x: Variable,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Padding,
    data_format: str,
    name: str | None,
    *,
    ceil_mode: bool = False,
    exclusive: bool = True,
    adaptive: bool = False,
) -> Variable:
    attrs = {
        "pooling_type": pooling_type,
        "ksize": as_pair("the size", kernel_size),
        "strides": as_pair("stride", kernel_size if stride is None else stride),
        "ceil_mode": bool(ceil_mode),
        "exclusive": bool(exclusive),
        "adaptive": adaptive,
        **_layout_attrs(x, padding, data_format),
    }
    if ceil_mode and attrs["padding_algorithm"] == "VALID":
        raise ValueError("ceil_mode adds padding, so it excludes padding='VALID'")
    return emit("pool2d", {"X": x}, attrs, name)


@builder
def max_pool2d(
    x: Variable,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Return each window's maximum. Of ties, the first gets the gradient."""
    reject_unsupported(return_mask=return_mask)
    return _pool("max", x, kernel_size, stride, padding, data_format, name, ceil_mode=ceil_mode)


@builder
def avg_pool2d(
    x: Variable,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Return each window's mean. Padding counts as zeros, unless `exclusive` leaves it out."""
    modes = {"ceil_mode": ceil_mode, "exclusive": exclusive}
    mean = _pool("avg", x, kernel_size, stride, padding, data_format, name, **modes)
    if divisor_override is None:
        return mean
    if as_float("divisor_override", divisor_override) <= 0:
        raise ValueError(f"divisor_override must be positive, not {divisor_override}")
    height, width = as_pair("kernel_size", kernel_size)
    return scale(mean, height * width / divisor_override, name=name)


@builder
def adaptive_avg_pool2d(
    x: Variable,
    output_size: int | Sequence[int | None],
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Average down to `output_size`, in which None keeps the input's size."""
    _, *space = image_axes(x, data_format)
    sizes: Any = output_size
    if isinstance(output_size, Sequence) and len(output_size) == len(space):
        sizes = [x.shape[i] if n is None else n for i, n in zip(space, output_size, strict=True)]
    return _pool("avg", x, sizes, 1, 0, data_format, name, adaptive=True)
