"""The losses that have a faster or safer op than their decompositions."""

from __future__ import annotations

from typing import Any

from staticflow import tensor as sf
from staticflow.frontends.aten.rules.shapes import reshaped
from staticflow.frontends.aten.table import rule
from staticflow.program import Variable
from staticflow.tensor.building import emit
from staticflow.tensor.creation import widened

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Variable, reduction: int) -> Variable:
    return losses if reduction == _NONE else (sf.mean if reduction == _MEAN else sf.sum)(losses)


@rule("cross_entropy_loss")
def cross_entropy(
    logits: Variable,
    target: Variable,
    weight: Variable | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
) -> Any:
    if target._type.is_float or weight is not None or label_smoothing or logits.ndim < 2:
        return NotImplemented
    inputs = {"Logits": logits, "Label": sf.unsqueeze(target, 1)}
    losses = emit("softmax_with_cross_entropy", inputs, {"axis": 1, "ignore_index": ignore_index})
    if reduction == _NONE:
        return reshaped(losses, target.shape)
    total = sf.sum(widened(losses))
    counted = sf.not_equal(sf.cast(target, "int64"), sf.full([], ignore_index, "int64"))
    return total / sf.sum(sf.cast(counted, total.dtype)) if reduction == _MEAN else total


@rule("binary_cross_entropy", "result")
def binary_cross_entropy(
    x: Variable, target: Variable, weight: Variable | None, reduction: int
) -> Any:
    if not target.stop_gradient:
        return NotImplemented
    losses = emit("bce_loss", {"X": x, "Label": target})
    return _reduced(losses if weight is None else losses * weight, reduction)
