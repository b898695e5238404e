"""Convolution and pooling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from staticflow import tensor
from staticflow._engine.graph import INT64
from staticflow._engine.program import Variable
from staticflow.frontends.onnx.registry import Node, rule
from staticflow.frontends.onnx.rules.indexing import scatter_elements
from staticflow.frontends.onnx.rules.reductions import largest, mean, total
from staticflow.frontends.onnx.sizes import (
    Size,
    along,
    are,
    are_fixed,
    at_least,
    counting,
    entries,
    fixed_size,
    integers,
    padded,
    product,
    sizes,
    sliced,
)
from staticflow.tensor.arguments import as_choice
from staticflow.tensor.building import emit, emit_all
from staticflow.tensor.creation import converted, widened

Numbers = Sequence[int]
Widths = list[tuple[Size, Size]]


@dataclass
class Windows:
    """The attributes that these ops share, with their defaults filled in."""

    kernel: Numbers
    strides: Numbers = ()
    dilations: Numbers = ()
    pads: Numbers = ()
    auto_pad: str = "NOTSET"

    def __post_init__(self) -> None:
        rank = len(self.kernel)
        self.strides, self.dilations = self.strides or [1] * rank, self.dilations or [1] * rank
        self.pads = self.pads or [0] * 2 * rank
        self.auto_pad = self.auto_pad or "NOTSET"
        as_choice("auto_pad", self.auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
        if not rank or [len(self.strides), len(self.dilations), len(self.pads) / 2] != [rank] * 3:
            raise ValueError(f"the strides, dilations and pads do not fit {rank} spatial axes")
        if min(*self.kernel, *self.strides, *self.dilations) < 1:
            raise ValueError("the kernel's sizes, the strides and the dilations must be positive")

    def rounds_up(self, ceil_mode: int) -> bool:
        return bool(ceil_mode) and self.auto_pad == "NOTSET"

    @property
    def extents(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def space(self, x: Variable) -> list[Size]:
        if x.ndim != len(self.kernel) + 2:
            raise ValueError(f"the input must have {len(self.kernel) + 2} axes, not {x.ndim}")
        return sizes(x)[2:]

    def halves(self, whole: Size) -> tuple[Size, Size]:
        less, more = whole // 2, whole - whole // 2
        return (less, more) if self.auto_pad == "SAME_UPPER" else (more, less)

    def widths(self, x: Variable) -> Widths:
        if not self.auto_pad.startswith("SAME"):
            pads = [0 if self.auto_pad == "VALID" else n for n in self.pads]
            return list(zip(pads, pads[len(self.kernel) :], strict=False))
        return [
            self.halves(extent - 1 if stride == 1 else at_least(extent - 1 - (n - 1) % stride, 0))
            for n, extent, stride in zip(self.space(x), self.extents, self.strides, strict=True)
        ]

    def taps(self, x: Variable) -> Iterator[Variable]:
        """Yield, for each position within a window, what all the windows hold there."""
        spans = [n - extent + 1 for n, extent in zip(self.space(x), self.extents, strict=True)]
        for tap in itertools.product(*map(range, self.kernel)):
            along = enumerate(zip(tap, self.dilations, spans, self.strides, strict=True), 2)
            yield sliced(x, {axis: (t * d, t * d + n, s) for axis, (t, d, n, s) in along})

    def pool_attrs(self, x: Variable, ceil_mode: int) -> dict[str, Any]:
        attrs: dict[str, Any] = {
            "ksize": _two(self.kernel),
            "strides": _two(self.strides),
            "dilations": _two(self.dilations),
            "ceil_mode": self.rounds_up(ceil_mode),
            "starts_inside": True,
        }
        widths = [(0, 0)] * (len(self.space(x)) == 1) + self.widths(x)
        if all(map(are_fixed, widths)):
            return attrs | {"paddings": [n for pair in widths for n in pair]}
        algorithm = self.auto_pad.removesuffix("_UPPER")
        return attrs | {"paddings": [0] * len(widths), "padding_algorithm": algorithm}

    def pooled(self, x: Variable, kind: str, ceil_mode: int, exclusive: bool = True) -> Variable:
        attrs = self.pool_attrs(x, ceil_mode) | {"pooling_type": kind, "exclusive": exclusive}
        y = emit(f"pool{_op_rank(x)}d", {"X": _as_image(x)}, attrs)
        return _as_given(y, x)


def _op_rank(x: Variable) -> int:
    """The pools for three spatial axes also take more."""
    return 2 if x.ndim <= 4 else 3


def _two(numbers: Sequence[Size], filler: int = 1) -> list[Size]:
    """The engine's ops start at two spatial axes, so a signal is an image of one row."""
    return [filler] * (2 - len(numbers)) + list(numbers)


