"""Emits a kernel of loops: one chunk's share of the outer loops, around the rows."""

from __future__ import annotations

import math

from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction
from staticflow._engine.backends.cpu.kernels.emit.rows import (
    Rows,
    reduction_of,
    spans_rows,
    vector_loop,
)
from staticflow._engine.backends.cpu.kernels.schedule import Kernel
from staticflow._engine.llvm.builder import (
    Index,
    Pointer,
    Variable,
    dot,
    may_reach,
    smaller,
    unravel,
)
from staticflow._engine.loops.loop_ops import PartialReduce
from staticflow._engine.loops.nests import Statement

MAX_RESIDENT_VECTORS = 4


def emit_nest(kernel: Kernel, frame: KernelFunction, lanes: int) -> None:
    f, rows = frame.function, Rows(kernel, frame, lanes)
    outer_sizes = kernel.sizes[: kernel.outer]
    start: Index = frame.chunk * kernel.chunk_size if kernel.chunks != 1 else 0
    stop = smaller(start + kernel.chunk_size, math.prod(outer_sizes))
    in_memory = {i: s for i, s in enumerate(kernel.statements) if spans_rows(kernel, s)}
    results = {i: _start_reduction(rows, s, start, stop) for i, s in in_memory.items()}

    # A short row would wait on its own last store, so sums down columns stay in registers.
    width = kernel.sizes[-1]
    if not may_reach(width, MAX_RESIDENT_VECTORS * lanes + 1) and kernel.outer < len(kernel.sizes):
        for i, statement in in_memory.items():
            assert statement.store
            if statement.store.strides[-1] and not any(statement.store.strides[:-1]):
                rows.resident[i] = {
                    at: Variable(results[i].at(at).load(min(lanes, width - at)))
                    for at in range(0, width, lanes)
                }

    def descend(indices: list[Index]) -> None:
        if len(indices) == kernel.row_start:
            return rows.emit(indices)
        with f.loop(0, kernel.sizes[len(indices)]) as i:
            descend([*indices, i])

    if kernel.outer > kernel.row_start:
        rows.emit([], (start, stop))
    else:
        with f.loop(start, stop, nonempty=True) as flat:
            descend(unravel(flat, outer_sizes))
    for i, totals in rows.resident.items():
        for at, total in totals.items():
            results[i].at(at).store(total.get())


def _start_reduction(rows: Rows, statement: Statement, start: Index, stop: Index) -> Pointer:
    """Set the elements that this chunk reduces into to the neutral value, and return the first."""
    kernel, f, store, reduce = rows.kernel, rows.f, statement.store, reduction_of(statement)
    assert store and reduce
    inner = zip(kernel.sizes[kernel.outer :], store.strides[kernel.outer :], strict=True)
    count = math.prod(size for size, stride in inner if stride)
    neutral = f.constant(reduce.neutral(store.dtype), store.dtype)
    if isinstance(statement.operation, PartialReduce):
        rows.pointers[store.argument] = rows.pointers[store.argument].at(rows.frame.chunk * count)
        start, stop = 0, 1
    base = rows.pointers[store.argument]
    with f.loop(start, stop, nonempty=True) as flat:
        first = base.at(dot(unravel(flat, kernel.sizes[: kernel.outer]), store.strides))
        vector_loop(
            f, 0, count, count, rows.lanes, lambda i, n: first.at(i).store(neutral.splat(n))
        )
    return base
