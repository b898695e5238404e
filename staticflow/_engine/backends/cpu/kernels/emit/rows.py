"""Emits a kernel's statements for one row: the innermost loops, where the vectors are."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction
from staticflow._engine.backends.cpu.kernels.emit.prefetch import prefetch_row
from staticflow._engine.backends.cpu.kernels.emit.tiles import across_lanes
from staticflow._engine.backends.cpu.kernels.schedule import Kernel
from staticflow._engine.llvm import half, operations
from staticflow._engine.llvm.builder import (
    Function,
    Index,
    Pointer,
    Reg,
    Variable,
    dot,
    may_reach,
    unravel,
)
from staticflow._engine.loops.loop_ops import (
    AddInto,
    Lookup,
    PartialReduce,
    Product,
    Series,
    Standalone,
    tables_of,
)
from staticflow._engine.loops.nests import Local, Memory, Number, Position, Source, Statement
from staticflow._engine.loops.views import coalesce

MIN_STREAMED = 1 << 18
"""Elements of a tensor that is not likely to be in a core's own caches."""
STREAM_AHEAD = 3072
"""How many bytes ahead of its position a streamed tensor is prefetched."""
MAX_UNROLLED = 4


def reduction_of(statement: Statement) -> g.Reduce | None:
    operation = statement.operation
    reduce = operation.reduce if isinstance(operation, PartialReduce) else operation
    return reduce if isinstance(reduce, g.Reduce) else None


def vector_loop(
    f: Function,
    start: Index,
    stop: Index,
    size: Index,
    lanes: int,
    body: Callable[[Index, int], None],
) -> None:
    """Run `body(position, lanes)` over part of range(size) that starts on a whole vector.

    What is left of an open size goes element by element.
    """
    if isinstance(size, Reg):
        whole = start + (stop - start) // lanes * lanes
        for first, end, count in (start, whole, lanes), (whole, stop, 1):
            with f.loop(first, end, count) as i:
                body(i, count)
        return
    tail = size % lanes
    if size >= lanes:
        with f.loop(
            start, stop - tail if isinstance(stop, int) else stop.at_most(size - tail), lanes
        ) as i:
            body(i, lanes)
    if tail:
        with f.when(stop == size if isinstance(stop, int) else stop.equals(size)):
            body(size - tail, tail)


def _is_streamed(sizes: g.Shape, strides: g.Shape) -> bool:
    if isinstance(size := math.prod(sizes), int):
        return coalesce(zip(sizes, strides, strict=True)) == ((size, 1),)
    return strides[-1] == 1 and all(strides)


