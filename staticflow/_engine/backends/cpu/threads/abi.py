"""The records that Python and the native interpreter share. Every field is a 64-bit word.

Words that different threads write lie eight apart, on cache lines of their own.
"""

from __future__ import annotations

from enum import IntEnum

from staticflow._engine.strategy.limits import MAX_IPUS_IN_A_PROCESS

MAX_THREADS = MAX_IPUS_IN_A_PROCESS
BITS, LINE = 64, 8
"""The bits of a word, and the words of a cache line."""
ABORTED_BIT = 1 << 62
MAX_LANES = BITS
MAX_ARGUMENTS = 512
PAUSE_NANOSECONDS = 50_000_000
"""How long the calling thread stays in native code before Python may handle signals."""


class Status(IntEnum):
    DONE = 0
    PAUSED = 1
    ABORTED = 2


class Op(IntEnum):
    CALL = 0
    """Run the kernel call at FIRST, with the bindings at SECOND."""
    WRITE = 1
    """As CALL, but past the commit, so that it ignores an abort."""
    WAIT = 2
    """For the event at FIRST, in this micro-batch less SECOND."""
    SIGNAL = 3
    """The event at FIRST."""
    COMMIT = 4
    """As SIGNAL, but the pool's GATE counts how often it has happened."""
    REPEAT = 5
    """Start the tape again for the next update, or finish."""
    JUMP = 6
    """By the JumpRecord at FIRST, with the bindings at SECOND. It checks for an abort."""
    SET_CURSORS = 7
    """Move regions by the SetCursorsRecord at FIRST, with the bindings at SECOND."""
    SKIP = 8
    """As JUMP, but past the commit, so that it ignores an abort."""
    AWAIT_COMMIT = 9
    EXCHANGE = 10
    """Call the first word of the record at FIRST, for as long as that returns PAUSED.

    It takes the record, the micro-batch, and whether it may rest before it returns PAUSED.
    """
    PASS = 11
    """Find the micro-batch of the PassRecord at FIRST, by the LoopRecord at SECOND, or skip it."""
    IF_LAST = 12
    """Skip an instruction, unless this is the last micro-batch of the LoopRecord at SECOND."""
    NEXT_BEAT = 13
    """Go back FIRST instructions, unless the LoopRecord at SECOND has had all its beats."""


class Instruction(IntEnum):
    OP = 0
    FIRST = 1
    SECOND = 2
    NANOSECONDS = 3
    """The time spent on it so far. This and what follows is written only for the profiler."""
    VISITS = 4
    CLOCKS = 5
    """The address of two words for each micro-batch: when its latest visit started and ended."""
    WORDS = 6


class EventRecord(IntEnum):
    TIMES = 8
    """How often it has happened in this run."""
    SIGNALS = 16
    QUORUM = 24
    PER_UPDATE = 25
    COUNT = 26
    WAITERS = 27
    """The numbers of COUNT workers."""


class LoopRecord(IntEnum):
    """A worker's timetable, and the counters that its kernels may read."""

    MICRO_BATCH = 8
    REPLICA = 9
    MICRO_BATCHES = 10
    GROUP = 11
    SPAN = 12
    BEATS = 13
    WORDS = 16


class PassRecord(IntEnum):
    DELAY = 0
    INSTRUCTIONS = 1


class CallRecord(IntEnum):
    KERNEL = 0
    CHUNKS = 1
    COUNT = 2
    ARGUMENTS = 3
    """COUNT pairs of a binding's number and an offset from it."""


class JumpRecord(IntEnum):
    FLAG = 0
    """A pair, like an argument."""
    WHEN = 2
    DISTANCE = 3


class SetCursorsRecord(IntEnum):
    INDEX = 0
    """A pair, like an argument. It is read only if a cursor has a stride."""
    COUNT = 2
    CURSORS = 3


class CursorRecord(IntEnum):
    """Sets the region of BINDING to START, a pair, plus STRIDE times the index."""

    START = 0
    STRIDE = 2
    BINDING = 3
    WORDS = 4


class Binding(IntEnum):
    """An address: that of a region, plus OFFSET, plus STRIDE for each update done.

    Micro-batches take turns in a ring of COPIES, which lie PITCH apart.
    """

    REGION = 0
    OFFSET = 1
    STRIDE = 2
    PITCH = 3
    COPIES = 4
    WORDS = 5


class Job(IntEnum):
    """What a run executes."""

    WORKERS = 0
    UPDATES = 1
    EVENTS = 2
    """The address of a count, and of so many EventRecords."""
    REGIONS = 3
    SCRATCH = 4
    SCRATCH_PITCH = 5
    COMMITTED = 6
    """Set when a run ends: the commits that every worker passed."""
    IS_OBSERVED = 7
    BACKGROUND = 8
    """The address of a record whose first word is called with it after each kernel. Or 0."""
    TAPES = 9
    """An address for each worker."""


class Pool(IntEnum):
    GATE = 0
    """The commits passed, and ABORTED_BIT. Once that is set, no other can be passed."""
    FINISHED = 8
    JOB = 16
    THREADS = 17
    HAS_SPARE_CORES = 18
    SPIN_NANOSECONDS = 19
    SHARERS = 20
    """How many threads may have chunks to take."""
    RUNNING = 24
    FAULT_STATUS = 25
    FAULT_WORKER = 26
    FAULT_INSTRUCTION = 27
    FAULT_UPDATE = 28
    FAULT_MICRO_BATCH = 29
    FAULT_CULPRIT = 30
    OFFERING = 32
    """A bit for each thread that has unclaimed chunks."""
    RESTING = OFFERING + MAX_THREADS // BITS
    """A bit for each sleeper that would take some."""
    AWAKE = RESTING + MAX_THREADS // BITS
    """For each core, a cache line that counts the threads last seen there which are not asleep."""
    FIRST_THREAD = AWAKE + MAX_THREADS * LINE


class Thread(IntEnum):
    """Thread 0 is the caller. The first WORKERS threads play tapes, and all help each other."""

    POOL = 0
    NUMBER = 1
    INSTRUCTION = 8
    UPDATE = 9
    BEAT = 10
    MICRO_BATCH = 11
    DEADLINE = 12
    LAST_LAUNCH = 13
    CORE = 14
    SPINS = 15
    """Counts the rounds that it has spun instead of sleeping."""
    TICKET = 16
    """Counts the tapes that it has been asked to play."""
    ASLEEP = 24
    """0, or one more than the core that it fell asleep on."""
    AWAITED = 25
    GOAL = 26
    """It sleeps until the word at AWAITED has reached this."""
    MUTEX = 32
    CONDITION = 48
    CHUNKS_DONE = 64
    LANE_COUNT = 65
    OPEN_LANES = 66
    """A bit for each lane that has chunks."""
    LAUNCH = 72
    """Identifies its current kernel call among all of the pool's."""
    KERNEL = 73
    CHUNKS = 74
    ARGUMENTS = 75
    LANES = 80 + MAX_ARGUMENTS
    """Each is a cache line with some unclaimed chunks: first | end << 32."""
    WORDS = LANES + MAX_LANES * LINE
