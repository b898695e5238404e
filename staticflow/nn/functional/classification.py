"""Losses over classes."""

from __future__ import annotations

from typing import Any

from staticflow import tensor
from staticflow._engine.graph import normalize_axis, shapes_agree
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.nn.functional.activation import softmax
from staticflow.nn.functional.common import label_smooth, one_hot, size_of
from staticflow.nn.functional.loss import REDUCTIONS, reduced
from staticflow.tensor.arguments import as_choice, as_float, as_int, as_variable
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened

__all__ = ["cross_entropy", "nll_loss", "softmax_with_cross_entropy"]


@builder
def nll_loss(
    input: Variable,
    label: Variable,
    weight: Variable | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """Return minus the log-probability, on axis 1, of each label. The mean is a weighted one."""
    attrs = {
        "ignore_index": as_int("ignore_index", ignore_index),
        "reduction": as_choice("reduction", reduction, REDUCTIONS),
    }
    return emit("nll_loss", {"X": input, "Label": label, "Weight": weight}, attrs, name)


@builder
def softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """Return each cross-entropy, with size 1 on `axis`, and the probabilities too if asked."""
    if as_variable(label).ndim == as_variable(logits).ndim - 1:
        label = tensor.unsqueeze(label, axis)
    losses = cross_entropy(
        logits, label, None, -100 if soft_label else ignore_index, "none", soft_label, axis
    )
    return (losses, softmax(logits, axis)) if return_softmax else losses


@builder
def cross_entropy(
    input: Variable,
    label: Variable,
    weight: Variable | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Variable:
    """Return the cross-entropy of logits against class numbers, or distributions if `soft_label`.

    Labels equal to `ignore_index` add 0. As in Paddle, they still count in the mean's divisor
    if `ignore_index` is negative and there is no `weight`.
    """
    if soft_label and ignore_index != -100:
        raise ValueError("ignore_index names a class number, so it excludes soft_label")
    axis = normalize_axis(as_int("axis", axis), as_variable(input).ndim)
    classes = type_of(input).shape[axis : axis + 1]
    if weight is not None and not shapes_agree(type_of(as_variable(weight)).shape, classes):
        raise ValueError(f"{classes[0]} classes need as many weights, not {type_of(weight)}")
    lacks_class_axis = as_variable(label).ndim == input.ndim - 1
    if lacks_class_axis:
        label = tensor.unsqueeze(label, axis)
    given = label
    if as_float("label_smoothing", label_smoothing, 0, 1):
        label, soft_label = _smoothed(label, input, axis, ignore_index, label_smoothing), True
    attrs = {
        "axis": axis,
        "soft_label": bool(soft_label),
        "use_softmax": bool(use_softmax),
        "ignore_index": as_int("ignore_index", ignore_index),
    }
    losses = emit("softmax_with_cross_entropy", {"Logits": input, "Label": label}, attrs, name)

    shares = None
    if weight is not None:
        weight = converted(weight, input.dtype)
        shares = (
            _soft_shares(label, weight, axis)
            if soft_label
            else _shares(label, weight, ignore_index)
        )
        losses = losses * shares
    elif reduction == "mean" and ignore_index >= 0 and not type_of(given).is_float:
        shares = tensor.cast(_is_kept(given, ignore_index), input.dtype)
    if reduction == "mean" and shares is not None:
        total = tensor.sum(widened(shares))
        is_empty = tensor.equal(total, tensor.zeros_like(total))
        mean = tensor.divide(tensor.sum(widened(losses)), tensor.where(is_empty, 1, total), name)
        return converted(mean, input.dtype)
    if reduction == "none" and lacks_class_axis and not soft_label:
        return tensor.squeeze(losses, axis, name)
    return reduced(losses, reduction, name)


def _is_kept(label: Variable, ignore_index: int) -> Variable:
    return tensor.not_equal(converted(label, "int64"), tensor.full([], ignore_index, "int64"))


def _shares(label: Variable, weight: Variable, ignore_index: int) -> Variable:
    """Return the weight of each label's class, and 0 where it is ignored."""
    kept = _is_kept(label, ignore_index)
    inputs = {"Ids": tensor.where(kept, label, 0), "W": tensor.unsqueeze(weight, 1)}
    return tensor.where(kept, tensor.squeeze(emit("lookup_table_v2", inputs), -1), 0)


def _soft_shares(label: Variable, weight: Variable, axis: int) -> Variable:
    weight = tensor.reshape(weight, [-1] + [1] * (label.ndim - 1 - axis))
    return tensor.sum(label * weight, axis, keepdim=True)


def _smoothed(
    label: Variable, logits: Variable, axis: int, ignore_index: int, epsilon: float
) -> Variable:
    """Return smoothed distributions along `axis`, which are all zeros for ignored labels."""
    swap = list(range(logits.ndim))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    label = tensor.transpose(label, swap)
    if type_of(label).is_float:
        return tensor.transpose(label_smooth(converted(label, logits.dtype), epsilon=epsilon), swap)
    kept = _is_kept(label, ignore_index)
    certain = one_hot(tensor.squeeze(tensor.where(kept, label, 0), -1), size_of(logits, axis))
    smooth = label_smooth(converted(certain, logits.dtype), epsilon=epsilon)
    return tensor.transpose(tensor.where(kept, smooth, 0), swap)
