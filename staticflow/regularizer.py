"""Penalties on weights, which optimizers add to the gradients after clipping."""

from __future__ import annotations

from staticflow._engine.program import Variable, builder
from staticflow.tensor import sign
from staticflow.tensor.arguments import as_float

__all__ = ["L1Decay", "L2Decay"]


class WeightDecayRegularizer:
    """The base of the regularizers."""

    @builder
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = as_float("coeff", coeff)

    @staticmethod
    def _slope(parameter: Variable) -> Variable:
        """Return the gradient of the penalty for a coefficient of 1."""
        raise NotImplementedError


class L1Decay(WeightDecayRegularizer):
    """Adds `coeff * sign(weight)` to the gradient."""

    @staticmethod
    def _slope(parameter: Variable) -> Variable:
        return sign(parameter)


class L2Decay(WeightDecayRegularizer):
    """Adds `coeff * weight` to the gradient."""

    @staticmethod
    def _slope(parameter: Variable) -> Variable:
        return parameter


def coefficient_of(regularizer: WeightDecayRegularizer) -> float:
    return regularizer._coeff


def slope_of(kind: type[WeightDecayRegularizer], parameter: Variable) -> Variable:
    return kind._slope(parameter)
