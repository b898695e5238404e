"""What each virtual IPU did, and held, during the last update of an observed run."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from staticflow._engine.diagnostics.kernels import KernelProfile, kernel_profile
from staticflow._engine.diagnostics.units import counted
from staticflow._engine.graph import Array
from staticflow._engine.loops.instructions import HostCall
from staticflow._engine.loops.nests import Call
from staticflow._engine.loops.routine import Routine
from staticflow._engine.loops.views import Buffer
from staticflow._engine.plan.plan import AllReduce, Run, Task, Work
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.plan.timetable import Timetable

if TYPE_CHECKING:
    from staticflow._engine.backends.cpu.runner import NativeRunner
    from staticflow._engine.backends.cpu.threads.tapes import Tape

MAX_KERNEL_SPANS = 100_000
"""Past this, later micro-batches show their passes only."""

WORKS = {
    "F": "forward",
    "B": "backward",
    "W": "weight gradient",
    "R": "all-reduce",
    "U": "update",
}


class Recording(NamedTuple):
    runner: NativeRunner
    clocks: list[tuple[Tape, Array]]
    """Each tape that was played, with its clocks of that run."""


def record(runner: NativeRunner) -> Recording:
    return Recording(runner, [(tape, tape.clocks) for tape in runner.tapes])


class KernelSpan(NamedTuple):
    """Like all times here, these are nanoseconds since the update began."""

    start: int
    end: int
    kernel: int
    """An index into `Timeline.kernels`. A kernel in a loop shows its last turn."""


class Span(NamedTuple):
    start: int
    end: int
    work: str
    """A key of WORKS."""
    stage: int
    micro_batch: int | None
    kernels: list[KernelSpan]


class Level(NamedTuple):
    """The bytes in use from `time` on, beside the lasting ones."""

    time: int
    in_flight: int
    temporaries: int


@dataclass(frozen=True)
class Lane:
    name: str
    ipu: int
    replica: int
    stages: list[int]
    spans: list[Span]
    lasting_bytes: int
    """Weights, optimizer state and gradient sums."""
    levels: list[Level]

    @cached_property
    def busy(self) -> int:
        return sum(span.end - span.start for span in self.spans)

    @cached_property
    def peak_bytes(self) -> int:
        return self.lasting_bytes + max(x.in_flight + x.temporaries for x in self.levels)


@dataclass(frozen=True)
class Timeline:
    title: str
    lanes: list[Lane]
    kernels: list[KernelProfile]
    threads: int
    micro_batches: int
    detailed: int
    """How many of them list their kernels."""

    @cached_property
    def length(self) -> int:
        return max((span.end for lane in self.lanes for span in lane.spans), default=0) or 1

    @property
    def bubble(self) -> float:
        return 1 - sum(lane.busy for lane in self.lanes) / (self.length * len(self.lanes))


class _Visit(NamedTuple):
    """A worker's pass through a routine."""

    order: Run | AllReduce
    start: int
    end: int
    calls: list[tuple[int, int, Call | HostCall]]


def timeline_of(recording: Recording) -> Timeline:
    return _Reader(recording).timeline()


