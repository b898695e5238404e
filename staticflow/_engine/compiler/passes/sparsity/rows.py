"""Finds the tensors that follow from a table's gradient row by row, and computes them in two parts.

The gradient of a lookup is zero outside the rows that were looked up: the touched rows. What an
update makes of it can be computed for those alone. In the untouched rows it needs no gradient, and
is often one number throughout.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import staticflow._engine.graph as g
from staticflow._engine.compiler.open_constants import applied
from staticflow._engine.graph import Phase, Value

_MIN_ROWS_FOR_A_LOOKUP = 4
_MIN_TABLE_SIZE = 1 << 14
"""Below these, a pass over the whole table is as cheap as the kernels that would avoid it."""


def is_few(lookups: int, table: Value) -> bool:
    return table.type.size >= _MIN_TABLE_SIZE and (
        0 < lookups * _MIN_ROWS_FOR_A_LOOKUP <= table.shape[0]
    )


def is_sparse_gradient(node: Value) -> bool:
    is_gradient = type(node.primitive) is g.ScatterAdd and node.site.phase is not Phase.FORWARD
    return is_gradient and is_few(node.operands[1].type.size, node)


def repeats_a_row(node: Value) -> bool:
    if not isinstance(node.primitive, g.Broadcast):
        return False
    (x,) = node.operands
    return x.ndim < node.ndim or x.shape[0] == 1


def _works_by_row(node: Value) -> bool:
    match node.primitive:
        case g.Reshape():
            return node.shape[:1] == node.operands[0].shape[:1] or node.type.size == 1
        case g.Reduce(axes):
            return 0 not in axes
        case g.Elementwise() | g.Broadcast():
            return not node.may_fail
    return not node.operands and node.type is not g.BUNDLE


def _steps_to(values: Sequence[Value], known: dict[Value, Value]) -> Iterator[Value]:
    """Yield what `values` follow from row by row, in order, short of what is `known`."""
    found, pending = set(), list(values)
    while pending:
        if (node := pending.pop()) not in found and node not in known:
            found.add(node)
            if not (is_sparse_gradient(node) or repeats_a_row(node)):
                pending += node.operands
    yield from sorted(found, key=lambda node: node.serial)


@dataclass(frozen=True)
class Lookups:
    """The indices that touch a table, and where its touched rows are computed."""

    indices: tuple[Value, ...]
    rows: int
    phase: Phase
    stage: int

    @property
    def count(self) -> int:
        return sum(index.type.size for index in self.indices)


class Sparsity:
    """Finds which rows of a value a table's gradient touches. It visits each ancestor once."""

    def __init__(self) -> None:
        self._indices: dict[Value, frozenset[Value] | None] = {}
        """The indices that touch each value, or None if it is not computed row by row."""
        self._numbers: dict[Value, float] = {}
        self._read_whole: set[Value] = set()
        self._touched: dict[Lookups, Touched] = {}

    def lookups(self, value: Value, reader: Value | None = None) -> Lookups | None:
        """Return what touches `value`, if that is few of its rows."""
        for node in g.ancestors([value], stop=self._indices):
            self._visit(node)
        if not (indices := self._indices[value]):
            return None
        _, stage, phase = (reader or value).site
        in_order = tuple(sorted(indices, key=lambda index: index.serial))
        lookups = Lookups(in_order, value.shape[0], phase, stage)
        return lookups if is_few(lookups.count, value) else None

    def number(self, value: Value) -> float | None:
        """Return what all untouched rows hold, if that is known. Zero times anything is zero."""
        return self._numbers.get(value)

    def is_read_whole(self, lookups: Lookups) -> bool:
        """Whether a node visited so far needs the gradient of these lookups as a whole table."""
        return not self._read_whole.isdisjoint(lookups.indices)

    def touched(self, lookups: Lookups) -> Touched:
        if lookups not in self._touched:
            self._touched[lookups] = Touched(lookups)
        return self._touched[lookups]

    def untouched(self, values: Sequence[Value]) -> list[Value]:
        """Return what `values` would be if no row were touched."""
        new: dict[Value, Value] = {}
        for node in _steps_to(values, {}):
            if node in self._numbers:
                with g.originating(node.provenance):
                    new[node] = g.full_like(node, self._numbers[node])
            elif branch := self.chosen_branch(node):
                new[node] = new[branch]
            elif isinstance(node.primitive, g.Placeholder):
                new[node] = node
            else:
                new[node] = node.rebuilt([new.get(x, x) for x in node.operands])
        return [new[x] for x in values]

    def chosen_branch(self, node: Value) -> Value | None:
        """Return the operand that a selection takes in all untouched rows."""
        if isinstance(node.primitive, g.Select) and node.operands[0] in self._numbers:
            return node.operands[1 if self._numbers[node.operands[0]] else 2]
        return None

    def _visit(self, node: Value) -> None:
        parts = [self._indices[x] for x in node.operands]
        indices = frozenset[Value]().union(*filter(None, parts))
        if is_sparse_gradient(node):
            self._indices[node], self._numbers[node] = frozenset(node.operands[1:]), 0
        elif repeats_a_row(node) or (None not in parts and _works_by_row(node)):
            self._indices[node] = indices
            if (number := self._number_of(node)) is not None:
                self._numbers[node] = number
        else:
            self._indices[node] = None
            self._read_whole |= indices

    def _number_of(self, node: Value) -> float | None:
        primitive, numbers = node.primitive, [self._numbers.get(x) for x in node.operands]
        match primitive, numbers:
            case g.Full(), []:
                return primitive.number
            case (g.Mul(), [0, _] | [_, 0]) | (g.Div(), [0, _]) | (g.Reduce(), [0]):
                return 0
            case (g.PreferCopy(), [_, 0, _]) | (g.StochasticCast(), [0, _]):
                return 0
            case g.Select(), _ if branch := self.chosen_branch(node):
                return self._numbers.get(branch)
            case g.Rearrangement(), [number]:
                return number
            case g.Select(), [_, first, second] if first == second:
                return first
            case g.Elementwise(), _ if None not in numbers:
                result: float = applied(node, numbers)
                return result
        return None


