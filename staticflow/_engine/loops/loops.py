"""Appends ops that compute on views, choosing each result's layout as it goes.

Kernels widen 16-bit floats as they read them, so a view of those may stand for a float32 value.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import DType, Shape, TensorType
from staticflow._engine.loops.loop_ops import (
    LoopOp,
    Operation,
    PartialReduce,
    Product,
    Series,
    Standalone,
    ceil_div,
    round_up,
)
from staticflow._engine.loops.views import Access, Base, Buffer, Literal, Stack, View, volume
from staticflow._engine.sizes import for_all_shapes, is_open, per_shape

if TYPE_CHECKING:
    from staticflow._engine.loops.instructions import Nested

# How a sum is split decides its rounding, so these depend on neither threads nor processor.
MAX_UNROLLED_TERMS = 32
MAX_PARTIALS = 32
MIN_PARTIAL_SIZE = 8192
MIN_PARTIAL_TERMS = 16
WIDEST_VECTOR = 64
# The error of a running sum grows with its length. These count the terms of one lane.
SHORT_RUN, MAX_RUN = 1 << 12, 1 << 15
_SUMMING_LANES = 16


def literal(number: float, type: TensorType) -> View:
    return _filled_with(_converted(number, type.dtype), type)


@per_shape
def _converted(number: float, dtype: DType) -> bytes:
    return np.array(number).astype(dtype).tobytes()


def _filled_with(element: bytes, type: TensorType) -> View:
    return View(Literal(element), type.dtype, type.shape, (0,) * len(type.shape))


@per_shape
def _folded(primitive: g.Elementwise, dtype: DType, *operands: tuple[bytes, DType, DType]) -> bytes:
    arrays = [np.frombuffer(element, held).astype(used) for element, held, used in operands]
    with np.errstate(all="ignore"):
        return np.asarray(primitive.reference(*arrays)).astype(dtype).tobytes()


def computed_type(view: View) -> TensorType:
    return TensorType(view.shape, g.wide(view.dtype))


def loop_order(operands: Sequence[View]) -> Shape:
    """Return the order of the loops, which is that of the largest operand's axes in memory.

    Layouts thus spread from producers to readers.
    """
    if is_open(tuple([x.shape for x in operands])) and len({x.order for x in operands}) == 1:
        return operands[0].order  # Which one is the largest need not be assumed.
    return max(operands, key=lambda view: (view.distinct, isinstance(view.base, Buffer))).order


def terms(view: View, axes: Sequence[int]) -> Iterator[View]:
    """Yield the slices that a reduction over `axes` combines."""
    for index in itertools.product(*[range(view.shape[axis]) for axis in axes]):
        spans = {axis: g.Span(i, 1) for axis, i in zip(axes, index, strict=True)}
        yield view.sliced(g.region_of(view.shape, spans))


def first_term(view: View, axes: Sequence[int]) -> View:
    return view.sliced(g.region_of(view.shape, dict.fromkeys(axes, g.Span(0, 1))))


def is_window(view: View, axes: Sequence[int]) -> bool:
    """Whether `axes` span so few scattered elements that a loop over them is not worth having."""
    count = math.prod(view.shape[axis] for axis in axes)
    order = [axis for axis in view.order if view.shape[axis] != 1]
    runs = sum(is_reduced for is_reduced, _ in itertools.groupby(order, axes.__contains__))
    return (runs > 1 or not view.is_dense(order)) and count <= MAX_UNROLLED_TERMS


class Loops:
    """The loop ops of one routine, as they are being built."""

    def __init__(self, weights: Iterable[Base] = ()) -> None:
        self.ops: list[LoopOp] = []
        self.fixed = set(weights)
        """Inputs that seldom change between runs, and the buffers made from those alone."""
        self.packed: dict[tuple[Product, View], tuple[Product, View]] = {}
        """Weights that are laid out for a product already."""
        self.nested: list[tuple[int, Nested]] = []
        """Loops, branches and host calls, each with the number of ops before it."""
        self.provenance = g.Provenance()

    def allocate(self, type: TensorType, order: Sequence[int] | None = None) -> View:
        return View.dense(Buffer(type, self.provenance), type, order)

    def allocate_stack(self, height: int, type: TensorType, order: Sequence[int]) -> Stack:
        buffer = Buffer(type.with_shape((height, *type.shape)), self.provenance)
        return Stack(View.dense(buffer, type, order), height)

    def allocate_together(
        self, parts: Sequence[tuple[int, Shape, Sequence[int]]], dtype: DType
    ) -> tuple[View, list[Stack]]:
        """Return a buffer with stacks of these heights, shapes and orders, on whole vectors."""
        sizes = (round_up(height * math.prod(shape), WIDEST_VECTOR) for height, shape, _ in parts)
        *starts, end = itertools.accumulate(sizes, initial=0)
        whole = self.allocate(TensorType((end,), dtype))
        return whole, [
            Stack(View.dense(whole.base, TensorType(shape, dtype), order)._replace(offset=at), n)
            for (n, shape, order), at in zip(parts, starts, strict=True)
        ]

    def append(
        self,
        operation: Operation,
        operands: Sequence[View],
        result: View,
        order: Sequence[int],
        shares_buffer: bool = False,
    ) -> None:
        if not result.type.size:
            return
        if is_open(result.shape):  # Equal sizes can be different polynomials.
            with for_all_shapes():
                accesses = [x._replace(shape=result.shape).access(order) for x in operands]
                written = result.access(order)
        else:
            accesses, written = [x.access(order) for x in operands], result.access(order)
        self.ops.append(LoopOp(operation, tuple(accesses), written, self.provenance, shares_buffer))

    def standalone(self, operation: Standalone, operands: Sequence[View], result: View) -> View:
        """Append an operation that has loops of its own, and return its result.

        The operands must be `in_memory`. Several results go side by side in one buffer.
        """
        accesses = tuple([operand.access(()) for operand in operands])
        written = result.access(result.order if operation.columns else ())
        self.ops.append(
            LoopOp(operation, accesses, written, self.provenance, not operation.columns)
        )
        return self.derived(result, *operands)

    def map(self, primitive: g.Elementwise, *operands: View) -> View:
        types = [x.type if primitive is g.identity else computed_type(x) for x in operands]
        type = primitive.infer(*types)
        bases = [x.base for x in operands if isinstance(x.base, Literal)]
        if len(bases) == len(operands) and not primitive.may_fail(*types):
            parts = zip(bases, operands, types, strict=True)
            elements = [(base.element, x.dtype, used.dtype) for base, x, used in parts]
            return _filled_with(_folded(primitive, type.dtype, *elements), type)
        return self._each(primitive, type, operands)

    def _each(
        self, operation: Operation, type: TensorType, operands: Sequence[View], order: Shape = ()
    ) -> View:
        # Along an axis where every operand repeats, so does the result.
        moves = map(any, zip(*[operand.strides for operand in operands], strict=True))
        shape = tuple([n if moving else 1 for n, moving in zip(type.shape, moves, strict=True)])
        if shape != type.shape:
            operands = tuple(operand.restrided(shape, operand.strides) for operand in operands)
        order = order or loop_order(operands)
        result = self.allocate(type.with_shape(shape), order)
        self.append(operation, operands, result, order)
        return self.derived(result, *operands).broadcast(type.shape)

    def derived(self, result: View, *operands: View) -> View:
        """Return a new buffer's view, having noted whether it is as fixed as its operands."""
        sources = {x.base for x in operands if not isinstance(x.base, Literal)}
        if sources and sources <= self.fixed:
            self.fixed.add(result.base)
        return result

    def write(self, source: View, destination: View, shares_buffer: bool = False) -> None:
        order = loop_order([source, destination] if source.distinct > 1 else [destination])
        operation = g.identity if source.dtype == destination.dtype else g.Cast(destination.dtype)
        self.append(operation, [source], destination, order, shares_buffer)

    def converted(self, view: View, dtype: DType) -> View:
        return view if view.dtype == dtype else self.map(g.Cast(dtype), view)

    def copy(self, source: View) -> View:
        return self.map(g.identity, source)

    def row_major_copy(self, source: View) -> View:
        result = self.allocate(source.type)
        self.write(source, result)
        return self.derived(result, source)

    def writable(self, source: View, dtype: DType) -> View:
        """Return a copy for later ops to change. It is free if it takes the source's place."""
        result = self.allocate(TensorType(source.shape, dtype))
        self.write(source, result, shares_buffer=True)
        return result

    def laid_out(self, source: View, order: Sequence[int]) -> View:
        """Copy the distinct elements, so that their axes lie in `order`."""
        shape = [n if stride else 1 for n, stride in zip(source.shape, source.strides, strict=True)]
        distinct = source.restrided(shape, source.strides)
        result = self.allocate(distinct.type, order)
        self.append(g.identity, [distinct], result, order)
        return self.derived(result, source).broadcast(source.shape)

    def in_memory(self, view: View) -> View:
        return view if isinstance(view.base, Buffer) else self.row_major_copy(view)

    def dense(self, view: View) -> View:
        """Return the view in row-major memory, copying only if needed."""
        return self.in_memory(view) if view.is_row_major else self.row_major_copy(view)

    def distinct_in_memory(self, view: View) -> View:
        """As `in_memory`, but what repeats is not written out."""
        return view if isinstance(view.base, Buffer) else self.laid_out(view, view.order)

    def reshape(self, view: View, shape: Shape) -> View:
        result = view.reshaped(shape) or self.row_major_copy(view).reshaped(shape)
        assert result is not None
        return result

    def combine(self, primitive: g.Elementwise, views: Iterator[View]) -> View:
        return functools.reduce(functools.partial(self.map, primitive), views)

    def reduce(self, primitive: g.Reduce, view: View) -> View:
        type, order = primitive.infer(computed_type(view)), view.order
        if not view.type.size:
            return literal(primitive.neutral(type.dtype), type)
        axes = [axis for axis in order if axis in primitive.axes and view.shape[axis] != 1]
        if not axes or is_window(view, axes):
            return self.combine_window(primitive.combine, view, sorted(axes))
        result = self.derived(self.allocate(type, order), view)
        source, spread = view.access(order), result.broadcast(view.shape).access(order)
        kind = primitive.__class__(())  # The strides say which axes, and equal kernels are shared.
        side_by_side = type.size * (1 if spread.dims[-1].stride else _SUMMING_LANES)
        split = _split(kind, source, spread, type.size, side_by_side)
        is_rounded = isinstance(primitive, g.Sum) and type.is_float
        if is_rounded and (split.grain if split else view.type.size) > MAX_RUN * side_by_side:
            return self._sum_in_steps(view, axes)
        if split is None:
            self.ops.append(LoopOp(kind, (source,), spread, self.provenance))
            return result
        partials = self.allocate_stack(ceil_div(view.type.size, split.grain), type, order)
        written = spread._replace(base=self.derived(partials.first, view).base)
        self.ops.append(LoopOp(split, (source,), written, self.provenance))
        return self.combine_stack(primitive.combine, partials)

    def _sum_in_steps(self, view: View, axes: Sequence[int]) -> View:
        """Sum over one axis after another, from the innermost, or over a single one in blocks."""
        *outer, axis = axes
        if outer:
            return self.reduce(g.Sum(tuple(sorted(outer))), self.reduce(g.Sum((axis,)), view))
        count, rest = divmod(view.shape[axis], SHORT_RUN)
        blocks = self.reduce(g.Sum((len(view.shape),)), view.unfolded([_block_along(axis)]))
        blocks = blocks.restrided(blocks.shape[:-1], blocks.strides[:-1])
        total = self.reduce(g.Sum((axis,)), blocks)
        tail = view.sliced(g.region_of(view.shape, {axis: g.Span(count * SHORT_RUN, rest)}))
        return self.map(g.Add(), total, self.reduce(g.Sum((axis,)), tail))

    def combine_window(
        self, primitive: g.Elementwise, view: View, axes: Sequence[int], order: Shape = ()
    ) -> View:
        """Combine the few terms along `axes` in their order."""
        if len(axes) != 1 or not is_open(view.shape[axes[0]]) or not isinstance(view.base, Buffer):
            return self.combine(primitive, terms(view, axes))
        first = first_term(view, axes)
        series = Series(primitive, view.shape[axes[0]], view.strides[axes[0]])
        return self._each(series, computed_type(first), [first], order)

    def combine_stack(self, primitive: g.Elementwise, stack: Stack) -> View:
        first, height = stack
        if not is_open(height) and height == 1:
            return first
        return self._each(Series(primitive, height, first.type.size), first.type, [first])

    def filled(self, number: float, shape: Shape, dtype: DType, order: Sequence[int]) -> View:
        """Allocate a tensor that later ops write into."""
        result = self.allocate(TensorType(shape, dtype), order)
        self.write(literal(number, result.type), result, shares_buffer=True)
        return result


