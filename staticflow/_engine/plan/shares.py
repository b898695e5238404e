"""Cuts one rank's share out of a Plan. What crosses to another rank becomes an Exchange."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.graph import DType, Graph, Value
from staticflow._engine.plan.plan import Action, AllReduce, Commit, Exchange, Plan, Run, Task, Work
from staticflow._engine.plan.ranks import Layout
from staticflow._engine.plan.slots import Slot, SlotKind, is_gradient_sum
from staticflow._engine.plan.state_sharding import Keepers
from staticflow._engine.plan.timetable import results_in_flight

_BUCKET_BYTES = 1 << 20
_INBOXES = 2
"""Buffers for receiving, so that a message can arrive while the one before it is being read."""


@dataclass(frozen=True, eq=False)
class Message(Exchange):
    """What a task reads of one other task's results."""

    peer: int
    number: int
    """Identifies the message, and is the same at both ends."""


class Post(Message):
    """Starts to send a message from where the task has left it."""


class Collect(Message):
    pass


@dataclass(frozen=True, eq=False)
class AwaitPost(Exchange):
    """Waits until the copy which the task is about to overwrite has been sent."""

    post: Post


@dataclass(frozen=True, eq=False)
class Bucket(Exchange):
    """Starts to combine carries over all ranks, once the last micro-batch has made them."""

    ipu: int
    is_sum: bool
    """Whether the carries are summed. Otherwise they are statistics, and all take replica 0's."""
    reader: int | None
    """The row of ranks that needs the sum, if only one does."""

    @property
    def closes_its_task(self) -> bool:
        return self.task is not None


@dataclass(frozen=True, eq=False)
class AwaitBuckets(Exchange):
    buckets: tuple[Bucket, ...]


class Vote(Exchange):
    """Extends the Commit after it to the other ranks."""

    speaks_for_all = True


class Share(NamedTuple):
    plan: Plan
    """The rank's part of the whole plan, for one update."""
    first_replicas: Mapping[Slot, Slot]
    """Maps each random key that the update reads to the whole plan's, whose replica 0 it takes."""
    messages: int
    """How many numbers the messages of all ranks use."""


def share_of(plan: Plan, layout: Layout, rank: int, keepers: Mapping[Slot, Keepers]) -> Share:
    return _Cutter(plan, layout, rank, keepers).share()


