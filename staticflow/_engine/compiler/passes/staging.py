"""Settles where each node of the step runs, so that data only ever flows onwards.

With F stages, a micro-batch passes 2F - 1 positions: forward through the stages, and backward
through them again. The last stage turns round within one position.
"""

from __future__ import annotations

from collections.abc import Sequence

from staticflow._engine.compiler.dataflow import Dataflow, Slot, SlotKind
from staticflow._engine.graph import Origin, Phase, Value


def position_of(origin: Origin, stages: int) -> int:
    return origin.stage if origin.phase is Phase.FORWARD else 2 * (stages - 1) - origin.stage


def settle(flow: Dataflow, stages: int) -> Dataflow:
    """Move each node no earlier than its operands; what follows an update is part of it."""
    new = {value: value for value in flow.reads}
    homes: dict[int, int] = {}
    by_op: dict[int, list[Value]] = {}
    for node in flow.graph.nodes:
        by_op.setdefault(node.origin.position, []).append(node)

    def update_stage(op: int) -> int:
        """An op of the update runs beside the largest tensor that it takes from other ops."""
        if op not in homes:
            taken = [new[x] for node in by_op[op] for x in node.operands if x in new and x.operands]
            others = [x for x in taken if x.origin.position != op]
            homes[op] = max(others, key=_weight).origin.stage if others else 0
        return homes[op]

    for node in flow.graph.nodes:
        operands = [new[x] for x in node.operands]
        origins = [node.origin, *[x.origin for x in operands if x not in flow.reads]]
        if any(origin.phase is Phase.UPDATE for origin in origins):
            origin = node.origin._replace(
                phase=Phase.UPDATE, stage=update_stage(node.origin.position)
            )
        else:
            latest = max(origins, key=lambda origin: position_of(origin, stages))
            origin = node.origin._replace(phase=latest.phase, stage=latest.stage)
        new[node] = node.rebuilt(operands, origin)

    writes = {_timed(slot, new[value], flow): new[value] for slot, value in flow.writes.items()}
    gradients = {new[value]: name for value, name in flow.gradients.items() if value in new}
    return Dataflow(flow.reads, writes, gradients)


def _weight(value: Value) -> tuple[int, bool]:
    return value.type.size, value.origin.phase is Phase.BACKWARD


def _timed(slot: Slot, value: Value, flow: Dataflow) -> Slot:
    is_late = value.origin.phase is Phase.UPDATE and value not in flow.reads
    return (
        Slot(SlotKind.LATE_FETCH, slot.name, slot.type)
        if slot.kind is SlotKind.FETCH and is_late
        else slot
    )


def shared_weights(flow: Dataflow, ipus: Sequence[int]) -> list[str]:
    """Name the state that the forward pass reads on more than one IPU."""
    hosts: dict[str, set[int]] = {}
    for node in flow.graph.nodes:
        for x in node.operands if node.origin.phase is Phase.FORWARD else ():
            if (slot := flow.reads.get(x)) and slot.kind is SlotKind.STATE:
                hosts.setdefault(slot.name, set()).add(ipus[node.origin.stage])
    return [name for name, used in hosts.items() if len(used) > 1]
