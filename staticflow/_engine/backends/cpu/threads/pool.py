"""Pools of native threads. A pool lasts as long as the process, and sleeps between runs."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from staticflow._engine.backends.cpu.threads.abi import PAUSE_NANOSECONDS, Pool, Status, Thread
from staticflow._engine.backends.cpu.threads.interpreter import emit_interpreter
from staticflow._engine.llvm import jit
from staticflow._engine.llvm.target import host
from staticflow._engine.loops.memory import CACHE_LINE
from staticflow._system.cores import available_cores
from staticflow._system.memory import lasting_zeros
from staticflow._system.processes import at_fork
from staticflow._system.threads import prepare_sleep, start_thread

SPIN_NANOSECONDS = 300_000
"""Longer than the gap between two steps, and much shorter than a time slice."""

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


@functools.cache
def interpreter() -> jit.Library:
    generate = functools.partial(emit_interpreter, host())
    return jit.load("interpreter", generate, ["serve", "start", "resume", "stop"])


class ThreadPool:
    def __init__(self, threads: int, has_spare_cores: bool) -> None:
        symbols = interpreter().symbols
        self._start, self._resume = _Entry(symbols["start"]), _Entry(symbols["resume"])
        self._stop = _Entry(symbols["stop"])

        count = Pool.FIRST_THREAD + threads * Thread.WORDS
        # Never freed, because the threads outlive the interpreter's own objects.
        block = lasting_zeros(count * 8 + CACHE_LINE)
        self._address = block + -block % CACHE_LINE
        self.words: Any = (ctypes.c_int64 * count).from_address(self._address)
        self.words[Pool.THREADS] = self.words[Pool.AWAKE] = threads  # All count as on core 0.
        self.words[Pool.HAS_SPARE_CORES] = has_spare_cores
        self.words[Pool.SPIN_NANOSECONDS] = SPIN_NANOSECONDS if threads <= available_cores() else 0
        for number in range(threads):
            thread = Pool.FIRST_THREAD + number * Thread.WORDS
            prepare_sleep(self._at(thread + Thread.MUTEX), self._at(thread + Thread.CONDITION))
            self.words[thread + Thread.POOL] = self._address
            self.words[thread + Thread.NUMBER] = self.words[thread + Thread.LAUNCH] = number
            if number:
                self._spawn(symbols["serve"], thread)

    def _at(self, word: int) -> int:
        return self._address + 8 * word

    def _spawn(self, entry: int, thread: int) -> None:
        if code := start_thread(entry, self._at(thread)):
            raise OSError(code, "cannot start a thread; lower num_ipus or STATICFLOW_NUM_THREADS")

    def run(self, job: int, check: Callable[[], None] | None = None) -> bool:
        """Run the job at this address, and return whether no kernel failed. `check` may raise."""
        try:
            if not (status := self._start(self._address, job)):
                return True
            while status == Status.PAUSED:
                if check:
                    check()
                status = self._resume(self._address, PAUSE_NANOSECONDS)
        except BaseException:
            self._stop(self._address, 0)
            raise
        return bool(status == Status.DONE)


class IdlePools:
    """A pool serves one run at a time, so there are as many as have ever run at once."""

    def __init__(self, threads: int, has_spare_cores: bool) -> None:
        self._new = functools.partial(ThreadPool, threads, has_spare_cores)
        self._pools: list[ThreadPool] = []
        self.give_back = self._pools.append

    def take(self) -> ThreadPool:
        try:
            return self._pools.pop()
        except IndexError:
            return self._new()


@functools.cache
def idle_pools(threads: int, workers: int) -> IdlePools:
    """Each worker gets a thread, even if that is more than `threads`."""
    if workers <= threads and workers != 1:
        return idle_pools(threads, 1)
    return IdlePools(max(threads, workers), has_spare_cores=1 < threads >= workers)


at_fork(after_in_child=idle_pools.cache_clear)  # A child has none of the threads.
