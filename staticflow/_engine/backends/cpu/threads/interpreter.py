"""Emits the native code that plays tapes."""

from __future__ import annotations

from staticflow._engine.backends.cpu.threads import sharing, waiting
from staticflow._engine.backends.cpu.threads.abi import (
    ABORTED_BIT,
    PAUSE_NANOSECONDS,
    Binding,
    CallRecord,
    CursorRecord,
    EventRecord,
    Instruction,
    Job,
    JumpRecord,
    LoopRecord,
    Op,
    PassRecord,
    Pool,
    SetCursorsRecord,
    Status,
    Thread,
)
from staticflow._engine.backends.cpu.threads.system import coarse_now, now
from staticflow._engine.backends.cpu.threads.waiting import Manner, advance, is_aborted, is_overdue
from staticflow._engine.backends.cpu.threads.words import (
    PARAMETERS,
    Record,
    ThreadSet,
    call,
    thread_at,
)
from staticflow._engine.graph import BOOL, INT64
from staticflow._engine.llvm.builder import ADDRESS, Function, Module, Reg, Variable
from staticflow._engine.llvm.jit import IRModule
from staticflow._engine.llvm.target import Target


def emit_interpreter(target: Target) -> IRModule:
    module, parameters = Module(target), [INT64] * PARAMETERS
    for emit in (
        *(waiting.settle, waiting.doze, waiting.wake, waiting.nudge, waiting.abort_run),
        *(sharing.fail, _exchange),
        *(sharing.execute, sharing.run_chunks, sharing.take_chunks, sharing.claim, sharing.recruit),
        *(_launch, _announce, _play, _serve, _start, _resume, _stop, waiting.await_word),
    ):
        emit(module.function(emit.__name__.lstrip("_"), *parameters))
    return IRModule(str(module))


def _regions(thread: Record) -> Record:
    return thread.follow(Thread.POOL).follow(Pool.JOB).follow(Job.REGIONS)


def _address(thread: Record, regions: Record, bindings: Record, pair: Record) -> Reg:
    """Resolve a binding's number and an offset from it."""
    binding = bindings.part(pair[0] * Binding.WORDS)
    start = binding[Binding.OFFSET] + binding[Binding.STRIDE] * thread[Thread.UPDATE]
    copy = Variable(thread[Thread.MICRO_BATCH])
    with start.function.when(copy.get() >= binding[Binding.COPIES]):  # Dividing is slow.
        copy.set(copy.get() % binding[Binding.COPIES])
    return regions[binding[Binding.REGION]] + start + copy.get() * binding[Binding.PITCH] + pair[1]


def _set_cursors(f: Function, thread: Record, aim: Record, bindings: Record) -> None:
    regions = _regions(thread)
    with f.loop(0, aim[SetCursorsRecord.COUNT]) as i:
        cursor = aim.part(i * CursorRecord.WORDS + SetCursorsRecord.CURSORS)
        region = bindings.part(cursor[CursorRecord.BINDING] * Binding.WORDS)[Binding.REGION]
        regions[region] = _address(thread, regions, bindings, cursor.part(CursorRecord.START))
        with f.when(cursor[CursorRecord.STRIDE].differs(0)):
            index = Record(_address(thread, regions, bindings, aim.part(SetCursorsRecord.INDEX)))[0]
            regions[region] = regions[region] + index * cursor[CursorRecord.STRIDE]


def _distance(thread: Record, jump: Record, bindings: Record) -> Reg:
    flag = _address(thread, _regions(thread), bindings, jump.part(JumpRecord.FLAG))
    is_taken = flag.pointer_to(BOOL).load().cast(INT64).equals(jump[JumpRecord.WHEN])
    return is_taken.select(jump[JumpRecord.DISTANCE], 0)


def _launch(f: Function) -> None:
    """launch(thread, record, bindings): make a kernel call."""
    thread, record, bindings = map(Record, f.parameters[:3])
    regions = _regions(thread)
    with f.loop(0, record[CallRecord.COUNT]) as i:
        argument = record.part(i * 2 + CallRecord.ARGUMENTS)
        thread[i + Thread.ARGUMENTS] = _address(thread, regions, bindings, argument)
    thread[Thread.KERNEL] = record[CallRecord.KERNEL]
    thread[Thread.CHUNKS] = record[CallRecord.CHUNKS]
    thread[Thread.LAUNCH] = thread[Thread.LAUNCH] + thread.follow(Thread.POOL)[Pool.THREADS]
    call(f, "run_chunks", thread)
    background = thread.follow(Thread.POOL).follow(Pool.JOB).follow(Job.BACKGROUND)
    with f.when(background.address.differs(0)):
        f.call(background[0].reinterpret(ADDRESS), [background.address, 0, 0, 0])


