"""Functions of logits and probabilities whose formulas autodiff gets wrong at their edges."""

from __future__ import annotations

from typing import Any

import numpy as np

from staticflow._engine.graph.core import Array, Composite, Value
from staticflow._engine.graph.primitives.elementwise import (
    absolute,
    exp,
    log,
    maximum,
    stop_gradient,
)
from staticflow._engine.graph.primitives.neural import sigmoid
from staticflow._engine.graph.primitives.special import log1p

_LOWEST_LOGARITHM = -100
_LEAST_VARIANCE = 1e-12


class Softplus(Composite):
    """log(1 + exp(x)), without overflow."""

    def reference(self, x: Array) -> Any:
        return np.logaddexp(x, x.dtype.type(0))

    def expand(self, x: Value) -> Value:
        return maximum(x, 0) + log1p(exp(-absolute(x)))

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (grad * sigmoid(x),)


class BinaryCrossEntropy(Composite):
    """A loss that, like its gradient, stays finite at probabilities 0 and 1.

    The label gets no gradient.
    """

    def reference(self, p: Array, label: Array) -> Any:
        yes, no = (np.maximum(x, _LOWEST_LOGARITHM) for x in (np.log(p), np.log1p(-p)))
        return (label - 1) * no - label * yes

    def expand(self, p: Value, label: Value) -> Value:
        yes, no = (maximum(x, _LOWEST_LOGARITHM) for x in (log(p), log1p(-p)))
        return (label - 1) * no - label * yes

    def vjp(self, grad: Value, out: Value, p: Value, label: Value) -> tuple[Value, None]:
        return grad * (p - stop_gradient(label)) / maximum(p * (1 - p), _LEAST_VARIANCE), None


softplus, binary_cross_entropy = Softplus(), BinaryCrossEntropy()
