"""Plays a schedule without running a kernel: to prove it free of deadlock, size it, and draw it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from staticflow._engine.plan.plan import (
    Action,
    AllReduce,
    Commit,
    Plan,
    Receive,
    Run,
    Send,
    Task,
    Work,
)

_DIAGRAM_BEATS = 24


class Event(NamedTuple):
    start: int
    finish: int
    ipu: int
    action: Action


def _passes(task: Task) -> int:
    return len(task.work.value)


def simulate(
    actions: Sequence[Sequence[Action]],
    duration: Callable[[Task], int] = _passes,
    transit: Callable[[Task], int] = lambda task: 0,
) -> list[Event]:
    """Return one replica's events in an order that they can run in. A pass is a beat by default."""
    events: list[Event] = []
    clocks, done = [0] * len(actions), [0] * len(actions)
    sent: dict[Run, int] = {}
    at_commit: dict[int, int] = {}

    def ready_at(ipu: int, action: Action) -> int | None:
        if isinstance(action, Receive):
            return sent.get(action.run)
        if isinstance(action, Commit):
            at_commit.setdefault(ipu, clocks[ipu])
            return max(at_commit.values()) if len(at_commit) == len(actions) else None
        return 0

    while waiting := [ipu for ipu, own in enumerate(actions) if done[ipu] < len(own)]:
        before = len(events), len(at_commit)
        for ipu in waiting:
            while done[ipu] < len(actions[ipu]):
                action = actions[ipu][done[ipu]]
                if (ready := ready_at(ipu, action)) is None:
                    break
                start = max(clocks[ipu], ready)
                clocks[ipu] = start + (duration(action.task) if isinstance(action, Run) else 0)
                events.append(Event(start, clocks[ipu], ipu, action))
                done[ipu] += 1
                if isinstance(action, Send):
                    sent[action.run] = start + transit(action.run.task)
        if before == (len(events), len(at_commit)):
            stuck = "; ".join(f"IPU {i} waits {_awaited(actions[i][done[i]])}" for i in waiting)
            raise ValueError(f"the schedule would deadlock: {stuck}")
    return events


def _awaited(action: Action) -> str:
    if isinstance(action, Receive):
        return f"for the {action.run.task}, micro-batch {action.run.micro_batch}"
    return "to commit"


def results_in_flight(events: Sequence[Event]) -> dict[tuple[Task, Task], int]:
    """Count, for a producer and a reader, the micro-batches whose results wait at once."""
    runs = {event.action: event for event in events if isinstance(event.action, Run)}
    counts: dict[tuple[Task, Task], int] = {}
    for reader, micro_batch in runs:
        for producer in reader.producers:
            count, released = counts.get((producer, reader), 1), runs[Run(reader, micro_batch)]
            while (later := runs.get(Run(producer, micro_batch + count))) and (
                later.start < released.finish
            ):
                count += 1
            counts[producer, reader] = count
    return counts


def idle_share(plan: Plan, costs: Mapping[Task, int]) -> float:
    """Predict the bubble: the share of an update that the IPUs spend waiting."""
    events = simulate(plan.actions, costs.__getitem__)
    available = len(plan.actions) * max((event.finish for event in events), default=0)
    return 1 - sum(event.finish - event.start for event in events) / available if available else 0


def diagram(plan: Plan) -> str:
    """Draw a row for each IPU and a column for each beat."""
    letters = {task: task.work.value for task in plan.tasks}
    if split := {task.stage for task in plan.tasks if task.work is Work.WEIGHT_GRADIENT}:
        whole = [x for x in plan.tasks if x.work is Work.BACKWARD and x.stage not in split]
        letters.update(dict.fromkeys(whole, "BW"))
    events = simulate(plan.actions, lambda task: len(letters[task]))
    beats = max((event.finish for event in events), default=0)
    stages = {(task.ipu, task.stage) for task in plan.tasks}
    rows = [["."] * beats for _ in plan.actions]
    for start, _, ipu, action in events:
        if isinstance(action, Run):
            task, micro_batch = action
            primes = "'" * sum(other == ipu and stage < task.stage for other, stage in stages)
            suffix = "" if task.work.is_per_update else f"{micro_batch}{primes}"
            for beat, letter in enumerate(letters[task], start):
                rows[ipu][beat] = letter + suffix
    lines = [
        f"{len({stage for _, stage in stages})} stage(s) x {plan.replicas} replica(s); "
        f"{plan.micro_batches} micro-batch(es) on each replica, {plan.updates} time(s) a run"
    ]
    width = max([2, *[len(cell) for row in rows for cell in row]])
    for ipu, row in enumerate(rows):
        if beats > _DIAGRAM_BEATS:
            row = [*row[: _DIAGRAM_BEATS // 2], "~", *row[-_DIAGRAM_BEATS // 2 :]]
        cells = " ".join(cell.ljust(width) for cell in row)
        exchanges = sum(isinstance(action, AllReduce) for action in plan.actions[ipu])
        note = f"  ({exchanges} all-reduce(s) before the update)" if exchanges else ""
        lines.append(f"IPU {plan.ipu_numbers[ipu]} | {cells}{note}".rstrip())
    legend = {
        "F": "forward",
        "B": "backward",
        "W": "weight gradient",
        "P": "prepare the update",
        "U": "update",
        "'": "an IPU's next stage",
        ".": "idle",
    }
    drawn = {mark for row in rows for cell in row for mark in cell}
    return "\n".join([*lines, ", ".join(f"{k} {v}" for k, v in legend.items() if k in drawn)])
