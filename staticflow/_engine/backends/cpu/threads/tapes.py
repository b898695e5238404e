"""Writes each worker's instructions, with every address reduced to a region and an offset."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from staticflow._engine.backends.cpu.threads import abi
from staticflow._engine.backends.cpu.threads.abi import MAX_ARGUMENTS, Op
from staticflow._engine.backends.cpu.threads.callbacks import Callback, run_host_call
from staticflow._engine.backends.cpu.threads.ordering import Order, Signal, Wait, orders_for
from staticflow._engine.graph import Array
from staticflow._engine.loops.instructions import Address, HostCall, Instruction, Jump, SetCursors
from staticflow._engine.loops.nests import Call
from staticflow._engine.loops.plan_memory import Routines
from staticflow._engine.loops.routine import Routine
from staticflow._engine.loops.views import Storage
from staticflow._engine.plan.plan import AllReduce, Commit, Exchange, Plan, Run, Work
from staticflow._engine.plan.slots import Slot, SlotKind, count_for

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


class Tape(NamedTuple):
    words: Array
    """A row for each instruction."""
    meanings: list[tuple[Order, Instruction | None]]
    """What each instruction is part of, but for the last."""

    def stretch(self, order: Order) -> Tape:
        """Return a tape of only the instructions of `order`."""
        rows = [i for i, (owner, _) in enumerate(self.meanings) if owner == order]
        return Tape(self.words[[*rows, -1]], [self.meanings[i] for i in rows])


class _Line(NamedTuple):
    order: Order
    position: int
    """Among the instructions of its order."""
    call: Instruction | None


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
        exchanges: Mapping[tuple[Exchange, int], Callback],
        keep: Callable[[Sequence[int]], int],
    ) -> None:
        self._plan, self._routines, self._entries = plan, routines, entries
        self._keep, self._numbers = keep, Storage(0)
        """Its region stays at address 0, so an offset into it passes a number to a kernel."""
        self.regions: dict[Hashable, int] = {slot: i for i, slot in enumerate(streams, 1)}
        """Of each slot, each constant's storage, and each pair of a cursor and a replica."""
        self.callbacks: dict[tuple[HostCall | Exchange, int], Callback] = {}
        self.callbacks.update(exchanges.items())
        """By replica."""
        self._linked = {
            (source, replica): self._link(routine, replica)
            for source, routine in routines.by_source.items()
            for replica in range(plan.replicas)
        }

        workers = [(ipu, r) for r in range(plan.replicas) for ipu in range(len(plan.actions))]
        lines = [self._lines(orders_for(plan, *worker, routines.lead)) for worker in workers]
        self._signals = {
            Wait(worker, order.event): at
            for worker, own in enumerate(lines)
            for at, (order, _, _) in enumerate(own)
            if isinstance(order, Signal)
        }
        self.tapes = [
            Tape(self._words(own, replica), [(order, call) for order, _, call in own])
            for own, (_, replica) in zip(lines, workers, strict=True)
        ]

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

    def _calls(self, order: Order) -> Sequence[Instruction | None]:
        if isinstance(order, Run | AllReduce):
            return self._routines.by_source[order.task if isinstance(order, Run) else order].code
        return [None]

    def _lines(self, orders: Iterable[Order]) -> list[_Line]:
        lines: list[_Line] = []
        for order in orders:
            at = len(lines)
            if isinstance(order, Exchange) and order.may_start_early:
                at = self._earliest(order, lines)
            lines[at:at] = [_Line(order, i, call) for i, call in enumerate(self._calls(order))]
        return lines

    def _earliest(self, exchange: Exchange, lines: Sequence[_Line]) -> int:
        """Go back through the last run, to the kernel that last touches the exchange's memory."""
        storage, at = self._routines.exchanged[exchange], len(lines)
        run = next(line.order for line in reversed(lines) if isinstance(line.order, Run))
        if any(isinstance(call, Jump) for call in self._calls(run)):
            return at
        while at and lines[at - 1].order == run:
            call = lines[at - 1].call
            if not isinstance(call, Call) or any(x.storage is storage for x, _ in call.arguments):
                break
            at -= 1
        return at

    def _words(self, lines: Sequence[_Line], replica: int) -> Array:
        rows: list[tuple[int, int, int]] = []
        bindings = 0
        for order, index, _ in lines:
            if isinstance(order, Wait):
                rows.append((Op.WAIT, order.worker, self._signals[order]))
            elif isinstance(order, Signal | Commit):
                rows.append((Op.SIGNAL if isinstance(order, Signal) else Op.COMMIT, 0, 0))
            elif isinstance(order, Exchange):
                rows.append(
                    (Op.CALL, self._keep([self.callbacks[order, replica].address, 1, 0]), 0)
                )
            else:
                source, micro_batch = order if isinstance(order, Run) else (order, 0)
                ports, records = self._linked[source, replica]
                if index == 0:
                    bindings = self._keep(
                        [n for x in ports for n in self.bind(x, micro_batch, replica)]
                    )
                op, record = records[index]
                writes = isinstance(order, Run) and order.task.work is Work.UPDATE
                rows.append((_PAST_THE_COMMIT.get(op, op) if writes else op, record, bindings))
        words = np.zeros((len(rows) + 1, abi.Instruction.WORDS), np.int64)
        words[:, :3] = [*rows, (Op.REPEAT, 0, 0)]
        return words

    def bind(self, storage: Storage, micro_batch: int, replica: int) -> tuple[int, int, int]:
        """Return the region, the offset, and how far the offset moves with each update."""
        plan, sizes = self._plan, self._routines.ipu_bytes
        if home := self._routines.homes.get(storage):
            start = (replica if home.replica is None else home.replica) * sum(sizes)
            return WORKER_MEMORY, start + sum(sizes[: home.ipu]) + home.offset_for(micro_batch), 0
        slot = self._routines.slots.get(storage)
        owner = slot or (storage if storage.contents is not None else (storage, replica))
        region = self.regions.setdefault(owner, len(self.regions) + 1)
        if slot is None or slot.kind is SlotKind.STATE:
            return region, 0, 0
        if slot.kind is SlotKind.COUNTER:
            return region, count_for(slot, micro_batch, replica) * slot.type.nbytes, 0
        per_update = math.prod(plan.copies(slot)[1:])
        chunk = (micro_batch * plan.replicas + replica) % per_update
        return region, chunk * slot.type.nbytes, per_update * slot.type.nbytes
