"""Pooling. Of a window's tied maxima, the first gets the gradient and stands in the mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from staticflow._engine.program import Variable, builder
from staticflow._engine.program.transaction import warn_user
from staticflow.nn.functional.windows import Padding, Space
from staticflow.tensor import scale
from staticflow.tensor.arguments import Ints, Size, as_float
from staticflow.tensor.building import emit, emit_all

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

OutputSize = Size | Sequence[Size | None]
"""One size for all spatial axes, or one for each, where None keeps the input's."""


def _sliding(
    space: Space, kernel_size: Ints, stride: Ints | None, padding: Padding, ceil_mode: bool = False
) -> dict[str, Any]:
    attrs = {
        "ksize": space.sizes("kernel_size", kernel_size),
        "strides": space.sizes("stride", kernel_size if stride is None else stride),
        "ceil_mode": bool(ceil_mode),
        "adaptive": False,
        **space.attrs(padding),
    }
    if ceil_mode and attrs["padding_algorithm"] == "VALID":
        raise ValueError("ceil_mode adds padding, so it excludes padding='VALID'")
    return attrs


def _adaptive(space: Space, output_size: OutputSize) -> dict[str, Any]:
    given = output_size if isinstance(output_size, list | tuple) else [output_size]
    counts = space.sizes("output_size", [1 if n is None else n for n in given], may_vary=True)
    for axis, count in enumerate(given, len(counts) - len(given)):
        if count is None:
            counts[axis] = -1
    return _sliding(space, 1, 1, 0) | {"ksize": counts, "adaptive": True}


def _max_pool(
    space: Space, x: Variable, attrs: dict[str, Any], return_mask: bool, name: str | None
) -> Any:
    inputs = {"X": space.to_op(x)}
    if not return_mask:
        attrs |= {"pooling_type": "max", "exclusive": True}
        return space.from_op(emit(f"pool{space.op_rank}d", inputs, attrs, name))
    if space.channel != 1:
        raise ValueError(f"return_mask needs the channels first, not {space.data_format}")
    if attrs["ceil_mode"] or attrs["padding_algorithm"] == "SAME":
        warn_user("as in Paddle, max pooling with return_mask ignores ceil_mode and 'SAME'")
    attrs = {key: attrs[key] for key in ("ksize", "strides", "paddings", "adaptive")}
    results = emit_all(f"max_pool{space.op_rank}d_with_index", inputs, attrs, name)
    return tuple(map(space.from_op, results))


def _avg_pool(
    space: Space,
    x: Variable,
    attrs: dict[str, Any],
    name: str | None,
    exclusive: bool = True,
    divisor: float | None = None,
) -> Variable:
    attrs |= {"pooling_type": "avg", "exclusive": bool(exclusive)}
    mean = space.from_op(emit(f"pool{space.op_rank}d", {"X": space.to_op(x)}, attrs, name))
    if divisor is None:
        return mean
    if as_float("divisor_override", divisor) <= 0:
        raise ValueError(f"divisor_override must be positive, not {divisor}")
    return scale(mean, math.prod(attrs["ksize"]) / divisor, name=name)


def adaptive_average(
    space: Space, x: Variable, output_size: OutputSize, name: str | None
) -> Variable:
    return _avg_pool(space, x, _adaptive(space, output_size), name)


def _unpool(
    space: Space,
    x: Variable,
    indices: Variable,
    window: tuple[Ints, Ints | None, Ints],
    output_size: Sequence[int] | None,
    name: str | None,
) -> Variable:
    if space.channel != 1:
        raise ValueError(f"unpooling needs the channels first, not {space.data_format}")
    attrs = _sliding(space, *window) | {"paddings": space.sizes("padding", window[2], at_least=0)}
    if output_size is not None:
        attrs["output_size"] = space.sizes("output_size", output_size[-space.rank :])
    inputs = {"X": space.to_op(x), "Indices": space.to_op(indices)}
    return space.from_op(emit("unpool3d" if space.rank == 3 else "unpool", inputs, attrs, name))