class Rows:
    """Emits the statements of a kernel, a row at a time.

    Values that are the same along a row are computed once, between the sweeps over it.
    """

    def __init__(self, kernel: Kernel, frame: KernelFunction, lanes: int) -> None:
        self.kernel, self.frame, self.f, self.lanes = kernel, frame, frame.function, lanes
        self.row_sizes = kernel.sizes[kernel.row_start :]
        self.pointers = {
            x.argument: frame.argument(x.argument, x.dtype)
            for statement in kernel.statements
            for x in (*statement.operands, statement.store)
            if isinstance(x, Memory)
        }
        self.varying: list[bool] = []
        for statement in kernel.statements:
            self.varying.append(self._result_varies(statement))
        self.spills = {
            x: frame.reserve(math.prod(self.row_sizes), kernel.statements[x.statement].dtype)
            for x in self._outlasting_their_sweep()
        }
        self.product_row: Pointer | None = None
        self.resident: dict[int, dict[Index, Variable]] = {}
        """Reductions across rows that are kept in registers, by statement and position."""

    def varies(self, source: Source | None) -> bool:
        if isinstance(source, Local):
            return self.varying[source.statement]
        return isinstance(source, Memory | Position) and any(
            source.strides[self.kernel.row_start :]
        )

    def reduces_row(self, statement: Statement) -> bool:
        store = statement.store
        return reduction_of(statement) is not None and not (store and store.strides[-1])

    def _result_varies(self, statement: Statement) -> bool:
        if reduction_of(statement):
            return not self.reduces_row(statement)
        writes_along = isinstance(statement.operation, AddInto | Product | Standalone)
        return writes_along or any(map(self.varies, statement.operands))

    def _outlasting_their_sweep(self) -> dict[Local, None]:
        statements = self.kernel.statements
        return dict.fromkeys(
            x
            for statement in statements
            for x in statement.operands
            if isinstance(x, Local)
            and self.varies(x)
            and statements[x.statement].sweep < statement.sweep
        )

    def emit(self, outer: Sequence[Index], span: tuple[Index, Index] | None = None) -> None:
        """Emit the row at these indices of the outer loops, or a span of its only loop."""
        row = _Point(self, outer, 1, {})
        numbered = list(enumerate(self.kernel.statements))
        for sweep in range(max(statement.sweep for _, statement in numbered) + 1):
            looped: list[tuple[int, Statement]] = []
            totals: dict[int, Variable] = {}
            for i, statement in numbered:
                if statement.sweep != sweep:
                    continue
                reduce = reduction_of(statement)
                if reduce and self.reduces_row(statement):
                    neutral = self.f.constant(reduce.neutral(statement.dtype), statement.dtype)
                    totals[i] = Variable(neutral.splat(self.lanes))
                elif not self.varying[i]:
                    row.compute(i, statement)
                if reduce or self.varying[i] or self.varies(statement.store):
                    looped.append((i, statement))
                    for operand in statement.operands:
                        if not self.varies(operand) and not isinstance(
                            statement.operation, Lookup | Series | Product | Standalone
                        ):
                            row.value(operand)
            row.store_all(
                [pair for pair in numbered if pair[1].sweep == sweep and pair not in looped]
            )
            if looped:
                self._sweep(list(outer), span, functools.partial(self._visit, row, looped, totals))
            for i, total in totals.items():
                row.finish_reduction(i, self.kernel.statements[i], total.get())

    def finish(self, row: Index, made: Pointer, span: tuple[Index, Index]) -> None:
        """Emit a span of the row whose first statement's results lie from `made` on."""
        self.product_row = made
        self.emit(unravel(row, self.kernel.sizes[:-1]), span)

    def _sweep(
        self,
        indices: list[Index],
        span: tuple[Index, Index] | None,
        visit: Callable[[list[Index], int], None],
    ) -> None:
        size = self.kernel.sizes[len(indices)]
        if len(indices) + 1 < len(self.kernel.sizes):
            with self.f.loop(0, size) as i:
                self._sweep([*indices, i], None, visit)
        elif self.resident:
            for at in range(0, size, self.lanes):
                visit([*indices, at], min(self.lanes, size - at))
        else:
            start, stop = span or (0, size)
            vector_loop(self.f, start, stop, size, self.lanes, lambda i, n: visit([*indices, i], n))

    def _visit(
        self,
        row: _Point,
        statements: list[tuple[int, Statement]],
        totals: dict[int, Variable],
        indices: list[Index],
        lanes: int,
    ) -> None:
        point = _Point(self, indices, lanes, dict(row.values))
        if lanes == self.lanes:
            point.fetch_ahead([statement for _, statement in statements])
        for i, statement in statements:
            if reduce := reduction_of(statement):
                term = point.term(statement.operands[0]).splat(lanes)
                if i in totals:
                    term, total = self._in_its_lanes(term, indices[-1], reduce), totals[i]
                elif i in self.resident:
                    total = self.resident[i][indices[-1]]
                else:
                    point.accumulate(reduce, statement, term)
                    continue
                total.set(operations.combine(reduce, term, total.get()))
            elif self.varying[i]:
                point.compute(i, statement)
        point.store_all([pair for pair in statements if not reduction_of(pair[1])])

    def _in_its_lanes(self, terms: Reg, position: Index, reduce: g.Reduce) -> Reg:
        """Place terms in the lanes of the running sums, alike for an open and a fixed row size."""
        neutral = reduce.neutral(terms.dtype)
        if terms.lanes == self.lanes or isinstance(self.kernel.sizes[-1], int):
            return terms.padded(self.lanes, neutral)
        lane = self.f.index(position % self.lanes).cast(g.INT32)
        return self.f.multiples(1, self.lanes, g.INT32).equals(lane).select(terms, neutral)