class Touched:
    """Computes values with a row for each lookup.

    Of the lookups of one row, the last gets all its gradient, and the others look untouched.
    """

    def __init__(self, lookups: Lookups) -> None:
        self._lookups = lookups
        self._rows: dict[Value, Value] = {}

    @functools.cached_property
    def index(self) -> Value:
        flat = [g.reshape(x, (x.type.size,)) for x in self._lookups.indices]
        return g.concat(flat, 0) if len(flat) > 1 else flat[0]

    @functools.cached_property
    def _places(self) -> dict[Value, Value]:
        """For each of the indices, the lookups that its gradients go to."""
        last, places, start = g.LastOccurrence(self._lookups.rows)(self.index), {}, 0
        for index in self._lookups.indices:
            own = g.slice_axes(last, {0: g.Span(start, index.type.size)})
            places[index], start = g.reshape(own, index.shape), start + index.type.size
        return places

    def rows_of(self, value: Value) -> Value:
        for node in _steps_to([value], self._rows):
            own = node.provenance if node.operands else value.provenance
            with g.originating(own.at(self._lookups.phase, self._lookups.stage)):
                self._rows[node] = self._computed(node)
        return self._rows[value]

    def _computed(self, node: Value) -> Value:
        count, primitive, operands = self._lookups.count, node.primitive, node.operands
        shape = (count, *node.shape[1:])
        if is_sparse_gradient(node):
            return g.ScatterAdd(count)(operands[0], self._places[operands[1]])
        if repeats_a_row(node):
            return g.broadcast_to(operands[0], shape)
        match primitive:
            case g.Full():
                return g.full(shape, primitive.number, node.dtype)
            case g.Iota():
                row = g.cast(g.reshape(self.index, (count,) + (1,) * (node.ndim - 1)), node.dtype)
                return row * (node.type.size // node.shape[0]) + g.iota(shape[1:], node.dtype)
            case g.Reshape() | g.Broadcast():
                return replace(primitive, shape=shape)(self._rows[operands[0]])
        if not operands:
            return g.Take()(node, self.index)
        return primitive(*[self._rows[x] for x in operands])
