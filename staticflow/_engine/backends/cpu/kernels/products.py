"""Lowers a contraction to a matrix product, and lays its operands out for that."""

from __future__ import annotations

import math
import string
from dataclasses import replace

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.orientation import Axes, Orientation, best_orientation
from staticflow._engine.backends.cpu.kernels.tiling import (
    MAX_UNBLOCKED_DEPTH,
    Packing,
    packing_of,
    panel_width,
)
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.loop_ops import Factor, LoopOp, Product, ceil_div
from staticflow._engine.loops.loops import (
    Loops,
    computed_type,
    first_term,
    is_window,
    literal,
    loop_order,
    terms,
)
from staticflow._engine.loops.views import Buffer, Dim, View, volume
from staticflow._engine.sizes import expected, is_open

MIN_COPIED_SIZE = 1 << 15
MIN_FILTER_REUSE = 4
MIN_PACKED_SIZE = 1 << 12
MAX_PACKED_ROWS = 512


def lower_contraction(loops: Loops, op: g.Contract, a: View, b: View, target: Target) -> View:
    type = op.infer(computed_type(a), computed_type(b))
    if not a.type.size or not b.type.size:
        return literal(0, type)
    letters = op.result + "".join(letter for letter in op.left if letter not in op.result)
    sizes = dict(zip(op.left + op.right, a.shape + b.shape, strict=True))
    shape = [sizes[letter] for letter in letters]

    def spread(view: View, term: str) -> View:
        strides = dict(zip(term, view.strides, strict=True))
        return view.restrided(shape, [strides.get(letter, 0) for letter in letters])

    def free(absent_from: str) -> list[int]:
        return [i for i, x in enumerate(op.result) if x not in absent_from and shape[i] > 1]

    left, right = free(op.right), free(op.left)
    summed = range(len(op.result), len(letters))
    if op.half_partials and not (left and right):
        return _with_repeated_axis(loops, op, a, b, target, in_a=not left)
    if not (type.is_float and left and right and math.prod(shape[len(op.result) :]) > 1):
        total = _multiply_and_sum(loops, spread(a, op.left), spread(b, op.right), summed)
        return loops.reshape(total, type.shape)

    a, b = spread(loops.in_memory(a), op.left), spread(loops.in_memory(b), op.right)
    weights = _is_weight(loops, a), _is_weight(loops, b)
    best = best_orientation(a, b, weights, (left, right, summed), target)
    best = _with_convertible_a(loops, best)
    if _is_weight(loops, best.b) and _is_worth_packing_once(best, target):
        key = best.product, best.b
        if key not in loops.packed:
            loops.packed[key] = _with_packed_b(loops, *key, target)
        product, b = loops.packed[key]
    else:
        best = _with_streaming_b(loops, best, target)
        product, b = best.product, best.b
    if op.half_partials:
        product = replace(product, slice_depth=product.depth, half_partials=True)
    stack = loops.allocate_stack(product.slices, type, (*best.batch, *best.rows, *best.columns))
    operands = (best.a.access(()), b.access(()))
    loops.ops.append(LoopOp(product, operands, stack.whole.access([0]), loops.provenance))
    return loops.combine_stack(g.Add(), stack)


def _with_repeated_axis(
    loops: Loops, op: g.Contract, a: View, b: View, target: Target, in_a: bool
) -> View:
    """Lower a vector's product as a matrix's, since only that kernel rounds its running sums."""
    letter = next(x for x in string.ascii_letters if x not in op.left + op.right)
    if in_a:
        op, a = replace(op, left=letter + op.left), a.broadcast((2, *a.shape))
    else:
        op, b = replace(op, right=letter + op.right), b.broadcast((2, *b.shape))
    twice = lower_contraction(loops, replace(op, result=letter + op.result), a, b, target)
    return twice.restrided(twice.shape[1:], twice.strides[1:])


def _with_convertible_a(loops: Loops, choice: Orientation) -> Orientation:
    """Convert a 16-bit a to float32 beforehand, where the kernel would do that slowly.

    The kernel widens adjacent elements a vector at a time, and would widen overlapping windows over
    and over.
    """
    a, factor = choice.a, choice.unsliced.a
    if not g.is_half(a.dtype):
        return choice
    reaches = [(size - 1) * stride for size, stride in zip(a.shape, a.strides, strict=True)]
    first, extent = sum(min(x, 0) for x in reaches), 1 + sum(map(abs, reaches))
    is_adjacent = factor.depth[-1].stride == 1 or factor.free == ((volume(factor.free), 1),)
    if is_adjacent and a.distinct <= extent:
        return choice
    if extent > a.distinct:
        return choice._replace(a=loops.converted(a, g.FLOAT32))
    flat = loops.converted(a.restrided([extent], [1], first), g.FLOAT32)
    return choice._replace(a=flat.restrided(a.shape, a.strides, -first))


