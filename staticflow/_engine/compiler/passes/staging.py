"""Settles where each node of the step runs, so that data only ever flows onwards.

With F stages, a micro-batch passes 2F - 1 positions: forward through the stages, and backward
through them again. The last stage turns round within one position.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Phase, Site, Value
from staticflow._engine.plan.slots import Slot, SlotKind


def position_of(site: Site, stages: int) -> int:
    return site.stage if site.phase is Phase.FORWARD else 2 * (stages - 1) - site.stage


def assign_stages(flow: Dataflow, request: Request) -> Dataflow:
    """Move each node no earlier than its operands; what follows an update is part of it."""
    new = {value: value for value in flow.reads}
    homes: dict[int, int] = {}
    by_op: dict[int, list[Value]] = {}
    for node in flow.graph.nodes:
        by_op.setdefault(node.site.position, []).append(node)

    def update_stage(op: int) -> int:
        """An op of the update runs beside the largest tensor that it takes from other ops."""
        if op not in homes:
            taken = [new[x] for node in by_op[op] for x in node.operands if x in new and x.operands]
            others = [x for x in taken if x.site.position != op]
            homes[op] = max(others, key=_weight).site.stage if others else 0
        return homes[op]

    @functools.cache
    def order(site: Site) -> float:
        return math.inf if site.phase is Phase.UPDATE else position_of(site, request.stages)

    for node in flow.graph.nodes:
        operands = [new[x] for x in node.operands]
        _, stage, phase = latest = node.site
        for x in operands if phase is not Phase.UPDATE else ():
            if x not in flow.reads and order(x.site) > order(latest):
                _, stage, phase = latest = x.site
        if phase is Phase.UPDATE:
            stage = update_stage(node.site.position)
        new[node] = node.rebuilt(operands, node.provenance.at(phase, stage))

    writes = {_timed(slot, new[value], flow): new[value] for slot, value in flow.writes.items()}
    gradients = {new[value]: name for value, name in flow.gradients.items() if value in new}
    return Dataflow(flow.reads, writes, gradients)


def _weight(value: Value) -> tuple[int, bool]:
    return value.type.size, value.site.phase is Phase.BACKWARD


def _timed(slot: Slot, value: Value, flow: Dataflow) -> Slot:
    is_late = value.site.phase is Phase.UPDATE and value not in flow.reads
    return (
        Slot(SlotKind.LATE_FETCH, slot.name, slot.type)
        if slot.kind is SlotKind.FETCH and is_late
        else slot
    )


def shared_weights(flow: Dataflow, ipus: Sequence[int]) -> list[str]:
    """Name the state that the forward pass reads on more than one IPU."""
    hosts: dict[str, set[int]] = {}
    for node in flow.graph.nodes:
        for x in node.operands if node.site.phase is Phase.FORWARD else ():
            if (slot := flow.reads.get(x)) and slot.kind is SlotKind.STATE:
                hosts.setdefault(slot.name, set()).add(ipus[node.site.stage])
    return [name for name, used in hosts.items() if len(used) > 1]
