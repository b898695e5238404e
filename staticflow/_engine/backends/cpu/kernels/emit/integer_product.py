"""Emits a product of bytes: copy some rows of a, sweep tiles over packed b, run the epilogue."""

from __future__ import annotations

import functools

from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction, pitch_for
from staticflow._engine.backends.cpu.kernels.emit.rows import Rows, vector_loop
from staticflow._engine.backends.cpu.kernels.emit.tiles import offset_of
from staticflow._engine.backends.cpu.kernels.integer_products import a_dtype_for
from staticflow._engine.backends.cpu.kernels.integer_tiling import (
    IntegerProduct,
    panel_width,
    tile_vectors,
)
from staticflow._engine.backends.cpu.kernels.schedule import Kernel
from staticflow._engine.graph import INT32, INT64
from staticflow._engine.llvm.builder import (
    Index,
    Pointer,
    Variable,
    may_reach,
    smaller,
    unravel,
)
from staticflow._engine.llvm.byte_products import (
    INT8,
    MAX_PAIR_SUM,
    TERMS,
    ByteProduct,
    byte_products,
    sum_of_pairs,
)
from staticflow._engine.loops.loop_ops import round_up
from staticflow._engine.loops.nests import Memory
from staticflow._engine.loops.views import Dim, volume


class IntegerProductEmitter:
    def __init__(self, kernel: Kernel, frame: KernelFunction, epilogue_lanes: int) -> None:
        assert isinstance(kernel.product, IntegerProduct) and kernel.blocks
        self.kernel, self.frame, self.f = kernel, frame, frame.function
        self.product, blocks = product, _ = kernel.product, kernel.blocks
        self.methods, self.width = byte_products(frame.target), panel_width(frame.target)
        most = self.methods[0].rows
        self.height = most if may_reach(product.rows, most) else product.rows
        self.epilogue = Rows(kernel, frame, epilogue_lanes)
        self.sums_pitch = blocks.columns
        self.sums = frame.reserve(self.height * self.sums_pitch, INT32)

        batch, across, down = unravel(frame.chunk, blocks.grid(product))
        a, b = (
            self.epilogue.pointers[x.argument]
            for x in kernel.statements[0].operands
            if isinstance(x, Memory)
        )
        self.largest_pair = b.at(-1)
        padded_columns = round_up(product.columns, self.width)
        self.a = a.at(offset_of(batch, product.a.batch))
        self.b = b.at(batch * (padded_columns * product.words))
        self.first_result_row = batch * product.rows
        row, column = down * blocks.rows, across * blocks.columns
        self.rows = row, smaller(row + blocks.rows, product.rows)
        self.columns = column, smaller(column + blocks.columns, product.columns)

    def emit(self) -> None:
        f, (fastest, *others) = self.f, self.methods
        with f.loop(*self.rows, self.height, nonempty=True) as first:
            stop = smaller(first + self.height, self.product.rows)
            if fastest.needs_small_pairs:
                is_small = self.largest_pair.load() <= MAX_PAIR_SUM
                for method, applies in (fastest, is_small), (others[0], ~is_small):
                    with f.when(applies):
                        self._multiply(method, first, stop)
            else:
                self._multiply(fastest, first, stop)
            with f.loop(first, stop, nonempty=True) as row:
                place = (row - first) * self.sums_pitch - self.columns[0]
                self.epilogue.product_row = self.sums.at(place)
                outer = unravel(self.first_result_row + row, self.kernel.sizes[:-1])
                self.epilogue.emit(outer, self.columns)

    def _multiply(self, method: ByteProduct, first: Index, stop: Index) -> None:
        """Multiply the rows of a from `first` to `stop` by this chunk's columns of b.

        The rows are copied to a strip. What that holds past a's terms meets zeros, and what it
        holds past a's rows is not read.
        """
        f = self.f
        pitch = pitch_for(self.product.words * TERMS, method.a_dtype)
        strip = self.frame.reserve(self.height * pitch, method.a_dtype)
        with f.loop(first, stop, nonempty=True) as row:
            self._copy_row(row, strip.at((row - first) * pitch))
        a_rows = [strip.at(i * pitch) for i in range(self.height)]
        tile_columns = tile_vectors(self.frame.target) * method.columns
        with f.loop(*self.columns, tile_columns, nonempty=True) as column:
            panel = self.b.at(column // self.width * (self.width * self.product.words))
            sums = self.sums.at(column - self.columns[0])
            self._tile(method, a_rows, panel.at(column % self.width), sums)

    def _copy_row(self, row: Index, into: Pointer) -> None:
        """Put the terms side by side, which gathers the window of a convolution."""
        *outer, run = self.product.a.depth or (Dim(1, 1),)
        source = self.a.at(offset_of(row, self.product.a.free))
        byte = a_dtype_for(self.frame.target)

        def copy(start: Pointer, place: Pointer, at: Index, lanes: int) -> None:
            terms = start.at(at * run.stride).load(lanes, run.stride)
            terms = terms if terms.dtype == byte else terms.reinterpret(byte) ^ -128
            place.at(at).store(terms.cast(into.dtype))

        lanes = self.frame.target.vector_bytes if run.stride == 1 else TERMS
        with self.f.loop(0, volume(tuple(outer))) as i:
            ends = source.at(offset_of(i, tuple(outer))), into.at(i * run.size)
            vector_loop(self.f, 0, run.size, run.size, lanes, functools.partial(copy, *ends))

    def _tile(self, method: ByteProduct, a_rows: list[Pointer], b: Pointer, sums: Pointer) -> None:
        f, columns, words = self.f, method.columns, self.product.words
        vectors = range(tile_vectors(self.frame.target))
        zero = f.constant(0, INT32).splat(method.vector_bytes // INT32.itemsize)
        totals = [[Variable(zero) for _ in vectors] for _ in a_rows]
        four_terms = INT32 if method.a_dtype.itemsize == 1 else INT64
        unroll = 2 if words % 2 == 0 else 1
        with f.loop(0, words, unroll) as first:
            a_here = [a.to(four_terms).at(first) for a in a_rows]
            b_here = b.at(first * self.width)
            for k in range(unroll):
                places = [b_here.at(k * self.width + j * columns).to(INT8) for j in vectors]
                b_row = [x.load(TERMS * columns).cast(method.b_dtype) for x in places]
                for a, row in zip(a_here, totals, strict=True):
                    factor = a.at(k).load().splat(columns).reinterpret(method.a_dtype)
                    for total, terms in zip(row, b_row, strict=True):
                        total.set(method.add_products(total.get(), factor, terms))
        for i, row in enumerate(totals):
            for j, total in enumerate(row):
                whole = total.get() if zero.lanes == columns else sum_of_pairs(total.get())
                sums.at(i * self.sums_pitch + j * columns).store(whole)
