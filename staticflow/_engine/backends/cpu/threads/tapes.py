"""Writes each worker's instructions, with every address reduced to a region and an offset."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from staticflow._engine.backends.cpu.threads import abi
from staticflow._engine.backends.cpu.threads.abi import MAX_ARGUMENTS, EventRecord, LoopRecord, Op
from staticflow._engine.backends.cpu.threads.callbacks import Callback, run_host_call
from staticflow._engine.backends.cpu.threads.ordering import (
    Event,
    Order,
    Orders,
    Signal,
    Wait,
    orders_for,
)
from staticflow._engine.backends.runner import Link
from staticflow._engine.graph import Array
from staticflow._engine.loops.instructions import Address, HostCall, Instruction, Jump, SetCursors
from staticflow._engine.loops.nests import Call
from staticflow._engine.loops.plan_memory import Routines
from staticflow._engine.loops.routine import Routine
from staticflow._engine.loops.views import Storage
from staticflow._engine.plan.plan import AllReduce, Exchange, Plan, Run, Task, Work
from staticflow._engine.plan.slots import REPLICA, Slot, SlotKind
from staticflow._engine.plan.timetable import Timetable

WORKER_MEMORY = 0
"""The region that holds every worker's memory, one after the other."""
_PAST_THE_COMMIT = {Op.CALL: Op.WRITE, Op.JUMP: Op.SKIP}


_word_at = ctypes.c_int64.from_address
_OBJECT_HEADER = object.__basicsize__


def address_of(array: Array) -> int:
    """Read the pointer where NumPy's C ABI keeps it; `array.ctypes.data` takes a microsecond."""
    return _word_at(id(array) + _OBJECT_HEADER).value


class Entry(NamedTuple):
    """The loaded kernel of a nest."""

    address: int
    chunks: int
    sizes: tuple[int, ...] = ()
    """What the kernel takes after the addresses."""


Meaning = tuple[Order | None, Instruction | None]
"""What an instruction is part of. Those that only follow the timetable have no order."""


@dataclass
class Tape:
    words: Array
    """A row for each instruction."""
    meanings: list[Meaning]
    """Of each instruction but the last."""
    passes: dict[Task, range]
    """The instructions that each micro-batch repeats."""
    micro_batches: int
    clocks: Array = field(init=False)
    """By instruction and micro-batch, the start and end of its last visit in an observed run."""

    def observe(self) -> None:
        """Make room for the times of the next run."""
        self.clocks = np.zeros((len(self.words), self.micro_batches, 2), np.int64)
        self.words[:, abi.Instruction.NANOSECONDS :] = 0
        offsets = np.arange(len(self.words)) * self.clocks.strides[0]
        self.words[:, abi.Instruction.CLOCKS] = address_of(self.clocks) + offsets

    def timings(self) -> Iterator[tuple[Call | HostCall | None, int, int]]:
        """Yield each call of an observed run, or None for a wait, its nanoseconds and its count."""
        times = self.words[:-1, [abi.Instruction.NANOSECONDS, abi.Instruction.VISITS]].tolist()
        for (_, call), (nanoseconds, visits) in zip(self.meanings, times, strict=True):
            if visits and isinstance(call, Call | HostCall | None):
                yield call, nanoseconds, visits

    def stretch(self, order: Order) -> Tape:
        """Return a tape of only the instructions of `order`."""
        rows = [i for i, (owner, _) in enumerate(self.meanings) if owner == order]
        return Tape(self.words[[*rows, -1]], [self.meanings[i] for i in rows], {}, 1)


class _Line(NamedTuple):
    words: tuple[Op, int, int]
    order: Order | None = None
    call: Instruction | None = None


class _Linked(NamedTuple):
    ports: list[Storage]
    """What a run of the routine must bind."""
    records: list[tuple[Op, int]]
    """Each instruction, with the address of its record."""


