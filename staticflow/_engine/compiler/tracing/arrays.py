"""Traces tensor arrays: as lists of values, or as tables where a loop turns over them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.compiler.tracing.assumptions import as_position, assume
from staticflow._engine.compiler.tracing.tracer import NeedsUnrolling, Tracer, rule
from staticflow._engine.graph import Value
from staticflow._engine.graph.primitives.bundles import Pack
from staticflow._engine.ops.axes import moved, part, resized
from staticflow._engine.program import Operator
from staticflow._engine.program.operator import desc_of

_FIRST_BYTES, _MOST_FIRST_ROWS = 16 << 20, 4096


class _Stacked(Pack):
    """Operands (table): an array whose items are the rows."""


@dataclass(frozen=True)
class _Carried(Pack):
    """Operands (table, length): the array of this name, while a loop fills the first rows."""

    name: str


def is_free(x: Value) -> bool:
    """Whether `x` is a tensor array that no loop carries."""
    return x.type is g.BUNDLE and not isinstance(x.primitive, _Carried)


def length_of(array: Value) -> Value:
    if isinstance(array.primitive, _Carried):
        return array.operands[1]
    return g.full((), _count(array), g.INT64)


def first_room(array: Value) -> int:
    """Guess how many rows a loop will need."""
    table = _table(array)
    row = max(table.type.nbytes // table.shape[0], 1)
    return max(2 * table.shape[0], min(_FIRST_BYTES // row, _MOST_FIRST_ROWS))


def with_room(array: Value, name: str, rows: int) -> Value:
    table = _table(array)
    widths = [(0, rows - table.shape[0]), *[(0, 0)] * (table.ndim - 1)]
    return _Carried(name)(g.pad(table, widths), length_of(array))


def filled(array: Value) -> Value:
    """Return a carried array that has used up its room."""
    return _Stacked()(array.operands[0])


def carried(values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
    """Return the tensors that a loop passes on for these variables."""
    for x, first in zip(values, like, strict=True):
        if g.BUNDLE in (x.type, first.type) and (is_free(x) or x.primitive != first.primitive):
            raise NeedsUnrolling
    return [y for x in values for y in (x.operands if x.type is g.BUNDLE else [x])]


def restored(tensors: Sequence[Value], like: Sequence[Value]) -> list[Value]:
    """Undo `carried`."""
    rest = iter(tensors)
    return [x.primitive(next(rest), next(rest)) if x.type is g.BUNDLE else next(rest) for x in like]


def _count(array: Value) -> int:
    is_stacked = isinstance(array.primitive, _Stacked)
    return array.operands[0].shape[0] if is_stacked else len(array.operands)


def _table(array: Value) -> Value:
    if isinstance(array.primitive, _Stacked | _Carried):
        return array.operands[0]
    if len({x.type for x in array.operands}) != 1:
        raise NeedsUnrolling
    return g.concat([g.reshape(x, (1, *x.shape)) for x in array.operands], 0)


def _item(array: Value, index: int) -> Value:
    if not isinstance(array.primitive, _Stacked):
        return array.operands[index]
    (table,) = array.operands
    return g.reshape(part(table, 0, index, 1), table.shape[1:])


def _items(array: Value) -> list[Value]:
    if not is_free(array):
        raise NeedsUnrolling
    if isinstance(array.primitive, _Stacked):
        return [_item(array, i) for i in range(_count(array))]
    return list(array.operands)


def _index(tracer: Tracer, op: Operator) -> int:
    return int(tracer.value_of(*tracer.inputs(op, "I")).item())


@rule("write_to_array")
def _write(tracer: Tracer, op: Operator) -> None:
    """As in Paddle, writing past the end fills the gap with empty tensors."""
    (x,), (name,) = tracer.inputs(op, "X"), desc_of(op).outputs["Out"]
    array = tracer.read(name)
    if array.primitive == _Carried(name):
        (table, length), at = array.operands, as_position(*tracer.inputs(op, "I"))
        if x.type != table.type.with_shape(table.shape[1:]):
            raise NeedsUnrolling
        assume(tracer, at >= 0, at <= length)
        tracer.write(name, array.primitive(g.SetRows()(table, at, x), g.maximum(length, at + 1)))
        return
    index, items = _index(tracer, op), _items(array)
    if index < 0:
        raise IndexError(f"{tracer.origin}: an array has no position {index}")
    items += [g.full([0], 0, x.dtype)] * (index + 1 - len(items))
    items[index] = x
    tracer.write(name, g.pack(*items))


@rule("read_from_array")
def _read(tracer: Tracer, op: Operator) -> None:
    (array,), (name,) = tracer.inputs(op, "X"), desc_of(op).outputs["Out"]
    try:
        if not is_free(array):
            raise NeedsUnrolling
        index, count = _index(tracer, op), _count(array)
    except NeedsUnrolling:
        at = as_position(*tracer.inputs(op, "I"))
        assume(tracer, at >= 0, at < length_of(array))
        table = _table(array)
        assume(tracer, at < table.shape[0])
        tracer.write(name, g.Take()(table, at))
        return
    if not 0 <= index < count:
        raise IndexError(f"{tracer.origin}: index {index} is outside the range [0, {count})")
    tracer.write(name, _item(array, index))


@rule("lod_array_length")
def _length(tracer: Tracer, op: Operator) -> None:
    length = length_of(*tracer.inputs(op, "X"))
    tracer.write(desc_of(op).outputs["Out"][0], g.reshape(length, (1,)))


@rule("tensor_array_to_tensor")
def _join(tracer: Tracer, op: Operator) -> None:
    (array,), attrs, names = tracer.inputs(op, "X"), desc_of(op).attrs, desc_of(op).outputs
    join = _joined_rows if isinstance(array.primitive, _Stacked) else _joined_items
    joined, sizes = join(array, attrs["axis"], attrs["use_stack"])
    tracer.write(names["Out"][0], joined)
    tracer.write(names["OutIndex"][0], sizes)


def _joined_rows(array: Value, axis: int, stacks: bool) -> tuple[Value, Value]:
    (table,) = array.operands
    count, row = table.shape[0], table.shape[1:]
    axis = g.normalize_axis(axis, len(row) + stacks)
    joined = moved(table, 0, axis)
    if stacks:
        return joined, g.full((count,), 1, g.INT32)
    return g.reshape(joined, resized(row, axis, count * row[axis])), g.full(
        (count,), row[axis], g.INT32
    )


def _joined_items(array: Value, axis: int, stacks: bool) -> tuple[Value, Value]:
    if not (items := _items(array)):
        raise ValueError("the array is empty, so there is nothing to join")
    if stacks:
        axis = g.normalize_axis(axis, items[0].ndim + 1)
        items = [g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in items]
    return g.concat(items, axis), g.constant(np.array([x.shape[axis] for x in items], g.INT32))
