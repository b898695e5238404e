"""What a backend expects a Plan to cost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from staticflow._engine.graph import Origin, Site, TensorType
from staticflow._engine.plan.plan import AllReduce, Task
from staticflow._engine.plan.slots import Slot, SlotKind


class Held(NamedTuple):
    """A tensor that takes memory."""

    type: TensorType
    origin: Origin
    copies: int = 1


class TaskMemory(NamedTuple):
    kept: Sequence[Held]
    """The task's results for other tasks, in a copy for each micro-batch in flight."""
    temporaries: Sequence[Held]
    temporary_bytes: int
    prepared_bytes: int
    """The bytes that the task derives from the weights, and keeps from run to run."""

    @property
    def kept_bytes(self) -> int:
        return sum(x.type.nbytes * x.copies for x in self.kept)


class Estimate(NamedTuple):
    cycles_by_site: Mapping[Task | AllReduce, Mapping[Site, float]]
    """The cycles that each task or all-reduce takes on one core, by the site of its ops."""
    cycles_for_a_byte: float
    """The cycles that it takes to move one byte through memory."""
    memory: Mapping[Task, TaskMemory]
    ipu_bytes: Sequence[int]
    """Each IPU's memory, without the state, what is prepared from it, and the caller's arrays."""

    def cycles(self, source: Task | AllReduce) -> int:
        return round(sum(self.cycles_by_site[source].values()))

    def working_bytes(self, tasks: Sequence[Task]) -> int:
        """Return the memory that some tasks of one IPU need, beside the caller's arrays."""
        memories = [self.memory[task] for task in tasks]
        lasting = sum(x.kept_bytes for x in memories)
        lasting += sum(slot.type.nbytes for slot in carries_of(tasks))
        prepared = sum(x.prepared_bytes for x in memories)
        apart = lasting + max(x.temporary_bytes for x in memories)
        return prepared + min(apart, self.ipu_bytes[tasks[0].ipu])  # Results may lie in arenas.


def carries_of(tasks: Sequence[Task]) -> list[Slot]:
    return [x for task in tasks for x in task.destinations if x and x.kind is SlotKind.CARRY]