class _Reader:
    def __init__(self, recording: Recording) -> None:
        self._runner = runner = recording.runner
        self._plan, self._routines = runner.plan, runner.routines.by_source
        timetable = Timetable.of(self._plan)
        played = [_played(tape, clocks, timetable) for tape, clocks in recording.clocks]
        firsts = [next(_visits(*own), None) for own in played]
        origin = min((visit.start for visit in firsts if visit), default=0)
        self._visits = [list(_visits(meanings, clock - origin)) for meanings, clock in played]
        calls = sum(len(visit.calls) for own in self._visits for visit in own)
        count = self._plan.micro_batches
        self._detailed = min(count, max(1, count * MAX_KERNEL_SPANS // (calls or 1)))
        self._numbers: dict[int, int] = {}
        self._kernels: list[KernelProfile] = []
        self._live_bytes = cache(_live_bytes)
        self._kept = cache(self._kept_by)
        self._ends = cache(self._ends_in)

    def timeline(self) -> Timeline:
        plan = self._plan
        lanes = [self._lane(worker) for worker in range(len(self._visits))]
        title = (
            f"{counted(len({task.stage for task in plan.tasks}), 'stage')} x "
            f"{counted(plan.replicas, 'replica')}, "
            f"{counted(plan.micro_batches, 'micro-batch', 'es')} each"
        )
        threads = max(self._runner.threads, self._runner.workers)
        return Timeline(title, lanes, self._kernels, threads, plan.micro_batches, self._detailed)

    def _lane(self, worker: int) -> Lane:
        plan = self._plan
        replica, ipu = divmod(worker, len(plan.actions))
        tasks = [task for task in plan.tasks if task.ipu == ipu]
        stages = sorted({task.stage for task in tasks})
        places = {x for task in tasks for x in (*task.sources, *task.destinations)}
        slots = [
            x for x in places if isinstance(x, Slot) and x.kind in (SlotKind.STATE, SlotKind.CARRY)
        ]
        name = f"IPU {plan.ipu_numbers[ipu]}" + (f", replica {replica}" * (plan.replicas > 1))
        spans = [x for visit in self._visits[worker] for x in self._spans(visit, stages[0])]
        lasting = sum(slot.type.nbytes for slot in slots)
        levels = self._levels(worker, replica)
        return Lane(name, plan.ipu_numbers[ipu], replica, stages, spans, lasting, levels)

    def _number(self, call: Call | HostCall) -> int:
        if id(call) not in self._numbers:
            self._numbers[id(call)] = len(self._kernels)
            self._kernels.append(kernel_profile(call))
        return self._numbers[id(call)]

    def _is_detailed(self, order: Run | AllReduce) -> bool:
        return not isinstance(order, Run) or order.micro_batch < self._detailed

    def _spans(self, visit: _Visit, first_stage: int) -> Iterator[Span]:
        order, start, end, calls = visit
        kernels = [KernelSpan(a, b, self._number(call)) for a, b, call in calls]
        shown = kernels if self._is_detailed(order) else []
        if not isinstance(order, Run):
            yield Span(start, end, "R", first_stage, None, shown)
            return
        task, micro_batch = order
        if task.work.is_per_update:
            yield Span(start, end, "U", task.stage, None, shown)
        elif task.work is Work.TURNAROUND:  # Fusion blurs the turn, so take the cut that fits best.
            votes = [1 if self._kernels[x.kernel].phase == "forward" else -1 for x in kernels]
            cut = int(np.argmax(np.cumsum([0, *votes])))
            turn = kernels[cut - 1].end if cut else start
            yield Span(start, turn, "F", task.stage, micro_batch, shown[:cut])
            yield Span(turn, end, "B", task.stage, micro_batch, shown[cut:])
        else:
            yield Span(start, end, task.work.value, task.stage, micro_batch, shown)

    def _kept_by(self, task: Task) -> dict[Buffer, list[Task]]:
        """Return the results that the task leaves for others, with their readers."""
        readers: dict[Buffer, list[Task]] = defaultdict(list)
        for reader in self._plan.readers[task]:
            for value in reader.graph.inputs:
                if value in task.kept:
                    base = self._routines[task].outputs[task.kept[value]].base
                    if isinstance(base, Buffer):
                        readers[base].append(reader)
        return readers

    def _ends_in(self, replica: int) -> dict[Run | AllReduce, int]:
        ipus = len(self._plan.actions)
        peers = self._visits[replica * ipus : (replica + 1) * ipus]
        return {visit.order: visit.end for own in peers for visit in own}

    def _levels(self, worker: int, replica: int) -> list[Level]:
        ends = self._ends(replica)
        changes: dict[int, list[int]] = defaultdict(lambda: [0, 0], {0: [0, 0]})

        def hold(nbytes: int, start: int, end: int, column: int) -> None:
            changes[start][column] += nbytes
            changes[end][column] -= nbytes

        for order, start, end, calls in self._visits[worker]:
            routine = self._routines[order.task if isinstance(order, Run) else order]
            live, written = self._live_bytes(routine)
            is_detailed = self._is_detailed(order)
            if is_detailed:
                starts = [start, *(b for _, b, _ in calls)]
                for since, (_, until, call) in zip(starts, calls, strict=False):
                    hold(live[id(call)], since, until, 1)
            else:
                hold(max(live.values(), default=0), start, end, 1)
            if isinstance(order, Run):
                times = {id(call): a for a, _, call in calls if is_detailed}
                for buffer, readers in self._kept(order.task).items():
                    last = max(ends.get(Run(x, order.micro_batch), end) for x in readers)
                    hold(buffer.type.nbytes, times.get(written.get(buffer, 0), start), last, 0)
        moments = sorted(changes)
        totals = np.cumsum([changes[time] for time in moments], axis=0).tolist()
        return [Level(time, *total) for time, total in zip(moments, totals, strict=True)]


def _played(
    tape: Tape, clocks: Array, timetable: Timetable
) -> tuple[list[tuple[object, object]], Array]:
    """Return the meanings and the times of a tape's instructions, with its passes unrolled."""
    top = min((rows.start for rows in tape.passes.values()), default=0)
    bottom = max((rows.stop for rows in tape.passes.values()), default=0)
    steps = [(row, 0) for row in range(top)]
    steps += [(row, m) for task, m in timetable.unrolled(tape.passes) for row in tape.passes[task]]
    steps += [(row, 0) for row in range(bottom, len(tape.meanings))]
    steps = [(row, m) for row, m in steps if tape.meanings[row][0] is not None]
    meanings: list[tuple[object, object]] = []
    for row, micro_batch in steps:
        order, call = tape.meanings[row]
        meanings.append((Run(order.task, micro_batch) if isinstance(order, Run) else order, call))
    rows, micro_batches = np.array(steps, int).reshape(-1, 2).T
    return meanings, clocks[rows, micro_batches]


def _visits(meanings: Sequence[tuple[object, object]], clock: Array) -> Iterator[_Visit]:
    """An instruction that a branch skipped in this update has older times, or none."""
    now = int(clock[0, 0]) if len(clock) else 0
    rows = zip(meanings, clock.tolist(), strict=True)
    for order, group in itertools.groupby(rows, lambda row: row[0][0]):
        fresh = [(a, b, call) for (_, call), (a, b) in group if a >= now]
        start, now = now, max((b for _, b, _ in fresh), default=now)
        if isinstance(order, Run | AllReduce):
            calls = [(a, b, call) for a, b, call in fresh if isinstance(call, Call | HostCall)]
            yield _Visit(order, start, now, sorted(calls, key=lambda x: x[0]))


def _live_bytes(routine: Routine) -> tuple[dict[int, int], dict[Buffer, int]]:
    """Return the temporaries' bytes during each call, and the call that first writes each buffer.

    Calls go by their ids. A loop or a branch holds all that it needs throughout.
    """
    uses: dict[Buffer, list[int]] = defaultdict(list)
    for i, part in enumerate(routine.parts):
        for buffer, _ in part.arguments:
            uses[buffer].append(i)
    places: list[dict[int, int]] = [{} for _ in routine.parts]
    for buffer, (first, *later) in uses.items():
        if buffer.storage is routine.arena:  # A result that overwrites an operand has its offset.
            for sizes in places[first : max([first, *later]) + 1]:
                sizes[buffer.offset] = max(sizes.get(buffer.offset, 0), buffer.type.nbytes)
    live = {
        id(call): sum(sizes.values())
        for part, sizes in zip(routine.parts, places, strict=True)
        for call in ([part] if isinstance(part, Call) else part.code)
    }
    return live, {buffer: id(routine.parts[own[0]]) for buffer, own in uses.items()}
