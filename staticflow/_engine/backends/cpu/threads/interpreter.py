"""Emits the native code that plays tapes, and shares each kernel's chunks among idle threads.

A thread that has to wait takes chunks from those that do not. Tasks are claimed, never assigned, so
a thread that the system has put aside holds up nothing but the chunk in its hands.
"""

from __future__ import annotations

from staticflow._engine.backends.cpu.convention import CULPRIT_WORD, MEMO_WORD
from staticflow._engine.backends.cpu.threads.abi import (
    ABORTED_BIT,
    PAUSE_NANOSECONDS,
    Binding,
    CallRecord,
    CursorRecord,
    Instruction,
    Job,
    JumpRecord,
    Op,
    Pool,
    SetCursorsRecord,
    Status,
    Thread,
)
from staticflow._engine.backends.cpu.threads.atomics import Record, await_change, notify, now
from staticflow._engine.graph import BOOL, INT64
from staticflow._engine.llvm.builder import ADDRESS, Function, Module, Reg, Variable
from staticflow._engine.llvm.jit import IRModule
from staticflow._engine.llvm.target import Target

_HELPS, _ABORTABLE = 1, 2
_HALF = 32


def emit_interpreter(target: Target) -> IRModule:
    module = Module()
    for emit in (_notify, _execute, _claim, _launch, _play, _serve, _start, _resume, _stop):
        emit(module.function(emit.__name__.lstrip("_"), *[INT64] * 4))
    _wait(module.function("await", *[INT64] * 4), target)
    return IRModule(str(module))


def _call(f: Function, name: str, *arguments: Record | Reg | int) -> Reg:
    words = [x.address if isinstance(x, Record) else x for x in arguments]
    return f.call(name, words + [0] * (4 - len(words)))


def _thread(pool: Record, number: Reg | int) -> Record:
    return pool.part(pool[Pool.THREAD_WORDS] * number + Pool.FIRST_THREAD)


def _lane(owner: Record, number: Reg | int) -> Record:
    return owner.part(number * 8 + Thread.LANES)


def _is_aborted(pool: Record) -> Reg:
    return pool.acquire(Pool.GATE) >= ABORTED_BIT


def _abort(f: Function, pool: Record) -> None:
    pool.modify("or", Pool.GATE, ABORTED_BIT)
    _call(f, "notify", pool)


def _notify(f: Function) -> None:
    notify(f, Record(f.parameters[0]))


def _execute(f: Function) -> None:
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
    with f.when(status.differs(0)), f.when(pool.swap_if(Pool.FAULT_STATUS, 0, status)):
        pool[Pool.FAULT_WORKER] = owner[Thread.NUMBER]
        pool[Pool.FAULT_INSTRUCTION] = owner[Thread.INSTRUCTION]
        pool[Pool.FAULT_UPDATE] = owner[Thread.UPDATE]
        pool[Pool.FAULT_CULPRIT] = scratch[CULPRIT_WORD]
        _abort(f, pool)


def _claim(f: Function) -> None:
    """claim(thread, owner): return a chunk of the owner's, or -1 if none is left.

    A thread works up through its own lane, where its cache is warm, then down through the others.
    """
    thread, owner = Record(f.parameters[0]), Record(f.parameters[1])
    count, own = thread.follow(Thread.POOL)[Pool.THREADS], thread[Thread.NUMBER]
    with f.loop(0, count) as distance:
        number = own + distance
        lane = _lane(owner, (number >= count).select(number - count, number))
        with f.forever() as (_, empty):
            word = lane.acquire(0)
            first, end = word & (1 << _HALF) - 1, word >> _HALF
            with f.when(first >= end):
                f.jump(empty)
            is_own = number.equals(own)
            with f.when(lane.swap_if(0, word, word + is_own.select(1, -1 << _HALF))):
                f.finish(is_own.select(first, end - 1))
    f.finish(-1)


def _wait(f: Function, target: Target) -> None:
    """await(thread, word, goal, manner): return a Status once the word has reached the goal."""
    thread, word, goal, manner = Record(f.parameters[0]), Record(f.parameters[1]), *f.parameters[2:]
    pool, helps = thread.follow(Thread.POOL), (manner & _HELPS).differs(0)
    with f.forever() as (again, _):
        seen, aborted = pool.acquire(Pool.EPOCH), _is_aborted(pool)
        with f.when(word.acquire(0) & ABORTED_BIT - 1 >= goal):
            f.finish(Status.DONE)
        with f.when(aborted & (manner & _ABORTABLE).differs(0)):
            f.finish(Status.ABORTED)
        is_timed = helps & thread[Thread.DEADLINE].differs(0)
        with f.when(is_timed), f.when(now(f) > thread[Thread.DEADLINE]):
            f.finish(Status.PAUSED)
        with f.when(helps), f.loop(0, pool[Pool.SHARERS]) as number:
            owner = _thread(pool, number)
            chunk = _call(f, "claim", thread, owner)
            with f.when(chunk >= 0):
                _call(f, "execute", thread, owner, chunk)
                chunks = owner[Thread.CHUNKS]
                with f.when((owner.modify("add", Thread.CHUNKS_DONE, 1) + 1).equals(chunks)):
                    _call(f, "notify", pool)
                f.jump(again)
        await_change(f, pool, seen, is_timed, target)


