"""Turns a Plan's communication into waits between threads that share their memory.

A receiver reads a result where its sender left it, so sending is only signalling. Replicas share
the scope's weights, so replica 0 alone sums and updates, while the others take chunks from it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from staticflow._engine.plan.plan import (
    AllReduce,
    Commit,
    Exchange,
    Plan,
    Receive,
    Run,
    Send,
    Task,
    Work,
)


class Wait(NamedTuple):
    """For `worker` to have passed its Signal of this `event`."""

    worker: int
    event: Run | AllReduce | Commit


class Signal(NamedTuple):
    event: Run | AllReduce | Commit


Order = Run | AllReduce | Commit | Exchange | Wait | Signal


def orders_for(
    plan: Plan, ipu: int, replica: int, lead: Mapping[tuple[Task, Task], int]
) -> Iterator[Order]:
    """Yield one worker's part of an update. A task may `lead` each reader by so many runs."""
    ipus = len(plan.actions)
    remote_readers: dict[Task, list[Task]] = defaultdict(list)
    for task in plan.tasks:
        for producer in task.producers:
            if producer.ipu != task.ipu:
                remote_readers[producer].append(task)

    def done(run: Run) -> Wait:
        return Wait(replica * ipus + run.task.ipu, run)

    for action in plan.actions[ipu]:
        run = action.run if isinstance(action, Send | Receive) else action
        if replica and isinstance(run, Run) and run.task.work.is_per_update:
            continue
        match action:
            case Receive(run):
                yield done(run)
            case Send(run):
                yield Signal(run)
            case Run(task, micro_batch):
                for reader in remote_readers[task]:
                    if (previous := micro_batch - lead[task, reader]) >= 0:
                        yield done(Run(reader, previous))
                yield action
                if not remote_readers[task] and any(x.ipu != ipu for x in task.producers):
                    yield Signal(action)
            case AllReduce() if replica:
                yield Signal(action)
            case AllReduce():
                yield from (Wait(other * ipus + ipu, action) for other in range(1, plan.replicas))
                yield action
            case Exchange() if replica and action.is_per_update:
                pass
            case Commit() | Exchange():
                yield action

    # The next update reuses this one's memory, and reads the weights that it wrote.
    workers, own = ipus * plan.replicas, replica * ipus + ipu
    if plan.updates > 1 and workers > 1:
        yield Signal(Commit())
        commits = any(task.work is Work.UPDATE for task in plan.tasks)
        yield from (Wait(w, Commit()) for w in range(ipus if commits else workers) if w != own)
