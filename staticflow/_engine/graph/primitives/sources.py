"""Primitives without operands."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from staticflow._engine.graph.core import Array, Primitive, Value
from staticflow._engine.graph.types import INT64, DType, TensorType
from staticflow._engine.sizes import Open, Size, per_shape, pinned


@dataclass(frozen=True)
class Full(Primitive):
    """One number everywhere. It is held as bytes, so that NaN equals itself and -0.0 is not 0.0."""

    element: bytes
    type: TensorType

    @property
    def number(self) -> float:
        return number_in(self.element, self.type.dtype)

    def infer(self) -> TensorType:
        if isinstance(self.element, bytes) and len(self.element) != self.type.dtype.itemsize:
            raise ValueError(f"{len(self.element)} bytes are no {self.type.dtype}")
        return self.type

    def reference(self) -> Array:
        element = np.frombuffer(pinned(self.element), self.type.dtype)[0]
        return np.broadcast_to(element, self.type.shape)

    def __str__(self) -> str:
        return f"Full[{self.number}]"


class Constant(Primitive):
    """An array that is part of the graph. Two are equal only if they hold the same object."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def infer(self) -> TensorType:
        return TensorType(self.array.shape, self.array.dtype)

    def reference(self) -> Array:
        return self.array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and other.array is self.array

    def __hash__(self) -> int:
        return id(self.array)


@dataclass(frozen=True)
class Iota(Primitive):
    """Each element's own row-major position."""

    type: TensorType

    def infer(self) -> TensorType:
        if self.type.dtype.kind not in "iu":
            raise TypeError(f"positions are integers, not {self.type.dtype}")
        return self.type

    def reference(self) -> Array:
        return np.arange(self.type.size, dtype=self.type.dtype).reshape(self.type.shape)


@per_shape
def element_for(number: float, dtype: DType) -> bytes:
    try:
        with np.errstate(over="ignore"):
            return np.array(number, dtype).tobytes()
    except OverflowError:
        raise ValueError(f"{number} does not fit in {dtype}") from None


def number_in(element: bytes, dtype: DType) -> float:
    if isinstance(element, Open) and dtype.kind in "iu":
        number: float = element.recording.arguments_of(element)[0]
        if isinstance(number, Size):  # It stays the same polynomial.
            return number
    return _decoded(element, dtype)


@per_shape
def _decoded(element: bytes, dtype: DType) -> float:
    number: float = np.frombuffer(element, dtype).item()
    return number


def full(shape: Iterable[int], number: float, dtype: DTypeLike) -> Value:
    type = TensorType(tuple(shape), np.dtype(dtype))
    return Full(element_for(number, type.dtype), type)()


def full_like(x: Value, number: float) -> Value:
    return full(x.shape, number, x.dtype)


def constant(array: Array) -> Value:
    """Embed `array`, which nobody may change afterwards."""
    if array.size == 1:
        return full(array.shape, array.item(), array.dtype)
    return Constant(np.require(array, requirements=("C", "A")))()


def iota(shape: Iterable[int], dtype: DTypeLike = INT64) -> Value:
    return Iota(TensorType(tuple(shape), np.dtype(dtype)))()
