"""Graph rewrites that precede code generation. None changes a result's bits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import staticflow._engine.graph as g
from staticflow._engine.graph import Graph, Region, Value
from staticflow._engine.graph.primitives.subgraphs import closed

StaysWhole = Callable[[Value], bool]
"""Whether the backend has loops of its own for a composite."""


def simplify(graph: Graph, stays_whole: StaysWhole = lambda _: False) -> Graph:
    # The rules look at how their operands were made, which must stop at the inputs.
    graph = g.prune(closed(graph.inputs, graph.outputs))
    return merge_equal_nodes(g.rewrite(graph, partial(_simplified, stays_whole, {})))


def _simplified(stays_whole: StaysWhole, hulls: dict[Value, Region], node: Value) -> Value:
    primitive, operands = node.primitive, node.operands
    if isinstance(primitive, g.Composite) and not stays_whole(node):
        parts = Graph(operands, (primitive.expand(*operands),))
        return g.rewrite(parts, partial(_simplified, stays_whole, hulls)).outputs[0]
    if isinstance(primitive, g.Identity) and not isinstance(primitive, g.Contiguous | g.Fence):
        return operands[0]
    if isinstance(primitive, g.Mul | g.Div) and _is_one(operands[1]):
        return operands[0]
    if isinstance(primitive, g.Reshape) and isinstance(operands[0].primitive, g.Reshape):
        return g.reshape(operands[0].operands[0], node.shape)  # The first might have to copy.
    if isinstance(primitive, g.Add):
        return _joined(node, hulls) or node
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
        ends = [x.positions[i] for x in spans if x.length for i in (0, -1)]
        return g.Span(min(ends), max(ends) - min(ends) + 1) if ends else g.Span(0, 0)

    return tuple(map(covering, zip(*regions, strict=True)))


def _apart(a: g.Span, b: g.Span) -> bool:
    """Whether they follow each other, or interleave. Other disjoint spans are rare."""
    if not (a.length and b.length):
        return True
    (low, high), (other_low, other_high) = (sorted(x.positions[i] for i in (0, -1)) for x in (a, b))
    return (
        high < other_low or other_high < low or bool((low - other_low) % math.gcd(a.step, b.step))
    )


def merge_equal_nodes(graph: Graph) -> Graph:
    """Compute equal values once, unless keeping one costs more than computing it again.

    That holds for cheap arithmetic, which fuses into its reader, and for any elementwise value
    that would have to last from the forward pass to the backward pass.
    """
    seen: dict[Hashable, Value] = {}
    first = {value: value for value in graph.inputs}
    new = dict(first)
    for node in graph.nodes:
        same = tuple([first[x] for x in node.operands])
        phase = node.site.phase if isinstance(node.primitive, g.Elementwise) else None
        first[node] = seen.setdefault((node.primitive, same, phase), node)
        if first[node] is node or _is_cheap(node):
            new[node] = node.rebuilt([new[x] for x in node.operands])
        else:
            new[node] = new[first[node]]
    return Graph(graph.inputs, tuple(new[x] for x in graph.outputs))


def _is_cheap(node: Value) -> bool:
    cheap = g.Add | g.Sub | g.Mul | g.Cast | g.Less | g.Equal | g.NotEqual | g.Or | g.Select
    return isinstance(
        node.primitive, cheap | g.LessEqual | g.And | g.Neg | g.Maximum | g.Minimum | g.Fence
    )
