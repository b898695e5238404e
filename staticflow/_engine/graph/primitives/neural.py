"""Activations, norms and losses whose own gradient rule is cheaper or safer than autodiff's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from staticflow._engine.graph.core import Array, Composite, Value
from staticflow._engine.graph.primitives.elementwise import (
    Erf,
    cast,
    contiguous,
    equal,
    erf,
    exp,
    log,
    maximum,
    sqrt,
    stop_gradient,
    where,
)
from staticflow._engine.graph.primitives.indexing import (
    checked_indices,
    first_position_of,
    positions,
    positions_of,
)
from staticflow._engine.graph.primitives.movement import Span, broadcast_to, slice_axes
from staticflow._engine.graph.primitives.reduction import (
    Axes,
    reduce_max,
    reduce_mean,
    reduce_sum,
    sum_to,
)
from staticflow._engine.graph.primitives.sources import full
from staticflow._engine.graph.types import (
    known,
    normalize_axes,
    normalize_axis,
    shapes_agree,
)

_SAMPLED = 8
_MIN_SAMPLED_SIZE = 1 << 21


class Pointwise(Composite):
    """Expands into elementwise primitives alone."""


class Relu(Pointwise):
    def reference(self, x: Array) -> Any:
        return np.maximum(x, x.dtype.type(0))

    def expand(self, x: Value) -> Value:
        return where(x < 0, 0, x)

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (where(out > 0, grad, 0),)


class Sigmoid(Pointwise):
    def reference(self, x: Array) -> Any:
        return np.exp(-np.logaddexp(x.dtype.type(0), -x))

    def expand(self, x: Value) -> Value:
        return 1 / (1 + exp(-x))

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (grad * out * (1 - out),)


def _normal_cdf(x: Value) -> Value:
    return erf(x * math.sqrt(0.5)) * 0.5 + 0.5


class Gelu(Pointwise):
    def reference(self, x: Array) -> Any:
        return (x * (1 + Erf().reference(x.astype(np.float64) / math.sqrt(2))) / 2).astype(x.dtype)

    def expand(self, x: Value) -> Value:
        return x * _normal_cdf(x)

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        density = exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
        return (grad * (_normal_cdf(x) + x * density),)


@dataclass(frozen=True)
class Softmax(Composite):
    axis: int

    def reference(self, x: Array) -> Any:
        powers = np.exp(x - x.max(self.axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(self.axis, keepdims=True)

    def expand(self, x: Value) -> Value:
        powers = exp(_below_maximum(x, self.axis))
        return powers * (1 / reduce_sum(powers, self.axis, keepdim=True))

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (out * (grad - reduce_sum(grad * out, self.axis, keepdim=True)),)


@dataclass(frozen=True)
class Normalize(Pointwise):
    """(x - mean) * inverse_std * scale, where the statistics are x's own over `axes`.

    The gradient for x includes their share, so they get none. They stay differentiable operands
    because the rule reads them, and higher derivatives go through the rule.
    """

    axes: tuple[int, ...]

    def reference(self, x: Array, mean: Array, inverse_std: Array, scale: Array) -> Any:
        return (x - mean) * inverse_std * scale

    def expand(self, x: Value, mean: Value, inverse_std: Value, scale: Value) -> Value:
        return (x - mean) * inverse_std * scale

    def vjp(
        self, grad: Value, out: Value, x: Value, mean: Value, inverse_std: Value, scale: Value
    ) -> tuple[Value, None, None, Value]:
        def unit() -> Value:  # Made anew for each use: recomputing it costs less than storing it.
            return (x - mean) * inverse_std

        # All the sums start alike along the axes where neither the scale nor the statistics vary.
        aligned = (1,) * (x.ndim - scale.ndim) + scale.shape
        plain = [axis for axis in self.axes if aligned[axis] == mean.shape[axis] == 1]
        by_shift = reduce_sum(grad, plain, keepdim=True) if plain else grad
        by_scale = reduce_sum(grad * unit(), plain, keepdim=True) if plain else grad * unit()
        count = math.prod(x.shape[axis] for axis in self.axes)

        def averaged(partial: Value) -> Value:
            total = reduce_sum(partial * scale, self.axes, keepdim=True)
            return _spread_like(total * (1 / count), mean)

        if not plain:
            centered = grad * scale - averaged(grad) - unit() * averaged(grad * unit())
            return centered * inverse_std, None, None, sum_to(by_scale, scale.shape)
        shift, slope = (averaged(part) * inverse_std for part in (by_shift, by_scale))
        by_x = grad * (scale * inverse_std) - shift - unit() * slope
        return by_x, None, None, sum_to(by_scale, scale.shape)


def _spread_like(statistic: Value, like: Value) -> Value:
    """Write a group's statistic out for each of its channels, so that loops take whole vectors."""
    return (
        statistic
        if statistic.shape == like.shape
        else contiguous(broadcast_to(statistic, like.shape))
    )


