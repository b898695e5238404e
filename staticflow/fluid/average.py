"""A running mean on the host."""

from __future__ import annotations

from typing import Any

__all__ = ["WeightedAverage"]


class WeightedAverage:
    """The mean of numbers or arrays, each with a weight."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all values."""
        self.numerator: Any = 0.0
        self.denominator: Any = None

    def add(self, value: Any, weight: Any) -> None:
        """Count a value."""
        self.numerator = self.numerator + value * weight
        self.denominator = weight if self.denominator is None else self.denominator + weight

    def eval(self) -> Any:
        """Return the mean so far."""
        if self.denominator is None:
            raise ValueError("there is no mean yet; call add first")
        return self.numerator / self.denominator
