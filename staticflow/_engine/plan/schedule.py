"""Makes a Plan of tasks: gives each IPU its passes, its sums and its part of the update."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from staticflow._engine.graph import DType
from staticflow._engine.plan.plan import Action, AllReduce, Commit, Pipeline, Plan, Run, Task, Work
from staticflow._engine.plan.slots import Slot, is_gradient_sum
from staticflow._engine.plan.timetable import Timetable
from staticflow._engine.strategy.settings import Settings


def schedule(
    tasks: Sequence[Task],
    ipu_numbers: Sequence[int],
    settings: Settings,
    all_reduces: Sequence[Sequence[AllReduce]] | None = None,
) -> Plan:
    """Return the Plan of these tasks.

    Unless they are given for each IPU, the `all_reduces` follow from the settings.
    """
    stages = 1 + max((task.stage for task in tasks), default=0)
    pipeline = Pipeline(settings.schedule, stages, len(ipu_numbers)) if settings.pipelined else None
    timetable = Timetable(pipeline, settings.micro_batches)
    commit = [Commit()] if any(task.work is Work.UPDATE for task in tasks) else []
    by_ipu: dict[int, list[Task]] = defaultdict(list)
    for task in tasks:
        by_ipu[task.ipu].append(task)

    def actions(ipu: int) -> Iterator[Action]:
        passes = [task for task in by_ipu[ipu] if not task.work.is_per_update]
        yield from map(Run, sorted(passes, key=timetable.delay))
        yield from _all_reduces(passes, settings) if all_reduces is None else all_reduces[ipu]
        yield from (Run(task) for task in by_ipu[ipu] if task.work is Work.PREPARE)
        yield from commit
        yield from (Run(task) for task in by_ipu[ipu] if task.work is Work.UPDATE)

    everyones = tuple(tuple(actions(ipu)) for ipu in range(len(ipu_numbers)))
    counts = settings.updates, settings.micro_batches, settings.replicas
    return Plan(tuple(tasks), everyones, tuple(ipu_numbers), *counts, pipeline)


def _all_reduces(passes: Sequence[Task], settings: Settings) -> Iterator[AllReduce]:
    buckets: dict[Slot | DType, list[Slot]] = defaultdict(list)
    for task in passes if settings.replicas > 1 else ():
        for slot in task.destinations:
            if slot and is_gradient_sum(slot):
                buckets[slot.type.dtype if settings.merges_all_reduces else slot].append(slot)
    return (AllReduce(tuple(slots)) for slots in buckets.values())
