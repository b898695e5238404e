"""Losses. Unless it says otherwise, each gives a value for every sample."""

from __future__ import annotations

from typing import Any

from staticflow import tensor as T
from staticflow._engine.program import Variable
from staticflow.fluid._conventions import layer
from staticflow.nn import functional as F
from staticflow.tensor.arguments import as_float, as_int, as_variable
from staticflow.tensor.building import emit

__all__ = [
    "bpr_loss",
    "cross_entropy",
    "dice_loss",
    "huber_loss",
    "kldiv_loss",
    "log_loss",
    "margin_rank_loss",
    "mse_loss",
    "npair_loss",
    "rank_loss",
    "sigmoid_cross_entropy_with_logits",
    "sigmoid_focal_loss",
    "smooth_l1",
    "softmax_with_cross_entropy",
    "square_error_cost",
]

log_loss, dice_loss = layer(F.log_loss), layer(F.dice_loss)
softmax_with_cross_entropy = layer(F.softmax_with_cross_entropy)


@layer
def cross_entropy(
    input: Variable, label: Variable, soft_label: bool = False, ignore_index: int = -100
) -> Variable:
    """Return minus the log of each label's probability. `input` holds probabilities."""
    attrs = {"soft_label": bool(soft_label), "ignore_index": as_int("ignore_index", ignore_index)}
    return emit("cross_entropy", {"X": input, "Label": label}, attrs)


@layer
def square_error_cost(input: Variable, label: Variable) -> Variable:
    """Return `(input - label) ** 2`."""
    return T.square(T.subtract(input, label))


@layer
def mse_loss(input: Variable, label: Variable) -> Variable:
    """Return the mean of all squared errors."""
    return T.mean(square_error_cost(input, label))


@layer
def sigmoid_cross_entropy_with_logits(
    x: Variable,
    label: Variable,
    ignore_index: int = -100,
    name: str | None = None,
    normalize: bool = False,
) -> Variable:
    """Return each element's logistic loss, with `normalize` over the count of those used."""
    attrs = {"ignore_index": as_int("ignore_index", ignore_index)}
    loss = emit("sigmoid_cross_entropy_with_logits", {"X": x, "Label": label}, attrs, name)
    if not normalize:
        return loss
    return loss / T.clip(T.sum(T.cast(label != ignore_index, x.dtype)), min=1e-5)


@layer
def sigmoid_focal_loss(
    x: Variable, label: Variable, fg_num: Variable, gamma: float = 2.0, alpha: float = 0.25
) -> Variable:
    """Return each class's focal loss over `fg_num`. Label 0 is background, and -1 ignored."""
    classes = T.arange(1, as_variable(x).shape[1] + 1, dtype=label.dtype)
    count = T.clip(T.cast(fg_num, x.dtype), min=1)
    loss = F.sigmoid_focal_loss(x, T.cast(label == classes, x.dtype), count, alpha, gamma, "none")
    return loss * T.cast(label != -1, x.dtype)


def _huber(error: Variable, delta: float) -> Variable:
    return emit("huber_loss", {"X": error, "Y": T.zeros_like(error)}, {"delta": delta})


@layer
def huber_loss(input: Variable, label: Variable, delta: float) -> Variable:
    """Return half the squared error up to `delta`, and a straight line beyond."""
    return _huber(T.subtract(label, input), as_float("delta", delta, 0))


@layer
def smooth_l1(
    x: Variable,
    y: Variable,
    inside_weight: Variable | None = None,
    outside_weight: Variable | None = None,
    sigma: float | None = None,
) -> Variable:
    """Return each sample's sum of errors, which are squared up to `1 / sigma ** 2`, as [N, 1]."""
    error, steepness = T.subtract(x, y), 1.0 if sigma is None else as_float("sigma", sigma) ** 2
    loss = _huber(error if inside_weight is None else error * inside_weight.detach(), 1 / steepness)
    loss = loss if outside_weight is None else loss * outside_weight.detach()
    return T.sum(T.reshape(loss, [0, -1]), 1, keepdim=True) * steepness


@layer
def kldiv_loss(
    x: Variable, target: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    """Return the divergence of probabilities `target` from log-probabilities `x`, reduced."""
    return F.kl_div(x, target, reduction, name)


@layer
def rank_loss(
    label: Variable, left: Variable, right: Variable, name: str | None = None
) -> Variable:
    """Return the logistic loss of `left - right`."""
    return T.subtract(F.softplus(left - right), label * (left - right), name)


@layer
def margin_rank_loss(
    label: Variable, left: Variable, right: Variable, margin: float = 0.1, name: str | None = None
) -> Variable:
    """Return `max(0, margin - label * (left - right))`."""
    return F.relu(label.detach() * (right - left) + margin, name)


@layer
def bpr_loss(input: Variable, label: Variable, name: str | None = None) -> Variable:
    """Return the mean logistic loss of the label's score against each other class's."""
    is_label = F.one_hot(T.reshape(label, [-1]), as_variable(input).shape[-1]).astype(input.dtype)
    losses = F.softplus(input - T.sum(input * is_label, -1, keepdim=True)) * (1 - is_label)
    return T.scale(T.sum(losses, -1, keepdim=True), 1 / (input.shape[-1] - 1), name=name)


@layer
def npair_loss(
    anchor: Variable, positive: Variable, labels: Variable, l2_reg: float = 0.002
) -> Variable:
    """Return the mean cross-entropy of all pairs' similarities, with a penalty on the vectors."""
    column = T.reshape(labels, [-1, 1])
    same: Any = T.cast(column == T.transpose(column, [1, 0]), anchor.dtype)
    shares = same / T.sum(same, 1, keepdim=True)
    penalty = T.mean(T.sum(T.square(anchor), 1)) + T.mean(T.sum(T.square(positive), 1))
    similarities = T.matmul(anchor, positive, transpose_y=True)
    losses = softmax_with_cross_entropy(similarities, shares, soft_label=True)
    return T.mean(T.sum(shares * losses, 0)) + penalty * (l2_reg / 4)
