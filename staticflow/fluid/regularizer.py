"""Penalties on weights, under a short and a long name each."""

from __future__ import annotations

from staticflow import regularizer as current

__all__ = ["L1Decay", "L1DecayRegularizer", "L2Decay", "L2DecayRegularizer"]


class L1Decay(current.L1Decay):
    """Adds `regularization_coeff * sign(weight)` to the gradient."""

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        super().__init__(regularization_coeff)


class L2Decay(current.L2Decay):
    """Adds `regularization_coeff * weight` to the gradient."""

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        super().__init__(regularization_coeff)


L1DecayRegularizer, L2DecayRegularizer = L1Decay, L2Decay
