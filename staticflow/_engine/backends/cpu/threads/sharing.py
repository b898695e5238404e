"""Emits how the chunks of a kernel call are shared among idle threads.

Chunks are claimed, never assigned, so a thread that the system has put aside holds up nothing but
the chunk in its hands. A call costs no more than its chunks do, however many threads there are.
"""

from __future__ import annotations

from staticflow._engine.backends.cpu.convention import CULPRIT_WORD, MEMO_WORD
from staticflow._engine.backends.cpu.threads.abi import LINE, MAX_LANES, Job, Pool, Thread
from staticflow._engine.backends.cpu.threads.waiting import advance, has_reached
from staticflow._engine.backends.cpu.threads.words import (
    Record,
    ThreadSet,
    bit,
    call,
    count_bits,
    next_bit,
    thread_at,
)
from staticflow._engine.llvm.builder import ADDRESS, Function, Index, Variable

_HALF = 32
_RECRUITS = 2
"""Each thread that joins a call wakes so many more, so waking spreads as a tree, while it pays."""


def _lane(owner: Record, number: Index) -> Record:
    return owner.part(number * LINE + Thread.LANES)


def execute(f: Function) -> None:
    """execute(thread, owner, chunk): run one chunk of the owner's current kernel call."""
    thread, owner, chunk = Record(f.parameters[0]), Record(f.parameters[1]), f.parameters[2]
    pool = thread.follow(Thread.POOL)
    job = pool.follow(Pool.JOB)
    scratch = Record(job[Job.SCRATCH] + thread[Thread.NUMBER] * job[Job.SCRATCH_PITCH])
    with f.when(thread[Thread.LAST_LAUNCH].differs(owner[Thread.LAUNCH])):
        thread[Thread.LAST_LAUNCH] = owner[Thread.LAUNCH]
        scratch[MEMO_WORD] = -1
    arguments = [owner.part(Thread.ARGUMENTS).pointer, chunk, scratch.pointer]
    status = f.call(owner[Thread.KERNEL].reinterpret(ADDRESS), arguments)
    with f.when(status.differs(0)):
        call(f, "fail", owner, status, scratch[CULPRIT_WORD])


def fail(f: Function) -> None:
    """fail(owner, status, culprit): abort the run, and note where if this is its first fault."""
    owner, status, culprit = Record(f.parameters[0]), *f.parameters[1:3]
    pool = owner.follow(Thread.POOL)
    with f.when(pool.swap_if(Pool.FAULT_STATUS, 0, status)):
        pool[Pool.FAULT_WORKER] = owner[Thread.NUMBER]
        pool[Pool.FAULT_INSTRUCTION] = owner[Thread.INSTRUCTION]
        pool[Pool.FAULT_UPDATE] = owner[Thread.UPDATE]
        pool[Pool.FAULT_MICRO_BATCH] = owner[Thread.MICRO_BATCH]
        pool[Pool.FAULT_CULPRIT] = culprit
        call(f, "abort_run", pool)


def run_chunks(f: Function) -> None:
    """run_chunks(thread): run all the chunks of its current call, with whoever is idle."""
    thread = Record(f.parameters[0])
    pool, chunks = thread.follow(Thread.POOL), thread[Thread.CHUNKS]
    with f.when((chunks <= 1) | pool[Pool.SHARERS].equals(0)):
        with f.loop(0, chunks) as chunk:
            call(f, "execute", thread, thread, chunk)
        f.finish()

    lanes = chunks.at_most(pool[Pool.THREADS]).at_most(MAX_LANES)
    thread[Thread.CHUNKS_DONE] = 0
    thread.release(Thread.LANE_COUNT, lanes)
    thread.release(Thread.OPEN_LANES, bit(lanes - 1) * 2 - 1)
    with f.loop(0, lanes) as number:
        first, end = ((chunks * (number + i) + lanes - 1) // lanes for i in (0, 1))
        _lane(thread, number).release(0, first | end << _HALF)
    offering, done = ThreadSet(pool.part(Pool.OFFERING)), thread.part(Thread.CHUNKS_DONE)
    offering.add(thread[Thread.NUMBER])
    with f.when(call(f, "take_chunks", thread, thread, done, chunks).equals(0)):
        offering.remove(thread[Thread.NUMBER])  # They may all have gone before the offer was made.
    call(f, "await_word", thread, done, chunks, 0)


def take_chunks(f: Function) -> None:
    """take_chunks(thread, owner, word, goal): run the owner's chunks, and return how many.

    It stops when none is left, or when the word has reached the goal.
    """
    thread, owner, word = map(Record, f.parameters[:3])
    done = Variable(f.index(0))
    with f.forever() as (_, stop):
        chunk = call(f, "claim", thread, owner)
        with f.when(chunk < 0):
            f.jump(stop)
        with f.when(done.get().equals(0)):
            call(f, "recruit", thread.follow(Thread.POOL), owner)
        call(f, "execute", thread, owner, chunk)
        done.set(done.get() + 1)
        with f.when(has_reached(word, f.parameters[3])):
            f.jump(stop)
    with f.when(done.get() > 0):
        advance(f, owner.part(Thread.CHUNKS_DONE), done.get(), owner)
    f.finish(done.get())


def claim(f: Function) -> None:
    """claim(thread, owner): return a chunk of the owner's, or -1 if none is left.

    A thread works up through its own lane, where its cache is warm, then down through the others.
    """
    thread, owner = Record(f.parameters[0]), Record(f.parameters[1])
    own, untried = thread[Thread.NUMBER], Variable(owner.acquire(Thread.OPEN_LANES))
    with f.forever() as (_, none_left):
        with f.when(untried.get().equals(0)):
            f.jump(none_left)
        number = next_bit(untried.get(), own % owner.acquire(Thread.LANE_COUNT))
        untried.set(untried.get() ^ bit(number))
        lane, is_own = _lane(owner, number), number.equals(own)
        with f.forever() as (_, empty):
            word = lane.acquire(0)
            first, end = word & (1 << _HALF) - 1, word >> _HALF
            with f.when(first >= end):
                f.jump(empty)
            with f.when(lane.swap_if(0, word, word + is_own.select(1, -1 << _HALF))):
                with f.when((first + 1).equals(end)):
                    were_open = owner.modify("xor", Thread.OPEN_LANES, bit(number))
                    with f.when(were_open.equals(bit(number))):
                        offering = thread.follow(Thread.POOL).part(Pool.OFFERING)
                        ThreadSet(offering).remove(owner[Thread.NUMBER])
                f.finish(is_own.select(first, end - 1))
    f.finish(-1)


def recruit(f: Function) -> None:
    """recruit(pool, owner): wake helpers, if chunks are left and too few threads are awake."""
    pool, owner = Record(f.parameters[0]), Record(f.parameters[1])
    resting, threads = ThreadSet(pool.part(Pool.RESTING)), pool[Pool.THREADS]
    asleep = resting.count(threads)
    missing = owner[Thread.CHUNKS] * pool[Pool.SHARERS] - (threads - asleep)
    wanted = count_bits(owner.acquire(Thread.OPEN_LANES)).at_most(_RECRUITS)
    with f.loop(0, wanted.at_most(missing).at_most(asleep)):
        number = resting.next_from(f.index(0), threads)
        with f.when(number >= 0), f.when(resting.remove(number)):
            call(f, "wake", thread_at(pool, number))
