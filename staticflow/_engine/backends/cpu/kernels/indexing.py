"""The kernels that find repeated indices, and that write rows into a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction
from staticflow._engine.backends.cpu.kernels.emit.prefetch import ROWS_AHEAD
from staticflow._engine.backends.cpu.kernels.emit.rows import vector_loop
from staticflow._engine.backends.cpu.kernels.standalone import StandaloneKernel
from staticflow._engine.graph import INT64, Value
from staticflow._engine.llvm.builder import Index, Pointer, Reg, Variable, smaller
from staticflow._engine.loops.build import Lowering
from staticflow._engine.loops.loop_ops import ceil_div, round_up
from staticflow._engine.loops.loops import Loops
from staticflow._engine.loops.views import View
from staticflow._engine.sizes import largest

_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)
"""The high bits of its multiples spread regular indices evenly: Fibonacci hashing."""
_BUCKETS_FOR_AN_INDEX = 4
_EMPTY = -1
_LANES = 16
_MIN_CHUNK_SIZE, _MIN_CHUNK_WIDTH = 1 << 15, 128


@dataclass(frozen=True)
class FindLast(StandaloneKernel):
    """For each index, finds the last position that holds the same index.

    It goes backwards through the indices, with a hash table of the positions that came last.
    """

    count: int
    rows: int
    buckets: int
    """The size of the hash table, which is a power of two."""
    shift: int
    """The right shift that turns a hash into a bucket's number."""
    flops = 0

    def __str__(self) -> str:
        return f"last occurrences among {self.count} indices"

    def chunks(self, threads: int) -> int:
        return 1

    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], result: Pointer, chunks: int
    ) -> None:
        f, (index,) = frame.function, operands
        buckets, mask = frame.reserve(self.buckets, INT64), self.buckets - 1
        with f.loop(0, self.buckets, _LANES) as i:
            buckets.at(i).store(f.index(_EMPTY).splat(_LANES))
        with f.loop(0, self.count) as i:
            position = f.index(self.count - 1 - i)
            row = _row(index.at(position), self.rows)
            bucket = Variable(row * _GOLDEN_RATIO >> self.shift)
            with f.forever() as (_, found):
                place = buckets.at(bucket.get() & mask)
                held = place.load()
                last = held.equals(_EMPTY).select(position, held)
                with f.when(_row(index.at(last), self.rows).equals(row)):
                    place.store(last)
                    result.at(position).store(last)
                    f.jump(found)
                bucket.set(bucket.get() + 1)


@dataclass(frozen=True)
class WriteRows(StandaloneKernel):
    """Writes rows into a table, in place.

    Chunks divide the columns, so that the writes to one element stay in order.
    """

    count: int
    rows: int
    width: int
    flops = 0

    def __str__(self) -> str:
        return f"write {self.count} rows of {self.width}"

    def elements_touched(self, size: int) -> int:
        return min(size, self.count * self.width)

    def chunks(self, threads: int) -> int:
        most = min(self.count * self.width // _MIN_CHUNK_SIZE, self.width // _MIN_CHUNK_WIDTH)
        return ceil_div(self.width, self._columns(max(min(threads, most), 1)))

    def _columns(self, chunks: int) -> int:
        return round_up(ceil_div(self.width, chunks), _LANES)

    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], result: Pointer, chunks: int
    ) -> None:
        f, (index, rows), columns = frame.function, operands, self._columns(chunks)
        start = frame.chunk * columns if chunks != 1 else 0
        stop = smaller(start + columns, self.width)

        def place_of(i: Index) -> Pointer:
            return result.at(_row(index.at(i), self.rows) * self.width)

        with f.loop(0, self.count) as i:
            source, target = rows.at(i * self.width), place_of(i)
            ahead = place_of(smaller(i + ROWS_AHEAD, self.count - 1))

            def copy(at: Index, lanes: int) -> None:
                ahead.at(at).prefetch(for_writing=True)
                target.at(at).store(source.at(at).load(lanes))

            vector_loop(f, start, stop, self.width, _LANES, copy)


def _row(index: Pointer, rows: int) -> Reg:
    return index.load().at_least(0).at_most(rows - 1)


def _lower_last_occurrence(loops: Loops, node: Value, operands: Sequence[View]) -> View:
    assert isinstance(node.primitive, g.LastOccurrence)
    bits = (_BUCKETS_FOR_AN_INDEX * largest(node.type.size, _LANES) - 1).bit_length()
    kernel = FindLast(node.type.size, node.primitive.rows, 1 << bits, 64 - bits)
    return loops.standalone(kernel, [loops.dense(operands[0])], loops.allocate(node.type))


def _lower_set_rows(loops: Loops, node: Value, operands: Sequence[View]) -> View:
    table, index, rows = operands
    if not index.type.size:
        return table
    sources = [loops.dense(index), loops.dense(loops.converted(rows, node.dtype))]
    kernel = WriteRows(index.type.size, node.shape[0], math.prod(node.shape[1:]))
    return loops.standalone(kernel, sources, loops.writable(table, node.dtype))


LOWERINGS: dict[type, Lowering] = {
    g.LastOccurrence: _lower_last_occurrence,
    g.SetRows: _lower_set_rows,
}
