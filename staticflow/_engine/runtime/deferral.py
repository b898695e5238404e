"""Runs a startup program on one of several ranks, which will need only some of its tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import staticflow._engine.graph as g
from staticflow._engine.backends.initializers import evaluate_into, initializers_of
from staticflow._engine.graph import Array
from staticflow._engine.plan.plan import Plan
from staticflow._engine.program.scope import Scope, store_of
from staticflow._engine.program.store import Absent, RankStatus, aligned_empty

LARGE_BYTES = 1 << 16


def initialize_lazily(plan: Plan, scope: Scope, key: Array) -> None:
    """Run a startup plan, but put off its large tensors.

    A large tensor is computed when it is first used, with the bits that it would have had.
    """
    for slot, graph in initializers_of(plan).items():
        make = partial(_compute, graph, [key.reshape(())] * len(graph.inputs))
        initial = make() if slot.type.nbytes < LARGE_BYTES else Absent(slot.type, make)
        store_of(scope).cell(slot.name).adopt(initial, None, RankStatus.INITIAL)


def _compute(graph: g.Graph, inputs: Sequence[Array]) -> Array:
    array = aligned_empty(graph.outputs[0].type)
    evaluate_into(array, graph, inputs)
    return array
