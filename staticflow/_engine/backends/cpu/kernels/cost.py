"""The arithmetic, memory traffic and time of kernel calls, and the arithmetic of a graph."""

from __future__ import annotations

import math
from collections.abc import Iterator

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.integer_tiling import IntegerProduct
from staticflow._engine.backends.cpu.kernels.schedule import relative_cost
from staticflow._engine.backends.cpu.kernels.standalone import OwnLoops
from staticflow._engine.backends.cpu.kernels.tiling import estimated_cycles
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.instructions import Jump
from staticflow._engine.loops.loop_ops import Lookup, LoopOp, Product
from staticflow._engine.loops.nests import Call
from staticflow._engine.loops.routine import Routine
from staticflow._engine.loops.simplify import simplify
from staticflow._engine.loops.views import Buffer, Dims

# Fitted to the kernels of six models, on one core of an x86 processor with AVX2.
CYCLES_FOR_A_BYTE = 0.07
_CYCLES_FOR_A_VECTOR = 0.75
_CYCLES_FOR_A_CALL = 700
_PRODUCT_OVERHEAD = 1.08


def _distinct(dims: Dims) -> int:
    return math.prod(size for size, stride in dims if stride)


def op_flops(op: LoopOp) -> int:
    """Count two for each term of a product, and one for any other float result, even of `exp`."""
    operation = op.operation
    if isinstance(operation, OwnLoops):
        return operation.flops
    if isinstance(operation, Product):
        return 2 * operation.batches * operation.rows * operation.columns * operation.depth
    if g.kind_of(op.result.dtype) != "f" or isinstance(operation, g.Identity | Lookup):
        return 0
    return _distinct(op.result.dims) if isinstance(operation, g.Elementwise) else op.size


def flops(call: Call) -> int:
    return sum(map(op_flops, call.ops))


def graph_flops(graph: g.Graph) -> int:
    """Count as `op_flops` does, with the dearer branch of a cond and one turn of a while loop."""
    return sum(map(_node_flops, simplify(graph).nodes))


def _node_flops(node: g.Value) -> int:
    primitive, operands = node.primitive, node.operands
    if primitive.subgraphs:
        turns = primitive.length if isinstance(primitive, g.Scan) else 1
        return turns * max(map(graph_flops, primitive.subgraphs))
    if isinstance(primitive, g.Attention | g.AttentionGradient):
        is_forward = isinstance(primitive, g.Attention)
        query, key, value = operands[:3] if is_forward else operands[3:6]
        features = (query.shape[-1] + value.shape[-1]) * (1 if is_forward else 2)
        return 2 * math.prod(query.shape[:-1]) * key.shape[-2] * features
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
    for op in call.ops:
        for access in (*op.operands, op.result):
            if isinstance(access.base, Buffer):
                is_factor = isinstance(op.operation, Product) and access is not op.result
                is_whole = is_factor or isinstance(op.operation, OwnLoops)
                count = access.base.type.size if is_whole else _distinct(access.dims)
                if isinstance(op.operation, OwnLoops):
                    count = op.operation.elements_touched(count)
                counts[access.base, access.offset * access.dtype.itemsize] = count
    totals: dict[Buffer, int] = {}
    for buffer, offset in call.arguments:
        totals[buffer] = totals.get(buffer, 0) + counts[buffer, offset]
    return sum(
        min(n, buffer.type.size) * buffer.type.dtype.itemsize for buffer, n in totals.items()
    )


def cycles_by_site(routine: Routine, target: Target) -> Iterator[tuple[g.Site, float]]:
    """Predict the time on one core. Host calls count nothing, and a while loop turns once.

    A kernel's traffic is shared among its ops in proportion to their arithmetic.
    """
    code, turns = routine.code, [1] * len(routine.code)
    for end, jump in enumerate(code):
        if isinstance(jump, Jump) and jump.distance < 0:
            for inside in range(end + 1 + jump.distance, end):
                turns[inside] *= jump.turns
    prepared = set(map(id, routine.preparation.calls)) if routine.preparation else set()
    for call, count in zip(code, turns, strict=True):
        if isinstance(call, Call) and id(call) not in prepared:
            shares = [_op_cycles(op, target) + 1 for op in call.ops]
            total = sum(shares) + bytes_touched(call) * CYCLES_FOR_A_BYTE + _CYCLES_FOR_A_CALL
            scale = count * total / sum(shares)
            yield from (
                (x.provenance.site, n * scale) for x, n in zip(call.ops, shares, strict=True)
            )


def _op_cycles(op: LoopOp, target: Target) -> float:
    dtype = max(op.result.dtype, g.FLOAT32, key=lambda dtype: dtype.itemsize)
    if isinstance(op.operation, OwnLoops | IntegerProduct):
        return op.operation.cycles(target)
    if isinstance(op.operation, Product):
        return estimated_cycles(op.operation, dtype, target) * _PRODUCT_OVERHEAD
    size = _distinct(op.result.dims) if isinstance(op.operation, g.Elementwise) else op.size
    return size / target.lanes(dtype) * relative_cost(op.operation) * _CYCLES_FOR_A_VECTOR
