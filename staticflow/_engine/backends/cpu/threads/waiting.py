"""Emits how a thread waits for a word to reach a goal, and how it alone is woken for that.

A sleeper first says what it waits for and then looks once more. A waker first changes the word and
then looks for the sleeper. Both steps are sequentially consistent, so no wake-up is lost.
"""

from __future__ import annotations

from enum import IntFlag
from typing import NamedTuple

from staticflow._engine.backends.cpu.threads.abi import (
    ABORTED_BIT,
    LINE,
    MAX_THREADS,
    Job,
    Pool,
    Status,
    Thread,
)
from staticflow._engine.backends.cpu.threads.system import (
    coarse_now,
    current_core,
    now,
    park,
    relax,
    unpark,
)
from staticflow._engine.backends.cpu.threads.words import Record, ThreadSet, call, thread_at
from staticflow._engine.llvm.builder import Function, Reg, Variable

_LOOKS_BETWEEN_CLOCKS = 32


class Manner(IntFlag):
    HELPS = 1
    """It takes chunks from other threads meanwhile. The caller also pauses at its deadline."""
    ABORTABLE = 2


def is_aborted(pool: Record) -> Reg:
    return pool.acquire(Pool.GATE) >= ABORTED_BIT


def is_overdue(f: Function, thread: Record) -> Reg:
    return coarse_now(f) > thread[Thread.DEADLINE]


def has_reached(word: Record, goal: Reg) -> Reg:
    return word.acquire(0) & ABORTED_BIT - 1 >= goal


class _Waiter(NamedTuple):
    thread: Record
    word: Record
    goal: Reg
    manner: Reg

    @staticmethod
    def of(f: Function) -> _Waiter:
        return _Waiter(Record(f.parameters[0]), Record(f.parameters[1]), *f.parameters[2:])

    def does(self, manner: Manner) -> Reg:
        return (self.manner & manner).differs(0)

    @property
    def is_timed(self) -> Reg:
        return self.does(Manner.HELPS) & self.thread[Thread.DEADLINE].differs(0)

    def owner_to_help(self) -> Reg:
        """Return the number of a thread that has chunks to take, or -1."""
        pool = self.thread.follow(Thread.POOL)
        sharers = self.does(Manner.HELPS).select(pool[Pool.SHARERS], 0)
        return ThreadSet(pool.part(Pool.OFFERING)).next_from(self.thread[Thread.NUMBER], sharers)


def await_word(f: Function) -> None:
    """await_word(thread, word, goal, manner): return a Status once the word reaches the goal."""
    thread, word, goal, _ = waiter = _Waiter.of(f)
    pool, give_up = thread.follow(Thread.POOL), Variable(f.index(0))
    with f.when(has_reached(word, goal)):
        f.finish(Status.DONE)
    with f.forever() as (again, _):
        with f.when(waiter.is_timed), f.when(is_overdue(f, thread)):
            f.finish(Status.PAUSED)
        with f.loop(0, _LOOKS_BETWEEN_CLOCKS):
            aborted = is_aborted(pool)
            with f.when(has_reached(word, goal)):
                f.finish(Status.DONE)
            with f.when(aborted & waiter.does(Manner.ABORTABLE)):
                f.finish(Status.ABORTED)
            owner = waiter.owner_to_help()
            with f.when(owner >= 0):
                done = call(f, "take_chunks", thread, thread_at(pool, owner), word, goal)
                with f.when(done > 0):
                    give_up.set(0)
                    f.jump(again)
            relax(f)
        moment, has_company = now(f), call(f, "settle", thread) > 1
        with f.when(give_up.get().equals(0)):
            give_up.set(moment + pool[Pool.SPIN_NANOSECONDS])
        # Spinning would only keep the other thread on this core from its work.
        with f.when((moment < give_up.get()) & ~has_company):
            thread[Thread.SPINS] = thread[Thread.SPINS] + 1
            f.jump(again)
        call(f, "doze", *waiter)
        give_up.set(0)


def _awake_on(pool: Record, core: Reg) -> Record:
    return pool.part(core * LINE + Pool.AWAKE)


def settle(f: Function) -> None:
    """settle(thread): note which core it is on, and count the pool's threads awake there."""
    thread = Record(f.parameters[0])
    pool, core = thread.follow(Thread.POOL), current_core(f)
    core = (core < 0).select(thread[Thread.NUMBER], core % MAX_THREADS)
    with f.when(core.differs(thread[Thread.CORE])):
        _awake_on(pool, thread[Thread.CORE]).modify("sub", 0, 1)
        _awake_on(pool, core).modify("add", 0, 1)
        thread[Thread.CORE] = core
    f.finish(_awake_on(pool, core).acquire(0))


def doze(f: Function) -> None:
    """doze(thread, word, goal, manner): sleep until woken. It may return early."""
    thread, word, goal, _ = waiter = _Waiter.of(f)
    pool = thread.follow(Thread.POOL)
    resting = ThreadSet(pool.part(Pool.RESTING))
    is_on_call = waiter.does(Manner.HELPS) & pool[Pool.HAS_SPARE_CORES].differs(0)
    thread[Thread.AWAITED], thread[Thread.GOAL] = word.address, goal
    _awake_on(pool, thread[Thread.CORE]).modify("sub", 0, 1)
    thread.modify("xchg", Thread.ASLEEP, thread[Thread.CORE] + 1)
    with f.when(is_on_call):
        resting.add(thread[Thread.NUMBER])
    is_over = has_reached(word, goal) | (is_aborted(pool) & waiter.does(Manner.ABORTABLE))
    with f.when(~is_over & (waiter.owner_to_help() < 0)):
        park(f, thread, waiter.is_timed)
    with f.when(is_on_call):
        resting.remove(thread[Thread.NUMBER])
    _count_as_awake(f, thread)
    call(f, "settle", thread)


def _count_as_awake(f: Function, thread: Record) -> Reg:
    """Return whether it was asleep."""
    asleep = thread.modify("xchg", Thread.ASLEEP, 0)
    with f.when(asleep.differs(0)):
        _awake_on(thread.follow(Thread.POOL), asleep - 1).modify("add", 0, 1)
    return asleep.differs(0)


def wake(f: Function) -> None:
    """wake(thread): it costs a system call only if the thread is asleep."""
    thread = Record(f.parameters[0])
    with f.when(_count_as_awake(f, thread)):
        unpark(f, thread)


def nudge(f: Function) -> None:
    """nudge(thread, word, value): wake the thread if this new value is what it waits for."""
    thread, word, value = Record(f.parameters[0]), *f.parameters[1:3]
    with f.when(thread.acquire(Thread.ASLEEP).differs(0)):
        is_awaited = thread.acquire(Thread.AWAITED).equals(word)
        with f.when(is_awaited & (thread.acquire(Thread.GOAL) <= value)):
            call(f, "wake", thread)


def advance(f: Function, word: Record, amount: Reg | int, waiter: Record) -> None:
    """Add to a word that only one thread waits for."""
    call(f, "nudge", waiter, word, word.modify("add", 0, amount) + amount)


def abort_run(f: Function) -> None:
    """abort_run(pool): make every worker leave its tape."""
    pool = Record(f.parameters[0])
    pool.modify("or", Pool.GATE, ABORTED_BIT)
    with f.loop(0, pool.follow(Pool.JOB)[Job.WORKERS]) as number:
        call(f, "wake", thread_at(pool, number))
