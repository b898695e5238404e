"""Emits a matrix product: pack a block of b, sweep register tiles over it, run the epilogue."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, cast

from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction, pitch_for
from staticflow._engine.backends.cpu.kernels.emit.rows import Rows, vector_loop
from staticflow._engine.backends.cpu.kernels.emit.tiles import joined, offset_of, transposed
from staticflow._engine.backends.cpu.kernels.schedule import Kernel
from staticflow._engine.backends.cpu.kernels.tiling import SLICE_MULTIPLE, Packing
from staticflow._engine.graph import FLOAT16
from staticflow._engine.graph.primitives.contraction import PARTIAL_TERMS
from staticflow._engine.llvm import half
from staticflow._engine.llvm.builder import (
    Index,
    Pointer,
    Reg,
    Variable,
    dot,
    may_reach,
    smaller,
    unravel,
)
from staticflow._engine.loops.loop_ops import ceil_div
from staticflow._engine.loops.memory import CACHE_LINE
from staticflow._engine.loops.nests import Memory

PREFETCH_TERMS = 8
PACKED_TERMS = 8
MIN_BATCHED_DEPTH = 128
MAX_NARROW = 192


class ProductEmitter:
    def __init__(self, kernel: Kernel, frame: KernelFunction, epilogue_lanes: int) -> None:
        assert kernel.product and kernel.tiling
        self.kernel, self.frame, self.f = kernel, frame, frame.function
        self.product, self.tiling = product, tiling = kernel.product, kernel.tiling
        self.dtype = dtype = kernel.statements[0].dtype
        self.epilogue = Rows(
            kernel, frame, min(epilogue_lanes, tiling.lanes * (2 - tiling.tile_vectors % 2))
        )
        self.is_blocked = tiling.is_blocked

        self.panel_pitch = self._pitch(tiling.block_depth * tiling.tile_columns)
        panels = tiling.group_columns // tiling.tile_columns if tiling.packs_b else 0
        self.b_stride = tiling.tile_columns if tiling.packs_b else product.b.depth[0].stride
        self.packed_b = frame.reserve(panels * self.panel_pitch, dtype)
        self.strip_pitch = self._pitch((tiling.block_depth + 2) * tiling.tile_rows)
        strips = tiling.block_rows // tiling.tile_rows if tiling.packs_a else 0
        self.packed_a = frame.reserve(strips * self.strip_pitch, dtype)
        self.sums_pitch = self._pitch(tiling.group_columns)
        groups = ceil_div(tiling.block_columns, tiling.group_columns)
        kept_rows = groups * tiling.block_rows if self.is_blocked else tiling.tile_rows
        self.sums = frame.reserve(kept_rows * self.sums_pitch, dtype)

        slices, batches, blocks, downs = tiling.grid(product)
        if tiling.is_batch_inner:
            slice_, down, batch, across = unravel(frame.chunk, [slices, downs, batches, blocks])
        else:
            slice_, batch, across, down = unravel(frame.chunk, [slices, batches, blocks, downs])
        self.block_of_b = (slice_ * batches + batch) * blocks + across
        a, b = (
            self.epilogue.pointers[x.argument]
            for x in kernel.statements[0].operands
            if isinstance(x, Memory)
        )
        self.a, self.b = (
            a.at(offset_of(batch, product.a.batch)),
            b.at(offset_of(batch, product.b.batch)),
        )
        self.widens_a = a.dtype != dtype and not tiling.packs_a
        self.row_pitch = self._pitch(tiling.block_depth)
        self.wide_rows = frame.reserve(self.widens_a * tiling.tile_rows * self.row_pitch, dtype)
        self.first_result_row = (slice_ * product.batches + batch) * product.rows
        self.rows = self._span(down, tiling.block_rows, product.rows)
        self.block = self._span(across, tiling.block_columns, product.columns)
        self.columns = self.block
        """The part of the block that is packed."""
        self.terms = self._span(slice_, product.slice_depth, product.depth)

    def _pitch(self, count: int) -> Any:
        return pitch_for(count, self.dtype)

    def _wide(self, x: Reg) -> Reg:
        return half.widen(x, self.frame.target)

    @staticmethod
    def _span(block: Index, length: int, total: int) -> tuple[Index, Index]:
        start = block * length
        return start, smaller(start + length, total)

    def emit(self) -> None:
        f, tiling = self.f, self.tiling
        if not self.is_blocked and tiling.group_columns == tiling.block_columns:
            # The scratch memory may still hold this block of b, from the thread's previous chunk.
            with f.when(self.frame.memo.load().differs(self.block_of_b)):
                self.frame.memo.store(self.block_of_b)
                self._pack_b(*self.terms)
            self._pack_a(*self.terms)
            self._multiply(*self.terms)
            return
        with f.loop(*self.terms, tiling.block_depth, nonempty=True) as start:
            stop = f.index(start + tiling.block_depth).at_most(self.terms[1])
            self._pack_a(start, stop)
            with f.loop(*self.block, tiling.group_columns, nonempty=True) as first:
                self.columns = first, f.index(first + tiling.group_columns).at_most(self.block[1])
                self._pack_b(start, stop)
                self._multiply(start, stop)

    def _panel(self, column: Index) -> Pointer:
        return self.packed_b.at(
            (column - self.columns[0]) // self.tiling.tile_columns * self.panel_pitch
        )

    def _pack_b(self, start: Index, stop: Index) -> None:
        """Lay b out as panels one tile wide, in which the terms follow each other."""
        if not self.tiling.packs_b:
            return
        if self.tiling.packing is Packing.TRANSPOSE:
            square = 16 // self.dtype.itemsize
            whole = start + (stop - start) // square * square
            self._pack_transposed(start, whole, square)
            if self.product.depth % square:
                self._pack_terms(start, whole, stop)
        else:
            self._pack_terms(start, start, stop)

    def _pack_terms(self, first: Index, start: Index, stop: Index) -> None:
        f, width, lanes = self.f, self.tiling.tile_columns, self.tiling.lanes
        size, stride = self.product.b.free[0]
        ragged = size % width

        def copy(term: Index, source: Pointer, column: Index, count: int) -> None:
            panel = self._panel(column).at((term - first) * width)
            for at in range(0, width, lanes):
                n = min(lanes, count - at)
                if n > 0:
                    loaded = source.at((column + at) * stride).load(n, stride)
                    vector = self._wide(loaded.padded(lanes, 0))
                else:
                    vector = f.constant(0, self.dtype).splat(lanes)
                panel.at(at).store(vector)

        def copy_some(term: Index, source: Pointer, column: Index, count: Reg) -> None:
            copy(term, source, column, 0)
            panel = self._panel(column).at((term - first) * width)
            with f.loop(0, count) as i:
                panel.at(i).store(self._wide(source.at((column + i) * stride).load()))

        depth, copy_rest = self.product.b.depth, copy if isinstance(size, int) else copy_some
        for term, count in self._term_batches(start, stop, stride == 1):
            sources = [self.b.at(offset_of(term + i, depth)) for i in range(count)]
            if may_reach(size, width):
                last = smaller(self.columns[1], size - ragged)
                with f.loop(self.columns[0], last, width) as column:
                    for i, source in enumerate(sources):
                        if stride == 1:
                            source.at(column + PREFETCH_TERMS * depth[-1].stride).prefetch()
                        copy(term + i, source, column, width)
            if ragged:
                with f.when(f.index(self.columns[1]) > size - ragged):
                    for i, source in enumerate(sources):
                        copy_rest(term + i, source, size - ragged, ragged)

    def _term_batches(
        self, start: Index, stop: Index, pays: bool = True
    ) -> Iterator[tuple[Index, int]]:
        """Loop over several terms at a time, which fill whole cache lines where they are packed."""
        product = self.product
        lengths = self.tiling.block_depth, product.slice_depth, product.depth
        count = PACKED_TERMS if pays and may_reach(product.depth, MIN_BATCHED_DEPTH) else 1
        whole = start + (stop - start) // count * count
        with self.f.loop(start, whole, count) as term:
            yield term, count
        if count > 1 and any(length % count for length in lengths):
            with self.f.loop(whole, stop) as term:
                yield term, 1

    def _pack_transposed(self, start: Index, stop: Index, square: int) -> None:
        """Load 16 bytes of each column, and transpose within those: no shuffle crosses them."""
        f, width, lanes = self.f, self.tiling.tile_columns, self.tiling.lanes
        size, stride = self.product.b.free[0]
        padded_stop = (
            self.columns[0] + (self.columns[1] - self.columns[0] + width - 1) // width * width
        )
        with f.loop(self.columns[0], padded_stop, lanes, nonempty=True) as column:
            panel = self._panel(column).at((column - self.columns[0]) % width)
            inside = [
                column + i if size % width == 0 else smaller(column + i, size - 1)
                for i in range(lanes)
            ]
            sources = [self.b.at(at * stride) for at in inside]
            with f.loop(start, stop, square) as term:
                pieces = [source.at(term).load(square) for source in sources]
                vectors = [self._wide(joined(pieces[i::square])) for i in range(square)]
                for i, vector in enumerate(transposed(vectors)):
                    panel.at((term - start + i) * width).store(vector)

    def _strip(self, row: Index) -> Pointer:
        return self.packed_a.at((row - self.rows[0]) // self.tiling.tile_rows * self.strip_pitch)

    def _pack_a(self, start: Index, stop: Index) -> None:
        """Lay a, whose rows are adjacent in memory, out as strips one tile high."""
        if not self.tiling.packs_a:
            return
        f, height, size = self.f, self.tiling.tile_rows, self.product.rows
        # A whole vector moves faster than six lanes; the next term overwrites the excess.
        wide = 1 << (height - 1).bit_length()
        safe = (size - smaller(size, wide - height)) // height * height
        depth = self.product.a.depth
        for term, count in self._term_batches(start, stop):
            sources = [self.a.at(offset_of(term + i, depth)) for i in range(count)]
            place = (term - start) * height
            with f.loop(self.rows[0], smaller(self.rows[1], safe), height) as row:
                strip = self._strip(row).at(place)
                for at in range(0, count * height, CACHE_LINE // self.dtype.itemsize):
                    strip.at(count * height + at).prefetch(for_writing=True)
                for i, source in enumerate(sources):
                    source.at(row + PREFETCH_TERMS * depth[-1].stride).prefetch()
                    strip.at(i * height).store(self._wide(source.at(row).load(wide)))
            if isinstance(size, Reg):
                with f.loop(f.index(self.rows[0]).at_least(safe), self.rows[1], height) as row:
                    for i, source in enumerate(sources):
                        some = [source.at(smaller(row + j, size - 1)).load() for j in range(wide)]
                        self._strip(row).at(place + i * height).store(self._wide(f.vector(some)))
                continue
            for last in range(cast(int, safe), size, height):
                with f.when((f.index(self.rows[0]) <= last) & (f.index(self.rows[1]) > last)):
                    for i, source in enumerate(sources):
                        vector = source.at(last).load(min(height, size - last)).padded(wide, 0)
                        self._strip(last).at(place + i * height).store(self._wide(vector))

    def _widened_rows(self, rows: list[Pointer], start: Index, stop: Index) -> list[Pointer]:
        """Copy the 16-bit terms of a tile's rows, which lie side by side in runs, as float32."""
        f, tiling, depth = self.f, self.tiling, self.product.a.depth
        copies = [self.wide_rows.at(i * self.row_pitch) for i in range(len(rows))]

        def copy(first: Index, count: Index, lanes: int) -> None:
            for row, into in zip(rows, copies, strict=True):
                vector = row.at(offset_of(first, depth) + count).load(lanes)
                into.at(first - start + count).store(self._wide(vector))

        if tiling.run:
            with f.loop(start, stop, tiling.run, nonempty=True) as k:
                vector_loop(f, 0, tiling.run, tiling.run, tiling.lanes, functools.partial(copy, k))
            return copies
        whole = (stop - start) // tiling.lanes * tiling.lanes
        for first, last, lanes in (0, whole, tiling.lanes), (whole, stop - start, 1):
            with f.loop(first, last, lanes) as k:
                copy(start, k, lanes)
        return copies

    def _multiply(self, start: Index, stop: Index) -> None:
        f, tiling, product = self.f, self.tiling, self.product
        with f.loop(*self.rows, tiling.tile_rows, nonempty=True) as row:
            if tiling.packs_a:
                a_rows = [self._strip(row).at(i) for i in range(tiling.tile_rows)]
            else:  # Rows past the end repeat the last one, and the epilogue skips them.
                ragged = product.rows % tiling.tile_rows
                sure = 1 if isinstance(ragged, Reg) else ragged or tiling.tile_rows
                inside = [
                    row + i if i < sure else smaller(row + i, product.rows - 1)
                    for i in range(tiling.tile_rows)
                ]
                a_rows = [self.a.at(offset_of(at, product.a.free)) for at in inside]
            if self.widens_a:
                a_rows = self._widened_rows(a_rows, start, stop)
            sums = self.sums.at(0 - self.columns[0])
            if self.is_blocked:  # Each group of columns has its sums in one piece.
                group = (self.columns[0] - self.block[0]) // tiling.group_columns
                sums = sums.at((group * tiling.block_rows + row - self.rows[0]) * self.sums_pitch)
            streams = self._epilogue_streams(row)
            with f.loop(*self.columns, tiling.tile_columns, nonempty=True) as column:
                for stream, is_written in streams:
                    for at in range(0, tiling.tile_columns, CACHE_LINE // stream.dtype.itemsize):
                        stream.at(column + at).prefetch(is_written)
                if self.is_blocked:
                    self._prefetch_sums_below(sums.at(column))
                if tiling.packs_b:
                    b = self._panel(column)
                else:
                    panel = column * product.depth if product.is_packed else column
                    b = self.b.at(panel + start * self.b_stride)
                ahead = self._operands_ahead(a_rows[0], row, column, start)
                self._tile(a_rows, b, sums.at(column), start, stop, ahead)
            with f.when(f.index(stop).equals(self.terms[1]) if self.is_blocked else True):
                self._finish_rows(row, sums)

    def _operands_ahead(
        self, a_row: Pointer, row: Index, column: Index, start: Index
    ) -> list[tuple[Pointer, Index]]:
        """Return the addresses that a tile prefetches, each with its stride from term to term.

        A narrow product uses each element so seldom that it would wait for memory half the time.
        """
        f, tiling, (a, b) = self.f, self.tiling, (self.product.a, self.product.b)
        if len(a.depth) > 1 or len(b.depth) > 1:
            return []
        streams: list[tuple[Pointer, Index]] = []
        strip = f.index((row - self.rows[0]) // tiling.tile_rows)
        panel = f.index((column - self.columns[0]) // tiling.tile_columns)
        is_narrow, turns = not may_reach(self.product.columns, MAX_NARROW + 1), self._unrolling()
        if is_narrow and a.free == ((self.product.rows, self.product.depth),) and not self.widens_a:
            following = a_row.at(2 * tiling.tile_rows * self.product.depth + start)
            streams += [(following.at(at), tiling.tile_rows) for at in (0, 3 * turns)]
        if self.product.is_packed:  # The next block lies further down, or else further right.
            width = tiling.tile_columns
            skip = (
                tiling.block_depth * width
                if self.is_blocked
                else tiling.group_columns * self.product.depth
            )
            first = column * self.product.depth + start * width + skip
            streams.append((self.b.at(first + strip.at_most(turns - 1) * width), width))
        if not self.is_blocked:
            return streams
        term = start + tiling.block_depth
        if (
            b.free[0].stride == 1
            and tiling.packs_b
            and not may_reach(self.product.rows, MAX_NARROW + 1)
        ):
            stride = b.depth[0].stride
            streams.append((self.b.at((term + strip % turns) * stride + column), stride))
        if a.free[0].stride == 1 and is_narrow:
            stride = a.depth[0].stride
            streams.append((self.a.at((term + (strip + panel) % turns) * stride + row), stride))
        return streams

    def _prefetch_sums_below(self, sums: Pointer) -> None:
        tiling, line = self.tiling, CACHE_LINE // self.dtype.itemsize
        for i in range(tiling.tile_rows, 2 * tiling.tile_rows):
            for at in range(0, tiling.tile_columns, line):
                sums.at(i * self.sums_pitch + at).prefetch(for_writing=True)

    def _epilogue_streams(self, first: Index) -> list[tuple[Pointer, bool]]:
        """Return the rows that the epilogue will touch, to fetch them while the sums are made."""
        statements = self.kernel.statements
        touched = {x: False for statement in statements[1:] for x in statement.operands}
        touched |= {statement.store: True for statement in statements if statement.store}
        rows = [
            unravel(self.first_result_row + first + i, self.kernel.sizes[:-1])
            for i in range(self.tiling.tile_rows)
        ]
        return [
            (self.epilogue.pointers[x.argument].at(dot(row, x.strides)), is_written)
            for x, is_written in touched.items()
            if isinstance(x, Memory) and x.strides[-1] == 1 and any(x.strides[:-1])
            for row in rows
        ]

    def _tile(
        self,
        a_rows: list[Pointer],
        panel: Pointer,
        sums: Pointer,
        start: Index,
        stop: Index,
        ahead: list[tuple[Pointer, Index]],
    ) -> None:
        f, tiling, depth = self.f, self.tiling, self.product.a.depth
        lanes, vectors, unroll = tiling.lanes, range(tiling.tile_vectors), self._unrolling()
        zero = f.constant(0, self.dtype).splat(lanes)
        totals = {(i, j): Variable(zero) for i in range(len(a_rows)) for j in vectors}
        if self.is_blocked:
            with f.when(f.index(start).differs(self.terms[0])):
                for (i, j), total in totals.items():
                    total.set(sums.at(i * self.sums_pitch + j * lanes).load(lanes))

        def add_terms(first: Index, a_offset: Index, a_stride: int, count: Index) -> None:
            b = panel.at((first - start) * self.b_stride if first is not start else 0)
            with f.loop(0, count, unroll, nonempty=True) as k:
                a_here = [a_row.at(a_offset + k * a_stride) for a_row in a_rows]
                b_here = b.at(k * self.b_stride)
                for stream, stride in ahead:
                    stream.at(k * stride).prefetch()
                for u in range(unroll):
                    places = [b_here.at(u * self.b_stride + j * lanes) for j in vectors]
                    b_row = [self._wide(place.load(lanes)) for place in places]
                    for i, a in enumerate(a_here):
                        factor = a.at(u * a_stride).load().splat(lanes)
                        for j in vectors:
                            totals[i, j].set(factor.fma(b_row[j], totals[i, j].get()))
                if self.product.half_partials:
                    self._round_partials(totals.values(), f.index(first + k + unroll))

        if tiling.packs_a or self.widens_a:
            add_terms(start, 0, 1 if self.widens_a else tiling.tile_rows, stop - start)
        elif not tiling.run:
            add_terms(start, start * depth[0].stride, depth[0].stride, stop - start)
        else:
            with f.loop(start, stop, tiling.run, nonempty=True) as k:
                add_terms(k, offset_of(k, depth), depth[-1].stride, tiling.run)
        for (i, j), total in totals.items():
            sums.at(i * self.sums_pitch + j * lanes).store(total.get())

    def _unrolling(self) -> int:
        tiling, product = self.tiling, self.product
        # Of an open length, only a divisor is known.
        multiple = tiling.run or math.gcd(tiling.lanes, SLICE_MULTIPLE)
        lengths = [
            x if isinstance(x, int) else multiple for x in (tiling.block_depth, product.slice_depth)
        ]
        lengths.append(product.depth)
        if tiling.run and not (tiling.packs_a or self.widens_a):
            lengths = [tiling.run]
        lengths += [PARTIAL_TERMS] if product.half_partials else []
        return next((n for n in (4, 3, 2) if all(length % n == 0 for length in lengths)), 1)

    def _round_partials(self, totals: Iterable[Variable], done: Reg) -> None:
        with self.f.when((done % PARTIAL_TERMS).equals(0) | done.equals(self.product.depth)):
            for total in totals:
                total.set(self._wide(half.narrow(total.get(), FLOAT16, self.frame.target)))

    def _finish_rows(self, first: Index, sums: Pointer) -> None:
        stop = smaller(first + self.tiling.tile_rows, self.product.rows)
        with self.f.loop(first, stop, nonempty=True) as row:
            made = sums.at((row - first) * self.sums_pitch)
            self.epilogue.finish(self.first_result_row + row, made, self.columns)
