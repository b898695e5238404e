"""The arithmetic and the memory traffic of a kernel call, and the arithmetic of a graph."""

from __future__ import annotations

import math

import staticflow.graph as g
from staticflow.codegen.kernel import Call
from staticflow.codegen.simplify import simplify
from staticflow.codegen.steps import Lookup, Product, Step
from staticflow.codegen.views import Buffer, Dims


def _distinct(dims: Dims) -> int:
    return math.prod(size for size, stride in dims if stride)


def step_flops(step: Step) -> int:
    """Count two for each term of a product, and one for any other float result, even of `exp`."""
    operation = step.operation
    if isinstance(operation, Product):
        return 2 * operation.batches * operation.rows * operation.columns * operation.depth
    if g.kind_of(step.result.dtype) != "f" or isinstance(operation, g.Identity | Lookup):
        return 0
    return _distinct(step.result.dims) if isinstance(operation, g.Elementwise) else step.size


def flops(call: Call) -> int:
    return sum(map(step_flops, call.steps))


def graph_flops(graph: g.Graph) -> int:
    """Count as `step_flops` does, with the dearer branch of a cond and one turn of a while loop."""
    return sum(map(_node_flops, simplify(graph).nodes))


def _node_flops(node: g.Value) -> int:
    primitive, operands = node.primitive, node.operands
    if primitive.subgraphs:
        turns = primitive.length if isinstance(primitive, g.Scan) else 1
        return turns * max(map(graph_flops, primitive.subgraphs))
    if not node.type.is_float or isinstance(primitive, g.Identity):
        return 0
    if isinstance(primitive, g.Contract):
        letters, sizes = primitive.left + primitive.right, operands[0].shape + operands[1].shape
        return 2 * math.prod(dict(zip(letters, sizes, strict=True)).values())
    computes = isinstance(primitive, g.Elementwise | g.Reduce | g.Fold | g.ScatterAdd)
    return operands[0].type.size if computes else 0


def bytes_touched(call: Call) -> int:
    """Count each element of each argument once, however often it is read or written."""
    counts: dict[tuple[Buffer, int], int] = {}
    for step in call.steps:
        for access in (*step.operands, step.result):
            if isinstance(access.base, Buffer):
                is_factor = isinstance(step.operation, Product) and access is not step.result
                count = access.base.type.size if is_factor else _distinct(access.dims)
                counts[access.base, access.offset * access.dtype.itemsize] = count
    totals: dict[Buffer, int] = {}
    for buffer, offset in call.arguments:
        totals[buffer] = totals.get(buffer, 0) + counts[buffer, offset]
    return sum(
        min(n, buffer.type.size) * buffer.type.dtype.itemsize for buffer, n in totals.items()
    )
