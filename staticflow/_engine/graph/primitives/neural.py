"""Activations, norms and losses whose own gradient rule is cheaper or safer than autodiff's."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from staticflow._engine.graph.core import Array, Composite, Value
from staticflow._engine.graph.primitives.elementwise import (
    Erf,
    cast,
    equal,
    erf,
    exp,
    log,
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
from staticflow._engine.graph.primitives.reduction import (
    Axes,
    reduce_max,
    reduce_mean,
    reduce_sum,
    sum_to,
)
from staticflow._engine.graph.primitives.sources import full
from staticflow._engine.graph.types import INT32, normalize_axes, normalize_axis, shapes_agree


class Relu(Composite):
    def reference(self, x: Array) -> Any:
        return np.maximum(x, x.dtype.type(0))

    def expand(self, x: Value) -> Value:
        return where(x < 0, 0, x)

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (where(out > 0, grad, 0),)


class Sigmoid(Composite):
    def reference(self, x: Array) -> Any:
        return np.exp(-np.logaddexp(x.dtype.type(0), -x))

    def expand(self, x: Value) -> Value:
        return 1 / (1 + exp(-x))

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (grad * out * (1 - out),)


def _normal_cdf(x: Value) -> Value:
    return erf(x * math.sqrt(0.5)) * 0.5 + 0.5


class Gelu(Composite):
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
class Normalize(Composite):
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

        def centered(d: Value) -> Value:
            along_unit = reduce_mean(d * unit(), self.axes, keepdim=True)
            return d - reduce_mean(d, self.axes, keepdim=True) - unit() * along_unit

        by_scale = sum_to(grad * unit(), scale.shape)
        aligned = (1,) * (x.ndim - scale.ndim) + scale.shape
        if all(aligned[axis] == 1 for axis in self.axes):  # Batch norm: the sums are shared.
            return centered(grad) * (scale * inverse_std), None, None, by_scale
        return centered(grad * scale) * inverse_std, None, None, by_scale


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
    chosen = equal(cast(checked_indices(labels, x.shape[axis]), INT32), positions(x, (axis,)))
    return reduce_sum(where(chosen, x, 0), axis, keepdim=True)


def softmax_cross_entropy(logits: Value, labels: Value, axis: int = -1) -> Value:
    """Return -log_softmax(logits) at `labels`, without making all the log-probabilities."""
    shifted = _below_maximum(logits, axis)
    return log(reduce_sum(exp(shifted), axis, keepdim=True)) - pick(shifted, labels, axis)


def normalize(
    x: Value, axes: Axes, epsilon: float, scale: Value | None = None, bias: Value | None = None
) -> tuple[Value, Value, Value]:
    """Return x standardised over `axes`, then scaled and shifted; its mean; its biased variance.

    `scale` and `bias` broadcast against x, and the statistics keep the axes with size 1.
    """
    axes = normalize_axes(axes, x.ndim)
    mean = reduce_mean(x, axes, keepdim=True)
    deviation = x - mean
    variance = reduce_mean(deviation * deviation, axes, keepdim=True)
    scale = full((), 1, x.dtype) if scale is None else scale
    result = Normalize(axes)(x, mean, 1 / sqrt(variance + epsilon), scale)
    return result if bias is None else result + bias, mean, variance


def first_max(x: Value, axes: Axes) -> Value:
    """Return the maximum over `axes`, which keep size 1. Only the first tie gets a gradient."""
    return FirstMax(normalize_axes(axes, x.ndim))(x)
