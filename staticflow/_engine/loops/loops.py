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
    Standalone,
    ceil_div,
    round_up,
)
from staticflow._engine.loops.views import Access, Base, Buffer, Literal, View, volume

if TYPE_CHECKING:
    from staticflow._engine.loops.instructions import Nested

# How a sum is split decides its rounding, so these depend on neither threads nor processor.
MAX_UNROLLED_TERMS = 32
MAX_PARTIALS = 32
MIN_PARTIAL_SIZE = 8192
MIN_PARTIAL_TERMS = 16
WIDEST_VECTOR = 64


def literal(number: float, type: TensorType) -> View:
    element = np.array(number).astype(type.dtype).tobytes()
    return View(Literal(element), type.dtype, type.shape, (0,) * len(type.shape))


def computed_type(view: View) -> TensorType:
    return TensorType(view.shape, g.wide(view.dtype))


def loop_order(operands: Sequence[View]) -> Shape:
    """Follow the largest operand in memory, so that layouts spread from producers to readers."""
    return max(operands, key=lambda view: (view.distinct, isinstance(view.base, Buffer))).order


def terms(view: View, axes: Sequence[int]) -> Iterator[View]:
    """Yield the slices that a reduction over `axes` combines."""
    for index in itertools.product(*[range(view.shape[axis]) for axis in axes]):
        spans = {axis: g.Span(i, 1) for axis, i in zip(axes, index, strict=True)}
        yield view.sliced(g.region_of(view.shape, spans))


def is_window(view: View, axes: Sequence[int]) -> bool:
    """Whether `axes` span so few scattered elements that a loop over them is not worth having."""
    count = math.prod(view.shape[axis] for axis in axes)
    return count <= MAX_UNROLLED_TERMS and not view.is_dense(view.order)


class Loops:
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

    def allocate_together(
        self, shapes: Sequence[Shape], orders: Sequence[Sequence[int]], dtype: DType
    ) -> tuple[View, list[View]]:
        """Return one buffer, and the tensors that lie in it, each on whole vectors."""
        ends = [0, *itertools.accumulate(round_up(math.prod(x), WIDEST_VECTOR) for x in shapes)]
        whole = self.allocate(TensorType((ends[-1],), dtype))
        return whole, [
            View.dense(whole.base, TensorType(shape, dtype), order)._replace(offset=start)
            for shape, order, start in zip(shapes, orders, ends, strict=False)
        ]

    def append(
        self,
        operation: Operation,
        operands: Sequence[View],
        result: View,
        order: Sequence[int],
        shares_buffer: bool = False,
    ) -> None:
        if result.type.size:
            accesses = tuple([operand.access(order) for operand in operands])
            op = LoopOp(operation, accesses, result.access(order), self.provenance, shares_buffer)
            self.ops.append(op)

    def standalone(self, operation: Standalone, operands: Sequence[View], result: View) -> View:
        """The operands must be `in_memory`. Several results go side by side in one buffer."""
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
            arrays = [np.frombuffer(b.element, x.dtype).astype(t.dtype) for b, x, t in parts]
            with np.errstate(all="ignore"):
                return literal(primitive.reference(*arrays)[0], type)
        # Along an axis where every operand repeats, so does the result.
        moves = map(any, zip(*[operand.strides for operand in operands], strict=True))
        shape = tuple([n if moving else 1 for n, moving in zip(type.shape, moves, strict=True)])
        if shape != type.shape:
            operands = tuple(operand.restrided(shape, operand.strides) for operand in operands)
        order = loop_order(operands)
        result = self.allocate(type.with_shape(shape), order)
        self.append(primitive, operands, result, order)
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
        """Return it in row-major memory."""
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
        if type.shape == view.shape or is_window(view, primitive.axes):
            return self.combine(primitive.combine, terms(view, primitive.axes))
        result = self.derived(self.allocate(type, order), view)
        source, spread = view.access(order), result.broadcast(view.shape).access(order)
        kind = primitive.__class__(())  # The strides say which axes, and equal kernels are shared.
        split = _split(kind, source, spread, type.size)
        if split is None:
            self.ops.append(LoopOp(kind, (source,), spread, self.provenance))
            return result
        count = ceil_div(view.type.size, split.grain)
        partials = self.derived(self.allocate_stack(count, type, order), view)
        self.ops.append(
            LoopOp(split, (source,), spread._replace(base=partials.base), self.provenance)
        )
        return self.combine_stack(primitive.combine, partials)

    def allocate_stack(self, count: int, type: TensorType, order: Sequence[int]) -> View:
        stack = type.with_shape((count, *type.shape))
        return self.allocate(stack, (0, *[axis + 1 for axis in order]))

    def combine_stack(self, primitive: g.Elementwise, stack: View) -> View:
        total = self.combine(primitive, terms(stack, [0]))
        return total.restrided(total.shape[1:], total.strides[1:])

    def filled(self, number: float, shape: Shape, dtype: DType, order: Sequence[int]) -> View:
        """Allocate a tensor that later ops write into."""
        result = self.allocate(TensorType(shape, dtype), order)
        self.write(literal(number, result.type), result, shares_buffer=True)
        return result


def _split(reduce: g.Reduce, source: Access, result: Access, kept: int) -> PartialReduce | None:
    """Share a reduction among chunks if its outermost loop is one that it reduces."""
    outer, size = result.dims[0], volume(result.dims)
    if outer.stride:
        return None
    unit = size // outer.size
    if unit == 1 and len(source.dims) > 1:
        unit = source.dims[-1].size
    wanted = max(MIN_PARTIAL_SIZE, MIN_PARTIAL_TERMS * kept, ceil_div(size, MAX_PARTIALS))
    grain = round_up(wanted, unit if unit > 1 else WIDEST_VECTOR)
    return PartialReduce(reduce, unit, grain) if grain < size else None
