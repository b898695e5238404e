"""Evaluates ops on small tensors by their NumPy meaning, in less time than compiling would take.

The work alone decides on this, and never what ran before it, so that equal work gives equal bits.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.eager.signatures import Signature
from staticflow._engine.eager.values import Lazy, Node
from staticflow._engine.graph import Array

_ELEMENTS_FOR_AN_OP = 1 << 13
"""NumPy touches so many in the time that recording an op takes."""
_ELEMENTS_FOR_A_RUN = 1 << 16


def is_small(nodes: Sequence[Node]) -> bool:
    cost = 0
    for node in nodes:
        if node.signature.graph is None:
            return False
        cost += node.signature.cost
    return cost <= _ELEMENTS_FOR_A_RUN + _ELEMENTS_FOR_AN_OP * len(nodes)


def evaluated(signature: Signature, arrays: Sequence[Array], source: str) -> list[Array]:
    assert signature.graph is not None
    try:
        return g.evaluate(signature.graph, arrays)[: len(signature.types)]
    except Exception as error:
        if error.args and isinstance(error.args[0], str):
            bare, op_type = f"{signature.op_type} ()", signature.op_type
            error.args = (error.args[0].replace(bare, f"{op_type} ({source})", 1), *error.args[1:])
        raise


def owned(array: Array) -> Array:
    """Return a row-major array that shares no memory with state, which changes in place."""
    return np.array(array, order="C")


def fold(nodes: Sequence[Node], wanted: Sequence[Lazy]) -> list[Array]:
    """Return an array for each of `wanted`. A node that fails is given its error."""
    results: dict[Node | None, list[Array]] = {}
    for node in nodes:
        arrays = [x.contents() if x.is_ready else results[x.node][x.index] for x in node.operands]
        try:
            results[node] = evaluated(node.signature, arrays, node.source)
        except Exception as error:
            node.error = error
            raise
    return [owned(results[x.node][x.index]) for x in wanted]