@dataclass(frozen=True)
class FirstMax(Composite):
    """A maximum whose gradient goes to the first tie alone, as max pooling needs."""

    axes: tuple[int, ...]

    def reference(self, x: Array) -> Any:
        return x.max(self.axes, keepdims=True)

    def expand(self, x: Value) -> Value:
        return reduce_max(x, self.axes, keepdim=True)

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        first = first_position_of(x, out, self.axes)
        # Plain positions would do, but these make the result follow x's layout.
        return (where(equal(positions_of(x, out, self.axes), first), grad, 0),)


relu, sigmoid, gelu = Relu(), Sigmoid(), Gelu()


def _below_maximum(x: Value, axis: int) -> Value:
    # The shift keeps exp finite and cancels in the result, so no gradient flows through it.
    return x - stop_gradient(reduce_max(x, axis, keepdim=True))


def softmax(x: Value, axis: int = -1) -> Value:
    return Softmax(normalize_axis(axis, x.ndim))(x)


def log_softmax(x: Value, axis: int = -1) -> Value:
    shifted = _below_maximum(x, axis)
    return shifted - log(reduce_sum(exp(shifted), axis, keepdim=True))


def pick(x: Value, labels: Value, axis: int = -1) -> Value:
    """Return x at `labels` along `axis`, where both labels and result have size 1.

    A label out of range fails the run.
    """
    axis = normalize_axis(axis, x.ndim)
    if not shapes_agree(labels.shape, (*x.shape[:axis], 1, *x.shape[axis + 1 :])):
        raise ValueError(f"labels of shape {list(labels.shape)} do not match {list(x.shape)}")
    places = positions(x, (axis,))
    chosen = equal(cast(checked_indices(labels, x.shape[axis]), places.dtype), places)
    return reduce_sum(where(chosen, x, 0), axis, keepdim=True)


def softmax_cross_entropy(logits: Value, labels: Value, axis: int = -1) -> Value:
    """Return -log_softmax(logits) at `labels`, without making all the log-probabilities."""
    shifted = _below_maximum(logits, axis)
    return log(reduce_sum(exp(shifted), axis, keepdim=True)) - pick(shifted, labels, axis)


def normalize(
    x: Value,
    axes: Axes,
    epsilon: float,
    scale: Value | None = None,
    bias: Value | None = None,
    pixels: Sequence[int] = (),
) -> tuple[Value, Value, Value]:
    """Return x standardised over `axes`, then scaled and shifted; its mean; its biased variance.

    `scale` and `bias` broadcast against x. If they do not vary along some `pixels` among the axes,
    those are summed first. The statistics have size 1 there, or else along all the axes.
    """
    axes = normalize_axes(axes, x.ndim)
    first = tuple(pixels) or axes

    def mean_of(y: Value) -> Value:
        part = reduce_mean(y, first, keepdim=True)
        return part if first == axes else _spread_like(reduce_mean(part, axes, keepdim=True), part)

    if sample := _sample(x, pixels):
        guess = stop_gradient(mean_of(sample))
        deviation = x - guess
        error = mean_of(deviation)
        mean, variance = guess + error, maximum(mean_of(deviation * deviation) - error * error, 0)
    else:
        mean = mean_of(x)
        deviation = x - mean
        variance = mean_of(deviation * deviation)
    scale = full((), 1, x.dtype) if scale is None else scale
    result = Normalize(axes)(x, mean, 1 / sqrt(variance + epsilon), scale)
    if bias is not None:  # Its gradient then starts with the same sum as the others.
        result += broadcast_to(bias, mean.shape) if pixels else bias
    return result, mean, variance


def _sample(x: Value, pixels: Sequence[int]) -> Value | None:
    """Return an eighth of a tensor that is too large to pass over twice.

    Its mean is within three deviations of the true one, so squares around it cancel only a little.
    """
    if not pixels or not known(*x.shape) or x.type.size < _MIN_SAMPLED_SIZE:
        return None
    axis = next((axis for axis in pixels[-2:] if x.shape[axis] >= 2 * _SAMPLED), None)
    if axis is None:
        return None
    count = -(-x.shape[axis] // _SAMPLED)
    return slice_axes(x, {axis: Span((x.shape[axis] - 1) % _SAMPLED, count, _SAMPLED)})


def first_max(x: Value, axes: Axes) -> Value:
    """Return the maximum over `axes`, which keep size 1. Only the first tie gets a gradient."""
    return FirstMax(normalize_axes(axes, x.ndim))(x)
