"""Graph rewrites that precede code generation. None changes a result's bits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Graph, Region, Value

StaysWhole = Callable[[Value], bool]
"""Whether the backend has loops of its own for a composite."""


_CHEAP = (g.Add | g.Sub | g.Mul | g.Cast | g.Less | g.Equal | g.NotEqual | g.Or | g.Select) | (
    g.LessEqual | g.And | g.Neg | g.Maximum | g.Minimum | g.Fence
)


def simplify(graph: Graph, stays_whole: StaysWhole = lambda _: False) -> Graph:
    # The rules look at how their operands were made, which must stop at the inputs.
    inputs = tuple(g.placeholder(x.type) for x in graph.inputs)
    return Graph(inputs, _Simplifier(stays_whole).copied(g.prune(graph), inputs))


class _Simplifier:
    def __init__(self, stays_whole: StaysWhole) -> None:
        self._stays_whole = stays_whole
        self._hulls: dict[Value, Region] = {}
        self._seen: dict[Hashable, Value] = {}
        self._first: dict[Value, Value] = {}
        """For a value that is computed again, the first that equals it."""

    def copied(self, graph: Graph, inputs: Sequence[Value]) -> tuple[Value, ...]:
        """Return the outputs of a simpler `graph` that reads `inputs`."""
        new = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            operands = tuple([new[x] for x in node.operands])
            copy = Value(node.type, node.primitive, operands, node.provenance)
            new[node] = self._simpler(copy) or self._merged(copy)
        return tuple(new[x] for x in graph.outputs)

    def _simpler(self, node: Value) -> Value | None:
        primitive, operands = node.primitive, node.operands
        if isinstance(primitive, (g.Mul, g.Div)):
            return operands[0] if _is_one(operands[1]) else None
        if isinstance(primitive, g.Add):
            return _joined(node, self._hulls)
        if isinstance(primitive, g.Identity):
            return None if isinstance(primitive, (g.Contiguous, g.Fence)) else operands[0]
        if isinstance(primitive, g.Reshape) and isinstance(operands[0].primitive, g.Reshape):
            (source,) = operands[0].operands  # The first might have to copy.
            direct = node.rebuilt([source])
            return source if source.shape == node.shape else self._merged(direct)
        if isinstance(primitive, g.Composite) and not self._stays_whole(node):
            with g.originating(node.provenance):
                parts = Graph(operands, (primitive.expand(*operands),))
            return self.copied(parts, operands)[0]
        return None

    def _merged(self, node: Value) -> Value:
        """Compute equal values once, unless keeping one costs more than computing it again.

        That holds for cheap arithmetic, which fuses into its reader, and for any elementwise value
        that would have to last from the forward pass to the backward pass.
        """
        primitive, operands = node.primitive, node.operands
        phase = node.site.phase if isinstance(primitive, g.Elementwise) else None
        key = primitive, phase, *map(self._first.get, operands, operands)
        first = self._seen.setdefault(key, node)
        if first is node or not isinstance(primitive, _CHEAP):
            return first
        self._first[node] = first
        return node


def _is_one(value: Value) -> bool:
    while isinstance(value.primitive, g.Broadcast):
        value = value.operands[0]
    return isinstance(value.primitive, g.Full) and value.primitive.number == 1


def _joined(total: Value, hulls: dict[Value, Region]) -> Value | None:
    """Turn a sum of disjoint zero-padded pieces, such as the gradient of a split, into a join.

    `hulls` bounds the joins so far, so that one more piece need not be held against all the others.
    """
    a, b = total.operands
    first, second = a.primitive, b.primitive
    if not (isinstance(first, g.Assemble) and isinstance(second, g.Assemble)):
        return None
    if first.fill or second.fill:
        return None
    bounds = hulls.get(a) or _hull(first.regions), hulls.get(b) or _hull(second.regions)
    pairs = itertools.product(first.regions, second.regions)
    if not (any(map(_apart, *bounds)) or all(any(map(_apart, *pair)) for pair in pairs)):
        return None
    primitive = g.Assemble(a.shape, first.regions + second.regions)
    joined = Value(total.type, primitive, a.operands + b.operands, total.provenance)
    hulls[joined] = _hull(bounds)
    return joined


def _hull(regions: Sequence[Region]) -> Region:
    def covering(spans: Sequence[g.Span]) -> g.Span:
        ends = [end for x in spans if x.length for end in (x.start, x.last)]
        return g.Span(min(ends), max(ends) - min(ends) + 1) if ends else g.Span(0, 0)

    return tuple(map(covering, zip(*regions, strict=True)))


def _apart(a: g.Span, b: g.Span) -> bool:
    """Whether two spans are disjoint, by following each other or interleaving.

    Other disjoint spans are rare, and count as overlapping.
    """
    if not (a.length and b.length):
        return True
    (low, high), (other_low, other_high) = (sorted((x.start, x.last)) for x in (a, b))
    return (
        high < other_low or other_high < low or bool((low - other_low) % math.gcd(a.step, b.step))
    )
