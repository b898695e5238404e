"""Penalties on weights, which optimizers add to the gradients after clipping."""

from __future__ import annotations

from staticflow.program import Variable, builder
from staticflow.tensor import scale, sign
from staticflow.tensor.arguments import as_float

__all__ = ["L1Decay", "L2Decay"]


class WeightDecayRegularizer:
    @builder
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = as_float("coeff", coeff)

    def _gradient(self, parameter: Variable) -> Variable:
        """Return the gradient of the penalty."""
        raise NotImplementedError


class L1Decay(WeightDecayRegularizer):
    """Adds `coeff * sign(weight)` to the gradient."""

    def _gradient(self, parameter: Variable) -> Variable:
        return scale(sign(parameter), self._coeff)


class L2Decay(WeightDecayRegularizer):
    """Adds `coeff * weight` to the gradient."""

    def _gradient(self, parameter: Variable) -> Variable:
        return scale(parameter, self._coeff)
