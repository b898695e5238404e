"""Measures of a classifier."""

from __future__ import annotations

from staticflow import static
from staticflow import tensor as T
from staticflow._engine.program import Variable, names
from staticflow.fluid._conventions import layer
from staticflow.fluid.layers.tensor import written
from staticflow.nn import functional as F
from staticflow.tensor.arguments import as_int
from staticflow.tensor.building import emit_all

__all__ = ["accuracy", "auc", "mean_iou"]

auc = layer(static.auc)


@layer
def accuracy(
    input: Variable,
    label: Variable,
    k: int = 1,
    correct: Variable | None = None,
    total: Variable | None = None,
) -> Variable:
    """Return the share of rows whose label is among the `k` highest scores."""
    guesses = T.topk(input, as_int("k", k, 1))[1]
    inputs = {"Indices": guesses, "Label": label}
    share, *counts = emit_all("accuracy", inputs, name="accuracy_counts")
    for count, target in zip(counts, (correct, total), strict=True):
        if target is not None:
            written(count.astype(target.dtype) if target.ndim else count, target)
    return T.reshape(share, [1], names.generate("accuracy"))


@layer
def mean_iou(
    input: Variable, label: Variable, num_classes: int
) -> tuple[Variable, Variable, Variable]:
    """Return the mean overlap of the classes that occur, and each class's misses and hits."""
    guessed, true = (F.one_hot(T.reshape(x, [-1]), num_classes) for x in (input, label))
    hits, union = T.sum(guessed * true, 0), T.sum(T.maximum(guessed, true), 0)
    mean = T.sum(hits / T.clip(union, min=1)) / T.sum(T.sign(union))
    return mean, T.cast(union - hits, "int32"), T.cast(hits, "int32")