def _as_image(x: Variable) -> Variable:
    return tensor.unsqueeze(x, 2) if x.ndim == 3 else x


def _as_given(y: Variable, x: Variable) -> Variable:
    return tensor.squeeze(y, 2) if x.ndim == 3 else y


def taps_of(w: Variable, declared: Numbers) -> list[int]:
    if not 3 <= w.ndim <= 5:
        raise NotImplementedError(f"a filter needs 1 to 3 spatial axes, not {w.ndim - 2}")
    taps = [fixed_size(w, axis) for axis in range(w.ndim)][2:]
    if declared and list(declared) != taps:
        raise ValueError(f"kernel_shape is {list(declared)}, but the filter has {taps}")
    return taps


def _convolved(
    op_type: str, x: Variable, w: Variable, windows: Windows, widths: Widths, groups: int
) -> Variable:
    attrs = {
        "strides": _two(windows.strides),
        "dilations": _two(windows.dilations),
        "paddings": [0, 0] * (x.ndim == 3) + [n for pair in widths for n in pair],
        "groups": groups,
    }
    inputs = {"Input": _as_image(x), "Filter": _as_image(w)}
    return _as_given(emit(op_type.format(max(x.ndim - 2, 2)), inputs, attrs), x)


def _biased(y: Variable, bias: Variable | None) -> Variable:
    return y if bias is None else tensor.add(y, along(bias, 1, y.ndim))


