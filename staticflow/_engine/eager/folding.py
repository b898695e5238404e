"""Evaluates ops on small tensors by their NumPy meaning, in less time than compiling would take.

The work alone decides on this, and never what ran before it, so that equal work gives equal bits.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.eager.signatures import Signature
from staticflow._engine.eager.values import Lazy, Node
from staticflow._engine.graph import Array
from staticflow._engine.program.store import Cell

_ELEMENTS_FOR_AN_OP = 1 << 13
"""NumPy touches so many in the time that recording an op takes."""
_ELEMENTS_FOR_A_RUN = 1 << 16
_ELEMENTS_FOR_AN_UNROLLED_OP = 1 << 16
_LEAST_TURNS = 4


def is_small(nodes: Sequence[Node]) -> bool:
    cost = 0
    for node in nodes:
        if node.signature.graph is None:
            return False
        cost += node.signature.cost
    return cost <= _ELEMENTS_FOR_A_RUN + _ELEMENTS_FOR_AN_OP * len(nodes)


def is_unrolled(nodes: Sequence[Node]) -> bool:
    """Whether it trains small tensors through a Python loop, such as a cell's over a sentence.

    Each length is another structure, and a tree may never come again, so compiling would not pay.
    """
    budget, uses = _ELEMENTS_FOR_AN_UNROLLED_OP * len(nodes), Counter[Cell | None]()
    for node in nodes:
        budget -= node.signature.cost
        is_first_order = node.needs and not node.flows
        if budget < 0 or not (node.signature.graph or is_first_order):
            return False
        if node.flows and node.signature.is_weighted:
            uses.update([x.cell for x in node.operands if x.cell])
    return max(uses.values(), default=0) >= _LEAST_TURNS and any(x.needs for x in nodes)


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

    def array_for(x: Lazy) -> Array:
        return x.contents() if x.is_ready else results[x.node][x.index]

    for node in nodes:
        try:
            if node.needs:
                results[node] = _gradients(node, array_for)
            else:
                arrays = list(map(array_for, node.operands))
                results[node] = evaluated(node.signature, arrays, node.source)
        except Exception as error:
            node.error = error
            raise
    return [owned(results[x.node][x.index]) for x in wanted]


def _gradients(backward: Node, array_for: Callable[[Lazy], Array]) -> list[Array]:
    """Evaluate a backward op, by what the engine's autodiff makes of each op that it passes."""
    seeded, sources = (
        backward.signature.attrs["seeded"],
        backward.operands[-len(backward.signature.types) :],
    )
    seeds = map(array_for, backward.operands[len(seeded) :])
    ends: dict[Lazy, Array | None] = dict.fromkeys(sources)
    totals: dict[Node | None, dict[int, Array]] = {}

    def add(x: Lazy, grad: Array) -> None:
        table: dict[Any, Any] = ends if x in ends else totals.setdefault(x.node, {})
        key = x if x in ends else x.index
        table[key] = grad if table.get(key) is None else np.asarray(table[key] + grad)

    for target, is_seeded in zip(backward.operands, seeded, strict=False):
        add(target, next(seeds) if is_seeded else np.ones(*target.type))
    for node in sorted(backward.needs, key=lambda x: -x.serial):
        if grads := totals.pop(node, None):
            graph = node.signature.pull_back(tuple(grads), node.flows)
            found = g.evaluate(graph, [*map(array_for, node.operands), *grads.values()])
            for operand, grad in zip(node.flowing(), found, strict=True):
                add(operand, grad)
    return [np.zeros(*x.type) if grad is None else grad for x, grad in ends.items()]
