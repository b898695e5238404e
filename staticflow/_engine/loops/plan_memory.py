"""Compiles each task of a Plan, and decides where in a worker's memory its tensors live."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.graph import Graph, TensorType, Value
from staticflow._engine.loops.build import Lowerings
from staticflow._engine.loops.memory import footprint, overlay, pack
from staticflow._engine.loops.preparation import Preparation
from staticflow._engine.loops.routine import Memo, Routine, compile_graph
from staticflow._engine.loops.views import Buffer, Storage, View, external
from staticflow._engine.plan.plan import AllReduce, Exchange, Plan, Run, Task
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.plan.timetable import results_in_flight
from staticflow._engine.sizes import largest


class Home(NamedTuple):
    """A storage in the memory of an IPU, as a ring of copies that micro-batches take in turn."""

    ipu: int
    offset: int
    pitch: int = 0
    copies: int = 1
    replica: int | None = None
    """The replica whose memory holds it, or None for the replica that is running."""


class Routines:
    """The routine of every task of a Plan, and the place of each storage that they use."""

    def __init__(self, plan: Plan, lowerings: Lowerings) -> None:
        self._plan, self._lowerings, self._memo = plan, lowerings, Memo()
        self.by_source: dict[Task | AllReduce, Routine] = {}
        self.homes: dict[Storage, Home] = {}
        self.slots: dict[Storage, Slot] = {}
        """The storages that belong to the caller of a run."""
        self.rings: dict[Task, dict[Buffer, int]] = {}
        """What each task keeps for others, and for how many micro-batches at once."""
        self.lead: dict[tuple[Task, Task], int] = {}
        """By how many micro-batches a producer may be ahead of a reader without overwriting."""
        self.ipu_bytes = [0] * len(plan.actions)
        self._handovers: list[list[Storage]] = [[] for _ in plan.actions]
        """By IPU, the results that may lie among its temporaries."""
        self._views: dict[Slot | Value, View] = {}
        self.weights = [] if plan.writes_state else plan.slots(SlotKind.STATE)
        """The state that is the same in run after run, unless something else changes it."""

        self.exchanged: dict[Exchange, Storage] = {}
        for ipu, actions in enumerate(plan.actions):
            for action in dict.fromkeys(x for x in actions if isinstance(x, Exchange)):
                self.exchanged[action] = self._place(list(action.slots))
                self._reserve(self.exchanged[action], ipu, action.copies)
        owners = {slot: task.ipu for task in plan.tasks for slot in task.destinations}
        for ipu, exchange in self._exchanges():
            self._compile_all_reduce(exchange, ipu)
        for slot in plan.slots(*SlotKind):
            if slot not in self._views:
                storage = self._place([slot])
                if slot.kind is SlotKind.CARRY:
                    self._reserve(storage, owners[slot])
                else:
                    self.slots[storage] = slot
        in_flight = results_in_flight(plan)
        for task in plan.tasks:
            self._keep_results(task, self._compile_task(task), in_flight)
        self._share_arenas()
        del self._memo

    @property
    def preparations(self) -> list[Preparation]:
        return [x.preparation for x in self.by_source.values() if x.preparation]

    def _exchanges(self) -> Iterator[tuple[int, AllReduce]]:
        for ipu, actions in enumerate(self._plan.actions):
            yield from ((ipu, action) for action in actions if isinstance(action, AllReduce))

    def _place(self, slots: list[Slot]) -> Storage:
        buffers = [Buffer(slot.type) for slot in slots]
        self._views.update({s: View.dense(b, b.type) for s, b in zip(slots, buffers, strict=True)})
        return pack(buffers)

    def _reserve(self, storage: Storage, ipu: int, copies: int = 1) -> None:
        pitch = footprint(storage.nbytes)
        self.homes[storage] = Home(ipu, self.ipu_bytes[ipu], pitch, copies)
        self.ipu_bytes[ipu] += pitch * copies

    def _compile_task(self, task: Task) -> Routine:
        pairs = zip(task.graph.inputs, task.sources, strict=True)
        inputs = [self._views[source if isinstance(source, Slot) else x] for x, source in pairs]
        destinations = [self._views[slot] if slot else None for slot in task.destinations]
        weights = [self._views[slot].base for slot in self.weights]
        routine = compile_graph(
            task.graph, inputs, destinations, self._lowerings, weights, self._memo
        )
        for value, slot, view in zip(
            task.graph.outputs, task.destinations, routine.outputs, strict=True
        ):
            if slot is None:
                self._views[value] = view
        self.by_source[task] = routine
        return routine

    def _keep_results(
        self, task: Task, routine: Routine, in_flight: Mapping[tuple[Task, Task], int]
    ) -> None:
        """Divide the frame, so that each result is kept only as long as its own readers need."""
        kept = {x: routine.outputs[i].base for x, i in task.kept.items()}
        buffers = {x: base for x, base in kept.items() if isinstance(base, Buffer)}
        reads = {
            reader: [buffers[x] for x in reader.graph.inputs if x in buffers]
            for reader in self._plan.readers[task]
        }
        copies = self.rings[task] = dict.fromkeys(buffers.values(), 1)
        for reader, read in reads.items():
            copies.update((x, max(copies[x], in_flight[task, reader])) for x in read)
        for reader, read in reads.items():
            self.lead[task, reader] = min([self._plan.micro_batches, *[copies[x] for x in read]])
        apart = copies
        if self._plan.micro_batches == 1:  # Each task runs once, so lifetimes are plain intervals.
            sent = {x for reader, read in reads.items() if reader.ipu != task.ipu for x in read}
            apart = {x: count for x, count in copies.items() if x in sent}
            if local := [x for x in copies if x not in sent]:
                self._handovers[task.ipu].append(pack(local))
        for count in sorted(set(apart.values())):
            self._reserve(pack(x for x in apart if apart[x] == count), task.ipu, count)

    def _compile_all_reduce(self, exchange: AllReduce, ipu: int) -> None:
        """Sum into replica 0's accumulators, which lie side by side and so take a single loop."""
        storage = next((x for y, x in self.exchanged.items() if y.slots == exchange.slots), None)
        if storage is None:
            self._reserve(storage := self._place(list(exchange.slots)), ipu)
        dtype = exchange.slots[0].type.dtype
        flat = TensorType((storage.nbytes // dtype.itemsize,), dtype)
        views = [external(flat) for _ in range(self._plan.replicas)]
        for replica, view in enumerate(views):
            assert isinstance(view.base, Buffer) and view.base.storage
            self.homes[view.base.storage] = self.homes[storage]._replace(replica=replica)
        first = next(task for task in self._plan.tasks if exchange.slots[0] in task.destinations)
        provenance = first.graph.outputs[first.destinations.index(exchange.slots[0])].provenance
        origin = provenance.origin._replace(op="all_reduce")
        with g.originating(provenance.at(g.Phase.UPDATE)._replace(origin=origin)):
            terms = tuple(g.placeholder(flat) for _ in views)
            graph = Graph(terms, (functools.reduce(g.Add(), terms),))
        self.by_source[exchange] = compile_graph(graph, views, views[:1], self._lowerings)

    def _share_arenas(self) -> None:
        """Lay all the temporaries of each IPU out in one piece of memory.

        An IPU runs one routine at a time, so all its temporaries can overlap.

        So can what one routine hands to the next: a gradient takes the place of an activation.
        """
        for ipu, actions in enumerate(self._plan.actions):
            sources = [x.task if isinstance(x, Run) else x for x in actions]
            routines = [self.by_source[x] for x in sources if isinstance(x, Task | AllReduce)]
            storages = {x.arena for x in routines}.union(self._handovers[ipu])
            if self._handovers[ipu]:
                overlay([part for routine in routines for part in routine.parts], storages)
            self.homes.update(dict.fromkeys(storages, Home(ipu, self.ipu_bytes[ipu])))
            self.ipu_bytes[ipu] += largest(0, *[footprint(x.nbytes) for x in storages])