def _exchange(f: Function) -> None:
    """exchange(thread, record): return a Status. Between polls it takes chunks from others."""
    thread, record = Record(f.parameters[0]), Record(f.parameters[1])
    pool = thread.follow(Thread.POOL)
    with f.forever():
        with f.when(is_aborted(pool)):
            f.finish(Status.ABORTED)
        offering = ThreadSet(pool.part(Pool.OFFERING))
        owner = offering.next_from(thread[Thread.NUMBER], pool[Pool.SHARERS])
        arguments = [
            record.address,
            thread[Thread.MICRO_BATCH],
            (owner < 0).cast(INT64),
            f.index(0),
        ]
        status = f.call(record[0].reinterpret(ADDRESS), arguments)
        with f.when(status.equals(Status.ABORTED)):
            call(f, "fail", thread, status)
        with f.when(status.differs(Status.PAUSED)):
            f.finish(status)
        with f.when(owner >= 0):  # Any word has reached 0, so it takes a single chunk.
            call(f, "take_chunks", thread, thread_at(pool, owner), pool.part(Pool.GATE), 0)
        with f.when(thread[Thread.DEADLINE].differs(0)), f.when(is_overdue(f, thread)):
            f.finish(Status.PAUSED)


def _announce(f: Function) -> None:
    """announce(pool, event, times): signal an event. The last of its quorum makes it happen.

    Commits and the abort share a word, so either all workers pass a commit or none does.
    """
    pool, event, times = map(Record, f.parameters[:3])
    with f.when(event[EventRecord.QUORUM] > 1):
        signals = event.modify("add", EventRecord.SIGNALS, 1) + 1
        with f.when((signals % event[EventRecord.QUORUM]).differs(0)):
            f.finish()
    before = times.acquire(0) & ABORTED_BIT - 1
    with f.when(times.swap_if(0, before, before + 1)), f.loop(0, event[EventRecord.COUNT]) as i:
        call(f, "nudge", thread_at(pool, event[i + EventRecord.WAITERS]), times, before + 1)


def _times(pool: Record, event: Record, op: Reg) -> Reg:
    """Return the address of the word that counts how often the event has happened."""
    is_commit = op.equals(Op.COMMIT) | op.equals(Op.AWAIT_COMMIT)
    return is_commit.select(pool.part(Pool.GATE).address, event.part(EventRecord.TIMES).address)


def _loop_step(f: Function, thread: Record, op: Reg, first: Reg, loop: Record) -> Reg:
    """Follow the timetable, and return how many instructions that skips."""
    skipped, beat = Variable(f.index(0)), thread[Thread.BEAT]
    with f.when(op.equals(Op.PASS)):
        start = beat - Record(first)[PassRecord.DELAY]
        span, group = loop[LoopRecord.SPAN], loop[LoopRecord.GROUP]
        micro_batch = start // span * group + start % span
        skipped.set(Record(first)[PassRecord.INSTRUCTIONS])
        exists = (start >= 0) & (micro_batch < loop[LoopRecord.MICRO_BATCHES])
        with f.when(exists & (start % span < group)):
            thread[Thread.MICRO_BATCH] = loop[LoopRecord.MICRO_BATCH] = micro_batch
            skipped.set(0)
    with f.when(op.equals(Op.IF_LAST)):
        skipped.set((thread[Thread.MICRO_BATCH] + 1 < loop[LoopRecord.MICRO_BATCHES]).cast(INT64))
    with f.when(op.equals(Op.NEXT_BEAT)):
        goes_on = beat + 1 < loop[LoopRecord.BEATS]
        thread[Thread.BEAT] = goes_on.select(beat + 1, 0)
        thread[Thread.MICRO_BATCH] = loop[LoopRecord.MICRO_BATCH] = 0
        skipped.set(goes_on.select(-1 - first, 0))
    return skipped.get()


