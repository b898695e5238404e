"""Emits what a waiting thread needs of the system: the time, its core, and sleep."""

from __future__ import annotations

import time

from staticflow._engine.backends.cpu.threads.abi import PAUSE_NANOSECONDS, Thread
from staticflow._engine.backends.cpu.threads.system import core_function
from staticflow._engine.backends.cpu.threads.words import Record
from staticflow._engine.graph import INT32, INT64
from staticflow._engine.llvm.builder import Function, Reg
from staticflow._engine.llvm.target import Target

_SECOND = 10**9


def now(f: Function, clock: int = time.CLOCK_MONOTONIC) -> Reg:
    timespec = f.stack("[2 x i64]").pointer_to(INT64)
    f.call("clock_gettime", [f.constant(clock, INT32), timespec.address], INT32)
    return timespec.load() * _SECOND + timespec.at(1).load()


def current_core(f: Function) -> Reg:
    """Return the number of the core that this thread is on, or -1 if the system does not say."""
    name = core_function()
    return f.call(name, [], INT32).cast(INT64) if name else f.index(-1)


def relax(f: Function, target: Target) -> None:
    if target.is_x86:
        f.perform("llvm.x86.sse2.pause")


def park(f: Function, thread: Record, is_timed: Reg) -> None:
    """Sleep if the thread still counts as ASLEEP. It may return early."""
    mutex, condition = thread.part(Thread.MUTEX).pointer, thread.part(Thread.CONDITION).pointer
    f.call("pthread_mutex_lock", [mutex], INT32)
    with f.when(thread.acquire(Thread.ASLEEP).differs(0)):
        with f.when(is_timed):
            until, timespec = now(f, time.CLOCK_REALTIME) + PAUSE_NANOSECONDS, f.stack("[2 x i64]")
            timespec.pointer_to(INT64).store(until // _SECOND)
            timespec.pointer_to(INT64).at(1).store(until % _SECOND)
            f.call("pthread_cond_timedwait", [condition, mutex, timespec], INT32)
        with f.when(~is_timed):
            f.call("pthread_cond_wait", [condition, mutex], INT32)
    f.call("pthread_mutex_unlock", [mutex], INT32)


def unpark(f: Function, thread: Record) -> None:
    mutex = thread.part(Thread.MUTEX).pointer
    f.call("pthread_mutex_lock", [mutex], INT32)
    f.call("pthread_mutex_unlock", [mutex], INT32)
    f.call("pthread_cond_signal", [thread.part(Thread.CONDITION).pointer], INT32)
