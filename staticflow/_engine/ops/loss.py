"""Losses and their labels."""

from __future__ import annotations

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.graph.primitives.indexing import checked_indices
from staticflow._engine.graph.primitives.logistic import binary_cross_entropy, softplus
from staticflow._engine.ops.dtypes import require_float
from staticflow._engine.ops.registry import Fed, op


def _target(x: Value, label: Value) -> Value:
    """Check a label for each element of x. As in Paddle, it gets no gradient."""
    if not g.shapes_agree(label.shape, require_float(x).shape):
        raise ValueError("the label must have the shape of the input")
    return g.stop_gradient(label)


def _class_numbers(label: Value, ignore_index: int) -> tuple[Value, Value]:
    """Return the labels, with 0 for those to ignore, and which those are."""
    if label.dtype.kind not in "iu":
        raise TypeError(f"labels must be integers, not {label.dtype}, unless soft_label is set")
    ignored = g.equal(g.cast(label, g.INT64), ignore_index)
    return g.where(ignored, 0, g.cast(label, g.INT64)), ignored


@op("softmax_with_cross_entropy", "Logits Label", "Loss")
def cross_entropy(
    logits: Value,
    label: Value,
    *,
    axis: int = -1,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
) -> Value:
    """Without `use_softmax` the first input holds probabilities. The class axis keeps size 1."""
    if soft_label:
        if not g.shapes_agree(label.shape, logits.shape):
            raise ValueError("soft labels must have the shape of the input")
        log_probabilities = g.log_softmax(logits, axis) if use_softmax else g.log(logits)
        return -g.reduce_sum(g.stop_gradient(label) * log_probabilities, axis, keepdim=True)
    label, ignored = _class_numbers(label, ignore_index)
    if use_softmax:
        return g.where(ignored, 0, g.softmax_cross_entropy(logits, label, axis))
    return -g.log(g.where(ignored, 1, g.pick(logits, label, axis)))


@op("nll_loss", "X Label Weight?")
def nll_loss(
    x: Value, label: Value, weight: Value | None, *, ignore_index: int, reduction: str
) -> Value:
    if require_float(x).ndim < 2:
        raise ValueError("the input needs a batch axis and a class axis")
    if label.ndim == x.ndim - 1:
        label = g.reshape(label, (label.shape[0], 1, *label.shape[1:]))
    if weight is not None and not g.shapes_agree(weight.shape, x.shape[1:2]):
        raise ValueError(f"{x.shape[1]} classes need as many weights")
    label, ignored = _class_numbers(label, ignore_index)
    picked = g.pick(x, label, 1)
    shares = g.full_like(picked, 1) if weight is None else g.take(g.stop_gradient(weight), label)
    losses = g.where(ignored, 0, -picked * shares)
    if reduction == "none":
        return g.reshape(losses, x.shape[:1] + x.shape[2:])
    if reduction == "sum":
        return g.reduce_sum(losses)
    total = g.reduce_sum(g.where(ignored, 0, shares))
    return g.reduce_sum(losses) / g.where(g.equal(total, 0), 1, total)


@op("bce_loss", "X Label")
def bce_loss(x: Value, label: Value) -> Value:
    return binary_cross_entropy(x, _target(x, label))


@op("sigmoid_cross_entropy_with_logits", "X Label")
def bce_with_logits(x: Value, label: Value, *, ignore_index: int = -100) -> Value:
    label = _target(x, label)
    # The loss is symmetric, and on the negative side nothing cancels in it.
    logit, share = g.where(x > 0, -x, x), g.where(x > 0, 1 - label, label)
    return g.where(g.equal(label, ignore_index), 0, softplus(logit) - logit * share)


@op("log_loss", "Predicted Labels", "Loss")
def log_loss(x: Value, label: Value, *, epsilon: float) -> Value:
    label = _target(x, label)
    return (label - 1) * g.log(1 - x + epsilon) - label * g.log(x + epsilon)


@op("kldiv_loss", "X Target", "Loss")
def kl_divergence(x: Value, target: Value) -> Value:
    target = _target(x, target)
    return g.where(target <= 0, 0, target * (g.log(target) - x))


@op("huber_loss", "X Y")
def huber_loss(x: Value, y: Value, *, delta: Fed) -> Value:
    _target(x, y)
    error = x - y
    distance = g.absolute(error)
    return g.where(distance <= delta, error * error * 0.5, (distance - delta / 2) * delta)


@op("one_hot_v2", depth="depth_tensor")
def one_hot(x: Value, *, depth: int) -> Value:
    classes = g.reshape(checked_indices(x, depth), (*x.shape, 1))
    return g.cast(g.equal(classes, g.iota([depth])), g.FLOAT32)


@op("label_smooth", "X PriorDist?")
def label_smooth(x: Value, prior: Value | None, *, epsilon: Fed) -> Value:
    classes = require_float(x).shape[g.normalize_axis(-1, x.ndim)]
    if prior is None:
        return x * (1 - epsilon) + epsilon / max(classes, 1)
    return x * (1 - epsilon) + g.reshape(g.stop_gradient(prior), [classes]) * epsilon
