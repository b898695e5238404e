"""Ops that read a tensor between its elements."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from staticflow import static, tensor
from staticflow._engine.graph import FLOAT32, INT64, value_range, wide
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.onnx.registry import Node, rule
from staticflow.frontends.onnx.rules.elementwise import round_to_even
from staticflow.frontends.onnx.sizes import (
    Size,
    along,
    are,
    are_fixed,
    counting,
    entries,
    moved,
    product,
    rows_at,
    size,
    sizes,
)
from staticflow.tensor.arguments import as_axes, as_choice
from staticflow.tensor.creation import as_tensor, converted

_TIE = 1e-6
"""So near to the middle of two pixels, a coordinate is taken to lie on it, as in onnxruntime."""
_ROUNDINGS: dict[str, Callable[[Variable], Variable]] = {
    "round_prefer_floor": lambda x: _stepped(x, x - tensor.floor(x) - 0.5 > _TIE),
    "round_prefer_ceil": lambda x: _stepped(x, x - tensor.floor(x) - 0.5 >= -_TIE),
    "floor": tensor.floor,
    "ceil": tensor.ceil,
}
_ALIGNMENTS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)
_REACHES = {"nearest": 0, "linear": 1, "cubic": 2}


def _stepped(x: Variable, rounds_up: Variable) -> Variable:
    return tensor.floor(x) + converted(rounds_up, x.dtype)


def _real(n: Size) -> Variable:
    """Coordinates are float32, to fall on the same side of an edge as in other runtimes."""
    return converted(as_tensor("a size", n, FLOAT32), FLOAT32)


def _weight(distance: Variable, mode: str, a: float) -> Variable:
    d = tensor.abs(distance)
    if mode == "linear":
        return tensor.clip(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return tensor.where(d <= 1, near, tensor.where(d < 2, far, 0))


def _clamped(position: Variable, length: Size) -> Variable:
    return tensor.clip(converted(position, INT64), 0, length - 1)


@dataclass
class _Resampler:
    mode: str
    alignment: str
    rounding: str
    cubic_slope: float = -0.75
    antialias: int = 0
    excludes_outside: int = 0
    outside_value: float = 0.0
    shrinks_upwards: bool = False
    """Whether an axis that shrinks takes the next pixel, whatever the rounding."""

    def resized(
        self, x: Variable, axis: int, count: Size, scale: Size, roi: Sequence[Size]
    ) -> Variable:
        """Without a `scale`, it is the ratio of the sizes."""
        length = size(x, axis)
        if scale is None and are_fixed([count, length]):
            scale = count / length if count % length == 0 else None
        if self.alignment == "tf_crop_and_resize":
            return self._resampled(x, axis, count, scale, roi)
        if are([scale], 1):
            return x
        if self._repeats and isinstance(scale, float) and scale.is_integer():
            return tensor.repeat_interleave(x, int(scale), axis)
        resample = functools.partial(self._resampled, x, axis, count, scale, roi)
        if scale is None and not are_fixed([count, length]):  # Often the batch. Lowering decides.
            result: Variable = static.nn.cond(count == length, lambda: x, resample)
            return tensor.reshape(result, [count if i == axis else 0 for i in range(x.ndim)])
        return resample()

    @property
    def _repeats(self) -> bool:
        """Whether a whole scale just repeats each element."""
        is_floored = (self.alignment, self.rounding) == ("asymmetric", "floor")
        is_centred = self.alignment.endswith("half_pixel") and self.rounding.startswith("round")
        return self.mode == "nearest" and (is_floored or is_centred)

    def _sources(self, count: Size, n: Variable, scale: Variable, roi: Sequence[Size]) -> Variable:
        i, m = converted(counting(count), FLOAT32), _real(count)
        match self.alignment:
            case "asymmetric":
                return i / scale
            case "tf_half_pixel_for_nn":
                return (i + 0.5) / scale
            case "align_corners":
                return i * (n - 1) / tensor.clip(m - 1, 1)
            case "tf_crop_and_resize":
                first, last = map(_real, roi)
                spread = first * (n - 1) + i * (last - first) * (n - 1) / tensor.clip(m - 1, 1)
                return tensor.where(m > 1, spread, (first + last) * 0.5 * (n - 1))
        centred = (i + 0.5) / scale - 0.5
        if self.alignment == "half_pixel_symmetric":
            return centred + n * 0.5 * (1 - m / (n * scale))
        return tensor.where(m > 1, centred, 0) if self.alignment.startswith("pytorch") else centred

    def _resampled(
        self, x: Variable, axis: int, count: Size, scale: Size, roi: Sequence[Size]
    ) -> Variable:
        length = size(x, axis)
        n = _real(length)
        ratio = _real(count) / n if scale is None else _real(scale)
        source = self._sources(count, n, ratio, roi)
        if self.mode == "nearest":
            nearest = _ROUNDINGS[self.rounding](source)
            if self.shrinks_upwards:
                nearest = tensor.where(ratio < 1, tensor.ceil(source), nearest)
            y = rows_at(x, _clamped(nearest, length), axis)
        elif self.antialias:
            y = self._filtered(x, axis, source, tensor.clip(ratio, max=1))
        else:
            reach = _REACHES[self.mode]
            taps = [tensor.floor(source) + offset for offset in range(1 - reach, reach + 1)]
            weights = [self._weights(tap, tap - source, n) for tap in taps]
            whole = functools.reduce(tensor.add, weights)
            terms = [
                rows_at(x, _clamped(tap, length), axis)
                * along(converted(w / whole, x.dtype), axis, x.ndim)
                for tap, w in zip(taps, weights, strict=True)
            ]
            y = functools.reduce(tensor.add, terms)
        if self.alignment != "tf_crop_and_resize":
            return y
        inside = along((source >= 0) & (source <= n - 1), axis, x.ndim)
        return tensor.where(inside, y, tensor.full([], self.outside_value, y.dtype))

    def _weights(self, taps: Variable, distance: Variable, n: Variable) -> Variable:
        weights = _weight(distance, self.mode, self.cubic_slope)
        return (
            tensor.where((taps >= 0) & (taps < n), weights, 0) if self.excludes_outside else weights
        )

    def _filtered(self, x: Variable, axis: int, source: Variable, shrink: Variable) -> Variable:
        """The kernel widens as the tensor shrinks, so its taps are a matrix."""
        length = size(x, axis)
        margin = converted(tensor.ceil(_REACHES[self.mode] / shrink), INT64) + 1
        taps = tensor.arange(-margin, length + margin, 1, INT64)
        places = converted(taps, FLOAT32)
        weights = self._weights(places, (places - along(source, 0, 2)) * shrink, _real(length))
        weights = converted(weights / tensor.sum(weights, -1, keepdim=True), x.dtype)
        rows = moved(rows_at(x, _clamped(taps, length), axis), axis, -1)
        return moved(tensor.matmul(rows, weights, transpose_y=True), -1, axis)


def _given(x: Variable | Sequence[float] | None) -> list[Size]:
    """An empty tensor stands for an omitted one."""
    return [] if x is None else entries(x)


def _scaled(length: Size, scale: Size, offset: float = 0) -> Size:
    if are_fixed([length, scale]):
        return math.floor(np.float32(length) * np.float32(scale) + offset)
    return length if are([scale], 1) else converted(_real(length) * _real(scale) + offset, INT64)


def _resize(
    x: Variable,
    resampler: _Resampler,
    axes: Sequence[int],
    scales: list[Size],
    counts: list[Size],
    roi: list[Size],
) -> Variable:
    if len(counts or scales) != len(axes):
        raise ValueError(f"{len(axes)} axes need as many scales or sizes")
    counts = counts or [_scaled(size(x, axis), s) for axis, s in zip(axes, scales, strict=True)]
    roi = roi or [0.0] * len(axes) + [1.0] * len(axes)
    y = x if resampler.mode == "nearest" or type_of(x).is_float else converted(x, FLOAT32)
    for i, axis in reversed(list(enumerate(axes))):
        y = resampler.resized(
            y, axis, counts[i], scales[i] if scales else None, roi[i :: len(axes)]
        )
    if y.dtype != x.dtype:
        y = tensor.clip(round_to_even(y), *value_range(x.dtype))
    return converted(y, x.dtype)


@rule("Upsample")
def upsample(
    x: Variable,
    scales: Variable | Sequence[float] | None = None,
    *,
    mode: str = "nearest",
    height_scale: float = 1.0,
    width_scale: float = 1.0,
) -> Variable:
    mode = as_choice("mode", mode.removeprefix("bi"), ("nearest", "linear"))
    factors = _given(scales) or [1.0, 1.0, height_scale, width_scale]
    resampler = _Resampler(mode, "asymmetric", "floor", shrinks_upwards=True)
    return _resize(x, resampler, range(x.ndim), factors, [], [])


@rule("Resize")
def resize(
    x: Variable,
    roi: Variable | None = None,
    scales: Variable | None = None,
    shape: Variable | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    node: Node,
) -> Variable:
    if node.version == 10:  # Its second input holds the scales.
        return upsample(x, roi, mode=mode)
    resampler = _Resampler(
        as_choice("mode", mode, _REACHES),
        as_choice("coordinate_transformation_mode", coordinate_transformation_mode, _ALIGNMENTS),
        as_choice("nearest_mode", nearest_mode, _ROUNDINGS),
        cubic_coeff_a,
        antialias,
        exclude_outside,
        extrapolation_value,
    )
    chosen, counts = as_axes("axes", axes, x.ndim), _given(shape)
    factors = [] if counts else _given(scales)
    policies = {"stretch": tensor.add, "not_larger": tensor.minimum, "not_smaller": tensor.maximum}
    if as_choice("the policy", keep_aspect_ratio_policy, policies) != "stretch" and counts:
        ratios = [_real(n) / _real(size(x, axis)) for n, axis in zip(counts, chosen, strict=True)]
        factors = entries(functools.reduce(policies[keep_aspect_ratio_policy], ratios)) * len(
            chosen
        )
        counts = [_scaled(size(x, axis), factors[0], 0.5) for axis in chosen]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    return _resize(x, resampler, chosen, factors, counts, _given(roi) if crops else [])


@rule("GridSample")
def grid_sample(
    x: Variable,
    grid: Variable,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Variable:
    mode = as_choice("mode", mode.removeprefix("bi"), _REACHES)
    as_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    batch, channels, *space = sizes(x)
    dtype = wide(x.dtype) if type_of(x).is_float else FLOAT32

    def brought_in(pixel: Variable, n: Variable) -> Variable:
        if padding_mode == "reflection":
            first, extent = (0.0, tensor.clip(n - 1, 1)) if align_corners else (-0.5, n)
            pixel = extent - tensor.abs((pixel - first) % (extent * 2) - extent) + first
        return pixel if padding_mode == "zeros" else tensor.clip(pixel, 0, n - 1)

    def neighbours(unit: Variable, length: Size) -> list[tuple[Variable, Variable]]:
        n = converted(_real(length), dtype)
        pixel = (unit + 1) * 0.5 * (n - 1) if align_corners else ((unit + 1) * n - 1) * 0.5
        if mode == "nearest":
            pairs = [(round_to_even(brought_in(pixel, n)), tensor.full_like(pixel, 1))]
        else:
            pixel, reach = pixel if mode == "cubic" else brought_in(pixel, n), _REACHES[mode]
            taps = [tensor.floor(pixel) + offset for offset in range(1 - reach, reach + 1)]
            pairs = [(brought_in(tap, n), _weight(tap - pixel, mode, -0.75)) for tap in taps]
        return [(_clamped(at, length), tensor.where((at >= 0) & (at < n), w, 0)) for at, w in pairs]

    units = tensor.unstack(converted(grid, dtype), -1, len(space))[::-1]
    table = tensor.reshape(moved(converted(x, dtype), 1, -1), [-1, channels])
    terms = []
    for corner in itertools.product(*map(neighbours, units, space)):
        row = counting(batch, 0, grid.ndim - 1)
        for (at, _), length in zip(corner, space, strict=True):
            row = row * length + at
        share = tensor.reshape(product(weight for _, weight in corner), [-1, 1])
        terms.append(rows_at(table, tensor.flatten(row), 0) * share)
    y = tensor.reshape(functools.reduce(tensor.add, terms), [*sizes(grid)[:-1], channels])
    return converted(moved(y, -1, 1), x.dtype)
