"""Checks what the runtime assumes of a Plan, for one that the compiler has not just made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import staticflow._engine.graph as g
from staticflow._engine.plan.plan import AllReduce, Plan, Run, Task, Work
from staticflow._engine.plan.slots import COUNTER, Slot, SlotKind
from staticflow._engine.plan.timetable import Timetable
from staticflow._engine.strategy.limits import MAX_STAGES

_READABLE = {
    SlotKind.FEED,
    SlotKind.KEY,
    SlotKind.COUNTER,
    SlotKind.SWITCH,
    SlotKind.STATE,
    SlotKind.CARRY,
}
_WRITABLE = {
    **{work: (SlotKind.FETCH, SlotKind.CARRY) for work in Work if not work.is_per_update},
    Work.PREPARE: (SlotKind.LATE_FETCH, SlotKind.CARRY),
    Work.UPDATE: (SlotKind.LATE_FETCH, SlotKind.CARRY, SlotKind.STATE),
}
_FIXED_TYPES = {
    SlotKind.KEY: g.KEY,
    SlotKind.COUNTER: COUNTER,
    SlotKind.SWITCH: g.TensorType((), g.BOOL),
}


def verify_plan(plan: Plan) -> Plan:
    """Return `plan`, whose graphs must be verified already, or raise ValueError."""
    for defects in (_task_defects, _slot_defects, _order_defects, _sum_defects):
        for defect in defects(plan):
            raise ValueError(defect)
    return plan


def _task_defects(plan: Plan) -> Iterator[str]:
    if not plan.actions:
        yield "there is no IPU"
    for task in plan.tasks:
        if task.ipu >= len(plan.actions):
            yield f"the {task} is on an IPU that the schedule lacks"
        if task.stage >= MAX_STAGES:
            yield f"the {task} is past the limit of {MAX_STAGES:,} stages"
        if len(task.destinations) != len(task.graph.outputs):
            yield f"the {task} does not have a destination for each output"
        for value, source in zip(task.graph.inputs, task.sources, strict=True):
            if isinstance(source, Slot) and source.kind not in _READABLE:
                yield f"the {task} reads the fetch '{source.name}'"
            if isinstance(source, Task) and value not in source.kept:
                yield f"the {task} reads a value that the {source} does not keep"
        for value, slot in zip(task.graph.outputs, task.destinations, strict=True):
            if slot and (slot.kind not in _WRITABLE[task.work] or slot.type != value.type):
                yield f"the {task} cannot write {value.type} to '{slot.name}'"
        if task.work is Work.UPDATE and any(node.may_fail for node in task.graph.nodes):
            yield f"the {task} could fail after its commit"


def _slot_defects(plan: Plan) -> Iterator[str]:
    writes = Counter(plan.written_slots)
    for slot in plan.slots(*SlotKind):
        if writes[slot] > 1 or (slot.kind is SlotKind.CARRY and not writes[slot]):
            yield f"'{slot.name}' is written by {writes[slot]} tasks"
        if slot.type != _FIXED_TYPES.get(slot.kind, slot.type):
            yield f"'{slot.name}' cannot be {slot.type}"
    fetches = plan.slots(SlotKind.FETCH, SlotKind.LATE_FETCH)
    if len({slot.name for slot in fetches} - {""}) < len(fetches):
        yield "the fetches need distinct names"


def _order_defects(plan: Plan) -> Iterator[str]:
    """Yield a defect for each task that would run before one of its producers.

    All IPUs keep to one order, so without such a task nothing deadlocks.
    """
    timetable = Timetable.of(plan)

    def turn(task: Task) -> tuple[bool, int]:
        is_late = task.work.is_per_update
        return is_late, task.work is Work.UPDATE if is_late else timetable.delay(task)

    for reader in plan.tasks:
        for producer in reader.producers:
            is_committed = producer.work is Work.UPDATE and producer.ipu != reader.ipu
            if turn(producer) > turn(reader) or is_committed:
                yield f"the schedule would deadlock: the {reader} waits for the {producer}"


def _sum_defects(plan: Plan) -> Iterator[str]:
    for ipu, actions in enumerate(plan.actions):
        own = [action.task for action in actions if isinstance(action, Run)]
        repeated = [task for task in own if not task.work.is_per_update]
        sums = {x for task in repeated for x in task.destinations if x and x.kind is SlotKind.CARRY}
        for slots in (action.slots for action in actions if isinstance(action, AllReduce)):
            is_uniform = (
                len({slot.type.dtype for slot in slots}) == 1 and slots[0].type.dtype != g.BOOL
            )
            if not (is_uniform and sums.issuperset(slots) and len(set(slots)) == len(slots)):
                yield f"IPU {ipu} cannot all-reduce {[slot.name for slot in slots]}"
            sums.difference_update(slots)