def _block_along(axis: int) -> g.Window:
    return g.Window(axis, SHORT_RUN, SHORT_RUN)


def _split(
    reduce: g.Reduce, source: Access, result: Access, kept: int, side_by_side: int
) -> PartialReduce | None:
    """Share a reduction among chunks if its outermost loop is one that it reduces."""
    outer, size = result.dims[0], volume(result.dims)
    if outer.stride:
        return None
    unit = size // outer.size
    has_shorter_rows = unit == 1 and len(source.dims) > 1
    if has_shorter_rows:
        unit = source.dims[-1].size
    grain = _grain(size, kept, side_by_side, unit)
    # A single part gives the bits of an unsplit sum, so open sizes need not assume either.
    is_alike = is_open(size) and not has_shorter_rows
    return PartialReduce(reduce, unit, grain) if is_alike or grain < size else None


@per_shape
def _grain(size: int, kept: int, side_by_side: int, unit: int) -> int:
    wanted = max(MIN_PARTIAL_SIZE, MIN_PARTIAL_TERMS * kept, ceil_div(size, MAX_PARTIALS))
    run = min(max(SHORT_RUN, math.isqrt(size // side_by_side)), MAX_RUN // 2)
    return round_up(min(wanted, run * side_by_side), unit if unit > 1 else WIDEST_VECTOR)
