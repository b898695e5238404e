"""Kernels: fused loop nests described without addresses, so that equal ones are compiled once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.blocking import Loop, blocked_loops
from staticflow._engine.backends.cpu.kernels.tiling import Tiling, choose_tiling
from staticflow._engine.graph import DType, Shape
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.fusion import Group
from staticflow._engine.loops.loop_ops import (
    LoopOp,
    Operation,
    Product,
    ceil_div,
    round_up,
    tables_of,
)
from staticflow._engine.loops.views import Access, Buffer, Literal, strides_along, volume

MIN_CHUNK_COST = 40_000
CHUNKS_PER_THREAD = 8
_COSTS: dict[type, int] = {g.Exp: 12, g.Log: 20, g.Tanh: 14, g.Erf: 14, g.Div: 4, g.Sqrt: 5}
_COSTS |= dict.fromkeys([g.Sin, g.Cos, g.Pow], 100)
_MEMORY_COST = 2


@dataclass(frozen=True)
class Memory:
    argument: int
    dtype: DType
    strides: Shape


@dataclass(frozen=True)
class Number:
    element: bytes
    dtype: DType


@dataclass(frozen=True)
class Position:
    offset: int
    dtype: DType
    strides: Shape


@dataclass(frozen=True)
class Local:
    statement: int


Source = Memory | Number | Position | Local
Strided = TypeVar("Strided", bound=Memory | Position)


class Statement(NamedTuple):
    operation: Operation
    operands: tuple[Source, ...]
    dtype: DType
    store: Memory | None
    sweep: int
    """The pass over the row that runs it. A reduction's result is ready for the next."""


@dataclass(frozen=True)
class Kernel:
    """Runs its statements over a loop nest of `sizes`.

    The first `outer` loops are flattened, and each chunk takes `chunk_size` of their iterations.
    Loops from `row_start` on form a row, which is swept as often as its reductions need.
    A kernel with a `tiling` starts with a matrix product instead, and its rows are the product's.
    """

    statements: tuple[Statement, ...]
    sizes: Shape
    row_start: int
    outer: int = 0
    chunk_size: int = 1
    tiling: Tiling | None = None

    @cached_property
    def key(self) -> str:
        return repr(self)

    @property
    def product(self) -> Product | None:
        first = self.statements[0].operation
        return first if isinstance(first, Product) else None

    @property
    def chunks(self) -> int:
        if self.tiling and self.product:
            return math.prod(self.tiling.grid(self.product))
        return ceil_div(math.prod(self.sizes[: self.outer]), self.chunk_size)


class Call(NamedTuple):
    """A kernel applied to buffers."""

    kernel: Kernel
    arguments: tuple[tuple[Buffer, int], ...]
    """Each a buffer and an offset into it, in bytes."""
    ops: tuple[LoopOp, ...]
    """The source of each statement."""
    writes: tuple[Buffer, ...]

    def may_overwrite(self, old: Buffer, new: Buffer) -> bool:
        """Whether every read of `old` precedes the write of the same element of `new`."""
        pairs = list(zip(self.ops, self.kernel.statements, strict=True))
        writer, store = next(pair for pair in pairs if pair[0].buffer is new)
        if (
            not writer.is_local
            or writer.size != new.type.size
            or old.type.nbytes != new.type.nbytes
        ):
            return False
        return all(
            i >= tables_of(op.operation)
            and operand._replace(base=new) == writer.result
            and statement.sweep <= store.sweep
            for op, statement in pairs
            for i, operand in enumerate(op.operands)
            if operand.base is old
        )


