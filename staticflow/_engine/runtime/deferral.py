"""Runs a startup program on one of several ranks, which will need only some of its tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import staticflow._engine.graph as g
from staticflow._engine.graph import Array
from staticflow._engine.plan.plan import Plan
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.program.scope import Scope, store_of
from staticflow._engine.program.store import Absent, RankStatus, aligned_empty

LARGE_BYTES = 1 << 16


def can_defer(plan: Plan) -> bool:
    return plan.updates * plan.micro_batches * plan.replicas == 1 and not (
        plan.host_calls or plan.slots(SlotKind.FETCH, SlotKind.LATE_FETCH)
    )


def initialize_lazily(plan: Plan, scope: Scope, key: Array) -> None:
    """A large tensor is computed when it is first used, with the bits that it would have had."""
    pairs = [pair for t in plan.tasks for pair in zip(t.graph.inputs, t.sources, strict=True)]
    keys = tuple({value: None for value, source in pairs if isinstance(source, Slot)})
    for task in plan.tasks:
        for value, slot in zip(task.graph.outputs, task.destinations, strict=True):
            if slot and slot.kind is SlotKind.STATE:
                make = partial(_compute, g.Graph(keys, (value,)), [key.reshape(())] * len(keys))
                initial = make() if slot.type.nbytes < LARGE_BYTES else Absent(slot.type, make)
                store_of(scope).cell(slot.name).adopt(initial, None, RankStatus.INITIAL)


def _compute(graph: g.Graph, inputs: Sequence[Array]) -> Array:
    (value,) = g.evaluate(graph, inputs)
    array = aligned_empty(graph.outputs[0].type)
    array[...] = value
    return array
