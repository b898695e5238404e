"""Activation functions."""

from __future__ import annotations

import math

import staticflow.graph as g
from staticflow.graph import Value
from staticflow.ops.registry import op

op("relu")(g.relu)
op("sigmoid")(g.sigmoid)


@op("gelu")
def gelu(x: Value, *, approximate: bool = False) -> Value:
    if not approximate:
        return g.gelu(x)
    return x * 0.5 * (1 + g.tanh(x * (1 + x * x * 0.044715) * math.sqrt(2 / math.pi)))


@op("softmax")
def softmax(x: Value, *, axis: int = -1) -> Value:
    return g.softmax(x, axis)


@op("log_softmax")
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    return g.log_softmax(x, axis)