@builder
def max_pool1d(
    x: Variable,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """Return each window's maximum, and with `return_mask` its position within the channel."""
    space = Space(1)
    attrs = _sliding(space, kernel_size, stride, padding, ceil_mode)
    return _max_pool(space, x, attrs, return_mask, name)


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
) -> Any:
    """Return each window's maximum, and with `return_mask` its position within the channel."""
    space = Space(2, data_format)
    attrs = _sliding(space, kernel_size, stride, padding, ceil_mode)
    return _max_pool(space, x, attrs, return_mask, name)


@builder
def max_pool3d(
    x: Variable,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Any:
    """Return each window's maximum, and with `return_mask` its position within the channel."""
    space = Space(3, data_format)
    attrs = _sliding(space, kernel_size, stride, padding, ceil_mode)
    return _max_pool(space, x, attrs, return_mask, name)


@builder
def avg_pool1d(
    x: Variable,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Variable:
    """Return each window's mean. Padding counts as zeros, unless `exclusive` leaves it out."""
    space = Space(1)
    attrs = _sliding(space, kernel_size, stride, padding, ceil_mode)
    return _avg_pool(space, x, attrs, name, exclusive)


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
    space = Space(2, data_format)
    attrs = _sliding(space, kernel_size, stride, padding, ceil_mode)
    return _avg_pool(space, x, attrs, name, exclusive, divisor_override)


@builder
def avg_pool3d(
    x: Variable,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Variable:
    """Return each window's mean. Padding counts as zeros, unless `exclusive` leaves it out."""
    space = Space(3, data_format)
    attrs = _sliding(space, kernel_size, stride, padding, ceil_mode)
    return _avg_pool(space, x, attrs, name, exclusive, divisor_override)


@builder
def adaptive_avg_pool1d(x: Variable, output_size: OutputSize, name: str | None = None) -> Variable:
    """Average over windows of the sizes that give `output_size`."""
    return adaptive_average(Space(1), x, output_size, name)


@builder
def adaptive_avg_pool2d(
    x: Variable, output_size: OutputSize, data_format: str = "NCHW", name: str | None = None
) -> Variable:
    """Average over windows of the sizes that give `output_size`."""
    return adaptive_average(Space(2, data_format), x, output_size, name)


@builder
def adaptive_avg_pool3d(
    x: Variable, output_size: OutputSize, data_format: str = "NCDHW", name: str | None = None
) -> Variable:
    """Average over windows of the sizes that give `output_size`."""
    return adaptive_average(Space(3, data_format), x, output_size, name)


@builder
def adaptive_max_pool1d(
    x: Variable, output_size: OutputSize, return_mask: bool = False, name: str | None = None
) -> Any:
    """Take maxima over windows of the sizes that give `output_size`."""
    return _max_pool(Space(1), x, _adaptive(Space(1), output_size), return_mask, name)


@builder
def adaptive_max_pool2d(
    x: Variable, output_size: OutputSize, return_mask: bool = False, name: str | None = None
) -> Any:
    """Take maxima over windows of the sizes that give `output_size`."""
    return _max_pool(Space(2), x, _adaptive(Space(2), output_size), return_mask, name)


@builder
def adaptive_max_pool3d(
    x: Variable, output_size: OutputSize, return_mask: bool = False, name: str | None = None
) -> Any:
    """Take maxima over windows of the sizes that give `output_size`."""
    return _max_pool(Space(3), x, _adaptive(Space(3), output_size), return_mask, name)


@builder
def max_unpool1d(
    x: Variable,
    indices: Variable,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCL",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Variable:
    """Put maxima back where the mask of `max_pool1d` says, among zeros."""
    window = kernel_size, stride, padding
    return _unpool(Space(1, data_format), x, indices, window, output_size, name)


@builder
def max_unpool2d(
    x: Variable,
    indices: Variable,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCHW",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Variable:
    """Put maxima back where the mask of `max_pool2d` says, among zeros."""
    window = kernel_size, stride, padding
    return _unpool(Space(2, data_format), x, indices, window, output_size, name)


@builder
def max_unpool3d(
    x: Variable,
    indices: Variable,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCDHW",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Variable:
    """Put maxima back where the mask of `max_pool3d` says, among zeros."""
    window = kernel_size, stride, padding
    return _unpool(Space(3, data_format), x, indices, window, output_size, name)
