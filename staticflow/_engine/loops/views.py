"""Where tensors live, and how their indices map to addresses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from staticflow._engine.graph import Array, DType, Provenance, Region, Shape, TensorType, Window


@dataclass(eq=False)
class Storage:
    """A block of memory whose address is supplied when a routine runs."""

    nbytes: int
    contents: Array | None = None
    """The elements, if the storage is a constant of the graph."""


@dataclass(eq=False)
class Buffer:
    """The memory of one tensor. One that fusion keeps in registers never gets a storage."""

    type: TensorType
    provenance: Provenance = Provenance()  # noqa: RUF009
    storage: Storage | None = None
    offset: int = 0


@dataclass(frozen=True)
class Literal:
    """Reads as this element at every address."""

    element: bytes


@dataclass(frozen=True)
class Counting:
    """Reads as the address itself."""


Base = Buffer | Literal | Counting


class Dim(NamedTuple):
    size: int
    stride: int


Dims = tuple[Dim, ...]


def coalesce(dims: Iterable[tuple[int, int]]) -> Dims:
    """Return the fewest dims that visit the same addresses in the same order."""
    merged: list[Dim] = []
    for size, stride in dims:
        if size == 1:
            continue
        if merged and merged[-1].stride == size * stride:
            size *= merged.pop().size
        merged.append(Dim(size, stride))
    return tuple(merged)


def volume(dims: Dims) -> int:
    return math.prod(dim.size for dim in dims)


def cuts_of(dims: Dims) -> set[int]:
    """Return the periods, in iterations, after which an inner dim wraps around."""
    return {volume(dims[i:]) for i in range(1, len(dims))}


def strides_along(dims: Dims, sizes: Sequence[int]) -> Shape | None:
    """Return the strides if `dims` is split into `sizes`, or None if no strides can do that."""
    pending, strides = list(dims), []
    for size in reversed(sizes):
        if size == 1:
            strides.append(0)
            continue
        available, stride = pending.pop()
        if available % size:
            return None
        strides.append(stride)
        if available > size:
            pending.append(Dim(available // size, stride * size))
    return tuple(reversed(strides))


class Access(NamedTuple):
    """The element that each iteration of a loop nest touches.

    The dims are coalesced, so accesses that touch the same elements in the same order are equal,
    whatever reshapes and transposes lie between them. Fusion rests on that.
    """

    base: Base
    dtype: DType
    offset: int
    dims: Dims

    def repeated(self, times: int) -> Access:
        """Touch each element so many times in a row."""
        return self._replace(dims=coalesce((*self.dims, (times, 0))))


class View(NamedTuple):
    """A tensor as strides over a base. Axes of size 1 have stride 0."""

    base: Base
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def dense(base: Base, type: TensorType, order: Sequence[int] | None = None) -> View:
        """Lay the axes out without gaps; `order` lists them from the outermost."""
        strides, stride = [0] * len(type.shape), 1
        for axis in reversed(range(len(strides)) if order is None else order):
            if type.shape[axis] != 1:
                strides[axis] = stride
                stride *= type.shape[axis]
        return View(base, type.dtype, type.shape, tuple(strides))

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    @property
    def distinct(self) -> int:
        """Count the elements, leaving out those that a broadcast repeats."""
        return math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)

    @property
    def order(self) -> Shape:
        """The axes from the outermost in memory. Broadcast axes keep their places."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(ranked) if stride else axis for axis, stride in enumerate(self.strides))

    def is_dense(self, order: Iterable[int]) -> bool:
        return self.access(order).dims in ((), ((self.type.size, 1),))

    @property
    def is_row_major(self) -> bool:
        return self.is_dense(range(len(self.shape)))

    def access(self, order: Iterable[int]) -> Access:
        dims = coalesce([(self.shape[axis], self.strides[axis]) for axis in order])
        return Access(self.base, self.dtype, self.offset, dims)

    def restrided(self, shape: Iterable[int], strides: Iterable[int], shift: int = 0) -> View:
        shape = tuple(shape)
        strides = tuple([0 if n == 1 else s for n, s in zip(shape, strides, strict=True)])
        return View(self.base, self.dtype, shape, strides, self.offset + shift)

    def transposed(self, order: Sequence[int]) -> View:
        return self.restrided([self.shape[i] for i in order], [self.strides[i] for i in order])

    def broadcast(self, shape: Shape) -> View:
        return self.restrided(shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def reshaped(self, shape: Shape) -> View | None:
        strides = strides_along(coalesce(zip(self.shape, self.strides, strict=True)), shape)
        return None if strides is None else self.restrided(shape, strides)

    def sliced(self, region: Region) -> View:
        pairs = list(zip(region, self.strides, strict=True))
        return self.restrided(
            [span.length for span in region],
            [span.step * stride for span, stride in pairs],
            sum(span.start * stride for span, stride in pairs),
        )

    def unfolded(self, windows: Sequence[Window]) -> View:
        shape, strides = list(self.shape), list(self.strides)
        for window in windows:
            shape[window.axis] = window.stops(shape[window.axis])
            strides[window.axis] *= window.stride
        return self.restrided(
            shape + [window.size for window in windows],
            strides + [self.strides[window.axis] * window.dilation for window in windows],
        )


class Stack(NamedTuple):
    """Dense tensors of one layout, side by side. The height may be 1 for some shapes only."""

    first: View
    height: int

    @property
    def whole(self) -> View:
        size = self.height * self.first.type.size
        return self.first._replace(shape=(size,), strides=(1,))


def external(type: TensorType, contents: Array | None = None) -> View:
    """Return a row-major view of a storage of its own."""
    return View.dense(Buffer(type, storage=Storage(type.nbytes, contents)), type)
