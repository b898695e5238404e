"""Tensor types, and the size that is not known until a feed arrives."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from staticflow._engine.sizes import Size

DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL: DType = np.dtype("bool")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
UINT32: DType = np.dtype("uint32")
UINT64: DType = np.dtype("uint64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")


def bfloat16() -> DType:
    import ml_dtypes  # Only when it is asked for: the import can take a second.

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def kind_of(dtype: DType) -> str:
    """Return NumPy's letter for the kind of a dtype, but with "f" for bfloat16 too."""
    kind = dtype.kind
    return "f" if kind == "V" and dtype.type.__name__ == "bfloat16" else kind


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def as_bits(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Return bfloat16 as Paddle holds it in NumPy, as uint16, and any other array as it is."""
    return array.view(np.uint16) if array.dtype.kind != kind_of(array.dtype) else array


def from_bits(array: np.ndarray[Any, Any], dtype: DType) -> np.ndarray[Any, Any]:
    """Undo `as_bits` for an array that should have `dtype`."""
    return array.view(dtype) if array.dtype == np.uint16 and dtype.kind == "V" else array


def wide(dtype: DType) -> DType:
    """Return the dtype that arithmetic on `dtype` is done in."""
    return FLOAT32 if is_half(dtype) else dtype


class _Unknown(int):
    """Equal to -1, and absorbing like NaN, so that shape arithmetic needs no special cases."""

    def _absorb(self, other: object = None) -> Any:
        return self if other is None or isinstance(other, int | Size) else NotImplemented

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _absorb
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _absorb

    def __reduce__(self) -> str:
        return "UNKNOWN"  # It is recognised by identity, which copies and pickles must keep.


UNKNOWN: int = _Unknown(-1)


def known(*sizes: int) -> bool:
    return not any(size is UNKNOWN for size in sizes)


def sizes_agree(a: int, b: int) -> bool:
    return a == b or not known(a, b)


def same_shape(a: Shape, b: Shape) -> bool:
    """Tuples compare their items before their lengths, which would assume things of open sizes."""
    return len(a) == len(b) and a == b


def shapes_agree(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and (a == b or all(map(sizes_agree, a, b)))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that NumPy's broadcasting gives."""
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        fixed = [size for size in sizes if size != 1 and known(size)]
        if any(size != fixed[0] for size in fixed[1:]):
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise ValueError(f"shapes {listed} do not broadcast")
        result.append(fixed[0] if fixed else 1 if known(*sizes) else UNKNOWN)
    return tuple(result)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def normalize_axes(axes: int | Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """Return distinct non-negative axes in order. None means all of them."""
    if axes is None:
        return tuple(range(rank))
    given = list(axes) if isinstance(axes, Iterable) else [axes]
    result = sorted({normalize_axis(axis, rank) for axis in given})
    if len(result) < len(given):
        raise ValueError(f"axes {given} name an axis twice")
    return tuple(result)


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return kind_of(self.dtype) == "f"

    def with_shape(self, shape: Iterable[int]) -> TensorType:
        return TensorType(tuple(shape), self.dtype)

    def __str__(self) -> str:
        return "bundle" if self is BUNDLE else f"{self.dtype}{list(self.shape)}"


BUNDLE = TensorType((), np.dtype(object))
"""The type of a node with several results. It is no tensor, and only a `Result` may read it."""


def types_agree(a: TensorType, b: TensorType) -> bool:
    return a.dtype == b.dtype and shapes_agree(a.shape, b.shape)
