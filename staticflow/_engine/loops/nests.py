"""Fused loop nests, described without addresses, so that equal ones are compiled once."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.graph import DType, Shape
from staticflow._engine.loops.fusion import Group
from staticflow._engine.loops.loop_ops import (
    LoopOp,
    Operation,
    Product,
    columns_of,
    tables_of,
)
from staticflow._engine.loops.views import Access, Buffer, Literal, strides_along, volume


@dataclass(frozen=True)
class Memory:
    """An operand or result in memory, addressed from one of the kernel's arguments."""

    argument: int
    dtype: DType
    strides: Shape


@dataclass(frozen=True)
class Number:
    element: bytes
    dtype: DType


@dataclass(frozen=True)
class Position:
    """An operand whose value is `offset` plus the loops' indices times `strides`."""

    offset: int
    dtype: DType
    strides: Shape


@dataclass(frozen=True)
class Local:
    """An operand that is the result of an earlier statement of the same nest."""

    statement: int


Source = Memory | Number | Position | Local


class Statement(NamedTuple):
    operation: Operation
    operands: tuple[Source, ...]
    dtype: DType
    store: Memory | None
    sweep: int
    """The pass over the row that runs it. A reduction's result is ready for the next."""


@dataclass(frozen=True)
class Nest:
    """Runs its statements over loops of `sizes`. All counts are of iterations.

    Loops from `row_start` on form a row, which is swept as often as its reductions need. If the
    first statement is a matrix product, the rows are the product's.
    """

    statements: tuple[Statement, ...]
    sizes: Shape
    row_start: int
    min_unit: int
    """How many consecutive iterations one thread must run."""
    split: tuple[int, int] | None
    """The unit and grain that a partial reduction prescribes."""
    is_elementwise: bool
    """Whether the iterations may run in any order."""

    @cached_property
    def key(self) -> str:
        return repr(self)

    @property
    def name(self) -> str:
        """A short hash that identifies the nest across the dumps."""
        return hashlib.sha256(self.key.encode()).hexdigest()[:8]

    @property
    def product(self) -> Product | None:
        first = self.statements[0].operation
        return first if isinstance(first, Product) else None


class Call(NamedTuple):
    """A nest applied to buffers."""

    nest: Nest
    arguments: tuple[tuple[Buffer, int], ...]
    """Each a buffer and an offset into it, in bytes."""
    ops: tuple[LoopOp, ...]
    """The source of each statement."""
    writes: tuple[Buffer, ...]

    def may_overwrite(self, old: Buffer, new: Buffer) -> bool:
        """Whether every read of `old` precedes the write of the same element of `new`."""
        pairs = list(zip(self.ops, self.nest.statements, strict=True))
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


class _Wiring(NamedTuple):
    """A call, by the numbers of its group's ops and of their accesses."""

    nest: Nest
    arguments: list[tuple[int, int]]
    ops: list[int]
    writes: list[int]


class Nests:
    """Turns fused groups into calls. Groups that differ only in their buffers share a nest."""

    def __init__(self) -> None:
        self._wirings: dict[Hashable, _Wiring] = {}
        self._nests: dict[Nest, Nest] = {}

    def call(self, group: Group, needed: Collection[Buffer]) -> Call:
        """Return the group's call, which stores only the results that are `needed` outside it."""
        ops = [group.ops[position] for position in sorted(group.ops)]
        bases: list[Any] = [x.base for op in ops for x in (*op.operands, op.result)]
        first: dict[int, int] = {}
        sharing = tuple(map(first.setdefault, map(id, bases), itertools.count()))
        kinds = [(op.copy_of or op, op.result.base in needed) for op in ops]
        key = group.constraints, group.size, sharing, *kinds
        if not (wiring := self._wirings.get(key)):
            call = _described(group, ops, needed)
            wiring = self._wirings[key] = _Wiring(
                self._nests.setdefault(call.nest, call.nest),
                [(first[id(buffer)], offset) for buffer, offset in call.arguments],
                list(map(ops.index, call.ops)),
                [first[id(buffer)] for buffer in call.writes],
            )
        return Call(
            wiring.nest,
            tuple([(bases[i], offset) for i, offset in wiring.arguments]),
            tuple(map(ops.__getitem__, wiring.ops)),
            tuple(map(bases.__getitem__, wiring.writes)),
        )


def _described(group: Group, ordered: list[LoopOp], needed: Collection[Buffer]) -> Call:
    demands = group.constraints
    ops = sorted(ordered, key=lambda op: not columns_of(op.operation))
    periods = sorted(
        {group.size, 1, demands.row or 1, demands.min_unit, *demands.cuts}, reverse=True
    )
    sizes = tuple(a // b for a, b in itertools.pairwise(periods)) or (1,)
    statements, arguments = _statements(ops, sizes, needed)
    row_start = periods.index(demands.row) if demands.row > 1 else len(sizes) - 1

    min_unit = max(demands.min_unit, min(demands.cuts, default=1))
    is_elementwise = demands.row <= 1 and not demands.accumulates
    nest = Nest(statements, sizes, row_start, min_unit, demands.split, is_elementwise)
    writes = tuple(op.buffer for op, s in zip(ops, statements, strict=True) if s.store)
    return Call(nest, arguments, tuple(ops), writes)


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
