"""Turns a simplified graph into loop ops. Rearrangements become strides, and need no op."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import staticflow._engine.graph as g
from staticflow._engine.graph import DType, Graph, Region, Shape, Span, Value
from staticflow._engine.loops.instructions import Nested
from staticflow._engine.loops.loop_ops import AddInto, Lookup
from staticflow._engine.loops.loops import Loops, literal, loop_order
from staticflow._engine.loops.nesting import Compiler, lower_bundle
from staticflow._engine.loops.recipes import Lowerer, Recipes, Tensor, view_of
from staticflow._engine.loops.views import Counting, Literal, View, external
from staticflow._engine.progress import report

_NODES_BETWEEN_REPORTS = 1024

Lowering = Callable[[Loops, Value, Sequence[View]], View | list[View]]
"""Appends the loop ops of a node, given the views of its operands, and returns its own.

A bundle has a list of them.
"""
Lowerings = Callable[[Value], Lowering | None]
"""Finds a backend's own way to lower a node. Every backend must have one for contractions."""


def build_loops(
    loops: Loops,
    graph: Graph,
    inputs: Sequence[View],
    lowerings: Lowerings,
    compiler: Compiler,
    recipes: Recipes,
) -> list[View]:
    """Append the ops of `graph` to `loops`, and return the views of its outputs."""
    lowerer = Lowerer(loops, recipes, partial(_lower, loops, lowerings, compiler))
    tensors = dict(zip(graph.inputs, map(lowerer.tensor, inputs), strict=True))
    bundles: dict[Value, list[Tensor]] = {}
    for done, node in enumerate(graph.nodes):
        if not done % _NODES_BETWEEN_REPORTS:
            report("building loops", done, len(graph.nodes))
        loops.provenance = node.provenance
        if node.type is g.BUNDLE:
            bundles[node] = lowerer.lower(node, [tensors[x] for x in node.operands])
        elif not isinstance(node.primitive, g.Result):
            (tensors[node],) = lowerer.lower(node, [tensors[x] for x in node.operands])
        elif node.type.size:
            tensors[node] = bundles[node.operands[0]][node.primitive.index]
        else:
            tensors[node] = lowerer.tensor(literal(0, node.type))
    return [view_of(tensors[output]) for output in graph.outputs]


def _lower(
    loops: Loops, lowerings: Lowerings, compiler: Compiler, node: Value, operands: list[View]
) -> list[View]:
    lowering = lowerings(node)
    if isinstance(node.primitive, g.Bundle) and not lowering:
        pairs = zip(operands, node.operands, strict=True)
        return lower_bundle(loops, node, [loops.converted(v, x.dtype) for v, x in pairs], compiler)
    if node.type is not g.BUNDLE and not node.type.size:
        return [literal(0, node.type)]
    view = (lowering or _lower_node)(loops, node, operands)
    if isinstance(view, list):
        return view
    return [loops.converted(view, node.dtype) if g.is_half(node.dtype) else view]


def _lower_node(loops: Loops, node: Value, operands: Sequence[View]) -> View:
    match node.primitive, operands:
        case g.Contiguous(), [x]:
            return x if x.is_row_major else loops.row_major_copy(x)
        case g.Cast(dtype), [x] if dtype in (x.dtype, g.wide(x.dtype)):
            return x
        case g.Fence(), [x]:
            loops.nested.append((len(loops.ops), Nested((), (), ())))
            return x
        case g.Elementwise() as primitive, _:
            return loops.map(primitive, *operands)
        case g.Full(element), []:
            return View(Literal(element), node.dtype, node.shape, (0,) * node.ndim)
        case g.Broadcast(shape), [x]:
            return x.broadcast(shape)
        case g.Reshape(shape), [x]:
            return loops.reshape(x, shape)
        case g.Transpose(order), [x]:
            return x.transposed(order)
        case g.Slice(region), [x]:
            return x.sliced(region)
        case g.Unfold(windows), [x]:
            return x.unfolded(windows)
        case g.Iota(), []:
            return View.dense(Counting(), node.type)
        case g.Constant() as primitive, []:
            return external(node.type, primitive.array)
        case g.Reduce() as primitive, [x]:
            return loops.reduce(primitive, x)
        case g.Assemble() as primitive, _:
            return _assemble(loops, primitive, operands, node.dtype)
        case g.Fold() as primitive, [x]:
            return _fold(loops, primitive, x)
        case g.Take(), [table, index]:
            return _take(loops, loops.distinct_in_memory(table), index, node.shape)
        case g.ScatterAdd() as primitive, [updates, index]:
            return _scatter(loops, primitive.combine, updates, index, node.shape)
    raise NotImplementedError(f"{node.origin}: there is no kernel for {node.primitive}")