class _Cutter:
    def __init__(
        self, plan: Plan, layout: Layout, rank: int, keepers: Mapping[Slot, Keepers]
    ) -> None:
        self._plan, self._layout, self._rank = plan, layout, rank
        self._left_to_others = {x for x, own in keepers.items() if rank not in own.writers}
        self._ipus, self._in_flight = layout.ipus(rank), results_in_flight(plan)
        self._keys = {x: Slot(x.kind, x.name, x.type) for x in plan.slots(SlotKind.KEY)}
        self._posts: dict[Task, dict[Post, list[Value]]] = defaultdict(dict)
        self._collects: dict[Task, dict[Collect, list[Value]]] = defaultdict(dict)
        self._crossings = [
            (x, y) for x, y in self._in_flight if layout.rank(0, x.ipu) != layout.rank(0, y.ipu)
        ]
        for number, (producer, reader) in enumerate(self._crossings):
            if producer.ipu in self._ipus or reader.ipu in self._ipus:
                self._connect(producer, reader, number)
        self._tasks: dict[Task, Task] = {}
        own = [task for task in plan.tasks if task.ipu in self._ipus]
        self._read_here = {value for task in own for value in task.graph.inputs}
        self._read_late = _late_readers(plan, layout, keepers) if len(layout.rows) > 1 else {}
        for task in own:
            self._tasks[task] = self._cut(task)

    def _connect(self, producer: Task, reader: Task, number: int) -> None:
        inputs = zip(reader.graph.inputs, reader.sources, strict=True)
        values = [value for value, source in inputs if source is producer]
        slots = tuple(Slot(SlotKind.CARRY, f"@MESSAGE {number}", value.type) for value in values)
        row, is_per_update = self._layout.row(self._rank), reader.work.is_per_update
        if producer.ipu in self._ipus:
            peer, copies = self._layout.rank(row, reader.ipu), self._in_flight[producer, reader]
            self._posts[producer][Post(slots, is_per_update, peer, number, copies=copies)] = values
        else:
            peer = self._layout.rank(row, producer.ipu)
            copies = min(_INBOXES, self._plan.runs_of(reader))
            collect = Collect(slots, is_per_update, peer, number, copies=copies)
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
        plan = self._plan
        actions = tuple(tuple(self._actions(ipu)) for ipu in self._ipus)
        runs = (action.task for own in actions for action in own if isinstance(action, Run))
        own = Plan(
            tuple(dict.fromkeys([*self._tasks.values(), *runs])),
            actions,
            tuple(plan.ipu_numbers[ipu] for ipu in self._ipus),
            updates=1,
            micro_batches=plan.micro_batches,
            replicas=len(self._layout.replicas(self._rank)),
            pipeline=plan.pipeline,
        )
        return Share(own, {new: old for old, new in self._keys.items()}, len(self._crossings))

    def _actions(self, ipu: int) -> Iterator[Action]:
        whole = self._plan.actions[ipu]
        originals = [action.task for action in whole if isinstance(action, Run)]
        started, late = list[Bucket](), dict[Bucket, Task]()
        for task in (x for x in originals if not x.work.is_per_update):
            buckets = list(self._buckets(task))
            late |= {x: self._tasks[task] for x in buckets if x.is_per_update}
            early = [replace(x, task=self._tasks[task]) for x in buckets if x not in late]
            started += early
            yield from self._communicating(task, early)
        if len(self._layout.rows) > 1:
            yield from self._sums(started, late)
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
        posts = [replace(post, task=task) for post in self._posts[original]]
        yield from (replace(collect, task=task) for collect in self._collects[original])
        yield from (AwaitPost((), post.is_per_update, post, task=task) for post in posts)
        yield Run(task)
        yield from buckets
        yield from posts

    def _buckets(self, task: Task) -> Iterator[Bucket]:
        """Gather the carries that the update reads, in the order in which the task makes them."""
        ipu, has_company = self._ipus.index(task.ipu), max(map(len, self._layout.rows)) > 1
        filling: dict[tuple[bool, DType, int | None], list[Slot]] = defaultdict(list)

        def bucket(is_sum: bool, dtype: DType, reader: int | None) -> Bucket:
            is_late = has_company or (is_sum and g.is_half(dtype))
            return Bucket(tuple(filling.pop((is_sum, dtype, reader))), is_late, ipu, is_sum, reader)

        writes = zip(task.graph.outputs, task.destinations, strict=True)
        for _, slot in sorted(writes, key=lambda pair: pair[0].serial):
            if slot and slot.kind is SlotKind.CARRY and slot in self._read_late:
                is_sum = is_gradient_sum(slot)
                kind = is_sum, slot.type.dtype, self._read_late[slot] if is_sum else None
                filling[kind].append(slot)
                if sum(x.type.nbytes for x in filling[kind]) >= _BUCKET_BYTES:
                    yield bucket(*kind)
        yield from [bucket(*kind) for kind in list(filling)]

    def _sums(self, started: list[Bucket], late: Mapping[Bucket, Task]) -> Iterator[Action]:
        """Yield the actions that start the late buckets, and wait for all.

        The late buckets are first summed over this rank's replicas, and halves are widened.
        """
        if len(self._layout.replicas(self._rank)) > 1:
            yield from (AllReduce(bucket.slots) for bucket in late if bucket.is_sum)
        narrowings = []
        for bucket, maker in late.items():
            if bucket.is_sum and g.is_half(dtype := bucket.slots[0].type.dtype):
                wide = tuple(
                    replace(x, type=x.type._replace(dtype=g.wide(dtype))) for x in bucket.slots
                )
                yield _converting(maker, bucket.slots, wide)
                narrowings.append(_converting(maker, wide, bucket.slots))
                bucket = replace(bucket, slots=wide)
            started.append(bucket)
            yield bucket
        yield AwaitBuckets((), True, tuple(started))
        yield from narrowings


def _converting(maker: Task, sources: tuple[Slot, ...], destinations: tuple[Slot, ...]) -> Run:
    provenance = maker.graph.outputs[0].provenance.at(g.Phase.UPDATE)
    with g.originating(provenance._replace(origin=provenance.origin._replace(op="all_reduce"))):
        inputs = tuple(g.placeholder(slot.type) for slot in sources)
        graph = Graph(inputs, tuple(g.cast(x, destinations[0].type.dtype) for x in inputs))
    return Run(Task(Work.PREPARE, maker.stage, maker.ipu, graph, sources, destinations))


def _late_readers(
    plan: Plan, layout: Layout, keepers: Mapping[Slot, Keepers]
) -> dict[Slot | Task, int | None]:
    """Return what the update reads, each with the row of ranks that needs it if only one does."""
    every_row = (1 << len(layout.rows)) - 1  # Sets of rows are bit masks.
    rows: dict[Slot | Task, int] = defaultdict(int)
    for task in (x for x in plan.tasks if x.work.is_per_update):
        needs: dict[Value, int] = defaultdict(int)
        for value, slot in zip(task.graph.outputs, task.destinations, strict=True):
            writers = keepers[slot].writers if slot and slot in keepers else ()
            needs[value] |= sum({1 << layout.row(x) for x in writers}) or every_row
        for node in reversed(task.graph.nodes):
            for operand in node.operands:
                needs[operand] |= needs[node]
        for value, source in zip(task.graph.inputs, task.sources, strict=True):
            rows[source] |= needs[value]
    return {x: mask.bit_length() - 1 if mask.bit_count() == 1 else None for x, mask in rows.items()}
