"""Runs a startup program on the NumPy oracle, in little more memory than its results take."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, Graph, Value
from staticflow._engine.plan.plan import Plan
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.program.store import Ledger

_PIECE = 1 << 16
"""Elements that are computed at a time. Their temporaries stay in the cache."""


def is_separable(plan: Plan) -> bool:
    """Whether a plan that reads only random keys does nothing but compute each state once."""
    return plan.updates * plan.micro_batches * plan.replicas == 1 and not (
        plan.host_calls or plan.slots(SlotKind.FETCH, SlotKind.LATE_FETCH)
    )


def initializers_of(plan: Plan) -> dict[Slot, Graph]:
    """Return a graph for each state of a separable plan. All its inputs are the run's key."""
    pairs = [pair for t in plan.tasks for pair in zip(t.graph.inputs, t.sources, strict=True)]
    keys = tuple({value: None for value, source in pairs if isinstance(source, Slot)})
    return {
        slot: Graph(keys, (value,))
        for task in plan.tasks
        for value, slot in zip(task.graph.outputs, task.destinations, strict=True)
        if slot and slot.kind is SlotKind.STATE
    }


class InitializerRunner:
    """It writes as it goes, so it must be bound to arrays that nobody sees until it has ended."""

    def __init__(self, plan: Plan) -> None:
        self._graphs = initializers_of(plan)
        self._state: Mapping[Slot, Array] = {}
        self.committed = 0

    def bind(self, state: Mapping[Slot, Array], ledger: Ledger) -> None:
        self._state = state

    def run(self, arrays: Sequence[Array]) -> None:
        self.committed = 0
        for slot, graph in self._graphs.items():
            keys = [arrays[-1].reshape(()) for _ in graph.inputs]
            evaluate_into(self._state[slot], graph, keys)
        self.committed = 1


def evaluate_into(result: Array, graph: Graph, scalars: Sequence[Array]) -> None:
    """Fill a row-major array with the only output of a graph."""
    if result.size <= _PIECE or not all(map(_is_pointwise, graph.nodes)):
        (result[...],) = g.evaluate(graph, scalars)
        return
    flat, piece_of = result.reshape(-1), functools.cache(functools.partial(_piece_of, graph))
    for start in range(0, flat.size, _PIECE):
        end = min(start + _PIECE, flat.size)
        (flat[start:end],) = g.evaluate(piece_of(end - start), [*scalars, np.arange(start, end)])


def _is_pointwise(node: Value) -> bool:
    """Whether an element follows from scalars, and from its operands' at the same position."""
    if node.type is g.BUNDLE:
        return False
    is_of_scalars = all(x.type is not g.BUNDLE and x.type.size == 1 for x in node.operands)
    if is_of_scalars and (node.type.size == 1 or isinstance(node.primitive, g.Broadcast)):
        return True
    return isinstance(node.primitive, g.Elementwise | g.Reshape | g.Full | g.Iota)


def _piece_of(graph: Graph, length: int) -> Graph:
    """Return a pointwise graph for so many elements, whose positions are one more input."""
    positions = g.placeholder(g.TensorType((length,), g.INT64))
    pieces: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.type.size == 1:
            continue
        with g.originating(node.provenance):
            match node.primitive:
                case g.Iota():
                    pieces[node] = g.cast(positions, node.dtype)
                case g.Full(element, type):
                    pieces[node] = g.Full(element, type.with_shape((length,)))()
                case g.Broadcast():
                    pieces[node] = g.broadcast_to(g.reshape(node.operands[0], ()), (length,))
                case g.Reshape():
                    pieces[node] = pieces[node.operands[0]]
                case primitive:
                    pieces[node] = primitive(*[pieces[x] for x in node.operands])
    return Graph((*graph.inputs, positions), (pieces[graph.outputs[0]],))