def _with_streaming_b(loops: Loops, choice: Orientation, target: Target) -> Orientation:
    """Copy a large b, such as a filter, that packing would otherwise pick apart over and over."""
    b = choice.b
    assert isinstance(b.base, Buffer)
    is_gathered = packing_of(expected(choice.unsliced), target.lanes(b.dtype)) is Packing.GATHER
    size, available = expected((b.distinct, b.base.type.size))
    if not (is_gathered and MIN_COPIED_SIZE <= size <= available):
        return choice
    order = (*choice.batch, *choice.rows, *choice.depth, *choice.columns)
    return choice._replace(b=loops.laid_out(b, order))


def _is_weight(loops: Loops, b: View) -> bool:
    assert isinstance(b.base, Buffer)
    return b.base in loops.fixed and b.distinct <= b.base.type.size


def _is_worth_packing_once(choice: Orientation, target: Target) -> bool:
    """Whether to keep a packed copy of the weight b between runs.

    The copy doubles the weight's memory, and saves next to nothing if a has many rows.
    """
    product = choice.unsliced
    if expected(choice.b.distinct) < MIN_PACKED_SIZE:
        return False
    if is_open(product):
        return not is_open(
            (product.b.free, product.b.depth, *[x for x in product.b.batch if x.stride])
        )
    is_gathered = packing_of(product, target.lanes(choice.b.dtype)) is Packing.GATHER
    return is_gathered or product.rows <= MAX_PACKED_ROWS or product.depth > MAX_UNBLOCKED_DEPTH


def _with_packed_b(loops: Loops, product: Product, b: View, target: Target) -> tuple[Product, View]:
    """Pack the whole of a fixed b once, where the kernel would pack its blocks in every run."""
    width, ((columns, step),) = panel_width(product, b.dtype, target), product.b.free
    batch = [(size if stride else 1, stride) for size, stride in product.b.batch]
    whole, ragged = divmod(columns, width)

    def panels(first: int, count: int, lanes: int) -> View:
        dims = [*batch, (count, width * step), *product.b.depth, (lanes, step)]
        return b.restrided([n for n, _ in dims], [x for _, x in dims], first * width * step)

    packed = loops.derived(loops.allocate(panels(0, ceil_div(columns, width), width).type), b)
    padding = literal(0, panels(0, int(ragged > 0), width - ragged).type)
    pieces = (panels(0, whole, width), 0, 0), (panels(whole, int(ragged > 0), ragged), whole, 0)
    for piece, first, lane in (*pieces, (padding, whole, ragged)):
        place = packed.restrided(piece.shape, packed.strides, first * product.depth * width + lane)
        loops.append(g.identity, [piece], place, range(len(place.shape)), shares_buffer=True)
    strides = [Dim(dim.size, x) for dim, x in zip(product.b.batch, packed.strides, strict=False)]
    factor = Factor(tuple(strides), (Dim(columns, 1),), (Dim(product.depth, width),))
    return replace(product, b=factor, is_packed=True), packed


def _multiply_and_sum(loops: Loops, a: View, b: View, summed: Axes) -> View:
    """Lower a contraction to an elementwise product and a sum.

    That suits matvecs and depthwise filters: without reuse in both operands, a tile gains nothing.
    """
    # With one term, either way gives the same bits, so the sizes need not stay in this order.
    has_one_term = all(a.shape[axis] == 1 for axis in summed)
    large = max(a, b, key=lambda view: expected(view.distinct) if has_one_term else view.distinct)
    if is_window(large, summed):
        a, b = (_alongside(loops, x, large, summed) for x in (a, b))
        if is_open(tuple([a.shape[axis] for axis in summed])):
            order = loop_order([first_term(a, summed), first_term(b, summed)])
            axes = [axis for axis in summed if a.shape[axis] != 1]
            return loops.combine_window(g.Add(), loops.map(g.Mul(), a, b), axes, order)
        pairs = zip(terms(a, summed), terms(b, summed), strict=True)
        return loops.combine(g.Add(), (loops.map(g.Mul(), x, y) for x, y in pairs))
    return loops.reduce(g.Sum(tuple(summed)), loops.map(g.Mul(), a, b))


def _alongside(loops: Loops, filters: View, images: View, summed: Axes) -> View:
    """Copy small filters whose elements would be gathered, one by one, for every pixel."""
    kept = [axis for axis in images.order if axis not in summed and images.shape[axis] > 1]
    is_gathered = bool(kept) and abs(filters.strides[kept[-1]]) > 1
    if not is_gathered or filters.distinct * MIN_FILTER_REUSE > images.distinct:
        return filters
    others = [axis for axis in images.order if axis not in kept]
    return loops.laid_out(filters, (*others, *kept))
