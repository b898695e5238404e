"""Ops that measure or mark a result."""

from __future__ import annotations

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.registry import op


@op("accuracy", "Out? Indices Label", "Accuracy Correct Total")
def accuracy(scores: Value | None, guesses: Value, label: Value) -> tuple[Value, Value, Value]:
    if guesses.ndim != 2 or label.shape[1:] not in ((), (1,)) or not label.ndim:
        raise ValueError("the scores must be [rows, classes], and the labels [rows] or [rows, 1]")
    if not g.sizes_agree(guesses.shape[0], label.shape[0]):
        raise ValueError("there must be one label for each row")
    if label.dtype.kind not in "iu":
        raise TypeError(f"labels must be integers, not {label.dtype}")
    labels = g.cast(g.reshape(label, (label.shape[0], 1)), guesses.dtype)
    dtype = g.index_dtype(label.shape[0])
    correct = g.reduce_sum(g.cast(g.equal(guesses, labels), dtype))
    total = g.full((), label.shape[0], dtype)
    return g.cast(correct, g.FLOAT32) / g.cast(g.maximum(total, 1), g.FLOAT32), correct, total


@op("identity_loss")
def identity_loss(x: Value, *, reduction: int) -> Value:
    return (g.reduce_sum, g.reduce_mean, g.identity)[reduction](x)