class TapeWriter:
    """Sizes may be open, so only `keep` stores what follows from them. It returns an address."""

    def __init__(
        self,
        plan: Plan,
        routines: Routines,
        entries: Mapping[str, Entry],
        streams: Sequence[Slot],
        link: Link | None,
        keep: Callable[[Sequence[int]], int],
    ) -> None:
        self._plan, self._routines, self._entries = plan, routines, entries
        self._other_ranks = link
        self._keep, self._numbers = keep, Storage(0)
        """Its region stays at address 0, so an offset into it passes a number to a kernel."""
        self.regions: dict[Hashable, int] = {slot: i for i, slot in enumerate(streams, 1)}
        """Of each slot, each constant's storage, and each pair of a cursor and a replica."""
        self.callbacks: dict[tuple[HostCall, int], Callback] = {}
        """By replica."""
        self._linked: dict[tuple[Task | AllReduce, int], _Linked] = {}
        self._timetable = Timetable.of(plan)
        self._ipu_starts = [0, *itertools.accumulate(routines.ipu_bytes)]
        self._events: dict[Event, Array] = {}
        everyones = orders_for(plan, routines.lead)
        self._loops = np.zeros((len(everyones), LoopRecord.WORDS), np.int64)
        self.tapes = [self._tape(orders, worker) for worker, orders in enumerate(everyones)]
        self.events = keep([len(self._events), *map(address_of, self._events.values())])
        """The address of the list of the events' records."""

    def _tape(self, orders: Orders, worker: int) -> Tape:
        timetable, loop = self._timetable, self._loops[worker]
        delays = [timetable.delay(task) for task in orders.passes] or [0]
        first_replica = self._other_ranks.first_replica if self._other_ranks else 0
        loop[LoopRecord.REPLICA] = first_replica + worker // len(self._plan.actions)
        loop[LoopRecord.MICRO_BATCHES] = timetable.micro_batches
        loop[[LoopRecord.GROUP, LoopRecord.SPAN]] = timetable.group, timetable.span
        loop[LoopRecord.BEATS] = timetable.last_start + delays[-1] - delays[0] + 1
        repeats = timetable.micro_batches > 1

        lines = self._lines(orders.opening, worker)
        top, passes = len(lines), {}
        for (task, own), delay in zip(orders.passes.items(), delays, strict=False):
            body = self._lines(own, worker)
            if repeats:
                record = self._keep([delay - delays[0], len(body)])
                lines.append(_Line((Op.PASS, record, address_of(loop))))
            passes[task] = range(len(lines), len(lines) + len(body))
            lines += body
        if repeats and passes:
            lines.append(_Line((Op.NEXT_BEAT, len(lines) - top, address_of(loop))))
        lines += self._lines(orders.closing, worker)

        words = np.zeros((len(lines) + 1, abi.Instruction.WORDS), np.int64)
        words[:, :3] = [*(line.words for line in lines), (Op.REPEAT, 0, 0)]
        return Tape(words, [(x.order, x.call) for x in lines], passes, timetable.micro_batches)

    def _lines(self, orders: Iterable[Order], worker: int) -> list[_Line]:
        lines: list[_Line] = []
        replica = worker // len(self._plan.actions)
        for order in orders:
            if isinstance(order, Wait):
                op = Op.AWAIT_COMMIT if order.event.is_commit else Op.WAIT
                lines.append(_Line((op, self._record_of(order.event), order.lag), order))
            elif isinstance(order, Signal):
                op = Op.COMMIT if order.event.is_commit else Op.SIGNAL
                lines.append(_Line((op, self._record_of(order.event), 0), order))
            elif isinstance(order, Exchange):
                assert self._other_ranks
                line = _Line((Op.EXCHANGE, self._other_ranks.record_of(order, replica), 0), order)
                if order.closes_its_task:
                    at = self._earliest(order, lines)
                    lines[at:at] = _Line((Op.IF_LAST, 0, address_of(self._loops[worker]))), line
                else:
                    lines.append(line)
            else:
                lines += self._calls(order, worker)
        return lines

    def _record_of(self, event: Event) -> int:
        if event not in self._events:
            fixed = [event.quorum, event.per_update, len(event.waiters), *sorted(event.waiters)]
            self._events[event] = np.array([0] * EventRecord.QUORUM + fixed, np.int64)
        return address_of(self._events[event])

    def _calls(self, order: Run | AllReduce, worker: int) -> Iterator[_Line]:
        source = order.task if isinstance(order, Run) else order
        routine = self._routines.by_source[source]
        # Replicas share their records, unless those name a callback, which serves one worker.
        has_callbacks = any(isinstance(x, HostCall) for x in routine.code)
        replica = worker // len(self._plan.actions) if has_callbacks else 0
        if (source, replica) not in self._linked:
            self._linked[source, replica] = self._link(routine, replica)
        ports, records = self._linked[source, replica]
        bindings = self._keep([word for x in ports for word in self._bind(x, worker)])
        writes = isinstance(source, Task) and source.work is Work.UPDATE
        for (op, record), call in zip(records, routine.code, strict=True):
            op = _PAST_THE_COMMIT.get(op, op) if writes else op
            yield _Line((op, record, bindings), order, call)

    def _earliest(self, exchange: Exchange, lines: Sequence[_Line]) -> int:
        """Go back through the run, to the kernel that last touches the exchange's memory."""
        storage, at = self._routines.exchanged[exchange], len(lines)
        if any(isinstance(line.call, Jump) for line in lines):
            return at
        while at and isinstance(call := lines[at - 1].call, Call):
            if any(x.storage is storage for x, _ in call.arguments):
                break
            at -= 1
        return at

    def _link(self, routine: Routine, replica: int) -> _Linked:
        ports: dict[Storage, int] = {}

        def port(storage: Storage | None) -> int:
            assert storage
            return ports.setdefault(storage, len(ports))

        def pairs(*addresses: Address) -> list[int]:
            return [x for b, offset in addresses for x in (port(b.storage), b.offset + offset)]

        words: list[int] = []
        starts = []
        for x in routine.code:
            op = (
                Op.JUMP
                if isinstance(x, Jump)
                else Op.SET_CURSORS
                if isinstance(x, SetCursors)
                else Op.CALL
            )
            starts.append((op, len(words)))
            if isinstance(x, Jump):
                words += [*pairs(x.flag), x.when, x.distance]
            elif isinstance(x, SetCursors):
                words += [*(pairs(x.turn) if x.turn else [0, 0]), len(x.cursors)]
                for cursor in x.cursors:
                    words += [*pairs(cursor.start), cursor.stride, port(cursor.storage)]
            else:
                address, chunks, sizes = self._entry(x, replica)
                words += [address, chunks, len(x.arguments) + len(sizes), *pairs(*x.arguments)]
                words += [word for size in sizes for word in (port(self._numbers), size)]
        base = self._keep(words)
        return _Linked(list(ports), [(op, base + 8 * start) for op, start in starts])

    def _entry(self, call: Call | HostCall, replica: int) -> Entry:
        if len(call.arguments) > MAX_ARGUMENTS:
            raise ValueError(f"a single op can touch at most {MAX_ARGUMENTS} tensors")
        if isinstance(call, Call):
            return self._entries[call.nest.key]
        callback = self.callbacks[call, replica] = Callback(
            partial(run_host_call, call), call.provenance.origin
        )
        return Entry(callback.address, 1)

    def offset_of(self, storage: Storage, replica: int) -> int:
        """Return where a replica finds the first copy of a storage, in WORKER_MEMORY."""
        home = self._routines.homes[storage]
        owner = replica if home.replica is None else home.replica
        return owner * self._ipu_starts[-1] + self._ipu_starts[home.ipu] + home.offset

    def _bind(self, storage: Storage, worker: int) -> tuple[int, int, int, int, int]:
        """Return the words of a Binding."""
        plan, replica = self._plan, worker // len(self._plan.actions)
        unmoved = 0, 0, plan.micro_batches
        if home := self._routines.homes.get(storage):
            steps = (0, home.pitch, home.copies) if home.copies > 1 else unmoved
            return WORKER_MEMORY, self.offset_of(storage, replica), *steps
        slot = self._routines.slots.get(storage)
        if slot and slot.kind is SlotKind.COUNTER:
            word = LoopRecord.REPLICA if slot.name == REPLICA else LoopRecord.MICRO_BATCH
            region = self._region((self._numbers, replica))
            return region, address_of(self._loops[worker]) + 8 * word, *unmoved
        if slot is None:
            owner = storage if storage.contents is not None else (storage, replica)
            return self._region(owner), 0, *unmoved
        if slot.kind is SlotKind.STATE:
            return self._region(slot), 0, *unmoved
        nbytes, per_update = slot.type.nbytes, math.prod(plan.copies(slot)[1:])
        offset, pitch = (replica * nbytes, plan.replicas * nbytes) if per_update > 1 else (0, 0)
        return self._region(slot), offset, per_update * nbytes, pitch, plan.micro_batches

    def _region(self, owner: Hashable) -> int:
        return self.regions.setdefault(owner, len(self.regions) + 1)
