"""The arithmetic, memory traffic and time of kernel calls, and the arithmetic of a graph."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels import attention, depthwise, winograd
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

# Fitted to the kernels of real-size models on an x86 processor with AVX2. To check them, run
# `python -m tools.benchmark.predictions --kernels`. No choice of a kernel depends on them.
CYCLES_FOR_A_BYTE = 0.07
"""The cycles for each byte of a tensor that passes from one task to another."""
_CYCLES_FOR_A_CALL = 1400
_CYCLES_FOR_A_VECTOR = 0.63
_CYCLES_FOR_A_MISS = 60
"""The cycles to look up a row in a table that does not fit in the core's own cache."""
_FLOPS_IN_A_LANES_CYCLE = 4


class _Family(NamedTuple):
    """The fitted costs of one kind of kernel."""

    arithmetic: float
    """The family's cycles over those at the peak rate, or for a product over its estimate."""
    byte: float = 0.12
    """The cycles for each byte of a kernel's arguments."""


_OTHERS = _Family(4 / 3)
_FAMILIES: dict[type, _Family] = {
    Product: _Family(0.95),
    attention.AttentionKernel: _Family(1.25, 0.4),
    attention.GradientKernel: _Family(1.25, 0.4),
    winograd.Convolution: _Family(1.4),
    winograd.Gradient: _Family(1.5),
    winograd.FilterTransform: _Family(4.9),
    depthwise.Depthwise: _Family(2.25),
    depthwise.DepthwiseGradient: _Family(2.25),
}

# Plain loops read ahead of their arithmetic, but wait for each new line that they write.
_CYCLES_FOR_A_BYTE_READ, _CYCLES_FOR_A_BYTE_WRITTEN = 0.045, 0.12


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
    """Predict each site's cycles on one core. Host calls and fallbacks count nothing.

    A while loop turns once. A kernel's traffic is shared among its ops by their arithmetic.
    """
    code, turns = routine.code, [1] * len(routine.code)
    for end, jump in enumerate(code):
        if isinstance(jump, Jump) and jump.distance < 0:
            for inside in range(end + 1 + jump.distance, end):
                turns[inside] *= jump.turns
        elif isinstance(jump, Jump) and jump.is_usual:
            turns[end + 1 : end + 1 + jump.distance] = [0] * jump.distance
    prepared = set(map(id, routine.preparation.calls)) if routine.preparation else set()
    for call, count in zip(code, turns, strict=True):
        if isinstance(call, Call) and id(call) not in prepared:
            shares = [_op_cycles(op, target) + 1 for op in call.ops]
            scale = count * call_cycles(call, target) / sum(shares)
            yield from (
                (x.provenance.site, n * scale) for x, n in zip(call.ops, shares, strict=True)
            )


def call_cycles(call: Call, target: Target) -> float:
    arithmetic = sum(_op_cycles(op, target) for op in call.ops)
    touched, first = bytes_touched(call), call.ops[0]
    if isinstance(first.operation, Product | OwnLoops):
        return _CYCLES_FOR_A_CALL + arithmetic + touched * _family_of(first).byte
    is_in_place = first.provenance.site.phase is g.Phase.UPDATE
    written = 0 if is_in_place else min(touched, sum(x.type.nbytes for x in set(call.writes)))
    streaming = touched * _CYCLES_FOR_A_BYTE_READ
    return _CYCLES_FOR_A_CALL + max(arithmetic + written * _CYCLES_FOR_A_BYTE_WRITTEN, streaming)


def _family_of(op: LoopOp) -> _Family:
    return _FAMILIES.get(type(op.operation), _OTHERS)


def _op_cycles(op: LoopOp, target: Target) -> float:
    operation = op.operation
    dtype = max(op.result.dtype, g.FLOAT32, key=lambda dtype: dtype.itemsize)
    if isinstance(operation, IntegerProduct):
        return operation.cycles(target)
    if isinstance(operation, OwnLoops):
        peak = _FLOPS_IN_A_LANES_CYCLE * target.lanes(g.FLOAT32)
        return operation.flops / peak * _family_of(op).arithmetic
    if isinstance(operation, Product):
        return estimated_cycles(operation, dtype, target) * _family_of(op).arithmetic
    size = _distinct(op.result.dims) if isinstance(operation, g.Elementwise) else op.size
    cycles = size / target.lanes(dtype) * relative_cost(operation) * _CYCLES_FOR_A_VECTOR
    if isinstance(operation, Lookup):
        table, index = op.operands
        if operation.rows * operation.stride * table.dtype.itemsize > target.l2_bytes:
            cycles += _distinct(index.dims) * _CYCLES_FOR_A_MISS
    return cycles
