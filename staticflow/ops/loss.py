"""Losses, before their reduction."""

from __future__ import annotations

import staticflow.graph as g
from staticflow.graph import Value
from staticflow.ops.registry import op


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
    if label.dtype.kind not in "iu":
        raise TypeError(f"labels must be integers, not {label.dtype}, unless soft_label is set")
    label = g.cast(label, g.INT64)
    ignored = g.equal(label, ignore_index)
    label = g.where(ignored, 0, label)
    if use_softmax:
        return g.where(ignored, 0, g.softmax_cross_entropy(logits, label, axis))
    return -g.log(g.where(ignored, 1, g.pick(logits, label, axis)))
