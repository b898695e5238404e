"""Loop ops: a graph as unfused loops over memory, once views have been folded into strides."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from staticflow._engine.graph import Add, Elementwise, Provenance, Reduce, TensorType
from staticflow._engine.loops.views import Access, Base, Buffer, Dims, volume


@dataclass(frozen=True)
class Lookup:
    """Operands (table, index): reads the table `index * stride` elements further on."""

    stride: int
    rows: int


@dataclass(frozen=True)
class Series:
    """Combines `count` elements in order: that of its operand, and one every `stride` further."""

    combine: Elementwise
    count: int
    stride: int


@dataclass(frozen=True)
class AddInto:
    """Operands (value) or (value, index): adds to what the result holds, offset as in Lookup."""

    stride: int = 0
    rows: int = 0
    combine: Elementwise = Add()  # noqa: RUF009


@dataclass(frozen=True)
class PartialReduce:
    """Each chunk reduces `grain` iterations, in whole `unit`s, into its own copy of the result."""

    reduce: Reduce
    unit: int
    grain: int


class Factor(NamedTuple):
    """How one operand of a Product is addressed."""

    batch: Dims
    free: Dims
    depth: Dims


@dataclass(frozen=True)
class Product:
    """A batched matrix product, whose result is laid out as [slice, batch, row, column].

    Each slice sums its own `slice_depth` of the terms. The columns are `b.free`, a single dim.
    """

    a: Factor
    b: Factor
    slice_depth: int
    half_partials: bool = False
    is_packed: bool = False
    """Whether b already lies in panels one tile wide, each of which holds every term."""

    @property
    def batches(self) -> int:
        return volume(self.a.batch)

    @property
    def rows(self) -> int:
        return volume(self.a.free)

    @property
    def columns(self) -> int:
        return volume(self.b.free)

    @property
    def depth(self) -> int:
        return volume(self.a.depth)

    @property
    def slices(self) -> int:
        return ceil_div(self.depth, self.slice_depth)


class Standalone(ABC):
    """An operation with loops of its own, which a backend's lowering supplies.

    It gets the address of the first element of each operand and of its result, and works out all
    other addresses itself.
    """

    @property
    @abstractmethod
    def flops(self) -> int: ...

    @property
    def columns(self) -> int:
        """The width of the rows after which elementwise ops may be fused, or 0 if none may."""
        return 0


Operation = Standalone | Elementwise | Reduce | PartialReduce | Lookup | Series | AddInto | Product


@dataclass(eq=False)
class LoopOp:
    """`result[i] = operation(*operands[i])` for each iteration i.

    A reduction's result has stride 0 where it reduces.
    """

    operation: Operation
    operands: tuple[Access, ...]
    result: Access
    provenance: Provenance
    shares_buffer: bool = False
    """Whether other ops write the result's buffer too."""
    copy_of: LoopOp | None = None
    """An op from which this one differs only in its buffers and its provenance."""

    @property
    def original(self) -> LoopOp:
        """The op that this one copies, or itself.

        What is worked out for it holds for all copies.
        """
        return self.copy_of or self

    @property
    def size(self) -> int:
        return volume(self.result.dims)

    @property
    def buffer(self) -> Buffer:
        assert isinstance(self.result.base, Buffer)
        return self.result.base

    @property
    def is_local(self) -> bool:
        """Whether the result is complete soon enough for the same loop nest to use it."""
        if isinstance(self.operation, Reduce):
            return all(dim.stride for dim in self.result.dims[:-1])
        return not self.shares_buffer and not isinstance(self.operation, PartialReduce)

    @property
    def may_fail(self) -> bool:
        types = [TensorType((), x.dtype) for x in self.operands]
        return isinstance(self.operation, Elementwise) and self.operation.may_fail(*types)

    def on(self, bases: Sequence[Base], provenance: Provenance) -> LoopOp:
        """Return a copy whose operands, and then its result, have these `bases`."""
        moved = [Access(base, x[1], x[2], x[3]) for base, x in zip(bases, self.accesses)]  # noqa: B905
        result = moved.pop()
        return LoopOp(
            self.operation, tuple(moved), result, provenance, self.shares_buffer, self.original
        )

    @property
    def accesses(self) -> tuple[Access, ...]:
        return *self.operands, self.result

    def repeated(self, times: int) -> LoopOp:
        operands = tuple([operand.repeated(times) for operand in self.operands])
        return LoopOp(self.operation, operands, self.result.repeated(times), self.provenance)


def columns_of(operation: Operation) -> int:
    """Return the width of the rows that the operation makes for the rest of its nest, or 0."""
    return operation.columns if isinstance(operation, Product | Standalone) else 0


def tables_of(operation: Operation) -> int:
    """Count the leading operands that are not read one element to an iteration."""
    if isinstance(operation, Standalone):
        return sys.maxsize
    return 2 if isinstance(operation, Product) else int(isinstance(operation, (Lookup, Series)))


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple
