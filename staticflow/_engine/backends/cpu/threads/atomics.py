"""Emits accesses to records that threads share, and the sleeping and waking around them."""

from __future__ import annotations

import time

from staticflow._engine.backends.cpu.threads.abi import PAUSE_NANOSECONDS, Pool
from staticflow._engine.graph import BOOL, INT32, INT64
from staticflow._engine.llvm.builder import ADDRESS, Function, Index, Pointer, Reg, Variable
from staticflow._engine.llvm.target import Target

_SECOND = 10**9
_SPINS_BETWEEN_CLOCKS = 32


class Record:
    """Words at an address. Indexing is a plain access; the methods are sequentially consistent."""

    def __init__(self, address: Reg) -> None:
        self.address, self._f = address, address.function

    def _word(self, field: Index) -> Pointer:
        return self.address.pointer_to(INT64).at(field if isinstance(field, Reg) else int(field))

    def __getitem__(self, field: Index) -> Reg:
        return self._word(field).load()

    def __setitem__(self, field: Index, value: Index) -> None:
        self._word(field).store(value)

    def part(self, field: Index) -> Record:
        return Record(self.address + field * 8)

    def follow(self, field: Index) -> Record:
        return Record(self[field])

    @property
    def pointer(self) -> Reg:
        return self.address.reinterpret(ADDRESS)

    def acquire(self, field: Index) -> Reg:
        return self._f.assign(
            f"load atomic i64, {self._word(field).address} seq_cst, align 8", INT64
        )

    def release(self, field: Index, value: Index) -> None:
        self._f.emit(
            f"store atomic {self._f.index(value)}, {self._word(field).address} release, align 8"
        )

    def modify(self, operation: str, field: Index, value: Index) -> Reg:
        """Apply an atomicrmw operation, and return the old value."""
        text = f"atomicrmw {operation} {self._word(field).address}, {self._f.index(value)} seq_cst"
        return self._f.assign(text, INT64)

    def swap_if(self, field: Index, old: Index, new: Index) -> Reg:
        f = self._f
        text = (
            f"cmpxchg {self._word(field).address}, {f.index(old)}, {f.index(new)} seq_cst seq_cst"
        )
        return f.assign(f"extractvalue {{i64, i1}} {f.assign(text, BOOL).name}, 1", BOOL)


def now(f: Function, clock: int = time.CLOCK_MONOTONIC) -> Reg:
    timespec = f.stack("[2 x i64]").pointer_to(INT64)
    f.call("clock_gettime", [f.constant(clock, INT32), timespec.address], INT32)
    return timespec.load() * _SECOND + timespec.at(1).load()


def notify(f: Function, pool: Record) -> None:
    """Tell every waiting thread to look again. It costs a system call only if one is asleep."""
    pool.modify("add", Pool.EPOCH, 1)
    with f.when(pool.acquire(Pool.SLEEPERS).differs(0)):
        mutex = pool.part(Pool.MUTEX).pointer
        f.call("pthread_mutex_lock", [mutex], INT32)
        f.call("pthread_mutex_unlock", [mutex], INT32)
        f.call("pthread_cond_broadcast", [pool.part(Pool.CONDITION).pointer], INT32)


def await_change(f: Function, pool: Record, seen: Reg, is_timed: Reg, target: Target) -> None:
    """Spin briefly, then sleep, until the epoch is no longer `seen`. It may return early."""
    give_up = Variable(f.index(0))
    with f.forever() as (again, changed):
        with f.loop(0, _SPINS_BETWEEN_CLOCKS):
            with f.when(pool.acquire(Pool.EPOCH).differs(seen)):
                f.jump(changed)
            if target.is_x86:
                f.perform("llvm.x86.sse2.pause")
        moment = now(f)
        give_up.set(
            give_up.get().equals(0).select(moment + pool[Pool.SPIN_NANOSECONDS], give_up.get())
        )
        with f.when(moment < give_up.get()):
            f.jump(again)
        _sleep(f, pool, seen, is_timed)
        f.jump(changed)


def _sleep(f: Function, pool: Record, seen: Reg, is_timed: Reg) -> None:
    mutex, condition = pool.part(Pool.MUTEX).pointer, pool.part(Pool.CONDITION).pointer
    f.call("pthread_mutex_lock", [mutex], INT32)
    pool.modify("add", Pool.SLEEPERS, 1)
    with f.when(pool.acquire(Pool.EPOCH).equals(seen)):
        with f.when(is_timed):
            until, timespec = now(f, time.CLOCK_REALTIME) + PAUSE_NANOSECONDS, f.stack("[2 x i64]")
            timespec.pointer_to(INT64).store(until // _SECOND)
            timespec.pointer_to(INT64).at(1).store(until % _SECOND)
            f.call("pthread_cond_timedwait", [condition, mutex, timespec], INT32)
        with f.when(~is_timed):
            f.call("pthread_cond_wait", [condition, mutex], INT32)
    pool.modify("sub", Pool.SLEEPERS, 1)
    f.call("pthread_mutex_unlock", [mutex], INT32)
