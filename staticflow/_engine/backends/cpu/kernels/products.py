"""Maps a contraction onto a matrix product, by choosing which axis fills the vector lanes."""

from __future__ import annotations

import math
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.tiling import (
    MAX_UNBLOCKED_DEPTH,
    Packing,
    estimated_cycles,
    packing_of,
    panel_width,
)
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.loop_ops import Factor, LoopOp, Product, ceil_div, round_up
from staticflow._engine.loops.loops import (
    MAX_PARTIALS,
    Loops,
    computed_type,
    is_window,
    literal,
    terms,
)
from staticflow._engine.loops.views import Buffer, Dim, View, volume

Axes = Sequence[int]

MIN_COPIED_SIZE = 1 << 15
MIN_FILTER_REUSE = 4
MIN_PACKED_SIZE = 1 << 12
MAX_PACKED_ROWS = 512
MIN_SLICE_DEPTH = 256
SMALL_RESULT = 1 << 16
"""A result with fewer elements gives too few chunks, so the sum is sliced as well."""


class _Orientation(NamedTuple):
    a: View
    b: View
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes

    @property
    def product(self) -> Product:
        a, b = (
            Factor(*[view.access(axes).dims for axes in (self.batch, own, self.depth)])
            for view, own in ((self.a, self.rows), (self.b, self.columns))
        )
        return Product(a, b, _slice_depth(a, volume(a.batch) * volume(a.free) * volume(b.free)))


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
    choices = [*_orientations(a, b, left, right, summed), *_orientations(b, a, right, left, summed)]

    def cost(choice: _Orientation) -> float:
        # Whoever reads the result is likely to want its last axis innermost.
        misplaced = any(shape[axis] > 1 for axis in range(choice.columns[-1] + 1, len(op.result)))
        product = replace(choice.product, is_packed=_is_worth_packing_once(loops, choice, target))
        return estimated_cycles(product, type.dtype, target) + misplaced * 4 * type.size

    best = _with_convertible_a(loops, min(choices, key=cost))
    if _is_worth_packing_once(loops, best, target):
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
    loops.ops.append(LoopOp(product, operands, stack.access(stack.order), loops.provenance))
    return loops.combine_stack(g.Add(), stack)


def _with_repeated_axis(
    loops: Loops, op: g.Contract, a: View, b: View, target: Target, in_a: bool
) -> View:
    """Only a matrix product rounds its sums on the way, so make a matrix of a vector."""
    letter = next(x for x in string.ascii_letters if x not in op.left + op.right)
    if in_a:
        op, a = replace(op, left=letter + op.left), a.broadcast((2, *a.shape))
    else:
        op, b = replace(op, right=letter + op.right), b.broadcast((2, *b.shape))
    twice = lower_contraction(loops, replace(op, result=letter + op.result), a, b, target)
    return twice.restrided(twice.shape[1:], twice.strides[1:])


def _with_convertible_a(loops: Loops, choice: _Orientation) -> _Orientation:
    """The kernel widens a 16-bit a by the vector. Windows would have it do so over and over."""
    a, factor = choice.a, choice.product.a
    reaches = [(size - 1) * stride for size, stride in zip(a.shape, a.strides, strict=True)]
    first, extent = sum(min(x, 0) for x in reaches), 1 + sum(map(abs, reaches))
    is_adjacent = factor.depth[-1].stride == 1 or factor.free == ((choice.product.rows, 1),)
    if not g.is_half(a.dtype) or (is_adjacent and a.distinct <= extent):
        return choice
    if extent > a.distinct:
        return choice._replace(a=loops.converted(a, g.FLOAT32))
    flat = loops.converted(a.restrided([extent], [1], first), g.FLOAT32)
    return choice._replace(a=flat.restrided(a.shape, a.strides, -first))


def _with_streaming_b(loops: Loops, choice: _Orientation, target: Target) -> _Orientation:
    """Copy a large b, such as a filter, that packing would otherwise pick apart over and over."""
    b = choice.b
    assert isinstance(b.base, Buffer)
    is_gathered = packing_of(choice.product, target.lanes(b.dtype)) is Packing.GATHER
    if not (is_gathered and MIN_COPIED_SIZE <= b.distinct <= b.base.type.size):
        return choice
    order = (*choice.batch, *choice.rows, *choice.depth, *choice.columns)
    return choice._replace(b=loops.laid_out(b, order))


def _is_worth_packing_once(loops: Loops, choice: _Orientation, target: Target) -> bool:
    """Packed panels double the weight's memory, and under many rows they save next to nothing."""
    product, b = choice.product, choice.b
    assert isinstance(b.base, Buffer)
    if b.base not in loops.fixed or not MIN_PACKED_SIZE <= b.distinct <= b.base.type.size:
        return False
    is_gathered = packing_of(product, target.lanes(b.dtype)) is Packing.GATHER
    return is_gathered or product.rows <= MAX_PACKED_ROWS or product.depth > MAX_UNBLOCKED_DEPTH


def _with_packed_b(loops: Loops, product: Product, b: View, target: Target) -> tuple[Product, View]:
    """Lay all of a fixed b out as the kernel otherwise does, block by block, in every run."""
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
    """Without reuse in both operands a tile gains nothing: matvecs, depthwise filters."""
    large = max(a, b, key=lambda view: view.distinct)
    if is_window(large, summed):
        a, b = (_alongside(loops, x, large, summed) for x in (a, b))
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


def _orientations(a: View, b: View, rows: Axes, free: Axes, summed: Axes) -> Iterator[_Orientation]:
    """Yield a product for each run of b's `free` axes that is a single dim in memory."""
    depth = sorted(summed, key=lambda axis: -abs(a.strides[axis]))
    runs: list[list[int]] = []
    for axis in free:
        if runs and len(b.access([*runs[-1], axis]).dims) == 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    kept = len(a.shape) - len(summed)
    for columns in runs:
        if max(rows) > columns[-1]:  # The result is transposed anyway, so suit the operand.
            rows = sorted(rows, key=lambda axis: -abs(a.strides[axis]))
        batch = [axis for axis in range(kept) if axis not in (*rows, *columns)]
        yield _Orientation(a, b, batch, rows, columns, depth)


def _slice_depth(a: Factor, results: int) -> int:
    depth = volume(a.depth)
    wanted = max(SMALL_RESULT // results, min(depth // 2048, 16 * SMALL_RESULT // results))
    slices = max(1, min(wanted, depth // MIN_SLICE_DEPTH, MAX_PARTIALS))
    whole_runs = a.depth[-1].size if len(a.depth) > 1 else 8
    return min(depth, round_up(ceil_div(depth, slices), whole_runs))
