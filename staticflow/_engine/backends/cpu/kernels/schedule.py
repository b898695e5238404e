"""Decides how a processor and its threads share out and order the iterations of a nest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.blocking import Loop, blocked_loops
from staticflow._engine.backends.cpu.kernels.integer_tiling import (
    Blocks,
    IntegerProduct,
    choose_blocks,
)
from staticflow._engine.backends.cpu.kernels.standalone import OwnLoops, chunks_of
from staticflow._engine.backends.cpu.kernels.tiling import Tiling, choose_tiling
from staticflow._engine.graph import Shape
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.loop_ops import Operation, Product, Series, ceil_div, round_up
from staticflow._engine.loops.nests import Memory, Nest, Position, Statement
from staticflow._engine.sizes import for_all_shapes, is_open, per_shape

MIN_CHUNK_COST = 40_000
CHUNKS_PER_THREAD = 8
MAX_OPEN_UNIT = 2048
"""The iterations in one turn of the flattened loops, where their total is open."""
_COSTS: dict[type, int] = {g.Exp: 12, g.Log: 20, g.Tanh: 14, g.Erf: 14, g.Div: 4, g.Sqrt: 5}
_COSTS |= {g.Sin: 14, g.Cos: 14, g.Expm1: 14, g.Log1p: 24, g.Pow: 80}
_COSTS |= {g.DeriveKey: 9, g.RandomBits: 18, g.StochasticCast: 16}
_LIBRARY_CALL_COST = 150
_MEMORY_COST = 2


Strided = TypeVar("Strided", bound=Memory | Position)


@dataclass(frozen=True)
class Kernel:
    """A nest as one processor runs it, in chunks that threads may take in any order.

    The first `outer` loops are flattened, and a chunk is `chunk_size` of their iterations. With a
    `tiling`, or `blocks` for integers, it is a block of the matrix product instead.
    """

    statements: tuple[Statement, ...]
    sizes: Shape
    row_start: int
    outer: int = 0
    chunk_size: int = 1
    tiling: Tiling | None = None
    blocks: Blocks | None = None
    own_chunks: int = 0
    """The number of chunks, if the first statement has loops of its own."""

    @property
    def arguments(self) -> int:
        """Count the addresses that the kernel is called with."""
        return 1 + max((x.argument for x in _memory_in(self.statements)), default=-1)

    @property
    def product(self) -> Product | None:
        first = self.statements[0].operation
        return first if isinstance(first, Product) else None

    @property
    def chunks(self) -> int:
        if (cut := self.tiling or self.blocks) and self.product:
            return math.prod(cut.grid(self.product))
        return self.own_chunks or ceil_div(math.prod(self.sizes[: self.outer]), self.chunk_size)


def schedule(nest: Nest, target: Target, threads: int) -> Kernel:
    with for_all_shapes():
        return _scheduled(nest, target, threads)


def _scheduled(nest: Nest, target: Target, threads: int) -> Kernel:
    statements, sizes, row_start, min_unit = (
        nest.statements,
        nest.sizes,
        nest.row_start,
        nest.min_unit,
    )
    if isinstance(first := statements[0].operation, OwnLoops):
        return Kernel(statements, sizes, row_start, own_chunks=chunks_of(first, threads))
    if isinstance(first, IntegerProduct):
        return Kernel(statements, sizes, row_start, blocks=choose_blocks(first, target, threads))
    if nest.product:
        a = statements[0].operands[0]
        assert isinstance(a, Memory)
        tiling = choose_tiling(nest.product, a.dtype, target, threads)
        return Kernel(statements, sizes, row_start, tiling=tiling)
    if nest.is_elementwise and (
        loops := blocked_loops(sizes, [x.strides for x in _memory_in(statements)])
    ):
        statements = tuple(_along(statement, loops) for statement in statements)
        sizes = tuple(loop.size for loop in loops)
        row_start, min_unit = len(sizes) - 1, sizes[-1]
    periods = [math.prod(sizes[i:]) for i in range(len(sizes) + 1)]
    units = [period for period in periods if period >= min_unit]
    unit, grain = nest.split or _share_out(statements, periods[0], units, threads)
    return Kernel(statements, sizes, row_start, periods.index(unit), grain // unit)


def _memory_in(statements: Sequence[Statement]) -> list[Memory]:
    return [x for s in statements for x in (*s.operands, s.store) if isinstance(x, Memory)]


def _along(statement: Statement, loops: Sequence[Loop]) -> Statement:
    def restrided(x: Strided) -> Strided:
        return replace(x, strides=tuple(x.strides[loop.axis] * loop.step for loop in loops))

    operands = [restrided(x) if isinstance(x, Memory | Position) else x for x in statement.operands]
    store = statement.store and restrided(statement.store)
    return statement._replace(operands=tuple(operands), store=store)


def relative_cost(operation: Operation) -> int:
    """Return the operation's cost, counted in additions."""
    if isinstance(operation, Series):
        return operation.count * (1 + _MEMORY_COST)
    otherwise = _LIBRARY_CALL_COST if isinstance(operation, g.LibraryFunction) else 1
    return _COSTS.get(type(operation), otherwise)


def _share_out(
    statements: Sequence[Statement], size: int, units: list[int], threads: int
) -> tuple[int, int]:
    """Choose the iterations in one turn of the flattened loops, and in one chunk."""
    streams = {x.argument for x in _memory_in(statements)}
    cost = sum(relative_cost(x.operation) for x in statements) + _MEMORY_COST * len(streams)
    grain = _grain(size, cost, threads)
    if is_open(grain):
        fitting = [unit for unit in units if not is_open(unit) and unit <= MAX_OPEN_UNIT]
    else:
        fitting = [unit for unit in units if unit <= grain]
    unit = max(fitting, default=units[-1])
    return unit, round_up(grain, unit if unit > 1 else 64)


@per_shape
def _grain(size: int, cost: int, threads: int) -> int:
    chunks = min(size * cost // MIN_CHUNK_COST, CHUNKS_PER_THREAD * threads)
    return size if chunks < 2 or threads == 1 else ceil_div(size, chunks)
