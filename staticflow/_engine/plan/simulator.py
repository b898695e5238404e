"""Plays a schedule without running a kernel: to time it, and to draw it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from staticflow._engine.plan.plan import AllReduce, Plan, Run, Task, Work
from staticflow._engine.plan.timetable import Timetable

_DIAGRAM_BEATS = 24
_SETTLING = 32
"""So many micro-batches, and two for each stage, bring any schedule to its steady state."""


class Event(NamedTuple):
    start: int
    finish: int
    run: Run


class Transit(NamedTuple):
    """How long a task's results take to reach another IPU."""

    sending: int = 0
    """The time for which the results occupy their IPU's link, while later results wait."""
    delay: int = 0


def simulate(
    plan: Plan,
    duration: Callable[[Task], int],
    transit: Callable[[Task], Transit] = lambda task: Transit(),
) -> list[Event]:
    """Return one replica's events for an update, in an order that they can run in."""
    events: dict[Run, Event] = {}
    arrivals: dict[Run, int] = {}
    clocks, links = [0] * len(plan.actions), [0] * len(plan.actions)

    def play(run: Run) -> None:
        task, micro_batch = run
        remote = [x for x in task.producers if x.ipu != task.ipu]
        start = max([clocks[task.ipu], *[arrivals[Run(x, micro_batch)] for x in remote]])
        clocks[task.ipu] = start + duration(task)
        events[run] = Event(start, clocks[task.ipu], run)
        sending, delay = transit(task)
        links[task.ipu] = max(links[task.ipu], clocks[task.ipu]) + sending
        arrivals[run] = links[task.ipu] + delay

    for run in Timetable.of(plan).unrolled(plan.tasks):
        play(run)
    for work in Work.PREPARE, Work.UPDATE:
        if work is Work.UPDATE:
            clocks[:] = [max(clocks)] * len(clocks)  # The commit.
        for task in plan.tasks:
            if task.work is work:
                play(Run(task))
    return list(events.values())


def length_of(events: list[Event]) -> int:
    return max((event.finish for event in events), default=0)


def _shortened(plan: Plan, times: int) -> Plan:
    """Return the plan with fewer micro-batches: about `times` as many as it takes to settle."""
    enough = times * (_SETTLING + 2 * len({task.stage for task in plan.tasks}))
    spare = max(plan.micro_batches - enough, 0)
    return replace(
        plan, micro_batches=plan.micro_batches - spare + spare % Timetable.of(plan).group
    )


def extrapolated(plan: Plan, measure: Callable[[Plan], float]) -> float:
    """Measure a plan through short ones. In the steady state each micro-batch adds the same."""
    short, longer = _shortened(plan, 1), _shortened(plan, 2)
    total = measure(longer)
    if left_out := plan.micro_batches - longer.micro_batches:
        total += left_out * (total - measure(short)) / (longer.micro_batches - short.micro_batches)
    return total


def idle_share(plan: Plan, costs: Mapping[Task, int]) -> float:
    """Predict the bubble: the share of an update that the IPUs spend waiting."""
    length = extrapolated(plan, lambda short: length_of(simulate(short, costs.__getitem__)))
    busy = sum(costs[task] * plan.runs_of(task) for task in plan.tasks)
    return 1 - busy / (len(plan.actions) * length) if length else 0


def diagram(plan: Plan) -> str:
    """Draw a row for each IPU and a column for each beat."""
    letters = {task: task.work.value for task in plan.tasks}
    if split := {task.stage for task in plan.tasks if task.work is Work.WEIGHT_GRADIENT}:
        whole = [x for x in plan.tasks if x.work is Work.BACKWARD and x.stage not in split]
        letters.update(dict.fromkeys(whole, "BW"))
    short = _shortened(plan, 1)
    events = simulate(short, lambda task: len(letters[task]))
    beats = length_of(events)
    stages: dict[int, set[int]] = defaultdict(set)
    for task in plan.tasks:
        stages[task.ipu].add(task.stage)
    rows = [["."] * beats for _ in plan.actions]
    for start, _, (task, micro_batch) in events:
        if 2 * micro_batch >= short.micro_batches:  # What is left out lies in the middle.
            micro_batch += plan.micro_batches - short.micro_batches
        primes = "'" * sum(stage < task.stage for stage in stages[task.ipu])
        suffix = "" if task.work.is_per_update else f"{micro_batch}{primes}"
        for beat, letter in enumerate(letters[task], start):
            rows[task.ipu][beat] = letter + suffix
    lines = [
        f"{len({task.stage for task in plan.tasks})} stage(s) x {plan.replicas} replica(s); "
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
