"""Proves that each row of a graph's results follows from the same row of its feeds alone.

The proof goes backwards from the results. A claim is a tensor with a stride: in row-major order,
its elements belong to one row after another, `stride` at a time, and each row's are computed alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.compiler.tracing.folding import Folder
from staticflow._engine.graph import Array, Graph, Value
from staticflow._engine.graph.seams import Seam, seams_of
from staticflow._engine.ops.search import Argsort

_Claim = tuple[Value, int]


class RowsMix(Exception):
    """The rows of `culprit` depend on each other or on their places, for all that is known."""

    def __init__(self, culprit: Value) -> None:
        self.culprit = culprit


def tensors_with_rows(results: Iterable[Value], feeds: Iterable[Value], rows: int) -> set[Value]:
    """Return the tensors that hold the `rows` equal parts of the feeds' first axes, or raise."""
    return _Proof(feeds, rows).of(results)


def differ_in_rows_alone(large: Graph, small: Graph, ratio: Fraction) -> bool:
    """Whether two traces of a program do the same to each row, whatever the number of rows."""
    if len(large.nodes) != len(small.nodes):
        return False
    for x, y in zip(large.nodes, small.nodes, strict=True):
        if _numbers_in(x.primitive) != _numbers_in(y.primitive):
            return False
        if x.type is g.BUNDLE:
            bodies = zip(x.primitive.subgraphs, y.primitive.subgraphs, strict=True)
            is_alike = all(differ_in_rows_alone(*pair, ratio) for pair in bodies)
        elif x.shape == y.shape:
            is_alike = [z.shape for z in x.operands] == [z.shape for z in y.operands]
        else:
            is_alike = x.type.size == y.type.size * ratio
        if not is_alike:
            return False
    return True


def _numbers_in(primitive: g.Primitive) -> object:
    """Return all of a primitive but the sizes of its result."""
    match primitive:
        case g.Full(element):
            return element
        case g.Constant(array=array):
            return array.tobytes()
        case g.Slice(region):
            return [(span.start, span.step) for span in region]
        case g.Assemble(_, regions, fill):
            return [[(span.start, span.step) for span in x] for x in regions], str(fill)
        case g.Scan(length=length):
            return length
        case g.Reshape() | g.Broadcast() | g.Iota() | g.Result() | g.CheckIndex():
            return type(primitive)
    return type(primitive) if primitive.subgraphs else primitive