def _assemble(loops: Loops, primitive: g.Assemble, pieces: Sequence[View], dtype: DType) -> View:
    if len({piece.dtype for piece in pieces}) == 1 and primitive.fill == 0:
        dtype = pieces[0].dtype
    result = loops.allocate(g.TensorType(primitive.shape, dtype), loop_order(pieces))
    if sum(piece.type.size for piece in pieces) < result.type.size:
        for region in _borders(primitive.regions, primitive.shape, result.order):
            gap = result.sliced(region)
            loops.write(literal(primitive.fill, gap.type), gap, shares_buffer=True)
    for piece, region in zip(pieces, primitive.regions, strict=True):
        loops.write(piece, result.sliced(region), shares_buffer=True)
    return loops.derived(result, *pieces)


def _borders(regions: Sequence[Region], shape: Shape, order: Shape) -> Iterator[Region]:
    """Yield regions that cover what `regions` leave out: a frame if possible, or everything."""
    inner = regions[0]
    if len(regions) > 1 or any(span.step != 1 or not span.length for span in inner):
        yield g.region_of(shape, {})
        return
    spans: dict[int, Span] = {}
    for axis in order:
        start, end = inner[axis].start, inner[axis].start + inner[axis].length
        if start == shape[axis] - end == 1:
            sides = [Span(0, 2, end)]
        else:
            sides = [Span(0, start), Span(end, shape[axis] - end)]
        yield from (g.region_of(shape, spans | {axis: side}) for side in sides)
        spans[axis] = inner[axis]


def _fold(loops: Loops, primitive: g.Fold, x: View) -> View:
    rank = len(primitive.shape)
    order = [axis for axis in x.order if axis < rank]
    result = loops.filled(0, primitive.shape, g.wide(x.dtype), order)
    windows = result.unfolded(primitive.windows)
    loops.append(AddInto(), [x], windows, loop_order([x, windows]), shares_buffer=True)
    return result


def _rows_and_index(table: View, index: View) -> tuple[View, View]:
    """Spread a table's first row and the index over the shape of `table[index]`."""
    shape = index.shape + table.shape[1:]
    first_row = table.restrided(table.shape[1:], table.strides[1:]).broadcast(shape)
    return first_row, index.restrided(shape, index.strides + (0,) * (len(table.shape) - 1))


def _take(loops: Loops, table: View, index: View, shape: Shape) -> View:
    result = loops.allocate(table.type.with_shape(shape))
    lookup = Lookup(table.strides[0], table.shape[0])
    loops.append(lookup, _rows_and_index(table, index), result, range(len(shape)))
    return result


def _scatter(
    loops: Loops, combine: g.Elementwise, updates: View, index: View, shape: Shape
) -> View:
    table = loops.filled(0, shape, g.wide(updates.dtype), range(len(shape)))
    rows, index = _rows_and_index(table, index)
    add = AddInto(math.prod(shape[1:]), shape[0], combine)
    loops.append(add, [updates, index], rows, range(len(rows.shape)), shares_buffer=True)
    return table