def make_call(group: Group, needed: Collection[Buffer], target: Target, threads: int) -> Call:
    """Describe `group` as a kernel that stores those of its results that are `needed` outside."""
    nest = group.constraints
    ordered = [group.ops[position] for position in sorted(group.ops)]
    ops = sorted(ordered, key=lambda op: not isinstance(op.operation, Product))
    periods = sorted({group.size, 1, nest.row or 1, nest.min_unit, *nest.cuts}, reverse=True)
    sizes = tuple(a // b for a, b in itertools.pairwise(periods)) or (1,)
    statements, arguments = _statements(ops, sizes, needed)
    row_start = periods.index(nest.row) if nest.row > 1 else len(sizes) - 1

    if isinstance(product := ops[0].operation, Product):
        tiling = choose_tiling(product, ops[0].operands[0].dtype, target, threads)
        kernel = Kernel(statements, sizes, row_start, tiling=tiling)
    else:
        smallest = max(nest.min_unit, min(nest.cuts, default=1))
        is_free = nest.row <= 1 and not nest.accumulates
        if is_free and (loops := blocked_loops(sizes, _strides_in(statements))):
            statements = tuple(_along(statement, loops) for statement in statements)
            sizes = tuple(loop.size for loop in loops)
            periods = [math.prod(sizes[i:]) for i in range(len(sizes) + 1)]
            row_start, smallest = len(sizes) - 1, sizes[-1]
        units = [period for period in periods if period >= smallest]
        unit, grain = nest.split or _share_out(group, units, len(arguments), threads)
        outer = periods.index(unit)
        kernel = Kernel(statements, sizes, row_start, outer, grain // unit)
    writes = tuple(op.buffer for op, s in zip(ops, statements, strict=True) if s.store)
    return Call(kernel, arguments, tuple(ops), writes)


def _strides_in(statements: Sequence[Statement]) -> list[Shape]:
    return [x.strides for s in statements for x in (*s.operands, s.store) if isinstance(x, Memory)]


def _along(statement: Statement, loops: Sequence[Loop]) -> Statement:
    def restrided(x: Strided) -> Strided:
        return replace(x, strides=tuple(x.strides[loop.axis] * loop.step for loop in loops))

    operands = [restrided(x) if isinstance(x, Memory | Position) else x for x in statement.operands]
    store = statement.store and restrided(statement.store)
    return statement._replace(operands=tuple(operands), store=store)


def relative_cost(operation: Operation) -> int:
    """In additions."""
    return _COSTS.get(type(operation), 1)


def _share_out(group: Group, units: list[int], streams: int, threads: int) -> tuple[int, int]:
    """Choose the iterations in one turn of the flattened loops, and in one chunk."""
    operations = [op.operation for op in group.ops.values()]
    cost = sum(map(relative_cost, operations)) + _MEMORY_COST * streams
    chunks = min(group.size * cost // MIN_CHUNK_COST, CHUNKS_PER_THREAD * threads)
    if chunks < 2 or threads == 1:
        return group.size, group.size
    grain = ceil_div(group.size, chunks)
    unit = max((unit for unit in units if unit <= grain), default=min(units))
    return unit, round_up(grain, unit if unit > 1 else 64)


def _statements(
    ops: list[LoopOp], sizes: Shape, needed: Collection[Buffer]
) -> tuple[tuple[Statement, ...], tuple[tuple[Buffer, int], ...]]:
    arguments: dict[tuple[Buffer, int], int] = {}
    locals_: dict[Access, Local] = {}
    statements: list[Statement] = []

    def strides(access: Access) -> Shape:
        if volume(access.dims) == 1:
            return (0,) * len(sizes)
        result = strides_along(access.dims, sizes)
        assert result is not None
        return result

    def memory(access: Access) -> Memory:
        assert isinstance(access.base, Buffer)
        place = access.base, access.offset * access.dtype.itemsize
        return Memory(arguments.setdefault(place, len(arguments)), access.dtype, strides(access))

    def source(access: Access) -> Source:
        if isinstance(access.base, Buffer):
            return locals_.get(access) or memory(access)
        if isinstance(access.base, Literal):
            return Number(access.base.element, access.dtype)
        return Position(access.offset, access.dtype, strides(access))

    def ready(local: Local) -> int:
        made_by = statements[local.statement]
        return made_by.sweep + isinstance(made_by.operation, g.Reduce)

    for op in ops:
        operands = tuple(map(source, op.operands))
        sweep = max((ready(x) for x in operands if isinstance(x, Local)), default=0)
        stored = op.buffer in needed or not op.is_local
        locals_[op.result] = Local(len(statements))
        store = memory(op.result) if stored else None
        statements.append(Statement(op.operation, operands, op.result.dtype, store, sweep))
    return tuple(statements), tuple(arguments)
