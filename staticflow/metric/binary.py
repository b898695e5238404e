"""Metrics of a classifier with two classes, labelled 0 and 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from staticflow._engine.graph import Array
from staticflow.metric.base import Metric, fetched, ratio
from staticflow.tensor.arguments import as_choice, as_int


def _paired(scores: Array, labels: object) -> tuple[Array, Array]:
    truths = fetched("labels", labels)
    if scores.size != truths.size:
        raise ValueError(f"{scores.size} predictions cannot have {truths.size} labels")
    return scores.ravel(), truths.ravel() == 1


class _Counts(Metric):
    def __init__(self, name: str) -> None:
        self._name = name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:
        """Count a batch of probabilities of class 1."""
        scores, is_positive = _paired(fetched("preds", preds), labels)
        is_chosen = self._rounded(scores) == 1
        self.tp += int(np.sum(is_chosen & is_positive))
        self.fp += int(np.sum(is_chosen & ~is_positive))
        self.fn += int(np.sum(~is_chosen & is_positive))

    def reset(self) -> None:
        self.tp: int = 0
        self.fp: int = 0
        self.fn: int = 0

    def name(self) -> str:
        return self._name

    def _rounded(self, scores: Array) -> Array:
        return np.rint(scores)


class Precision(_Counts):
    """The share of the samples predicted as 1 that are labelled 1."""

    def __init__(self, name: str = "precision", *args: Any, **kwargs: Any) -> None:
        super().__init__(name)

    def accumulate(self) -> float:
        return ratio(self.tp, self.tp + self.fp)

    def _rounded(self, scores: Array) -> Array:
        return np.floor(scores + 0.5)  # In Paddle, exactly 0.5 is class 1 here but 0 in Recall.


class Recall(_Counts):
    """The share of the samples labelled 1 that are predicted as 1."""

    def __init__(self, name: str = "recall", *args: Any, **kwargs: Any) -> None:
        super().__init__(name)

    def accumulate(self) -> float:
        return ratio(self.tp, self.tp + self.fn)


class Auc(Metric):
    """The area under the ROC curve, with scores rounded down to `num_thresholds` levels."""

    def __init__(
        self,
        curve: str = "ROC",
        num_thresholds: int = 4095,
        name: str = "auc",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        as_choice("curve", curve, ["ROC"])
        self._levels, self._name = as_int("num_thresholds", num_thresholds, at_least=1), name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:
        """Count a batch of probabilities of shape [samples, 2]."""
        both = fetched("preds", preds)
        if both.ndim != 2 or both.shape[1] < 2 or not np.all((both[:, 1] >= 0) & (both[:, 1] <= 1)):
            raise ValueError("preds must be probabilities of shape [samples, 2]")
        scores, is_positive = _paired(both[:, 1].astype(float), labels)
        np.add.at(self._counts, (is_positive.astype(int), (scores * self._levels).astype(int)), 1)

    def accumulate(self) -> float:
        negatives, positives = self._counts
        outranked = np.cumsum(negatives) - negatives / 2
        return ratio(np.sum(positives * outranked), positives.sum() * negatives.sum())

    def reset(self) -> None:
        self._counts = np.zeros((2, self._levels + 1))

    def name(self) -> str:
        return self._name
