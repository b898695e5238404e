"""How often the label is among the highest scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from staticflow import tensor
from staticflow._engine.program import Variable, builder
from staticflow.metric.base import Metric, fetched, ratio
from staticflow.tensor.arguments import as_int, as_ints, as_variable
from staticflow.tensor.building import emit_all


def _guesses(scores: Variable, k: int) -> Variable:
    return tensor.argmax(scores, -1, keepdim=True) if k == 1 else tensor.topk(scores, k)[1]


@builder
def accuracy(
    input: Variable,
    label: Variable,
    k: int = 1,
    correct: Variable | None = None,
    total: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """Return the share of rows whose label is among the `k` highest scores.

    The two counts are written to the variables `correct` and `total`, if those are given.
    """
    guesses = _guesses(as_variable(input), as_int("k", k, at_least=1))
    share, *counts = emit_all("accuracy", {"Indices": guesses, "Label": label}, name=name)
    for count, target in zip(counts, (correct, total), strict=True):
        if target is not None:
            tensor.assign(count.reshape(as_variable(target).shape).astype(target.dtype), target)
    return share


class Accuracy(Metric):
    """The share of samples whose label is among the k highest scores, for each k of `topk`."""

    total: list[float]
    count: list[int]

    def __init__(
        self, topk: Sequence[int] = (1,), name: str | None = None, *args: Any, **kwargs: Any
    ) -> None:
        self.topk = tuple(as_ints("topk", topk, at_least=1))
        self.maxk, self._name = max(self.topk), name or "acc"
        self.reset()

    @builder
    def compute(self, pred: Any, label: Any, *args: Any) -> Any:
        """Return 1 where the i-th guess is right, for variables or for arrays."""
        guesses: Any
        if isinstance(pred, Variable):
            guesses = _guesses(pred, self.maxk)
        else:
            pred, label = np.asarray(pred), fetched("label", label)
            guesses = np.argsort(-pred, kind="stable")[..., : self.maxk]
        if label.ndim == pred.ndim and label.shape[-1] != 1:
            label = label.argmax(-1)
        label = label[..., None] if label.ndim < pred.ndim else label
        return (guesses == label.astype(guesses.dtype)).astype("float32")

    def update(self, correct: Any, *args: Any) -> float | list[float]:
        """Count a result of `compute`, and return that batch's accuracy."""
        marks = fetched("correct", correct)
        hits, samples = [marks[..., :k].sum().item() for k in self.topk], marks[..., 0].size
        self.total = [old + new for old, new in zip(self.total, hits, strict=True)]
        self.count = [old + samples for old in self.count]
        return _shares(hits, samples)

    def accumulate(self) -> float | list[float]:
        return _shares(self.total, self.count[0])

    def reset(self) -> None:
        self.total = [0.0] * len(self.topk)
        self.count = [0] * len(self.topk)

    def name(self) -> list[str]:
        return [self._name] if self.maxk == 1 else [f"{self._name}_top{k}" for k in self.topk]


def _shares(hits: Sequence[float], samples: int) -> float | list[float]:
    shares = [ratio(count, samples) for count in hits]
    return shares[0] if len(shares) == 1 else shares
