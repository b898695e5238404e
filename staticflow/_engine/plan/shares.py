"""Cuts one rank's share out of a Plan. What crosses to another rank becomes an Exchange."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from staticflow._engine.graph import DType, Graph, Value
from staticflow._engine.plan.plan import Action, AllReduce, Commit, Exchange, Plan, Run, Task, Work
from staticflow._engine.plan.ranks import Layout
from staticflow._engine.plan.slots import Slot, SlotKind, is_gradient_sum

_BUCKET_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class Message(Exchange):
    """What a task reads of one other task's results."""

    peer: int
    number: int
    """The same at both ends."""


class Post(Message):
    pass


class Collect(Message):
    pass


@dataclass(frozen=True, eq=False)
class Bucket(Exchange):
    """Starts to combine carries over all replicas, once the last micro-batch has made them."""

    ipu: int
    is_sum: bool
    """If not, they are running statistics, and everyone takes replica 0's."""

    closes_its_task = True


@dataclass(frozen=True, eq=False)
class AwaitBuckets(Exchange):
    buckets: tuple[Bucket, ...]


class Vote(Exchange):
    """Extends the Commit after it to the other ranks."""


class Share(NamedTuple):
    plan: Plan
    """For one update."""
    first_replicas: Mapping[Slot, Slot]
    """The keys that its update reads, with those of the whole plan whose replica 0 they take."""


def share_of(plan: Plan, layout: Layout, rank: int, left_to_others: Collection[Slot]) -> Share:
    return _Cutter(plan, layout, rank, left_to_others).share()


class _Cutter:
    def __init__(self, plan: Plan, layout: Layout, rank: int, others: Collection[Slot]) -> None:
        self._plan, self._layout, self._rank, self._left_to_others = plan, layout, rank, others
        self._ipus = layout.ipus(rank)
        self._keys = {x: Slot(x.kind, x.name, x.type) for x in plan.slots(SlotKind.KEY)}
        self._posts: dict[Task, dict[Post, list[Value]]] = defaultdict(dict)
        self._collects: dict[Task, dict[Collect, list[Value]]] = defaultdict(dict)
        pairs = [(producer, reader) for reader in plan.tasks for producer in reader.producers]
        for number, (producer, reader) in enumerate(pairs):
            if (producer.ipu in self._ipus) != (reader.ipu in self._ipus):
                self._connect(producer, reader, number)
        self._tasks: dict[Task, Task] = {}
        own = [task for task in plan.tasks if task.ipu in self._ipus]
        self._read_here = {value for task in own for value in task.graph.inputs}
        self._read_late = {x for t in plan.tasks if t.work.is_per_update for x in t.sources}
        for task in own:
            self._tasks[task] = self._cut(task)

    def _connect(self, producer: Task, reader: Task, number: int) -> None:
        inputs = zip(reader.graph.inputs, reader.sources, strict=True)
        values = [value for value, source in inputs if source is producer]
        slots = tuple(Slot(SlotKind.CARRY, f"@MESSAGE {number}", value.type) for value in values)
        row, is_per_update = self._layout.row(self._rank), reader.work.is_per_update
        if producer.ipu in self._ipus:
            post = Post(slots, is_per_update, self._layout.rank(row, reader.ipu), number)
            self._posts[producer][post] = values
        else:
            collect = Collect(slots, is_per_update, self._layout.rank(row, producer.ipu), number)
            self._collects[reader][collect] = values

    def _cut(self, task: Task) -> Task:
        writes = [
            (value, slot)
            for value, slot in zip(task.graph.outputs, task.destinations, strict=True)
            if (slot not in self._left_to_others if slot else value in self._read_here)
        ]
        for post, values in self._posts[task].items():
            writes += zip(values, post.slots, strict=True)
        whole = Graph(task.graph.inputs, tuple(value for value, _ in writes))
        used = {*whole.outputs, *[x for node in whole.nodes for x in node.operands]}

        sources: dict[Value, Slot | Task] = {}
        for value, source in zip(task.graph.inputs, task.sources, strict=True):
            if isinstance(source, Task):
                sources[value] = self._tasks.get(source, source)
            elif value in used:
                sources[value] = (
                    self._keys.get(source, source) if task.work.is_per_update else source
                )
        for collect, values in self._collects[task].items():
            sources.update(zip(values, collect.slots, strict=True))
        graph, destinations = Graph(tuple(sources), whole.outputs), tuple(x for _, x in writes)
        ipu = self._ipus.index(task.ipu)
        return Task(task.work, task.stage, ipu, graph, tuple(sources.values()), destinations)

    def share(self) -> Share:
        plan, tasks = self._plan, self._tasks
        own = Plan(
            tuple(tasks.values()),
            tuple(tuple(self._actions(ipu)) for ipu in self._ipus),
            tuple(plan.ipu_numbers[ipu] for ipu in self._ipus),
            updates=1,
            micro_batches=plan.micro_batches,
            replicas=len(self._layout.replicas(self._rank)),
            pipeline=plan.pipeline,
        )
        return Share(own, {new: old for old, new in self._keys.items()})

    def _actions(self, ipu: int) -> Iterator[Action]:
        whole = self._plan.actions[ipu]
        originals = [action.task for action in whole if isinstance(action, Run)]
        started: list[Bucket] = []
        for task in (x for x in originals if not x.work.is_per_update):
            buckets = [replace(x, task=self._tasks[task]) for x in self._buckets(task)]
            started += buckets
            yield from self._communicating(task, buckets)
        if len(self._layout.rows) > 1:
            yield AwaitBuckets((), True, tuple(started))
        else:
            yield from (action for action in whole if isinstance(action, AllReduce))
        for task in (x for x in originals if x.work is Work.PREPARE):
            yield from self._communicating(task, [])
        if Commit() in whole:
            updates = [task for task in originals if task.work is Work.UPDATE]
            yield from (collect for task in updates for collect in self._collects[task])
            yield Vote((), False)
            yield Commit()
            yield from (Run(self._tasks[task]) for task in updates)

    def _communicating(self, original: Task, buckets: list[Bucket]) -> Iterator[Action]:
        task = self._tasks[original]
        yield from (replace(collect, task=task) for collect in self._collects[original])
        yield Run(task)
        yield from buckets
        yield from (replace(post, task=task) for post in self._posts[original])

    def _buckets(self, task: Task) -> Iterator[Bucket]:
        """Gather the carries that the update reads, in the order in which the task makes them."""
        if len(self._layout.rows) == 1:
            return
        ipu = self._ipus.index(task.ipu)
        writes = zip(task.graph.outputs, task.destinations, strict=True)
        filling: dict[tuple[bool, DType], list[Slot]] = defaultdict(list)
        for _, slot in sorted(writes, key=lambda pair: pair[0].serial):
            if slot and slot.kind is SlotKind.CARRY and slot in self._read_late:
                kind = is_gradient_sum(slot), slot.type.dtype
                filling[kind].append(slot)
                if sum(x.type.nbytes for x in filling[kind]) >= _BUCKET_BYTES:
                    yield Bucket(tuple(filling.pop(kind)), False, ipu, kind[0])
        for (is_sum, _), slots in filling.items():
            yield Bucket(tuple(slots), False, ipu, is_sum)