def _play(f: Function) -> None:
    """play(thread): go on with the thread's tape, and return a Status."""
    thread = Record(f.parameters[0])
    pool = thread.follow(Thread.POOL)
    job = pool.follow(Pool.JOB)
    tape, clock = job.follow(thread[Thread.NUMBER] + Job.TAPES), Variable(f.index(0))
    with f.when(job[Job.IS_OBSERVED].differs(0)):
        clock.set(now(f))
    with f.forever() as (again, _):
        at, update = thread[Thread.INSTRUCTION], thread[Thread.UPDATE]
        instruction = tape.part(at * Instruction.WORDS)
        op, first, second = (instruction[field] for field in list(Instruction)[:3])
        status, following = Variable(f.index(Status.DONE)), Variable(at + 1)
        with f.when(op >= Op.PASS):
            thread[Thread.INSTRUCTION] = at + 1 + _loop_step(f, thread, op, first, Record(second))
            f.jump(again)
        with f.when((op.equals(Op.CALL) | op.equals(Op.JUMP)) & is_aborted(pool)):
            f.finish(Status.ABORTED)
        with f.when(op <= Op.WRITE):
            call(f, "launch", thread, first, second)
        with f.when(op.equals(Op.JUMP) | op.equals(Op.SKIP)):
            following.set(at + 1 + _distance(thread, Record(first), Record(second)))
        with f.when(op.equals(Op.SET_CURSORS)):
            _set_cursors(f, thread, Record(first), Record(second))
        with f.when(op.equals(Op.WAIT) | op.equals(Op.AWAIT_COMMIT)):
            turn = update * Record(first)[EventRecord.PER_UPDATE] + thread[Thread.MICRO_BATCH]
            times, manner = _times(pool, Record(first), op), Manner.HELPS | Manner.ABORTABLE
            status.set(call(f, "await_word", thread, times, turn + 1 - second, manner))
        with f.when(op.equals(Op.SIGNAL) | op.equals(Op.COMMIT)):
            call(f, "announce", pool, first, _times(pool, Record(first), op))
        with f.when(op.equals(Op.EXCHANGE)):
            status.set(call(f, "exchange", thread, first))
        with f.when(op.equals(Op.REPEAT)):
            with f.when(update + 1 >= job[Job.UPDATES]):
                f.finish(Status.DONE)
            thread[Thread.INSTRUCTION], thread[Thread.UPDATE] = 0, update + 1
            f.jump(again)

        with f.when(job[Job.IS_OBSERVED].differs(0)):
            moment = now(f)
            _note_visit(instruction, thread[Thread.MICRO_BATCH], clock.get(), moment)
            clock.set(moment)
        with f.when(status.get().differs(Status.DONE)):
            f.finish(status.get())
        thread[Thread.INSTRUCTION] = following.get()
        with f.when(thread[Thread.DEADLINE].differs(0)), f.when(is_overdue(f, thread)):
            f.finish(Status.PAUSED)


def _note_visit(instruction: Record, micro_batch: Reg, start: Reg, end: Reg) -> None:
    instruction[Instruction.NANOSECONDS] = instruction[Instruction.NANOSECONDS] + end - start
    instruction[Instruction.VISITS] = instruction[Instruction.VISITS] + 1
    clocks = instruction.follow(Instruction.CLOCKS).part(micro_batch * 2)
    clocks[0], clocks[1] = start, end


def _serve(f: Function) -> None:
    """serve(thread): the whole life of every thread but the caller's."""
    thread = Record(f.parameters[0])
    pool = thread.follow(Thread.POOL)
    with f.loop(1, 1 << 61) as ticket:
        call(f, "await_word", thread, thread.part(Thread.TICKET), ticket, Manner.HELPS)
        call(f, "play", thread)
        advance(f, pool.part(Pool.FINISHED), 1, thread_at(pool, 0))


def _start(f: Function) -> None:
    """start(pool, job): begin a run, and return a Status."""
    pool, job = Record(f.parameters[0]), Record(f.parameters[1])
    workers, events = job[Job.WORKERS], job.follow(Job.EVENTS)
    pool[Pool.RUNNING], pool[Pool.JOB] = 1, job.address
    pool[Pool.SHARERS] = pool[Pool.HAS_SPARE_CORES] * workers
    for field in (Pool.GATE, Pool.FINISHED, Pool.FAULT_STATUS):
        pool.release(field, 0)
    with f.loop(0, events[0]) as i:
        event = events.follow(i + 1)
        event[EventRecord.TIMES] = event[EventRecord.SIGNALS] = 0
    with f.when(pool[Pool.THREADS] > 1):
        call(f, "settle", thread_at(pool, 0))
    with f.loop(0, workers) as number:
        thread = thread_at(pool, number)
        for word in (Thread.INSTRUCTION, Thread.UPDATE, Thread.BEAT, Thread.MICRO_BATCH):
            thread[word] = 0
        with f.when(f.index(number) > 0):
            advance(f, thread.part(Thread.TICKET), 1, thread)
    f.finish(call(f, "resume", pool, PAUSE_NANOSECONDS))


def _resume(f: Function) -> None:
    """resume(pool, nanoseconds): play the caller's tape for so long, or if 0 to the end."""
    pool, patience = Record(f.parameters[0]), f.parameters[1]
    thread, job = thread_at(pool, 0), pool.follow(Pool.JOB)
    finished, others = pool.part(Pool.FINISHED), job[Job.WORKERS] - 1
    thread[Thread.DEADLINE] = patience.equals(0).select(0, coarse_now(f) + patience)
    with f.when(call(f, "play", thread).equals(Status.PAUSED)):
        f.finish(Status.PAUSED)
    with f.when(
        call(f, "await_word", thread, finished, others, Manner.HELPS).equals(Status.PAUSED)
    ):
        f.finish(Status.PAUSED)
    job[Job.COMMITTED] = pool[Pool.GATE] & ABORTED_BIT - 1
    pool[Pool.RUNNING] = 0
    f.finish(is_aborted(pool).select(Status.ABORTED, Status.DONE))


def _stop(f: Function) -> None:
    """stop(pool): abort the run if there is one, and wait until every worker has left it."""
    pool = Record(f.parameters[0])
    with f.when(pool[Pool.RUNNING].differs(0)):
        call(f, "abort_run", pool)
        call(f, "resume", pool, 0)
