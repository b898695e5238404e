"""Writes each worker's instructions, with every address reduced to a region and an offset."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from staticflow.codegen.jit import KERNEL_SYMBOL, Library
from staticflow.codegen.kernel import Call
from staticflow.codegen.routine import Routine
from staticflow.codegen.views import Storage
from staticflow.compiler.dataflow import Kind, Slot
from staticflow.compiler.plan import AllReduce, Commit, Plan, Run, Work
from staticflow.graph import Array
from staticflow.runtime.native.abi import Op
from staticflow.runtime.native.ordering import Order, Signal, Wait, orders_for
from staticflow.runtime.native.routines import Routines

WORKER_MEMORY = 0
"""The region that holds every worker's memory, one after the other."""


_word_at = ctypes.c_int64.from_address
_OBJECT_HEADER = object.__basicsize__


def address_of(array: Array) -> int:
    """Read the pointer where NumPy's C ABI keeps it; `array.ctypes.data` takes a microsecond."""
    return _word_at(id(array) + _OBJECT_HEADER).value


class Tape(NamedTuple):
    words: Array
    """A row for each instruction."""
    meanings: list[tuple[Order, Call | None]]
    """What each instruction is part of, but for the last."""


class _Linked(NamedTuple):
    ports: list[Storage]
    """What a run of the routine must bind."""
    records: list[int]
    """The address of each call."""


class TapeWriter:
    """The tapes point into arrays that this object keeps alive."""

    def __init__(
        self,
        plan: Plan,
        routines: Routines,
        libraries: Mapping[str, Library],
        streams: Sequence[Slot],
    ) -> None:
        self._plan, self._routines, self._libraries = plan, routines, libraries
        self._kept: list[Array] = []
        self.regions: dict[Slot | Storage, int] = {slot: i for i, slot in enumerate(streams, 1)}
        self._linked = {source: self._link(x) for source, x in routines.by_source.items()}

        copies = {
            task: routines.homes[routines.by_source[task].frame].copies for task in plan.tasks
        }
        workers = [(ipu, r) for r in range(plan.replicas) for ipu in range(len(plan.actions))]
        orders = [list(orders_for(plan, *worker, copies)) for worker in workers]
        meanings = [[(x, call) for x in own for call in self._calls(x)] for own in orders]
        self._signals = {
            Wait(worker, order.event): at
            for worker, own in enumerate(meanings)
            for at, (order, _) in enumerate(own)
            if isinstance(order, Signal)
        }
        self.tapes = [
            Tape(self._words(own, replica), meaning)
            for own, meaning, (_, replica) in zip(orders, meanings, workers, strict=True)
        ]

    def _keep(self, words: Sequence[object]) -> int:
        self._kept.append(np.array(words, np.int64))
        return address_of(self._kept[-1])

    def _link(self, routine: Routine) -> _Linked:
        ports: dict[Storage, int] = {}
        words: list[int] = []
        starts = []
        for kernel, arguments, *_ in routine.calls:
            starts.append(len(words))
            words += [
                self._libraries[kernel.key].symbols[KERNEL_SYMBOL],
                kernel.tasks,
                len(arguments),
            ]
            for buffer, offset in arguments:
                assert buffer.storage
                words += [ports.setdefault(buffer.storage, len(ports)), buffer.offset + offset]
        base = self._keep(words)
        return _Linked(list(ports), [base + 8 * start for start in starts])

    def _calls(self, order: Order) -> Sequence[Call | None]:
        if isinstance(order, Run | AllReduce):
            return self._routines.by_source[order.task if isinstance(order, Run) else order].calls
        return [None]

    def _words(self, orders: Sequence[Order], replica: int) -> Array:
        rows: list[tuple[int, int, int, int]] = []
        for order in orders:
            if isinstance(order, Wait):
                rows.append((Op.WAIT, order.worker, self._signals[order], 0))
            elif isinstance(order, Signal | Commit):
                rows.append((Op.SIGNAL if isinstance(order, Signal) else Op.COMMIT, 0, 0, 0))
            else:
                source, micro_batch = order if isinstance(order, Run) else (order, 0)
                ports, records = self._linked[source]
                bindings = self._keep([self._bind(port, micro_batch, replica) for port in ports])
                op = (
                    Op.WRITE
                    if isinstance(order, Run) and order.task.work is Work.UPDATE
                    else Op.CALL
                )
                rows += [(op, record, bindings, 0) for record in records]
        return np.array([*rows, (Op.REPEAT, 0, 0, 0)], np.int64)

    def _bind(self, storage: Storage, micro_batch: int, replica: int) -> tuple[int, int, int]:
        """Return the region, the offset, and how far the offset moves with each update."""
        plan, sizes = self._plan, self._routines.ipu_bytes
        if home := self._routines.homes.get(storage):
            start = (replica if home.replica is None else home.replica) * sum(sizes)
            return WORKER_MEMORY, start + sum(sizes[: home.ipu]) + home.offset_for(micro_batch), 0
        slot = self._routines.slots.get(storage)
        region = self.regions.setdefault(slot or storage, len(self.regions) + 1)
        if slot is None or slot.kind is Kind.STATE:
            return region, 0, 0
        if slot.kind is Kind.COUNTER:
            return region, micro_batch * slot.type.nbytes, 0
        per_update = math.prod(plan.copies(slot)[1:])
        chunk = (micro_batch * plan.replicas + replica) % per_update
        return region, chunk * slot.type.nbytes, per_update * slot.type.nbytes