class _Point:
    """The values at one position of the nest, which covers `lanes` iterations."""

    def __init__(
        self, rows: Rows, indices: Sequence[Index], lanes: int, values: dict[Source, Reg]
    ) -> None:
        self.rows, self.f, self.indices, self.lanes, self.values = (
            rows,
            rows.f,
            indices,
            lanes,
            values,
        )
        self._offsets: dict[tuple[int, ...], Index] = {}

    def _offset(self, strides: tuple[int, ...]) -> Index:
        if strides not in self._offsets:
            self._offsets[strides] = dot(self.indices, strides)
        return self._offsets[strides]

    def _address(self, memory: Memory) -> Pointer:
        return self.rows.pointers[memory.argument].at(self._offset(memory.strides))

    def fetch_ahead(self, statements: Sequence[Statement]) -> None:
        """Prefetch the large tensors that the statements stream through.

        The processor's own prefetching stops at each page, and lags behind much arithmetic.
        """
        kernel = self.rows.kernel
        size = math.prod(kernel.sizes)
        if not may_reach(size, MIN_STREAMED) or kernel.product:
            return
        touched = {x: False for s in statements for x in s.operands[tables_of(s.operation) :]}
        touched |= {s.store: True for s in statements if s.store}
        for x, is_written in touched.items():
            if isinstance(x, Memory) and _is_streamed(kernel.sizes, x.strides):
                self._address(x).at(STREAM_AHEAD // x.dtype.itemsize).prefetch(is_written)

    def _spill(self, local: Local) -> Pointer:
        sizes, start = self.rows.kernel.sizes, self.rows.kernel.row_start
        strides = [math.prod(sizes[i + 1 :]) if i >= start else 0 for i in range(len(sizes))]
        return self.rows.spills[local].at(self._offset(tuple(strides)))

    def value(self, source: Source) -> Reg:
        if source not in self.values:
            self.values[source] = self._fetch(source)
        return self.values[source]

    def term(self, source: Source) -> Reg:
        return half.widen(self.value(source), self.rows.frame.target)

    def _fetch(self, source: Source) -> Reg:
        if isinstance(source, Number):
            return self._number(source.element, source.dtype)
        if isinstance(source, Local):
            return self._spill(source).load(self.lanes)
        stride = source.strides[-1]
        lanes = self.lanes if stride else 1
        if isinstance(source, Memory):
            return self._address(source).load(lanes, stride)
        first = self.f.index(self._offset(source.strides) + source.offset).cast(source.dtype)
        return first + self.f.multiples(stride, lanes, source.dtype)

    def _number(self, element: bytes | Reg, dtype: g.DType) -> Reg:
        if isinstance(element, bytes):
            return self.f.constant(np.frombuffer(element, dtype).item(), dtype)
        bits = element.cast(np.dtype(f"int{8 * dtype.itemsize}"))
        return bits.cast(dtype) if dtype == g.BOOL else bits.reinterpret(dtype)

    def _series(self, series: Series, first: Memory) -> Reg:
        start, step, combine = (
            self._address(first),
            first.strides[-1],
            operations.pure(series.combine),
        )

        def term(i: Index) -> Reg:
            loaded = start.at(i * series.stride).load(self.lanes if step else 1, step)
            return half.widen(loaded, self.rows.frame.target)

        if not may_reach(series.count, MAX_UNROLLED + 1):
            return functools.reduce(combine, map(term, range(series.count)))
        total = Variable(term(0))
        with self.f.loop(1, series.count) as i:
            total.set(combine(total.get(), term(i)))
        return total.get()

    def compute(self, i: int, statement: Statement) -> None:
        match statement.operation, statement.operands:
            case Product() | Standalone(), _:
                assert self.rows.product_row
                result = self.rows.product_row.at(self.indices[-1]).load(self.lanes)
            case Lookup(stride, rows), [Memory() as table, index]:
                places = self._indexed(table, self.value(index), stride, rows)
                if len(places) == 1:
                    prefetch_row(self.rows.kernel, statement, self.rows.pointers, self.indices)
                    result = places[0].load(
                        self.lanes if table.strides[-1] else 1, table.strides[-1]
                    )
                else:
                    result = self.f.vector([place.load() for place in places])
            case Series() as series, [Memory() as first]:
                result = self._series(series, first)
            case AddInto() as how, [value, *indices]:
                assert statement.store
                index_value = self.value(indices[0]) if indices else None
                return self._add_into(statement.store, self.term(value), index_value, how)
            case primitive, sources:
                assert isinstance(primitive, g.Elementwise)
                fail = functools.partial(self.rows.frame.fail_if, i)
                operands = [self.value(x) for x in sources]
                result = operations.apply(primitive, operands, fail, self.rows.frame.target)
        self.values[Local(i)] = result
        if Local(i) in self.rows.spills:
            self._spill(Local(i)).store(result.splat(self.lanes))

    def _indexed(self, memory: Memory, index: Reg, stride: int, rows: int) -> list[Pointer]:
        """Return the address for each lane of the index, which is clamped to the table."""
        offsets = index.at_least(0).at_most(rows - 1) * stride
        base = self._address(memory)
        return [base.at(offsets.lane(i) + i * memory.strides[-1]) for i in range(index.lanes)]

    def _add_into(self, to: Memory, value: Reg, index: Reg | None, how: AddInto) -> None:
        combine = operations.pure(how.combine)
        places = (
            [self._address(to)] if index is None else self._indexed(to, index, how.stride, how.rows)
        )
        value, step = value.splat(self.lanes), to.strides[-1]
        if len(places) == 1 and step:
            places[0].store(combine(places[0].load(self.lanes, step), value), step)
            return
        for i in range(self.lanes):
            place = places[i % len(places)]
            place.store(combine(place.load(), value.lane(i)))

    def store_all(self, statements: list[tuple[int, Statement]]) -> None:
        """Store the results. That follows all loads, since a result may overwrite an operand."""
        for i, statement in statements:
            if (store := statement.store) and not isinstance(statement.operation, AddInto):
                value = self.values[Local(i)].splat(self.lanes if store.strides[-1] else 1)
                self._address(store).store(value, store.strides[-1])

    def accumulate(self, reduce: g.Reduce, statement: Statement, term: Reg) -> None:
        assert statement.store
        place = self._address(statement.store)
        place.store(operations.combine(reduce, term, place.load(term.lanes)))

    def finish_reduction(self, i: int, statement: Statement, total: Reg) -> None:
        reduce = reduction_of(statement)
        assert reduce
        total = across_lanes(total, functools.partial(operations.combine, reduce))
        if spans_rows(self.rows.kernel, statement):
            self.accumulate(reduce, statement, total)
        else:
            self.values[Local(i)] = total
            self.store_all([(i, statement)])


def spans_rows(kernel: Kernel, statement: Statement) -> bool:
    """Whether the statement is a reduction that builds its result up in memory."""
    store = statement.store
    if store is None or reduction_of(statement) is None:
        return False
    partial = isinstance(statement.operation, PartialReduce)
    return partial or bool(store.strides[-1]) or not all(store.strides[: kernel.row_start])
