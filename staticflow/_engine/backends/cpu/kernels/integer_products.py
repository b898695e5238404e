"""Maps a contraction of bytes onto an integer product, and packs its second operand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.integer_tiling import IntegerProduct, panel_width
from staticflow._engine.backends.cpu.kernels.products import lower_contraction
from staticflow._engine.graph import INT32, TensorType
from staticflow._engine.graph.primitives.reduction import Max
from staticflow._engine.llvm.byte_products import INT8, TERMS, UINT8, byte_products
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.loop_ops import Factor, LoopOp, ceil_div
from staticflow._engine.loops.loops import Loops, literal
from staticflow._engine.loops.memory import CACHE_LINE
from staticflow._engine.loops.views import Dim, View

_SIGN = 128
_HEADER_WORDS = CACHE_LINE // INT32.itemsize


def lower_integer_contraction(
    loops: Loops, op: g.Contract, a: View, b: View, target: Target
) -> View:
    type = op.infer(a.type, b.type)
    if not a.type.size or not b.type.size:
        return literal(0, type)
    sizes = dict(zip(op.left + op.right, a.shape + b.shape, strict=True))
    rows, columns = (
        [x for x in op.result if x not in other and sizes[x] > 1] for other in (op.right, op.left)
    )
    if a.base in loops.fixed and b.base not in loops.fixed and rows:
        swapped = replace(op, left=op.right, right=op.left)
        return lower_integer_contraction(loops, swapped, b, a, target)
    if not columns:
        a, b = loops.converted(a, INT32), loops.converted(b, INT32)
        return lower_contraction(loops, replace(op, sum_dtype=None), a, b, target)

    a = loops.in_memory(a)
    batch = [x for x in op.result if x not in rows + columns]
    summed = [x for x in op.left if x not in op.result]
    summed.sort(key=lambda x: -abs(a.strides[op.left.index(x)]))
    letters = [*batch, *rows, *columns, *summed]

    def spread(view: View, term: str) -> View:
        strides = dict(zip(term, view.strides, strict=True))
        shape = [sizes[x] if x in term else 1 for x in letters]
        return view.restrided(shape, [strides.get(x, 0) for x in letters])

    def axes(some: Sequence[str]) -> list[int]:
        return [letters.index(x) for x in some]

    a, b = spread(a, op.left), spread(b, op.right)
    shape, kept = tuple(sizes[x] for x in letters), len(op.result)
    a_factor = Factor(*[a.access(axes(x)).dims for x in (batch, rows, summed)])
    matrices = [math.prod(sizes[x] for x in some) for some in (batch, columns, summed)]

    # The kernel reads b as signed and a as its instruction wants it. Where that takes 128 from an
    # operand or adds it, the other operand's sums make up for it.
    corrections = []
    if b.dtype == UINT8:
        b = loops.map(g.Cast(INT8), loops.map(g.Xor(), b, literal(_SIGN, b.type)))
        corrections.append(_scaled_sum(loops, a, axes(summed), _SIGN))
    if (wanted := a_dtype_for(target)) != a.dtype:
        corrections.append(_scaled_sum(loops, b, axes(summed), _SIGN if wanted == INT8 else -_SIGN))

    b_factor = Factor((), (Dim(matrices[1], 1),), (Dim(matrices[2], 1),))
    product = IntegerProduct(a_factor, b_factor, matrices[2], is_packed=True)
    if (product, b) not in loops.packed:
        loops.packed[product, b] = product, _packed(loops, b, matrices, target)
    operands = a.access(()), loops.packed[product, b][1].access(())
    result = loops.allocate(TensorType(shape[:kept], INT32))
    loops.ops.append(LoopOp(product, operands, result.access(range(kept)), loops.provenance))
    for correction in corrections:
        terms = correction.restrided(result.shape, correction.strides[:kept])
        result = loops.map(g.Add(), result, terms)
    return result.transposed(axes(op.result))


def a_dtype_for(target: Target) -> g.DType:
    """Return the kind of byte that the kernel takes a for, flipping its top bit if need be."""
    return INT8 if byte_products(target)[0].a_dtype == INT8 else UINT8


def _scaled_sum(loops: Loops, x: View, axes: Sequence[int], factor: int) -> View:
    total = loops.reduce(g.Sum(tuple(axes)), loops.converted(x, INT32))
    return loops.map(g.Mul(), total, literal(factor, total.type))


def _packed(loops: Loops, b: View, shape: Sequence[int], target: Target) -> View:
    """Lay b, whose elements are in the order [batch, column, term], out for an IntegerProduct."""
    (batches, columns, depth), width = shape, panel_width(target)
    panels, words = ceil_div(columns, width), ceil_div(depth, TERMS)
    b = _zero_padded(loops, loops.reshape(b, tuple(shape)), panels * width, words * TERMS)
    by_batch, by_column, by_term = b.strides
    strides = by_batch, width * by_column, TERMS * by_term, by_column
    terms = [
        b.restrided((batches, panels, words, width), strides, i * by_term) for i in range(TERMS)
    ]
    type = TensorType(terms[0].shape, INT32)
    storage = loops.derived(loops.allocate(type.with_shape((_HEADER_WORDS + type.size,))), b)
    packed = View.dense(storage.base, type)._replace(offset=_HEADER_WORDS)

    def shifted(i: int) -> View:
        byte = loops.converted(loops.converted(terms[i], UINT8), INT32)
        return loops.map(g.Mul(), byte, literal(1 << 8 * i, type))

    loops.write(loops.combine(g.Or(), map(shifted, range(TERMS))), packed, shares_buffer=True)
    if byte_products(target)[0].needs_small_pairs:
        wide = [loops.converted(x, INT32) for x in terms]
        pairs = (loops.map(g.Abs(), loops.map(g.Add(), *wide[i : i + 2])) for i in (0, 2))
        largest = loops.reduce(Max((0, 1, 2, 3)), loops.combine(g.Maximum(), pairs))
        header = storage.restrided(largest.shape, largest.strides, _HEADER_WORDS - 1)
        loops.write(largest, header, shares_buffer=True)
    return packed


def _zero_padded(loops: Loops, b: View, columns: int, depth: int) -> View:
    shape = b.shape[0], columns, depth
    if shape == b.shape:
        return b
    padded = loops.derived(loops.filled(0, shape, b.dtype, b.order), b)
    loops.write(b, padded.restrided(b.shape, padded.strides), shares_buffer=True)
    return padded
