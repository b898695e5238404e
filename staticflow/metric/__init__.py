"""Metrics: `accuracy` is an op, and the classes add up fetched results over many batches."""

from staticflow.metric.base import Metric
from staticflow.metric.binary import Auc, Precision, Recall
from staticflow.metric.top_k import Accuracy, accuracy
from staticflow.utils import namespaces as _namespaces

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]

_namespaces.complete(__name__)