class _Proof:
    def __init__(self, feeds: Iterable[Value], rows: int) -> None:
        self._feeds, self._rows = set(feeds), rows
        self._fed = dict.fromkeys(self._feeds, True)
        self._stand_ins: dict[Value, list[Value]] = {}
        """What an input of a loop's body holds, in one turn or another."""
        self._bodies: dict[Value, Sequence[Value]] = {}
        self._folder = Folder(())

    def of(self, results: Iterable[Value]) -> set[Value]:
        pending = [(x, self._outermost(x)) for x in results]
        proven: set[_Claim] = set()
        while pending:
            if (claim := pending.pop()) not in proven:
                proven.add(claim)
                with g.originating(claim[0].provenance):
                    pending += self._premises(*claim)
        return {x for x, _ in proven}

    def _outermost(self, x: Value) -> int:
        if not x.type.size or not x.ndim or x.shape[0] % self._rows:
            raise RowsMix(x)
        return x.type.size // self._rows

    def _is_fed(self, x: Value) -> bool:
        for node in g.ancestors([x], stop=self._fed):
            self._fed[node] = any(self._fed[y] for y in node.operands)
        return self._fed[x]

    def _require_shared(self, node: Value, *operands: Value) -> None:
        if any(map(self._is_fed, operands)):
            raise RowsMix(node)

    def _premises(self, node: Value, stride: int) -> Iterable[_Claim]:
        match node.primitive:
            case _ if node in self._stand_ins:
                return [(x, stride) for x in self._stand_ins[node]]
            case _ if node in self._feeds and stride == self._outermost(node):
                return []
            case g.Full():
                return []
            case g.Constant(array=array) if self._is_uniform(array, stride):
                return []
            case g.Reshape():
                return [(node.operands[0], stride)]
            case g.Composite() as composite:
                return [(composite.expand(*node.operands), stride)]
            case g.Result(index):
                return self._through_bundle(node, node.operands[0], index, stride)
            case g.Take() if self._is_fed(node.operands[0]):
                return self._through_lookup(node, stride)
        axis = self._axis(node, stride)
        for seam in seams_of(node, 1) if node.operands else ():
            if seam.result == axis:
                return self._along(node, node.operands, seam, stride)
        raise RowsMix(node)

    def _is_uniform(self, array: Array, stride: int) -> bool:
        by_row = array.reshape(-1, self._rows, stride)
        return bool((by_row == by_row[:, :1]).all())

    def _axis(self, x: Value, stride: int) -> int:
        for axis in range(x.ndim):
            outer, inner = math.prod(x.shape[axis:]), math.prod(x.shape[axis + 1 :])
            if outer and stride % inner == 0 and outer % (stride * self._rows) == 0:
                return axis
        raise RowsMix(x)

    def _along(
        self, node: Value, operands: Sequence[Value], seam: Seam, stride: int
    ) -> Iterator[_Claim]:
        assert seam.result is not None
        width = stride // math.prod(node.shape[seam.result + 1 :])
        for x, axis in zip(operands, seam.operands, strict=True):
            if axis is None:
                self._require_shared(node, x)
            elif x.type.size:
                yield x, width * math.prod(x.shape[axis + 1 :])

    def _through_lookup(self, node: Value, stride: int) -> Iterable[_Claim]:
        (table, index), axis = node.operands, self._axis(node, stride)
        if axis >= index.ndim:
            return self._along(
                node, [table, index], Seam(axis, (axis - index.ndim + 1, None)), stride
            )
        # Rows may still look only into themselves, as in take_along_axis.
        stride //= math.prod(table.shape[1:])
        choices: list[Value] = []
        height, rest = divmod(table.shape[0], self._rows)
        starts = np.arange(index.type.size) // stride % self._rows * height
        for bound in self._bounds(node, index, choices):
            within = bound.ravel() - starts
            if rest or within.min() < 0 or within.max() >= height:
                raise RowsMix(node)
            if not self._is_uniform(within, stride):
                raise RowsMix(node)
        return [(table, self._outermost(table)), *[(x, stride) for x in choices]]

    def _bounds(self, lookup: Value, x: Value, choices: list[Value]) -> tuple[Array, Array]:
        """Return the least and the greatest values of a position, and list what data chooses."""
        if (array := self._folder.constant(x)) is not None and array.min() >= 0:
            return array, array
        if isinstance(x.primitive, g.Add | g.Mul):
            left, right = (self._bounds(lookup, y, choices) for y in x.operands)
            combine = x.primitive.reference
            return combine(left[0], right[0]), combine(left[1], right[1])
        source = x
        while isinstance(source.primitive, g.Rearrangement):
            (source,) = source.operands
        if not isinstance(source.primitive, g.CheckIndex):
            raise RowsMix(lookup)
        choices.append(x)
        return np.zeros(*x.type), np.full(x.shape, source.primitive.limit - 1)

    def _through_bundle(
        self, node: Value, bundle: Value, index: int, stride: int
    ) -> Iterable[_Claim]:
        operands = bundle.operands
        match bundle.primitive:
            case Argsort(axis=sorted_axis):
                if (axis := self._axis(node, stride)) != sorted_axis % node.ndim:
                    return self._along(node, operands, Seam(axis, (axis,)), stride)
            case g.Attention(dropout=0) if index == 0:
                matrices, rest = divmod(stride, math.prod(node.shape[-2:]))
                if not rest:
                    return [(x, matrices * math.prod(x.shape[-2:])) for x in operands]
            case g.Cond(if_true, if_false):
                self._require_shared(node, operands[0])
                return [(g.inline(x, operands[1:])[index], stride) for x in (if_true, if_false)]
            case g.Scan(body=body, carries=carries) if self._is_inside_a_turn(node, index, stride):
                self._require_shared(node, operands[0])
                outputs = self._turn(bundle, body, operands[1:], carries)
                first = [operands[1 + index]] if index < carries else []
                return [(x, stride) for x in (outputs[index], *first)]
            case g.While(body):
                outputs = self._turn(bundle, body, operands, len(body.outputs))
                self._require_shared(node, operands[0], outputs[0])
                return [(outputs[index], stride), (operands[index], stride)]
        raise RowsMix(node)

    def _is_inside_a_turn(self, node: Value, index: int, stride: int) -> bool:
        (body,) = node.operands[0].primitive.subgraphs
        return body.outputs[index].type.size % (stride * self._rows) == 0

    def _turn(
        self, loop: Value, body: Graph, operands: Sequence[Value], carries: int
    ) -> Sequence[Value]:
        """Return the outputs of a copy of the body, whose inputs know what they stand for."""
        if loop not in self._bodies:
            inputs = [g.placeholder(x.type) for x in body.inputs]
            outputs = self._bodies[loop] = g.inline(body, inputs)
            for i, (x, operand) in enumerate(zip(inputs, operands, strict=True)):
                self._stand_ins[x] = [operand, outputs[i]] if i < carries else [operand]
            fed = {x for x, operand in zip(inputs, operands, strict=True) if self._is_fed(operand)}
            while spread := {
                x
                for x, output in zip(inputs[:carries], outputs, strict=False)
                if x not in fed and not fed.isdisjoint(g.ancestors([output]))
            }:
                fed |= spread
            self._fed.update({x: x in fed for x in inputs})
        return self._bodies[loop]
