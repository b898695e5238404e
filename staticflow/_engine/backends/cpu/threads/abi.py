"""The records that Python and the native interpreter share. Every field is a 64-bit word.

Words that different threads write lie eight apart, on cache lines of their own.
"""

from __future__ import annotations

from enum import IntEnum

ABORTED_BIT = 1 << 62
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
    """Until worker FIRST has signalled at its instruction SECOND, in this update."""
    SIGNAL = 3
    COMMIT = 4
    REPEAT = 5
    """Start the tape again for the next update, or finish."""
    JUMP = 6
    """By the JumpRecord at FIRST, with the bindings at SECOND. It checks for an abort."""
    SET_CURSORS = 7
    """Move regions by the SetCursorsRecord at FIRST, with the bindings at SECOND."""
    SKIP = 8
    """As JUMP, but past the commit, so that it ignores an abort."""


class Instruction(IntEnum):
    OP = 0
    FIRST = 1
    SECOND = 2
    NANOSECONDS = 3
    """The time spent on it so far. This and what follows is written only for the profiler."""
    VISITS = 4
    STARTED = 5
    """The clock's nanoseconds at its latest visit."""
    ENDED = 6
    WORDS = 7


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
    """An address: that of a region, plus OFFSET, plus STRIDE for each update done."""

    REGION = 0
    OFFSET = 1
    STRIDE = 2
    WORDS = 3


class Job(IntEnum):
    """What a run executes."""

    WORKERS = 0
    UPDATES = 1
    PERIOD = 2
    """Progress counts this many instructions for each update."""
    REGIONS = 3
    SCRATCH = 4
    SCRATCH_PITCH = 5
    COMMITTED = 6
    """Set when a run ends: the commits that every worker passed."""
    IS_OBSERVED = 7
    TAPES = 8
    """An address for each worker."""


class Pool(IntEnum):
    EPOCH = 0
    """Changes whenever a waiting thread might have something to do."""
    SLEEPERS = 1
    GATE = 8
    """Arrivals at commits, and ABORTED_BIT. Once that is set, nobody else can arrive."""
    FINISHED = 16
    JOB = 24
    THREADS = 25
    HAS_SPARE_CORES = 26
    SPIN_NANOSECONDS = 27
    THREAD_WORDS = 28
    SHARERS = 29
    """How many threads may have chunks to take."""
    RUNNING = 32
    FAULT_STATUS = 33
    FAULT_WORKER = 34
    FAULT_INSTRUCTION = 35
    FAULT_UPDATE = 36
    FAULT_CULPRIT = 37
    MUTEX = 40
    CONDITION = 56
    FIRST_THREAD = 72


class Thread(IntEnum):
    """Thread 0 is the caller. The first WORKERS threads play tapes, and all help each other."""

    POOL = 0
    NUMBER = 1
    INSTRUCTION = 2
    UPDATE = 3
    ARRIVED_FOR = 4
    DEADLINE = 5
    LAST_LAUNCH = 6
    TICKET = 8
    """Counts the tapes that it has been asked to play."""
    PROGRESS = 16
    CHUNKS_DONE = 24
    LAUNCH = 32
    """Identifies its current kernel call among all of the pool's."""
    KERNEL = 33
    CHUNKS = 34
    ARGUMENTS = 35
    LANES = 40 + MAX_ARGUMENTS
    """For each thread, a cache line with its unclaimed chunks: first | end << 32."""
