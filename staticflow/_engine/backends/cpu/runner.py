"""Builds a Plan into kernels, tapes and memory once, and then runs it with one native call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.convention import KERNEL_SYMBOL
from staticflow._engine.backends.cpu.kernels.emit.kernels import emit_kernel
from staticflow._engine.backends.cpu.kernels.launch import Launch
from staticflow._engine.backends.cpu.kernels.lowerings import lowering_for
from staticflow._engine.backends.cpu.kernels.schedule import schedule
from staticflow._engine.backends.cpu.observers import OBSERVERS
from staticflow._engine.backends.cpu.prepared import PreparedWeights
from staticflow._engine.backends.cpu.threads.abi import MAX_THREADS, Job, Pool
from staticflow._engine.backends.cpu.threads.pool import ThreadPool, idle_pools, interpreter
from staticflow._engine.backends.cpu.threads.records import Records
from staticflow._engine.backends.cpu.threads.tapes import (
    WORKER_MEMORY,
    Entry,
    Tape,
    TapeWriter,
    address_of,
)
from staticflow._engine.backends.cpu.threads.text import tapes_text
from staticflow._engine.backends.cpu.working_memory import WORTHWHILE_BYTES, Block, idle_block
from staticflow._engine.backends.runner import Link, Progress, located, memory_refused
from staticflow._engine.dumps import dump
from staticflow._engine.graph import Array
from staticflow._engine.llvm import jit
from staticflow._engine.llvm.target import host
from staticflow._engine.loops.instructions import HostCall
from staticflow._engine.loops.loop_ops import round_up
from staticflow._engine.loops.memory import CACHE_LINE, PAGE
from staticflow._engine.loops.nests import Call, Nest
from staticflow._engine.loops.plan_memory import Routines
from staticflow._engine.loops.text import routine_text
from staticflow._engine.loops.views import Storage
from staticflow._engine.plan.plan import Exchange, Plan, Run, Task
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.program.store import Ledger
from staticflow._engine.sizes import expected, largest, substituted
from staticflow._system.memory import release_leftovers

_COMMITTED = int(Job.COMMITTED)  # Looking up an enum's member is slow beside a small step.


class _Needs(NamedTuple):
    """In bytes."""

    scratch: int
    """Of each thread."""
    workers: int


class NativeRunner:
    def __init__(
        self,
        plan: Plan,
        streams: Sequence[Slot],
        threads: int,
        progress: Progress | None,
        link: Link | None = None,
    ) -> None:
        self.plan, self.threads, self.committed = plan, threads, 0
        self.workers = len(plan.actions) * plan.replicas
        if self.workers > MAX_THREADS:
            raise ValueError(f"{self.workers} IPUs need a thread each; the limit is {MAX_THREADS}")
        self.locate: Callable[[Exception, Run, int, int], Exception] = partial(located, plan)
        self._link, self._check = link, link.check if link else None
        sharers = threads if self.workers <= threads else 1
        lowerings = partial(lowering_for, host())
        self.routines = routines = Routines(plan, lowerings)
        for source, routine in routines.by_source.items():
            name = (
                f"{source.work.name.lower()}-{source.stage}" if isinstance(source, Task) else "sum"
            )
            dump(f"loops-{name}.txt", partial(routine_text, routine))

        nests = {c.nest.key: c.nest for r in routines.by_source.values() for c in r.calls}
        entries = self._load(nests, sharers, progress)
        self._records = Records()
        self._writer = TapeWriter(plan, routines, entries, streams, link, self._records.keep)
        self.tapes = self._writer.tapes
        self._stretches: dict[Task, Tape] = {}
        dump("tapes.txt", partial(tapes_text, self.tapes))

        pitch = round_up(largest(CACHE_LINE, *self._scratch_needs), PAGE)
        self._needs = _Needs(pitch, plan.replicas * sum(routines.ipu_bytes))
        self._state: Mapping[Slot, Array] = {}
        self._regions = np.zeros(len(self._writer.regions) + 1, np.int64)
        for owner, region in self._writer.regions.items():
            if isinstance(owner, Storage) and owner.contents is not None:
                self._regions[region] = address_of(owner.contents)
        self._prepared = PreparedWeights(routines) if routines.preparations else None
        header = [self.workers, plan.updates, self._writer.events, address_of(self._regions)]
        header += [0] * (Job.TAPES - len(header))
        self._job = np.array(header + [address_of(tape.words) for tape in self.tapes], np.int64)
        self._job[Job.BACKGROUND] = link.background if link else 0
        self._job_address = address_of(self._job)
        # A memoryview takes an item faster than NumPy does.
        self._job_words, self._region_words = self._job.data, self._regions.data
        self._nbytes = 0
        self._provide(expected(self._needs))
        state_bytes = sum(slot.type.nbytes for slot in plan.slots(SlotKind.STATE))
        if self._nbytes + state_bytes >= WORTHWHILE_BYTES:
            interpreter()  # Or the first run would bring LLVM back.
            release_leftovers()

    def sized(self, values: Sequence[Any]) -> Callable[[], None]:
        numbers = self._records.numbers_at(values)
        needs = substituted(self._needs, lambda size: size.at(values))

        def resize() -> None:
            self._provide(needs)
            self._records.write(numbers)

        return resize

    def _load(
        self, nests: Mapping[str, Nest], sharers: int, progress: Progress | None
    ) -> dict[str, Entry]:
        launches = {key: Launch(schedule(nest, host(), sharers)) for key, nest in nests.items()}
        generators = {x.key: partial(emit_kernel, x.kernel, host()) for x in launches.values()}
        for key, launch in launches.items():
            dump(f"nest-{nests[key].name}.ll", lambda: generators[launch.key]().ir)  # noqa: B023

        def report(done: int, count: int) -> None:
            if progress:
                progress(done, count + 1)  # One more step remains, after the last kernel.

        libraries = jit.load_all(generators, [KERNEL_SYMBOL], self.threads, report)
        self._libraries = list(libraries.values())
        entries, self._scratch_needs = {}, []
        for key, launch in launches.items():
            library = libraries[launch.key]
            code = library.symbols[KERNEL_SYMBOL]
            entries[key] = Entry(code, launch.kernel.chunks, launch.sizes)
            self._scratch_needs.append(library.scratch_bytes or launch.scratch_bytes(code))
        return entries

    def _provide(self, needs: _Needs) -> None:
        self._job[Job.SCRATCH_PITCH] = needs.scratch
        self._scratch_bytes = needs.scratch * max(self.threads, self.workers)
        nbytes = PAGE + self._scratch_bytes + needs.workers
        if nbytes > self._nbytes:
            # Sizes that grow step by step would otherwise touch new pages at each.
            self._find_memory(nbytes + nbytes // 4 if self._nbytes else nbytes)
        self._point_at_memory()

    def _find_memory(self, nbytes: int) -> None:
        """Transfers between ranks may outlast a run, so those get a block of their own."""
        try:
            self._block = Block(nbytes) if self._link else idle_block(nbytes)
        except (MemoryError, ValueError):
            stages = {x: s.stage for s, x in self.routines.by_source.items() if isinstance(s, Task)}
            made = [
                (b, n) for routine, n in stages.items() for c in routine.parts for b in c.writes
            ]
            buffer, stage = max(made, key=lambda pair: pair[0].type.nbytes)
            raise memory_refused(
                nbytes, "a step", buffer.type, buffer.provenance.origin, stage
            ) from None
        self._nbytes = nbytes

    def _point_at_memory(self) -> None:
        start = self._job[Job.SCRATCH] = round_up(address_of(self._block.memory), PAGE)
        self._regions[WORKER_MEMORY] = start + self._scratch_bytes

    def bind(self, state: Mapping[Slot, Array], ledger: Ledger) -> None:
        self._state = state
        if self._prepared:
            for storage, address in self._prepared.bind(state, ledger).items():
                for replica in range(self.plan.replicas):  # They all prepare the same bytes.
                    self._regions[self._writer.regions[storage, replica]] = address
        for slot, array in state.items():
            if region := self._writer.regions.get(slot):
                self._regions[region] = address_of(array)

    def run(self, arrays: Sequence[Array], kept: Array | None = None) -> None:
        self.committed = self._job_words[_COMMITTED] = 0
        for region, array in enumerate(arrays, 1):
            self._region_words[region] = address_of(array)
        if OBSERVERS:
            self._job[Job.IS_OBSERVED] = True
            for tape in self.tapes:
                tape.observe()
        stamp = self._prepared and self._prepared.expire()
        pools, pool = idle_pools(self.threads, self.workers), None
        while not self._block.in_use.acquire(False):
            self._find_memory(self._nbytes)
            self._point_at_memory()
        try:
            if kept is not None:
                self._regions[WORKER_MEMORY] = address_of(kept)
            pool = pools.take()
            if not pool.run(self._job_address, self._check):
                raise self._fault(pool)
        except BaseException:
            self.committed = int(self._job[_COMMITTED])
            raise
        finally:
            self._block.in_use.release()
            if pool:
                pools.give_back(pool)
        self.committed = self.plan.updates
        if stamp and self._prepared:
            self._prepared.renew(stamp)
        for observer in OBSERVERS:
            self._job[Job.IS_OBSERVED] = False
            observer(self)

    @property
    def kept_bytes(self) -> int:
        return sum(self.routines.ipu_bytes)

    def run_task(self, task: Task, arrays: Mapping[Slot, Array], kept: Array) -> None:
        """Play the task's stretch of the tape, with `kept` as the worker's memory."""
        whole = self.tapes
        if task not in self._stretches:
            self._stretches[task] = whole[0].stretch(Run(task, 0))
        for slot, array in arrays.items():
            self._region_words[self._writer.regions[slot]] = address_of(array)
        self.tapes = [self._stretches[task]]
        self._job[Job.TAPES] = address_of(self.tapes[0].words)
        try:
            self.run((), kept)
        finally:
            self.tapes = whole
            self._job[Job.TAPES] = address_of(whole[0].words)

    def memory_of(self, exchange: Exchange, replica: int) -> list[Array]:
        storage, memory = self.routines.exchanged[exchange], self._block.memory
        offset, home = self._writer.offset_of(storage, replica), self.routines.homes[storage]
        first = int(self._regions[WORKER_MEMORY]) + offset - address_of(memory)
        return [memory[first + i * home.pitch :][: storage.nbytes] for i in range(home.copies)]

    def timings(self) -> Iterator[tuple[Call | HostCall | None, int, int]]:
        """Yield each call of an observed run, or None for a wait, its nanoseconds and its count."""
        return (timing for tape in self.tapes for timing in tape.timings())

    def _fault(self, pool: ThreadPool) -> BaseException:
        words = pool.words
        run, call = self.tapes[words[Pool.FAULT_WORKER]].meanings[words[Pool.FAULT_INSTRUCTION]]
        replica = words[Pool.FAULT_WORKER] // len(self.plan.actions)
        if isinstance(run, Exchange) and self._link:
            return self._link.failure(run, replica)
        assert isinstance(run, Run) and isinstance(call, Call | HostCall)
        if isinstance(call, HostCall):
            error = self._writer.callbacks[call, replica].take_error()
        else:
            step = call.ops[words[Pool.FAULT_STATUS] - 1]
            assert isinstance(step.operation, g.Primitive)
            error = g.blame(
                step.operation.failure(words[Pool.FAULT_CULPRIT]), step.provenance.origin
            )
        if not isinstance(error, Exception):
            return error
        run = Run(run.task, words[Pool.FAULT_MICRO_BATCH])
        return self.locate(error, run, replica, words[Pool.FAULT_UPDATE])
