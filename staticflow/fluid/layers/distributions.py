"""Distributions whose parameters are variables, arrays or numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from staticflow import tensor as T
from staticflow._engine.program import Variable, builder
from staticflow.fluid._conventions import layer
from staticflow.fluid.layers.tensor import gaussian_random, uniform_random
from staticflow.nn import functional as F
from staticflow.tensor.attributes import sizes

__all__ = ["Categorical", "Normal", "Uniform"]


def _variable(given: Any) -> Variable:
    return given if isinstance(given, Variable) else T.assign(np.array(given, "float32", ndmin=1))


def _drawn_shape(shape: Sequence[int], *parameters: Any) -> list[Any]:
    """Parameters that are all numbers add no axis."""
    if all(isinstance(x, int | float) for x in parameters):
        return list(shape)
    return [*shape, *sizes(_variable(parameters[0]) + _variable(parameters[1]))]


class Uniform:
    """Spreads evenly from `low` to `high`."""

    @builder
    def __init__(self, low: Any, high: Any) -> None:
        self._given, self.low, self.high = (low, high), _variable(low), _variable(high)

    @layer
    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:
        """Draw `shape` values for each pair of bounds."""
        shares = uniform_random(_drawn_shape(shape, *self._given), min=0.0, seed=seed)
        return shares * (self.high - self.low) + self.low

    @layer
    def log_prob(self, value: Variable) -> Variable:
        """Return the log of the density."""
        is_inside = T.logical_and(self.low < value, value < self.high)
        return T.log(T.cast(is_inside, value.dtype)) - self.entropy()

    @layer
    def entropy(self) -> Variable:
        """Return the entropy."""
        return T.log(self.high - self.low)


class Normal:
    """The normal distribution around `loc`, with the deviation `scale`."""

    @builder
    def __init__(self, loc: Any, scale: Any) -> None:
        self._given, self.loc, self.scale = (loc, scale), _variable(loc), _variable(scale)

    @layer
    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:
        """Draw `shape` values for each mean and deviation."""
        return gaussian_random(_drawn_shape(shape, *self._given), seed=seed) * self.scale + self.loc

    @layer
    def log_prob(self, value: Variable) -> Variable:
        """Return the log of the density."""
        return -(T.square((value - self.loc) / self.scale) + math.log(math.tau)) / 2 - T.log(
            self.scale
        )

    @layer
    def entropy(self) -> Variable:
        """Return the entropy."""
        return T.log(self.scale + T.zeros_like(self.loc)) + (1 + math.log(math.tau)) / 2

    @layer
    def kl_divergence(self, other: Normal) -> Variable:
        """Return the divergence of `other` from this."""
        ratio, shift = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return (T.square(ratio) + T.square(shift) - 1) / 2 - T.log(ratio)


class Categorical:
    """Chooses among the last axis of `logits`."""

    @builder
    def __init__(self, logits: Any) -> None:
        self.logits = _variable(logits)

    @layer
    def entropy(self) -> Variable:
        """Return the entropy, with a last size of 1."""
        return -T.sum(F.softmax(self.logits) * F.log_softmax(self.logits), -1, keepdim=True)

    @layer
    def kl_divergence(self, other: Categorical) -> Variable:
        """Return the divergence of `other` from this, with a last size of 1."""
        gaps = F.log_softmax(self.logits) - F.log_softmax(other.logits)
        return T.sum(F.softmax(self.logits) * gaps, -1, keepdim=True)
