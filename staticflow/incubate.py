"""Paddle's `incubate`."""

from __future__ import annotations

from staticflow._engine.program import Variable, builder
from staticflow.tensor.arguments import as_choice
from staticflow.tensor.building import emit

__all__ = ["identity_loss"]

_REDUCTIONS = ["sum", "mean", "none"]


@builder
def identity_loss(x: Variable, reduction: str | int = "none") -> Variable:
    """Mark `x` as a loss: its "sum" (0), its "mean" (1) or with "none" (2) itself."""
    name = _REDUCTIONS[reduction] if reduction in (0, 1, 2) else str(reduction).lower()
    code = _REDUCTIONS.index(as_choice("reduction", name, _REDUCTIONS))
    return emit("identity_loss", {"X": x}, {"reduction": code})
