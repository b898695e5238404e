"""Primitives that rearrange elements. Most are views, and cost nothing at run time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from staticflow._engine.graph.core import BASICS, Array, Primitive, Rearrangement, Value
from staticflow._engine.graph.primitives.sources import constant, full
from staticflow._engine.graph.types import (
    UNKNOWN,
    DType,
    Shape,
    TensorType,
    known,
    normalize_axes,
    normalize_axis,
    same_shape,
    shapes_agree,
    sizes_agree,
)
from staticflow._engine.sizes import is_open


@dataclass(frozen=True)
class Reshape(Rearrangement):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        if not sizes_agree(x.size, math.prod(self.shape)):
            raise ValueError(f"cannot reshape {list(x.shape)} to {list(self.shape)}")
        return x.with_shape(self.shape)

    def reference(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (reshape(grad, x.shape),)


@dataclass(frozen=True)
class Transpose(Rearrangement):
    order: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.order) != list(range(len(x.shape))):
            raise ValueError(f"{list(self.order)} is no permutation of the axes of {list(x.shape)}")
        return x.with_shape(x.shape[axis] for axis in self.order)

    def reference(self, x: Array) -> Array:
        return x.transpose(self.order)

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (transpose(grad, map(self.order.index, range(x.ndim))),)


@dataclass(frozen=True)
class Broadcast(Rearrangement):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        pairs = zip(reversed(x.shape), reversed(self.shape), strict=False)
        if len(x.shape) > len(self.shape) or not all(a == 1 or sizes_agree(a, b) for a, b in pairs):
            raise ValueError(f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        return x.with_shape(self.shape)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (BASICS["sum_to"](grad, x.shape),)


class Span(NamedTuple):
    """`length` positions along an axis, `step` apart. The step may be negative."""

    start: int
    length: int
    step: int = 1

    @property
    def positions(self) -> range:
        return range(self.start, self.start + self.length * self.step, self.step)

    @property
    def last(self) -> int:
        return self.start + (self.length - 1) * self.step

    def fits(self, size: int) -> bool:
        if not known(size, *self) or self.length == 0:
            return True
        return self.length > 0 and all(0 <= end < size for end in (self.start, self.last))


Region = tuple[Span, ...]


def _check_region(region: Region, shape: Shape) -> Shape:
    if len(region) != len(shape) or not all(map(Span.fits, region, shape)):
        raise ValueError(f"{list(region)} reaches outside a tensor of shape {list(shape)}")
    return tuple(span.length for span in region)


def _as_index(region: Region) -> tuple[Array, ...]:
    return np.ix_(*[span.positions for span in region])


@dataclass(frozen=True)
class Slice(Rearrangement):
    region: Region

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(_check_region(self.region, x.shape))

    def reference(self, x: Array) -> Array:
        return x[_as_index(self.region)]

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (Assemble(x.shape, (self.region,))(grad),)


@dataclass(frozen=True)
class Assemble(Primitive):
    """Puts each operand in its own region of a filled tensor: padding, joining and interleaving."""

    shape: Shape
    regions: tuple[Region, ...]
    fill: float = 0

    def infer(self, *pieces: TensorType) -> TensorType:
        for piece, region in zip(pieces, self.regions, strict=True):
            if piece.dtype != pieces[0].dtype:
                raise TypeError(f"cannot join {pieces[0]} and {piece}: their dtypes differ")
            if not shapes_agree(piece.shape, _check_region(region, self.shape)):
                raise ValueError(f"{piece} does not fill {list(region)}")
        return pieces[0].with_shape(self.shape)

    def reference(self, *pieces: Array) -> Array:
        result = np.full(self.shape, self.fill, pieces[0].dtype)
        for piece, region in zip(pieces, self.regions, strict=True):
            result[_as_index(region)] = piece
        return result

    def vjp(self, grad: Value, out: Value, *pieces: Value) -> list[Value]:
        return [Slice(region)(grad) for region in self.regions]


class Window(NamedTuple):
    """A window that slides along one axis."""

    axis: int
    size: int
    stride: int = 1
    dilation: int = 1

    def stops(self, length: int) -> int:
        """Count the positions at which the window stops on an axis of this length."""
        extent = (self.size - 1) * self.dilation + 1
        if min(self.size, self.stride, self.dilation) < 1:
            raise ValueError(f"a window's size, stride and dilation must be positive: {self}")
        if known(length) and length < extent:
            raise ValueError(f"a window spanning {extent} does not fit a padded size of {length}")
        return (length - extent) // self.stride + 1


def _taps(windows: Sequence[Window], shape: Shape) -> Iterable[tuple[Any, Any]]:
    """Yield each position within the windows as indices of the unfolded and the plain tensor."""
    for tap in itertools.product(*[range(window.size) for window in windows]):
        index = [slice(None)] * len(shape)
        for offset, window in zip(tap, windows, strict=True):
            start = offset * window.dilation
            stop = start + window.stops(shape[window.axis]) * window.stride
            index[window.axis] = slice(start, stop, window.stride)
        yield (..., *tap), tuple(index)


@dataclass(frozen=True)
class Unfold(Rearrangement):
    """A view of the sliding windows of a tensor.

    Each windowed axis counts the window's stops, and a new last axis runs within it.
    """

    windows: tuple[Window, ...]

    def infer(self, x: TensorType) -> TensorType:
        shape = list(x.shape)
        normalize_axes([window.axis for window in self.windows], len(shape))
        for window in self.windows:
            shape[window.axis] = window.stops(shape[window.axis])
        return x.with_shape(shape + [window.size for window in self.windows])

    def reference(self, x: Array) -> Array:
        result = np.empty(self.infer(TensorType(x.shape, x.dtype)).shape, x.dtype)
        for tap, index in _taps(self.windows, x.shape):
            result[tap] = x[index]
        return result

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (Fold(self.windows, x.shape)(grad),)


@dataclass(frozen=True)
class Fold(Primitive):
    """The adjoint of Unfold: adds every window back where it came from."""

    windows: tuple[Window, ...]
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        result = x.with_shape(self.shape)
        if not shapes_agree(Unfold(self.windows).infer(result).shape, x.shape):
            raise ValueError(f"{x} does not hold the windows of {result}")
        return result

    def reference(self, x: Array) -> Array:
        result = np.zeros(self.shape, x.dtype)
        for tap, index in _taps(self.windows, self.shape):
            result[index] += x[tap]
        return result

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (Unfold(self.windows)(grad),)


def reshape(x: Value, shape: Iterable[int]) -> Value:
    """Reshape to exactly `shape`: no entry is inferred."""
    shape = tuple(shape)
    return x if same_shape(shape, x.shape) else Reshape(shape)(x)


def transpose(x: Value, order: Iterable[int]) -> Value:
    order = tuple(order)
    return x if order == tuple(range(x.ndim)) else Transpose(order)(x)


def broadcast_to(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return x if same_shape(shape, x.shape) else Broadcast(shape)(x)


def region_of(shape: Shape, spans: dict[int, Span]) -> Region:
    """Return the region with these spans on some axes, and the whole of the others."""
    return tuple(spans.get(axis, Span(0, size)) for axis, size in enumerate(shape))


def slice_axes(x: Value, spans: dict[int, Span]) -> Value:
    region = region_of(x.shape, spans)
    return x if region == region_of(x.shape, {}) else Slice(region)(x)


def pad(x: Value, widths: Sequence[tuple[int, int]], fill: float = 0) -> Value:
    """Add (before, after) elements to every axis. A negative width crops."""
    kept = {
        axis: Span(max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        for axis, (before, after) in enumerate(widths)
    }
    shape = tuple(size + sum(width) for size, width in zip(x.shape, widths, strict=True))
    x = slice_axes(x, kept)
    if all(n <= 0 for width in widths for n in width):
        return x
    region = tuple(Span(max(w[0], 0), size) for size, w in zip(x.shape, widths, strict=True))
    return Assemble(shape, (region,), fill)(x)


def concat(pieces: Sequence[Value], axis: int) -> Value:
    axis = normalize_axis(axis, pieces[0].ndim)
    others = [(*x.shape[:axis], UNKNOWN, *x.shape[axis + 1 :]) for x in pieces]
    if not all(x.ndim == pieces[0].ndim for x in pieces) or not all(
        shapes_agree(a, b) for a, b in itertools.pairwise(others)
    ):
        raise ValueError(f"cannot join shapes {[list(x.shape) for x in pieces]} on axis {axis}")
    *starts, total = itertools.accumulate((x.shape[axis] for x in pieces), initial=0)
    shape = [max(sizes) for sizes in zip(*others, strict=True)]
    shape[axis] = total
    regions = tuple(
        region_of(x.shape, {axis: Span(start, x.shape[axis])})
        for x, start in zip(pieces, starts, strict=True)
    )
    return Assemble(tuple(shape), regions)(*pieces)


def vector_of(sizes: Sequence[int], dtype: DType) -> Value:
    if is_open(tuple(sizes)):
        return concat([full((1,), size, dtype) for size in sizes], 0)
    return constant(np.array(sizes, dtype))


def unfold(x: Value, windows: Iterable[Window]) -> Value:
    return Unfold(tuple(windows))(x)
