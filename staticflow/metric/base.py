"""The interface of a metric."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import Array
from staticflow._engine.program import Variable


class Metric(abc.ABC):
    """The base of the metrics. A run fetches what `compute` returns, and `update` takes that."""

    def compute(self, *args: Any) -> Any:
        """Append the part of the work that belongs in the Program. By default there is none."""
        return args

    @abc.abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> Any:
        """Count one batch."""

    @abc.abstractmethod
    def accumulate(self) -> Any:
        """Return the metric over all batches since `reset`."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget all batches."""

    @abc.abstractmethod
    def name(self) -> Any:
        """Return what to call the results."""


def fetched(name: str, given: object) -> Array:
    if isinstance(given, Variable) and not isinstance(given, Tensor):
        raise TypeError(f"{name} must be an array, not the Variable '{given.name}'; fetch it first")
    return np.asarray(given)


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
