"""Emits what a waiting thread needs of the target's system: the time, its core, and sleep."""

from __future__ import annotations

from staticflow._engine.backends.cpu.threads.abi import PAUSE_NANOSECONDS, Thread
from staticflow._engine.backends.cpu.threads.words import Record
from staticflow._engine.graph import INT32, INT64
from staticflow._engine.llvm.builder import Function, Reg
from staticflow._engine.llvm.target import System

_SECOND, _MILLISECOND = 10**9, 10**6
_ARM_YIELD = 1


class _Posix:
    """The clocks are ids for `clock_gettime`."""

    _REALTIME = 0

    def __init__(self, clock: int, coarse_clock: int, core_function: str | None) -> None:
        self._clock, self._coarse_clock = clock, coarse_clock
        self.core_function = core_function

    def now(self, f: Function, is_coarse: bool) -> Reg:
        return self._read(f, self._coarse_clock if is_coarse else self._clock)

    def _read(self, f: Function, clock: int) -> Reg:
        timespec = f.stack("[2 x i64]").pointer_to(INT64)
        f.call("clock_gettime", [f.constant(clock, INT32), timespec.address], INT32)
        return timespec.load() * _SECOND + timespec.at(1).load()

    def lock(self, f: Function, mutex: Reg) -> None:
        f.call("pthread_mutex_lock", [mutex], INT32)

    def unlock(self, f: Function, mutex: Reg) -> None:
        f.call("pthread_mutex_unlock", [mutex], INT32)

    def wait(self, f: Function, condition: Reg, mutex: Reg, is_timed: Reg) -> None:
        with f.when(is_timed):
            until = self._read(f, self._REALTIME) + PAUSE_NANOSECONDS
            timespec = f.stack("[2 x i64]").pointer_to(INT64)
            timespec.store(until // _SECOND)
            timespec.at(1).store(until % _SECOND)
            f.call("pthread_cond_timedwait", [condition, mutex, timespec.address], INT32)
        with f.when(~is_timed):
            f.call("pthread_cond_wait", [condition, mutex], INT32)

    def signal(self, f: Function, condition: Reg) -> None:
        f.call("pthread_cond_signal", [condition], INT32)


class _Windows:
    _FOREVER = -1
    core_function = "GetCurrentProcessorNumber"

    def now(self, f: Function, is_coarse: bool) -> Reg:
        if is_coarse:
            return f.call("GetTickCount64", []) * _MILLISECOND
        ticks, rate = (self._ask(f, f"QueryPerformance{x}") for x in ("Counter", "Frequency"))
        return ticks // rate * _SECOND + ticks % rate * _SECOND // rate  # One product overflows.

    def _ask(self, f: Function, name: str) -> Reg:
        answer = f.stack("i64").pointer_to(INT64)
        f.call(name, [answer.address], INT32)
        return answer.load()

    def lock(self, f: Function, mutex: Reg) -> None:
        f.perform("AcquireSRWLockExclusive", mutex)

    def unlock(self, f: Function, mutex: Reg) -> None:
        f.perform("ReleaseSRWLockExclusive", mutex)

    def wait(self, f: Function, condition: Reg, mutex: Reg, is_timed: Reg) -> None:
        milliseconds = is_timed.select(PAUSE_NANOSECONDS // _MILLISECOND, self._FOREVER)
        arguments = [condition, mutex, milliseconds.cast(INT32), f.constant(0, INT32)]
        f.call("SleepConditionVariableSRW", arguments, INT32)

    def signal(self, f: Function, condition: Reg) -> None:
        f.perform("WakeConditionVariable", condition)


_CALLS: dict[System, _Posix | _Windows] = {
    System.LINUX: _Posix(1, 6, "sched_getcpu"),  # CLOCK_MONOTONIC and CLOCK_MONOTONIC_COARSE.
    System.MACOS: _Posix(8, 8, None),  # CLOCK_UPTIME_RAW; its CLOCK_MONOTONIC has microseconds.
    System.FREEBSD: _Posix(4, 12, None),  # CLOCK_MONOTONIC and CLOCK_MONOTONIC_FAST.
    System.WINDOWS: _Windows(),
}


def _calls(f: Function) -> _Posix | _Windows:
    return _CALLS[f.module.target.system]


def now(f: Function) -> Reg:
    """Return nanoseconds, on a clock that never goes back."""
    return _calls(f).now(f, is_coarse=False)


def coarse_now(f: Function) -> Reg:
    """Read another such clock, which is much quicker and may lag by some milliseconds."""
    return _calls(f).now(f, is_coarse=True)


def current_core(f: Function) -> Reg:
    """Return the number of the core that this thread is on, or -1 if the system does not say."""
    name = _calls(f).core_function
    return f.call(name, [], INT32).cast(INT64) if name else f.index(-1)


def relax(f: Function) -> None:
    """Tell the processor that this thread only spins."""
    if f.module.target.is_x86:
        f.perform("llvm.x86.sse2.pause")
    elif f.module.target.is_arm:
        f.perform("llvm.aarch64.hint", f.constant(_ARM_YIELD, INT32))


def park(f: Function, thread: Record, is_timed: Reg) -> None:
    """Sleep if the thread still counts as ASLEEP. It may return early."""
    calls, mutex = _calls(f), thread.part(Thread.MUTEX).pointer
    calls.lock(f, mutex)
    with f.when(thread.acquire(Thread.ASLEEP).differs(0)):
        calls.wait(f, thread.part(Thread.CONDITION).pointer, mutex, is_timed)
    calls.unlock(f, mutex)


def unpark(f: Function, thread: Record) -> None:
    calls, mutex = _calls(f), thread.part(Thread.MUTEX).pointer
    calls.lock(f, mutex)
    calls.unlock(f, mutex)
    calls.signal(f, thread.part(Thread.CONDITION).pointer)
