"""Decides which work of a stage each node belongs to, as the schedule wants it divided."""

from __future__ import annotations

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.passes.staging import position_of
from staticflow._engine.graph import Phase, Value
from staticflow._engine.graph.primitives.convolution import Convolving
from staticflow._engine.plan.plan import Work
from staticflow._engine.plan.slots import SlotKind
from staticflow._engine.strategy.options import Schedule


def work_of_nodes(flow: Dataflow, stages: int, schedule: Schedule) -> dict[Value, Work]:
    """Return the work of each node that runs for every micro-batch."""
    turn = stages - 1
    positions = {
        node: position_of(node.site, stages)
        for node in flow.graph.nodes
        if node.site.phase is not Phase.UPDATE
    }
    # A carry stays within one task, or the next micro-batch could come between read and write.
    carried = {
        x: flow.writes[slot] for x, slot in flow.reads.items() if slot.kind is SlotKind.CARRY
    }
    backward = _backward(positions, carried, turn)
    turns = schedule is not Schedule.GPIPE and any(positions[x] == turn for x in backward)
    work = {node: Work.BACKWARD if node in backward else Work.FORWARD for node in positions}
    if turns:
        work.update((node, Work.TURNAROUND) for node, at in positions.items() if at == turn)
    if schedule is Schedule.ZERO_BUBBLE:
        awaited = _needed_early(positions, carried, backward, set())
        early = _needed_early(positions, carried, backward, _cheap_ends(flow, backward - awaited))
        # Nothing waits for the first stage, so it would gain nothing by putting work off.
        work.update((x, Work.WEIGHT_GRADIENT) for x in backward - early if x.site.stage)
    return work


def _backward(positions: dict[Value, int], carried: dict[Value, Value], turn: int) -> set[Value]:
    """Return the backward pass, and whatever follows from it."""
    found = {x for x, at in positions.items() if at > turn or x.site.phase is Phase.BACKWARD}
    while True:
        count = len(found)
        for node in positions:
            if not found.isdisjoint(map(carried.get, node.operands, node.operands)):
                found.add(node)
        if len(found) == count:
            return found


def _cheap_ends(flow: Dataflow, unawaited: set[Value]) -> set[Value]:
    """Return the results that take no product, such as a bias's gradient or a count.

    Putting them off would fill no gap, and keep large operands alive.
    """
    dear: set[Value] = set()
    ends = set(flow.graph.outputs)
    for node in flow.graph.nodes:
        multiplies = isinstance(node.primitive, g.Contract | Convolving | g.Bundle)
        if node in unawaited and (multiplies or not dear.isdisjoint(node.operands)):
            dear.add(node)
        elif node.site.phase is Phase.UPDATE:
            ends.update(node.operands)
        elif isinstance(node.primitive, g.Reduce) and node.type.size == 1:
            ends.add(node)
    return (ends & unawaited) - dear


def _needed_early(
    positions: dict[Value, int], carried: dict[Value, Value], backward: set[Value], ends: set[Value]
) -> set[Value]:
    """Return the backward nodes that `ends`, or an earlier stage, depend on."""
    found = set(ends)
    while True:
        count = len(found)
        for node in reversed(positions):
            if any(carried.get(x) in found for x in node.operands):
                found.add(node)
            for x in (carried.get(x, x) for x in node.operands):
                if x in backward and (node in found or positions[x] < positions[node]):
                    found.add(x)
        if len(found) == count:
            return found
