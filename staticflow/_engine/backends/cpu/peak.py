"""Measures how fast this machine multiplies and adds when nothing has to be loaded."""

from __future__ import annotations

import ctypes
import functools
import time
from concurrent.futures import ThreadPoolExecutor

from staticflow._engine.graph import FLOAT32, INT64
from staticflow._engine.llvm import jit
from staticflow._engine.llvm.builder import ADDRESS, Module, Variable
from staticflow._engine.llvm.target import host

_ROUNDS = 4_000_000
_TRIALS = 5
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


@functools.cache
def peak_flops(threads: int) -> float:
    """Return the most float32 operations a second that so many threads reached in a few trials."""
    chains, lanes = host().vector_registers * 3 // 4, host().lanes(FLOAT32)
    source = _source(chains, lanes)
    library = jit.load(source.ir, lambda: source, ["spin"])
    spin = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)(
        library.symbols["spin"]
    )

    def seconds(pool: ThreadPoolExecutor) -> float:
        memories = [(ctypes.c_float * (chains * lanes))() for _ in range(threads)]
        start = time.perf_counter()
        list(pool.map(spin, [_ROUNDS] * threads, memories))
        return time.perf_counter() - start

    with ThreadPoolExecutor(threads) as pool:
        return 2 * chains * lanes * _ROUNDS * threads / min(seconds(pool) for _ in range(_TRIALS))


def cycles_a_second(threads: int) -> float:
    """Return the clock rate of each core while so many are busy."""
    return peak_flops(threads) / threads / (_FLOPS_IN_A_LANES_CYCLE * host().lanes(FLOAT32))