def _regions(thread: Record) -> Record:
    return thread.follow(Thread.POOL).follow(Pool.JOB).follow(Job.REGIONS)


def _address(thread: Record, regions: Record, bindings: Record, pair: Record) -> Reg:
    """Resolve a binding's number and an offset from it."""
    binding = bindings.part(pair[0] * Binding.WORDS)
    start = binding[Binding.OFFSET] + binding[Binding.STRIDE] * thread[Thread.UPDATE]
    return regions[binding[Binding.REGION]] + start + pair[1]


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
    """launch(thread, call, bindings): run all the chunks of a kernel call."""
    thread, call, bindings = map(Record, f.parameters[:3])
    pool = thread.follow(Thread.POOL)
    regions, count = _regions(thread), pool[Pool.THREADS]
    with f.loop(0, call[CallRecord.COUNT]) as i:
        argument = call.part(i * 2 + CallRecord.ARGUMENTS)
        thread[i + Thread.ARGUMENTS] = _address(thread, regions, bindings, argument)
    chunks = call[CallRecord.CHUNKS]
    thread[Thread.KERNEL], thread[Thread.CHUNKS] = call[CallRecord.KERNEL], chunks
    thread[Thread.LAUNCH] = thread[Thread.LAUNCH] + count
    with f.when(chunks.equals(1) | pool[Pool.SHARERS].equals(0)):
        with f.loop(0, chunks) as chunk:
            _call(f, "execute", thread, thread, chunk)
        f.finish()

    thread[Thread.CHUNKS_DONE] = 0
    with f.loop(0, count) as number:
        first, end = ((chunks * (number + i) + count - 1) // count for i in (0, 1))
        _lane(thread, number).release(0, first | end << _HALF)
    _call(f, "notify", pool)
    done = Variable(f.index(0))
    with f.forever() as (_, none_left):
        chunk = _call(f, "claim", thread, thread)
        with f.when(chunk < 0):
            f.jump(none_left)
        _call(f, "execute", thread, thread, chunk)
        done.set(done.get() + 1)
    thread.modify("add", Thread.CHUNKS_DONE, done.get())
    _call(f, "await", thread, thread.part(Thread.CHUNKS_DONE), chunks, 0)


def _play(f: Function) -> None:
    """play(thread): go on with the thread's tape, and return a Status."""
    thread = Record(f.parameters[0])
    pool = thread.follow(Thread.POOL)
    job = pool.follow(Pool.JOB)
    tape, clock = job.follow(thread[Thread.NUMBER] + Job.TAPES), Variable(now(f))
    with f.forever() as (again, _):
        at, update = thread[Thread.INSTRUCTION], thread[Thread.UPDATE]
        instruction, base = tape.part(at * Instruction.WORDS), update * job[Job.PERIOD] + 1
        op, first, second = (instruction[field] for field in list(Instruction)[:3])
        status, following = Variable(f.index(Status.DONE)), Variable(at + 1)
        with f.when((op.equals(Op.CALL) | op.equals(Op.JUMP)) & _is_aborted(pool)):
            f.finish(Status.ABORTED)
        with f.when(op <= Op.WRITE):
            _call(f, "launch", thread, first, second)
        with f.when(op.equals(Op.JUMP) | op.equals(Op.SKIP)):
            following.set(at + 1 + _distance(thread, Record(first), Record(second)))
        with f.when(op.equals(Op.SET_CURSORS)):
            _set_cursors(f, thread, Record(first), Record(second))
        with f.when(op.equals(Op.WAIT)):
            progress = _thread(pool, first).part(Thread.PROGRESS)
            status.set(_call(f, "await", thread, progress, base + second, _HELPS | _ABORTABLE))
        with f.when(op.equals(Op.SIGNAL)):
            thread.release(Thread.PROGRESS, base + at)
            _call(f, "notify", pool)
        with f.when(op.equals(Op.COMMIT)):
            status.set(_commit(f, thread, pool, job[Job.WORKERS] * (update + 1)))
        with f.when(op.equals(Op.REPEAT)):
            with f.when(update + 1 >= job[Job.UPDATES]):
                f.finish(Status.DONE)
            thread[Thread.INSTRUCTION], thread[Thread.UPDATE] = 0, update + 1
            f.jump(again)

        moment = now(f)
        with f.when(job[Job.IS_OBSERVED].differs(0)):
            _note_visit(instruction, clock.get(), moment)
        clock.set(moment)
        with f.when(status.get().differs(Status.DONE)):
            f.finish(status.get())
        thread[Thread.INSTRUCTION] = following.get()
        with f.when(thread[Thread.DEADLINE].differs(0) & (moment > thread[Thread.DEADLINE])):
            f.finish(Status.PAUSED)


def _note_visit(instruction: Record, start: Reg, end: Reg) -> None:
    instruction[Instruction.NANOSECONDS] = instruction[Instruction.NANOSECONDS] + end - start
    instruction[Instruction.VISITS] = instruction[Instruction.VISITS] + 1
    instruction[Instruction.STARTED], instruction[Instruction.ENDED] = start, end


def _commit(f: Function, thread: Record, pool: Record, everyone: Reg) -> Reg:
    """Arrivals and the abort share a word, so either all workers pass or none does."""
    with f.forever() as (again, arrived):
        with f.when(thread[Thread.ARRIVED_FOR].equals(everyone)):
            f.jump(arrived)
        gate = pool.acquire(Pool.GATE)
        with f.when(gate >= ABORTED_BIT):
            f.finish(Status.ABORTED)
        with f.when(~pool.swap_if(Pool.GATE, gate, gate + 1)):
            f.jump(again)
        thread[Thread.ARRIVED_FOR] = everyone
        with f.when((gate + 1).equals(everyone) & (pool.follow(Pool.JOB)[Job.WORKERS] > 1)):
            _call(f, "notify", pool)
    return _call(f, "await", thread, pool.part(Pool.GATE), everyone, _HELPS | _ABORTABLE)


def _serve(f: Function) -> None:
    """serve(thread): the whole life of every thread but the caller's."""
    thread = Record(f.parameters[0])
    pool = thread.follow(Thread.POOL)
    with f.loop(1, 1 << 61) as ticket:
        _call(f, "await", thread, thread.part(Thread.TICKET), ticket, _HELPS)
        _call(f, "play", thread)
        pool.modify("add", Pool.FINISHED, 1)
        _call(f, "notify", pool)


def _start(f: Function) -> None:
    """start(pool, job): begin a run, and return a Status."""
    pool, job = Record(f.parameters[0]), Record(f.parameters[1])
    workers = job[Job.WORKERS]
    pool[Pool.RUNNING], pool[Pool.JOB] = 1, job.address
    pool[Pool.SHARERS] = pool[Pool.HAS_SPARE_CORES] * workers
    for field in (Pool.GATE, Pool.FINISHED, Pool.FAULT_STATUS):
        pool.release(field, 0)
    with f.loop(0, workers) as number:
        for word in (Thread.INSTRUCTION, Thread.UPDATE, Thread.ARRIVED_FOR, Thread.PROGRESS):
            _thread(pool, number)[word] = 0
    with f.when(workers > 1):
        with f.loop(1, workers) as number:
            _thread(pool, number).modify("add", Thread.TICKET, 1)
        _call(f, "notify", pool)
    f.finish(_call(f, "resume", pool, PAUSE_NANOSECONDS))


def _resume(f: Function) -> None:
    """resume(pool, nanoseconds): play the caller's tape for so long, or if 0 to the end."""
    pool, patience = Record(f.parameters[0]), f.parameters[1]
    thread, job = _thread(pool, 0), pool.follow(Pool.JOB)
    others = job[Job.WORKERS] - 1
    thread[Thread.DEADLINE] = patience.equals(0).select(0, now(f) + patience)
    with f.when(_call(f, "play", thread).equals(Status.PAUSED)):
        f.finish(Status.PAUSED)
    finished = pool.part(Pool.FINISHED)
    with f.when(_call(f, "await", thread, finished, others, _HELPS).equals(Status.PAUSED)):
        f.finish(Status.PAUSED)
    job[Job.COMMITTED] = (pool[Pool.GATE] & ABORTED_BIT - 1) // job[Job.WORKERS]
    pool[Pool.RUNNING] = 0
    f.finish(_is_aborted(pool).select(Status.ABORTED, Status.DONE))


def _stop(f: Function) -> None:
    """stop(pool): abort the run if there is one, and wait until every worker has left it."""
    pool = Record(f.parameters[0])
    with f.when(pool[Pool.RUNNING].differs(0)):
        _abort(f, pool)
        _call(f, "resume", pool, 0)
