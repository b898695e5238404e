"""A Plan: the graphs of each stage, and what each virtual IPU does with them, as data."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

from staticflow._engine.graph import Graph, Value, host_calls_in
from staticflow._engine.plan.slots import PROBE, Slot, SlotKind
from staticflow._engine.strategy.options import Schedule


class Work(enum.Enum):
    FORWARD = "F"
    TURNAROUND = "FB"
    """The last stage's forward and backward passes, which nothing comes between."""
    BACKWARD = "B"
    WEIGHT_GRADIENT = "W"
    """What no earlier stage waits for, if the schedule takes it out of the backward pass."""
    PREPARE = "P"
    """The part of an update that may fail or needs other IPUs, and writes no state."""
    UPDATE = "U"

    @property
    def is_per_update(self) -> bool:
        return self in (Work.PREPARE, Work.UPDATE)


@dataclass(frozen=True, eq=False)
class Task:
    """A graph that one IPU runs without waiting for another."""

    work: Work
    stage: int
    ipu: int
    graph: Graph
    sources: tuple[Slot | Task, ...]
    """Where each input comes from."""
    destinations: tuple[Slot | None, ...]
    """Where each output goes. None keeps it for later tasks."""

    @cached_property
    def producers(self) -> tuple[Task, ...]:
        return tuple(dict.fromkeys(x for x in self.sources if isinstance(x, Task)))

    @cached_property
    def kept(self) -> Mapping[Value, int]:
        """The outputs that later tasks may read, with their positions."""
        pairs = enumerate(zip(self.graph.outputs, self.destinations, strict=True))
        return {value: position for position, (value, slot) in pairs if slot is None}

    def __str__(self) -> str:
        return f"{self.work.name.lower().replace('_', ' ')} of stage {self.stage}"


class Run(NamedTuple):
    """One run of a task, which waits for the runs of the task's producers.

    As an action of a Plan, it stands for the runs of all micro-batches.
    """

    task: Task
    micro_batch: int = 0


@dataclass(frozen=True)
class AllReduce:
    """Sum these accumulators over the replicas, in one exchange."""

    slots: tuple[Slot, ...]


@dataclass(frozen=True)
class Commit:
    """Agree with every other worker that nothing has failed. Only then is state written."""


@dataclass(frozen=True, eq=False)
class Exchange:
    """An action that involves another process. Only a rank's share has any: see `shares`."""

    slots: tuple[Slot, ...]
    """The carries that are exchanged, which lie side by side in one piece of memory."""
    is_per_update: bool
    """Whether it happens once for each update, and then only in the first replica."""

    task: Task | None = field(default=None, kw_only=True)
    """The task whose runs the exchange accompanies."""

    copies: int = field(default=1, kw_only=True)
    """The number of copies of the slots' memory, which micro-batches take in turn."""

    speaks_for_all: ClassVar[bool] = False
    """Whether the first worker acts alone, once every other has reached its own such exchange."""

    @property
    def closes_its_task(self) -> bool:
        """Whether it follows only the task's last run, right after the last kernel on its slots."""
        return False


Action = Run | AllReduce | Commit | Exchange


class Pipeline(NamedTuple):
    """What the order of overlapping micro-batches follows from: see `timetable`."""

    kind: Schedule
    stages: int
    ipus: int


@dataclass(frozen=True)
class Plan:
    """A step as tasks, and the actions that each IPU of a replica takes `updates` times."""

    tasks: tuple[Task, ...]
    """The tasks, with producers before their readers."""
    actions: tuple[tuple[Action, ...], ...]
    """Each IPU's actions. The passes come first, in the order that one micro-batch meets them."""
    ipu_numbers: tuple[int, ...]
    """The user's index for each IPU. An IPU without work is left out."""
    updates: int
    micro_batches: int
    replicas: int
    pipeline: Pipeline | None = None
    """How micro-batches overlap. With None, each IPU takes one micro-batch at a time."""

    @cached_property
    def readers(self) -> Mapping[Task, Sequence[Task]]:
        readers: dict[Task, list[Task]] = {task: [] for task in self.tasks}
        for task in self.tasks:
            for producer in task.producers:
                readers[producer].append(task)
        return readers

    @cached_property
    def read_slots(self) -> tuple[Slot, ...]:
        return tuple(dict.fromkeys(x for t in self.tasks for x in t.sources if isinstance(x, Slot)))

    @cached_property
    def written_slots(self) -> tuple[Slot, ...]:
        return tuple(slot for task in self.tasks for slot in task.destinations if slot)

    @cached_property
    def is_probe(self) -> bool:
        return any(slot.name == PROBE for slot in self.written_slots)

    @cached_property
    def writes_state(self) -> bool:
        return any(slot.kind is SlotKind.STATE for slot in self.written_slots)

    @property
    def host_calls(self) -> list[Value]:
        """The nodes that Python runs, each with its function as `primitive`, and its `origin`."""
        return [node for task in self.tasks for node in host_calls_in(task.graph)]

    def runs_of(self, task: Task) -> int:
        """Count how often a replica runs `task` in an update."""
        return 1 if task.work.is_per_update else self.micro_batches

    def slots(self, *kinds: SlotKind) -> list[Slot]:
        return [x for x in dict.fromkeys(self.read_slots + self.written_slots) if x.kind in kinds]

    def copies(self, slot: Slot) -> tuple[int, ...]:
        """Return the leading axes of the array that a run holds for `slot`."""
        if slot.kind in (SlotKind.FEED, SlotKind.KEY, SlotKind.FETCH):
            return self.updates, self.micro_batches, self.replicas
        return (self.updates,) if slot.kind in (SlotKind.LATE_FETCH, SlotKind.SWITCH) else ()
