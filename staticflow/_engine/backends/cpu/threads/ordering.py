"""Turns a Plan's communication into events between threads that share their memory.

A receiver reads a result where its sender left it, so sending is only signalling. Replicas share
the scope's weights, so replica 0 alone sums and updates, while the others take chunks from it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from staticflow._engine.plan.plan import Action, AllReduce, Commit, Exchange, Plan, Run, Task, Work


@dataclass(eq=False)
class Event:
    """Happens each time that a `quorum` of workers have signalled it, and wakes only `waiters`."""

    name: object
    quorum: int = 1
    per_update: int = 1
    is_commit: bool = False
    waiters: set[int] = field(default_factory=set)


class Wait(NamedTuple):
    """For the event to have happened for this micro-batch, or for the one `lag` before it."""

    event: Event
    lag: int = 0


class Signal(NamedTuple):
    event: Event


Order = Run | AllReduce | Exchange | Wait | Signal


class Orders(NamedTuple):
    """One worker's part of an update."""

    opening: list[Order]
    passes: dict[Task, list[Order]]
    """For each micro-batch."""
    closing: list[Order]


def orders_for(plan: Plan, lead: Mapping[tuple[Task, Task], int]) -> list[Orders]:
    """Return each worker's orders. A task may `lead` each reader by so many runs."""
    ordering = _Ordering(plan, lead)
    workers = itertools.product(range(plan.replicas), range(len(plan.actions)))
    everyones = [ordering.orders(replica, ipu) for replica, ipu in workers]
    for worker, own in enumerate(everyones):
        for order in itertools.chain(*_parts(own)):
            if isinstance(order, Wait):
                order.event.waiters.add(worker)
    for part in itertools.chain(*map(_parts, everyones)):
        part[:] = [x for x in part if not isinstance(x, Signal) or x.event.waiters]
    return everyones


def _parts(orders: Orders) -> list[list[Order]]:
    return [orders.opening, *orders.passes.values(), orders.closing]


def _task_of(action: Action) -> Task | None:
    return action.task if isinstance(action, Run | Exchange) else None


class _Ordering:
    def __init__(self, plan: Plan, lead: Mapping[tuple[Task, Task], int]) -> None:
        self._plan, self._lead = plan, lead
        self._workers = len(plan.actions) * plan.replicas
        self._runs = {
            (task, replica): Event(task, per_update=plan.runs_of(task))
            for task in plan.tasks
            for replica in range(plan.replicas)
        }
        self._gradients = [Event("gradients", plan.replicas - 1) for _ in plan.actions]
        self._ready = Event("ready for the vote", self._workers - 1)
        self._commit = Event("commit", self._workers, is_commit=True)
        self._end = Event("end of the update", self._workers)

    def orders(self, replica: int, ipu: int) -> Orders:
        own = Orders([], {}, [])
        for task, actions in itertools.groupby(self._plan.actions[ipu], _task_of):
            if task is None:
                own.closing.extend(self._meetings(actions, replica, ipu))
            elif not task.work.is_per_update:
                own.passes[task] = list(self._run(task, actions, replica))
            elif not replica:
                own.closing.extend(self._run(task, actions, replica))
        # The next update reuses this one's memory, and reads the weights that it wrote.
        if self._plan.updates > 1 and self._workers > 1:
            own.opening.append(Wait(self._end, lag=1))
            own.closing.append(Signal(self._end))
        return own

    def _run(self, task: Task, actions: Iterable[Action], replica: int) -> Iterator[Order]:
        plan = self._plan
        if task.work is Work.UPDATE:  # Every other IPU has finished by then.
            yield Wait(self._commit)
        else:
            yield from (Wait(self._runs[x, replica]) for x in task.producers if x.ipu != task.ipu)
        for reader in plan.readers[task]:
            if reader.ipu != task.ipu and (lead := self._lead[task, reader]) < plan.runs_of(task):
                yield Wait(self._runs[reader, replica], lead)
        for action in actions:
            if isinstance(action, Run) or _takes_part(action, replica):
                assert not isinstance(action, Commit)
                yield action
        yield Signal(self._runs[task, replica])

    def _meetings(self, actions: Iterable[Action], replica: int, ipu: int) -> Iterator[Order]:
        has_met = self._plan.replicas == 1
        for action in actions:
            if isinstance(action, AllReduce) and not has_met:
                has_met = True
                yield Signal(self._gradients[ipu]) if replica else Wait(self._gradients[ipu])
            if isinstance(action, Commit):
                yield Signal(self._commit)
            elif isinstance(action, Exchange) and action.speaks_for_all and self._workers > 1:
                yield Signal(self._ready) if replica or ipu else Wait(self._ready)
                if not (replica or ipu):
                    yield action
            elif _takes_part(action, replica):
                yield action


def _takes_part(action: Action, replica: int) -> bool:
    return not replica or (isinstance(action, Exchange) and not action.is_per_update)
