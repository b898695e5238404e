"""Measures how fast this machine multiplies and adds when nothing has to be loaded."""

from __future__ import annotations

import ctypes
import functools
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from staticflow._engine.graph import FLOAT32, INT64
from staticflow._engine.llvm import jit
from staticflow._engine.llvm.builder import ADDRESS, Module, Variable
from staticflow._engine.llvm.target import host
from staticflow._system.cores import available_cores

_ROUNDS = 4_000_000
_TRIALS = 5
_BURST_ROUNDS, _BURSTS = 125_000, 300
_FLOPS_IN_A_LANES_CYCLE = 4


def _source(chains: int, lanes: int) -> jit.IRModule:
    module = Module(host())
    f = module.function("spin", INT64, ADDRESS)
    rounds, memory = f.parameters[0], f.parameters[1].pointer_to(FLOAT32)
    factor = memory.load(lanes)
    totals = [Variable(memory.at(i * lanes).load(lanes)) for i in range(chains)]
    with f.loop(0, rounds):
        for total in totals:
            total.set(factor.fma(factor, total.get()))
    for i, total in enumerate(totals):
        memory.at(i * lanes).store(total.get())
    return jit.IRModule(str(module))


def _spinner() -> tuple[Callable[[int], object], int]:
    """Return a function that spins for so many rounds, and the operations in a round."""
    chains, lanes = host().vector_registers * 3 // 4, host().lanes(FLOAT32)
    source = _source(chains, lanes)
    library = jit.load(source.ir, lambda: source, ["spin"])
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)

    def spin(rounds: int) -> object:
        return signature(library.symbols["spin"])(rounds, (ctypes.c_float * (chains * lanes))())

    return spin, 2 * chains * lanes


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@functools.cache
def peak_flops(threads: int) -> float:
    """Return the most float32 operations a second that so many threads reached in a few trials."""
    spin, flops = _spinner()
    with ThreadPoolExecutor(threads) as pool:
        times = [
            _seconds(lambda: list(pool.map(spin, [_ROUNDS] * threads))) for _ in range(_TRIALS)
        ]
    return flops * _ROUNDS * threads / min(times)


@functools.cache
def cycles_a_second(threads: int) -> float:
    """Return the clock rate that each of so many busy threads gets, if nothing else runs.

    A burst is shorter than a time slice, so some are undisturbed even on a busy machine.
    """
    (spin, flops), running = _spinner(), min(threads, available_cores())

    def quick_burst(_: int) -> float:
        return sorted(_seconds(lambda: spin(_BURST_ROUNDS)) for _ in range(_BURSTS))[_BURSTS // 10]

    with ThreadPoolExecutor(running) as pool:
        seconds = statistics.mean(pool.map(quick_burst, range(running)))
    cycles = _BURST_ROUNDS * flops / (_FLOPS_IN_A_LANES_CYCLE * host().lanes(FLOAT32))
    return cycles / seconds * running / threads
