"""Rewrites a loop's body, so that a turn which changes a few rows of a table costs only those.

A sum with a scatter becomes a `SetRows`. Each of those then runs after whatever reads the old
table, which lets the new table take its place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.graph import Graph, Shape, Value


class _Rows(NamedTuple):
    """Some rows of a tensor that is read, in row-major order, as a matrix of their width."""

    numbers: Value
    rows: Value

    @staticmethod
    def of(index: Value, rows: Value) -> _Rows:
        count, width = index.type.size, math.prod(rows.shape[index.ndim :])
        return _Rows(g.reshape(index, (count,)), g.reshape(rows, (count, width)))

    def matrix(self, shape: Shape) -> Shape:
        return math.prod(shape) // self.rows.shape[1], self.rows.shape[1]

    def transposed(self, shape: Shape, order: Sequence[int]) -> _Rows | None:
        """Return the same elements, after a tensor of `shape` has been transposed."""
        widths = [math.prod(shape[axis:]) for axis in range(len(shape) + 1)]
        if self.rows.shape[1] not in widths:
            return None
        indexed = widths.index(self.rows.shape[1])
        moved = max([indexed, *[i + 1 for i, axis in enumerate(order) if i != axis]])
        strides = {
            x: math.prod(shape[y] for y in order[i + 1 : moved]) for i, x in enumerate(order)
        }
        rest = g.minimum(g.maximum(self.numbers, 0), self.matrix(shape)[0] - 1)
        index = g.full_like(rest, 0)
        for axis in reversed(range(indexed)):
            outer = rest / shape[axis] if axis else g.full_like(rest, 0)
            index, rest = index + (rest - outer * shape[axis]) * strides[axis], outer
        for axis in range(indexed, moved):
            index = g.reshape(index, (*index.shape, 1)) + g.iota((shape[axis],)) * strides[axis]
        return _Rows.of(index, g.reshape(self.rows, (*index.shape, widths[moved])))


def with_rows_written_in_place(body: Graph) -> Graph:
    if not _may_write_rows(body):
        return body
    return _readers_first(g.rewrite(body, partial(_by_rows, {})))


def _may_write_rows(graph: Graph) -> bool:
    return any(
        isinstance(x.primitive, g.SetRows | g.ScatterAdd)
        or (isinstance(x.primitive, g.Cond) and any(map(_may_write_rows, x.primitive.subgraphs)))
        for x in graph.nodes
    )


def _by_rows(exported: dict[tuple[Value, int], Value], node: Value) -> Value:
    """Rewrite one node to work on rows. `exported` holds the new results of branches."""
    match node.primitive, node.operands:
        case g.Identity(), [x] if not isinstance(node.primitive, g.Fence | g.Contiguous):
            return x
        case g.Add(), [a, b]:
            return _sum_in_place(a, b) or _sum_in_place(b, a) or node
        case g.SetRows(), [table, index, rows] if node.type.size:
            table, own = _untransposed(table, _Rows.of(index, rows))
            return _like(node.operands[0], table, _replaced(table, own))
        case g.Cast(dtype), [x] if g.is_half(dtype):
            return _narrowed(x, dtype) or node
        case g.Cond() as cond, _ if any(map(_may_write_rows, cond.subgraphs)):
            return _exporting_rows(cond, node.operands, exported)
        case g.Result(index), [bundle]:
            return exported.get((bundle, index), node)
    return node


def _scattered(x: Value) -> list[_Rows] | None:
    """Return the updates whose sum is `x`, if they are few and it is zero elsewhere."""
    match x.primitive, x.operands:
        case g.ScatterAdd(rows), [updates, index] if type(x.primitive) is g.ScatterAdd:
            return [_Rows.of(index, updates)] if g.are_few(index, rows) and x.type.size else None
        case g.Transpose(order), [source] if parts := _scattered(source):
            moved = [part.transposed(source.shape, order) for part in parts]
            return list(filter(None, moved)) if all(moved) else None
        case g.Reshape() | g.Cast(), [source] if source.type.is_float == x.type.is_float:
            return _scattered(source)
        case g.Add(), _:
            return _scattered_terms(x)
    return None


def _scattered_terms(total: Value) -> list[_Rows] | None:
    """Do `_scattered` for a sum. It may have many terms on its left, so this does not recurse."""
    found: list[_Rows] = []
    while isinstance(total.primitive, g.Add):
        total, term = total.operands
        if not (parts := _scattered(term)):
            return None
        found += parts
    return (parts := _scattered(total)) and found + parts


def _sum_in_place(total: Value, term: Value) -> Value | None:
    if not (parts := _scattered(term)) or _scattered(total):
        return None
    for part in parts:
        table, (index, rows) = _untransposed(total, part)
        matrix = g.reshape(table, _Rows(index, rows).matrix(table.shape))
        if index.shape[0] > 1:  # Of equal indices the last is written, so it gets all the updates.
            rows = g.ScatterAdd(index.shape[0])(rows, g.LastOccurrence(matrix.shape[0])(index))
        new = g.Take()(matrix, index) + g.cast(rows, table.dtype)
        total = _like(total, table, _replaced(table, _Rows(index, new)))
    return total


def _untransposed(table: Value, part: _Rows) -> tuple[Value, _Rows]:
    """Return the table as it lies in memory, and where `part` is in that."""
    while isinstance(view := table.primitive, g.Reshape | g.Transpose):
        if isinstance(view, g.Transpose):
            back = [view.order.index(axis) for axis in range(table.ndim)]
            if not (moved := part.transposed(table.shape, back)):
                break
            part = moved
        (table,) = table.operands
    return table, part


def _like(view: Value, old: Value, new: Value) -> Value:
    """Rearrange `new` as `view` does `old`."""
    return g.inline(Graph((old,), (view,)), [new])[0]


def _replaced(table: Value, part: _Rows) -> Value:
    return g.reshape(g.SetRows()(g.reshape(table, part.matrix(table.shape)), *part), table.shape)


def _narrowed(x: Value, dtype: g.DType) -> Value | None:
    """If `x` is a widened table with new rows, round only those."""
    steps = []
    while isinstance(x.primitive, g.Reshape | g.Transpose | g.SetRows):
        steps.append(x)
        x = x.operands[0]
    if not (g.is_widening(x) and any(isinstance(step.primitive, g.SetRows) for step in steps)):
        return None
    x = g.cast(x.operands[0], dtype)
    for step in reversed(steps):
        x = step.primitive(x, *step.operands[1:2], *[g.cast(y, dtype) for y in step.operands[2:]])
    return x


def _exporting_rows(
    cond: g.Cond, operands: Sequence[Value], exported: dict[tuple[Value, int], Value]
) -> Value:
    """Have the branches give the rows of a gradient, and scatter those outside."""
    branches = [g.rewrite(x, partial(_by_rows, {})) for x in cond.subgraphs]
    outputs = [list(x.outputs) for x in branches]
    places: dict[int, range] = {}
    for i, results in enumerate(zip(*[x.outputs for x in branches], strict=True)):
        found = [[] if _is_zero(x) else _scattered(x) for x in results]
        if None not in found and any(found):
            start = len(outputs[0])
            for owner, parts in enumerate(found):
                for side, own in enumerate(outputs):
                    own += [
                        x if side == owner else g.full_like(x, 0) for p in parts or () for x in p
                    ]
            places[i] = range(start, len(outputs[0]), 2)
    wider = [Graph(x.inputs, tuple(own)) for x, own in zip(branches, outputs, strict=True)]
    given = g.results_of(bundle := g.Cond(*wider)(*operands))
    for i, starts in places.items():
        first, *others = [_spread(_Rows(*given[at : at + 2]), given[i].type) for at in starts]
        exported[bundle, i] = sum(others, first)
    return bundle


def _is_zero(x: Value) -> bool:
    return isinstance(x.primitive, g.Full) and x.primitive.number == 0


def _spread(part: _Rows, type: g.TensorType) -> Value:
    matrix = g.ScatterAdd(part.matrix(type.shape)[0])(part.rows, part.numbers)
    return g.cast(g.reshape(matrix, type.shape), type.dtype)


def _readers_first(body: Graph) -> Graph:
    """Put each write off for as long as possible, behind a fence that no reader can pass."""
    writes_before = dict.fromkeys(body.inputs, 0)
    latest_bundle = 0
    for node in body.nodes:
        count = max((writes_before[x] for x in node.operands), default=0)
        if node.type is g.BUNDLE:  # Host calls keep their order.
            count = latest_bundle = max(count, latest_bundle)
        writes_before[node] = count + isinstance(node.primitive, g.SetRows)
    new = {x: x for x in body.inputs}
    for node in sorted(body.nodes, key=writes_before.__getitem__):
        operands = [new[x] for x in node.operands]
        if isinstance(node.primitive, g.SetRows):
            with g.originating(node.provenance):
                operands[0] = g.Fence()(operands[0])
        new[node] = node.rebuilt(operands)
    return Graph(body.inputs, tuple(new[x] for x in body.outputs))
