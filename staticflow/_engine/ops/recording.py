"""Ops that tie the recordings of dynamic mode together."""

from __future__ import annotations

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.registry import op


@op("known_value", "X Known", takes_halves=True)
def known_value(x: Value, known: Value) -> Value:
    """Take what an earlier run has found for `x`, which then only serves to pass gradients on."""
    return g.custom_gradient([known], [x], lambda grads, *_: grads)[0]


@op("py_layer", "Results* Operands*?", takes_halves=True)
def py_layer(results: list[Value], operands: list[Value] | None) -> list[Value]:
    """Python finds the operands' gradients, between two backward ops."""
    return [g.stop_gradient(x) for x in results]
