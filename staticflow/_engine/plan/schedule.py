"""Orders each IPU's runs, and adds the communication that the order needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from staticflow._engine.graph import DType
from staticflow._engine.plan.plan import Action, AllReduce, Commit, Receive, Run, Send, Task, Work
from staticflow._engine.plan.slots import Slot, is_gradient_sum
from staticflow._engine.strategy.options import Schedule
from staticflow._engine.strategy.settings import Settings


def pipelined(
    tasks: Sequence[Task], micro_batches: int, kind: Schedule, stages: int, ipus: int
) -> list[Run]:
    """Give each run a beat. Data always flows to a later beat, so no placement can deadlock.

    A micro-batch moves on by one position at every beat, and the schedules differ in when it
    starts. Starting one at every second beat makes an IPU with one stage alternate between
    forward and backward passes, which is 1F1B.
    """

    def start(micro_batch: int) -> int:
        if kind is Schedule.INTERLEAVED and stages > ipus:
            # A group of one for each IPU goes round all the stages before the next group starts.
            return micro_batch // ipus * stages + micro_batch % ipus
        return 2 * micro_batch

    def beat(run: Run) -> tuple[int, ...]:
        (task, micro_batch), stage = run, run.task.stage
        is_forward = task.work in (Work.FORWARD, Work.TURNAROUND)
        position = stage if is_forward else 2 * (stages - 1) - stage
        if task.work is Work.WEIGHT_GRADIENT:  # Later stages hold fewer micro-batches, so can wait.
            return 0, start(micro_batch + stage) + position, position, 1
        is_held_back = kind is Schedule.GPIPE and not is_forward
        return is_held_back, start(micro_batch) + position, position, 0

    return sorted(one_at_a_time(tasks, micro_batches), key=beat)


def one_at_a_time(tasks: Sequence[Task], micro_batches: int) -> list[Run]:
    return [Run(task, m) for m in range(micro_batches) for task in tasks]


def schedule(
    tasks: Sequence[Task], ipu: int, ipus: Sequence[int], settings: Settings
) -> tuple[Action, ...]:
    """Return what `ipu` does for one update, if the stages are on `ipus`."""
    repeated = [task for task in tasks if task.ipu == ipu and not task.work.is_per_update]
    if settings.pipelined:
        runs = pipelined(
            repeated, settings.micro_batches, settings.schedule, len(ipus), len(set(ipus))
        )
    else:
        runs = one_at_a_time(repeated, settings.micro_batches)
    exchanges = _all_reduces(repeated, settings.merges_all_reduces) if settings.replicas > 1 else ()
    return actions_around(runs, exchanges, tasks, ipu)


def actions_around(
    runs: Iterable[Run], exchanges: Iterable[Action], tasks: Sequence[Task], ipu: int
) -> tuple[Action, ...]:
    """Add to an IPU's runs what they send and receive, and the update that follows them."""
    own = [task for task in tasks if task.ipu == ipu]
    sending = {source for task in tasks for source in task.producers if source.ipu != task.ipu}

    def receives(task: Task, micro_batch: int) -> list[Action]:
        return [Receive(Run(x, micro_batch)) for x in task.producers if x.ipu != ipu]

    def communicating(run: Run) -> list[Action]:
        return [*receives(*run), run, *([Send(run)] if run.task in sending else [])]

    actions = [action for run in runs for action in communicating(run)]
    actions += exchanges
    for task in own:
        if task.work is Work.PREPARE:
            actions += communicating(Run(task, 0))
    if any(task.work is Work.UPDATE for task in tasks):
        updates = [Run(task, 0) for task in own if task.work is Work.UPDATE]
        actions += [*[action for run in updates for action in receives(*run)], Commit(), *updates]
    return tuple(actions)


def _all_reduces(tasks: Sequence[Task], merged: bool) -> Iterator[AllReduce]:
    buckets: dict[Slot | DType, list[Slot]] = {}
    for task in tasks:
        for slot in task.destinations:
            if slot and is_gradient_sum(slot):
                buckets.setdefault(slot.type.dtype if merged else slot, []).append(slot)
    return (AllReduce(tuple(slots)) for slots in buckets.values())
