"""Measures that add up fetched results on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from staticflow import metric as current
from staticflow.fluid.average import WeightedAverage
from staticflow.metric.base import ratio

__all__ = [
    "Accuracy",
    "Auc",
    "ChunkEvaluator",
    "CompositeMetric",
    "EditDistance",
    "MetricBase",
    "Precision",
    "Recall",
]


class MetricBase:
    """The base of the measures, which have `update` and `eval`."""

    def __init__(self, name: str | None = None) -> None:
        self._name = name or type(self).__name__

    def __str__(self) -> str:
        return self._name

    def reset(self) -> None:
        """Zero each public attribute."""
        for key, value in vars(self).items():
            if not key.startswith("_"):
                is_number = isinstance(value, int | float | np.ndarray | np.generic)
                setattr(self, key, np.zeros_like(value)[()] if is_number else None)


class CompositeMetric(MetricBase):
    """Several measures of the same predictions."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metrics: list[Any] = []

    def add_metric(self, metric: MetricBase) -> None:
        """Take one more measure."""
        self._metrics.append(metric)

    def update(self, preds: Any, labels: Any) -> None:
        """Update each measure."""
        for metric in self._metrics:
            metric.update(preds, labels)

    def eval(self) -> list[Any]:
        """Return each measure's value."""
        return [metric.eval() for metric in self._metrics]


class _OfPredictions(MetricBase):
    _metric: Any

    def reset(self) -> None:
        """Forget all predictions."""
        self._metric.reset()

    def update(self, preds: Any, labels: Any) -> None:
        """Count a batch."""
        self._metric.update(np.asarray(preds), np.asarray(labels))

    def eval(self) -> Any:
        """Return the value so far."""
        return self._metric.accumulate()


class Precision(_OfPredictions):
    """The share of the predictions that round to 1 whose label is 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metric = current.Precision()


class Recall(_OfPredictions):
    """The share of the labels that are 1 whose prediction rounds to 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metric = current.Recall()


class Auc(_OfPredictions):
    """The area under the ROC curve of two classes' probabilities."""

    def __init__(self, name: str | None, curve: str = "ROC", num_thresholds: int = 4095) -> None:
        super().__init__(name)
        self._metric = current.Auc(curve, num_thresholds)


class Accuracy(MetricBase):
    """The mean of the accuracies of batches, weighted by their sizes."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._mean = WeightedAverage()

    def reset(self) -> None:
        """Forget all batches."""
        self._mean.reset()

    def update(self, value: Any, weight: Any) -> None:
        """Count a batch."""
        self._mean.add(value, weight)

    def eval(self) -> Any:
        """Return the mean so far."""
        return self._mean.eval()


class ChunkEvaluator(MetricBase):
    """Adds up the three counts of `layers.chunk_eval`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.num_infer_chunks = self.num_label_chunks = self.num_correct_chunks = 0

    def update(self, num_infer_chunks: Any, num_label_chunks: Any, num_correct_chunks: Any) -> None:
        """Count a batch."""
        self.num_infer_chunks += np.asarray(num_infer_chunks).item()
        self.num_label_chunks += np.asarray(num_label_chunks).item()
        self.num_correct_chunks += np.asarray(num_correct_chunks).item()

    def eval(self) -> tuple[float, float, float]:
        """Return the precision, the recall and their harmonic mean."""
        right, found, wanted = self.num_correct_chunks, self.num_infer_chunks, self.num_label_chunks
        return ratio(right, found), ratio(right, wanted), ratio(2 * right, found + wanted)


class EditDistance(MetricBase):
    """Adds up the results of `layers.edit_distance`."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name)
        self.total_distance, self.seq_num, self.instance_error = 0.0, 0, 0

    def update(self, distances: Any, seq_num: Any) -> None:
        """Count a batch."""
        self.total_distance += float(np.sum(distances))
        self.instance_error += int(np.count_nonzero(distances))
        self.seq_num += np.asarray(seq_num).item()

    def eval(self) -> tuple[float, float]:
        """Return the mean distance, and the share of sequences that are wrong."""
        if not self.seq_num:
            raise ValueError("there is no mean yet; call update first")
        return self.total_distance / self.seq_num, self.instance_error / self.seq_num
