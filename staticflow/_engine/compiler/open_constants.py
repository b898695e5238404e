"""Evaluates values that follow from open sizes alone, such as the arithmetic on a shape."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, Graph, Primitive, TensorType, Value
from staticflow._engine.sizes import Open, is_open, per_shape, pinned

_MAX_ELEMENTS = 64
"""Larger tensors hold no sizes, so their elements are not followed one by one."""
_MOVES = g.Rearrangement | g.Identity | g.Assemble | g.Take
_INTEGER_MEANINGS: dict[type, Callable[..., Any]] = {
    g.Add: operator.add,
    g.Sub: operator.sub,
    g.Mul: operator.mul,
    g.Neg: operator.neg,
    g.Abs: abs,
    g.Maximum: max,
    g.Minimum: min,
    g.Less: operator.lt,
    g.LessEqual: operator.le,
    g.Equal: operator.eq,
    g.NotEqual: operator.ne,
    g.Cast: lambda x: x,
    g.Div: lambda a, b: a // b if a >= 0 and b > 0 else None,
}


class Step(NamedTuple):
    """A node of a graph that is written as a tuple, in which open numbers can be replaced."""

    primitive: Primitive | None
    type: TensorType
    operands: tuple[Any, ...]
    """The positions of earlier steps, or without a primitive the elements."""


def steps_of(value: Value, given: Mapping[Value, Array]) -> tuple[Step, ...]:
    nodes = g.ancestors([value], stop=given)
    leaves = dict.fromkeys(x for node in nodes for x in node.operands if x in given)
    positions = {x: i for i, x in enumerate([*leaves, *nodes])}
    return (
        *[Step(None, x.type, tuple(given[x].ravel().tolist())) for x in leaves],
        *[Step(x.primitive, x.type, tuple([positions[y] for y in x.operands])) for x in nodes],
    )


def constant_steps(value: Value) -> tuple[Step, ...] | None:
    """Return the steps that compute `value`, or None if it depends on data."""
    pending, seen = [value], {value}
    while pending:
        x = pending.pop()
        if isinstance(x.primitive, g.Placeholder | g.ControlFlow | g.HostFunction):
            return None
        pending += [y for y in x.operands if y not in seen]
        seen.update(x.operands)
    return steps_of(value, {})


def value_from(steps: Sequence[Step]) -> Value:
    values: list[Value] = []
    for primitive, type, operands in steps:
        if primitive is None:
            values.append(g.constant(np.array(operands, type.dtype).reshape(type.shape)))
        else:
            values.append(primitive(*[values[i] for i in operands]))
    return values[-1]


def is_any_open(nodes: Sequence[Value]) -> bool:
    return any(is_open((x.primitive, x.type)) for x in nodes)


def array_of(elements: Sequence[Any], type: TensorType) -> Array:
    """Return the elements as an array, whose dtype is `object` if any of them is open."""
    if not any(isinstance(x, Open) for x in elements):
        return np.array(elements, type.dtype).reshape(type.shape)
    return np.fromiter(elements, object, len(elements)).reshape(type.shape)


def evaluate(value: Value, given: Mapping[Value, Array]) -> dict[Value, Array]:
    """Return the array of `value`, and those of the small values on the way to it."""
    arrays = dict(given)
    for node in g.ancestors([value], stop=given):
        if node.type is not g.BUNDLE and not is_open(node.type) and node.type.size <= _MAX_ELEMENTS:
            operands = [arrays[x] for x in node.operands if x in arrays]
            result = _followed(node, operands) if len(operands) == len(node.operands) else None
            if result is None:
                result = array_of(_elements(steps_of(node, arrays)), node.type)
            arrays[node] = result
    if value not in arrays:
        arrays[value] = _evaluated(pinned(steps_of(value, arrays)))
    return arrays


def _evaluated(steps: Sequence[Step]) -> Array:
    return g.evaluate(Graph((), (value_from(steps),)), ())[0]


@per_shape
def _elements(steps: tuple[Step, ...]) -> tuple[Any, ...]:
    return tuple(_evaluated(steps).ravel().tolist())


def _followed(node: Value, operands: Sequence[Array]) -> Array | None:
    """Compute a node so that sizes stay polynomials, or return None if that is not possible."""
    primitive = node.primitive
    if isinstance(primitive, g.Full):
        return array_of([primitive.number] * node.type.size, node.type)
    if is_open(primitive):
        return None
    if not any(x.dtype == object for x in operands):
        inputs = tuple(g.placeholder(x.type) for x in node.operands)
        return g.evaluate(Graph(inputs, (node.rebuilt(inputs),)), operands)[0]
    if isinstance(primitive, _MOVES):
        return _moved(node, operands)
    if not isinstance(primitive, g.Elementwise):
        return None
    rows = zip(*[x.ravel().tolist() for x in operands], strict=True)
    return array_of([_element(node, row) for row in rows], node.type)


def _moved(node: Value, operands: Sequence[Array]) -> Array | None:
    """Evaluate a node that only moves elements, some of which are open.

    The node runs on the elements' positions in one list, whose first entry is the fill of a join.
    """
    primitive, elements, places = node.primitive, [], []
    if isinstance(primitive, g.Assemble):
        elements, primitive = [primitive.fill], g.Assemble(primitive.shape, primitive.regions)
    tables = operands[:1] if isinstance(primitive, g.Take) else operands
    if any(x.dtype == object for x in operands[len(tables) :]):
        return None
    for table in tables:
        places.append(np.arange(table.size).reshape(table.shape) + len(elements))
        elements += table.ravel().tolist()
    moved = np.asarray(primitive.reference(*map(np.asarray, places), *operands[len(tables) :]))
    return array_of([elements[i] for i in moved.flat], node.type)


def _element(node: Value, operands: Sequence[Any]) -> Any:
    primitive, dtypes = node.primitive, [x.dtype for x in node.operands]
    if isinstance(primitive, g.Select):
        return operands[1] if operands[0] else operands[2]
    meaning = _INTEGER_MEANINGS.get(type(primitive))
    if meaning and all(x.kind == "i" for x in dtypes) and node.dtype.kind in "ib":
        result = meaning(*operands)
        if node.dtype.kind == "b":
            return bool(result)
        if result is not None and abs(result) <= np.iinfo(node.dtype).max:
            return result
    return applied(node, operands)


def applied(node: Value, numbers: Sequence[Any]) -> Any:
    """Return what an elementwise node makes of one number for each operand."""
    pairs = zip(node.operands, numbers, strict=True)
    given = [Step(None, x.type.with_shape(()), (number,)) for x, number in pairs]
    last = Step(node.primitive, node.type.with_shape(()), tuple(range(len(given))))
    return _elements((*given, last))[0]