@rule("Conv")
def conv(
    x: Variable,
    w: Variable,
    bias: Variable | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = (),
    group: int = 1,
    kernel_shape: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> Variable:
    windows = Windows(taps_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    widths = windows.widths(x)
    if not all(map(are_fixed, widths)):
        x, widths = padded(x, widths), [(0, 0)] * len(widths)
    return _biased(_convolved("conv{}d", x, w, windows, widths, group), bias)


@rule("ConvTranspose")
def conv_transpose(
    x: Variable,
    w: Variable,
    bias: Variable | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = (),
    group: int = 1,
    kernel_shape: Numbers = (),
    output_padding: Numbers = (),
    output_shape: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> Variable:
    """The whole result is computed, and then cropped or extended."""
    windows = Windows(taps_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    rank = len(windows.kernel)
    extras = output_padding or [0] * rank
    along = zip(windows.extents, windows.strides, extras, strict=True)
    surplus = [extent - stride + extra for extent, stride, extra in along]
    if output_shape:
        along = zip(windows.space(x), windows.strides, output_shape[-rank:], strict=True)
        excess = [
            n * s + more - wanted for (n, s, wanted), more in zip(along, surplus, strict=True)
        ]
        crops = [(first := windows.halves(at_least(n, 0))[0], n - first) for n in excess]
    elif auto_pad.startswith("SAME"):
        crops = [(first := windows.halves(max(n, 0))[0], n - first) for n in surplus]
    else:
        crops = windows.widths(x)
    whole = _convolved("conv{}d_transpose", x, w, windows, [(0, 0)] * rank, group)
    return _biased(
        padded(whole, [(-a, n - b) for (a, b), n in zip(crops, extras, strict=True)]), bias
    )


@rule("MaxPool")
def max_pool(
    x: Variable,
    *,
    kernel_shape: Numbers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = (),
    pads: Numbers = (),
    storage_order: int = 0,
    strides: Numbers = (),
    node: Node,
) -> tuple[Variable, ...]:
    windows = Windows(kernel_shape, strides, dilations, pads, auto_pad)
    if node.outputs == 1:
        return (windows.pooled(x, "max", ceil_mode),)
    image, attrs = _as_image(x), windows.pool_attrs(x, ceil_mode)
    maxima, mask = emit_all(f"max_pool{_op_rank(x)}d_with_index", {"X": image}, attrs)
    places = _places_in_tensor(converted(_as_given(mask, x), INT64), sizes(x), storage_order)
    return _as_given(maxima, x), places


def _places_in_tensor(mask: Variable, shape: Sequence[Size], is_column_major: int) -> Variable:
    """Turn row-major positions within a channel into ONNX's, with -1 for an empty window."""
    (batch, channels, *space), places = shape, mask
    if is_column_major:
        rest, places = mask, tensor.zeros_like(mask)
        for n in reversed(space):
            rest, places = rest // n, places * n + rest % n
    area = product(space)
    channel = counting(batch, 0, mask.ndim) * channels + counting(channels, 1, mask.ndim)
    return tensor.where(mask < area, channel * area + places, tensor.full_like(mask, -1))


@rule("AveragePool")
def average_pool(
    x: Variable,
    *,
    kernel_shape: Numbers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> Variable:
    windows = Windows(kernel_shape, strides, dilations, pads, auto_pad)
    if count_include_pad and windows.rounds_up(ceil_mode) and not are(windows.dilations, 1):
        axes = zip(windows.space(x), windows.widths(x), windows.extents, strict=True)
        slack = [n + before + after - extent for n, (before, after), extent in axes]
        if not are([n % s for n, s in zip(slack, windows.strides, strict=True)], 0):
            raise NotImplementedError(
                "with dilations, ceil_mode and count_include_pad, runtimes disagree on what the "
                "last window counts; pad explicitly"
            )
    return windows.pooled(x, "avg", ceil_mode, exclusive=not count_include_pad)


@rule("LpPool")
def norm_pool(
    x: Variable,
    *,
    kernel_shape: Numbers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = (),
    p: int = 2,
    pads: Numbers = (),
    strides: Numbers = (),
) -> Variable:
    windows = Windows(kernel_shape, strides, dilations, pads, auto_pad)
    sums = windows.pooled(tensor.abs(widened(x)) ** p, "sum", ceil_mode)
    return converted(sums ** (1 / p), x.dtype)


def _space(x: Variable) -> list[int]:
    return list(range(2, x.ndim))


rule("GlobalAveragePool")(lambda x: mean(x, _space(x), True))
rule("GlobalMaxPool")(lambda x: largest(x, _space(x), True))


@rule("GlobalLpPool")
def global_norm_pool(x: Variable, *, p: int = 2) -> Variable:
    return converted(total(tensor.abs(widened(x)) ** p, _space(x), True) ** (1 / p), x.dtype)


@rule("MaxUnpool")
def max_unpool(
    x: Variable,
    indices: Variable,
    output_shape: Variable | None = None,
    *,
    kernel_shape: Numbers,
    pads: Numbers = (),
    strides: Numbers = (),
) -> Variable:
    windows = Windows(kernel_shape, strides, (), pads)
    along = zip(windows.space(x), windows.strides, kernel_shape, windows.widths(x), strict=True)
    shape = [*sizes(x)[:2], *[(n - 1) * s + k - a - b for n, s, k, (a, b) in along]]
    shape = shape if output_shape is None else entries(output_shape)
    zeros = tensor.full([product(shape)], 0, x.dtype)
    return tensor.reshape(
        scatter_elements(zeros, tensor.flatten(indices), tensor.flatten(x)), shape
    )


@rule("Col2Im")
def columns_to_image(
    x: Variable,
    image_shape: Variable,
    block_shape: Variable,
    *,
    dilations: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> Variable:
    """Cut an image of pixel numbers into the same columns, and add each element at its number."""
    windows = Windows(integers("block_shape", block_shape), strides, dilations, pads)
    space, taps = entries(image_shape), math.prod(windows.kernel)
    area, (batch, rows, _) = product(space), sizes(x)
    pixels = tensor.reshape(counting(area), [1, 1, *space])
    numbers = tensor.stack(list(windows.taps(padded(pixels + 1, windows.widths(pixels)))))
    columns = tensor.transpose(tensor.reshape(x, [batch * (rows // taps), -1]), [1, 0])
    zeros = tensor.full([area + 1, sizes(columns)[1]], 0, x.dtype)
    sums = tensor.index_add(zeros, tensor.flatten(numbers), 0, columns)[1:]
    return tensor.reshape(tensor.transpose(sums, [1, 0]), [batch, rows // taps, *space])
