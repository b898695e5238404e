"""Primitives that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from staticflow._engine.graph.core import BASICS, Array, Primitive, Value
from staticflow._engine.graph.primitives.elementwise import (
    Add,
    Elementwise,
    Maximum,
    Minimum,
    equal,
    where,
)
from staticflow._engine.graph.primitives.movement import broadcast_to, reshape
from staticflow._engine.graph.types import DType, Shape, TensorType, normalize_axes

Axes = int | Iterable[int] | None


def value_range(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines the elements along `axes`, which stay in the result with size 1."""

    axes: tuple[int, ...]
    combine: ClassVar[Elementwise]

    def neutral(self, dtype: DType) -> float:
        """Return the result for no elements."""
        raise NotImplementedError

    def infer(self, x: TensorType) -> TensorType:
        self.combine.infer(x, x)
        if self.axes != normalize_axes(self.axes, len(x.shape)):
            raise ValueError(f"axes {list(self.axes)} are not in order from 0 up")
        return x.with_shape(1 if axis in self.axes else n for axis, n in enumerate(x.shape))

    def over(self, x: Value, keepdim: bool) -> Value:
        result = self(x) if self.axes else x
        kept = [n for axis, n in enumerate(x.shape) if axis not in self.axes]
        return result if keepdim else reshape(result, kept)


class Sum(Reduce):
    combine = Add()

    def neutral(self, dtype: DType) -> float:
        return 0

    def reference(self, x: Array) -> Any:
        exact = np.float64 if x.dtype.kind == "f" else x.dtype
        return x.sum(self.axes, exact, keepdims=True).astype(x.dtype)

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (broadcast_to(grad, x.shape),)


class Extremum(Reduce):
    """A maximum or a minimum. Every tie gets the whole gradient, as in Paddle."""

    def vjp(self, grad: Value, out: Value, x: Value) -> tuple[Value]:
        return (where(equal(x, out), grad, 0),)


class Max(Extremum):
    combine = Maximum()

    def neutral(self, dtype: DType) -> float:
        return value_range(dtype)[0]

    def reference(self, x: Array) -> Any:
        return x.max(self.axes, keepdims=True, initial=self.neutral(x.dtype))


class Min(Extremum):
    combine = Minimum()

    def neutral(self, dtype: DType) -> float:
        return value_range(dtype)[1]

    def reference(self, x: Array) -> Any:
        return x.min(self.axes, keepdims=True, initial=self.neutral(x.dtype))


def reduce_sum(x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
    return Sum(normalize_axes(axes, x.ndim)).over(x, keepdim)


def reduce_max(x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
    return Max(normalize_axes(axes, x.ndim)).over(x, keepdim)


def reduce_min(x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
    return Min(normalize_axes(axes, x.ndim)).over(x, keepdim)


def reduce_mean(x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
    axes = normalize_axes(axes, x.ndim)
    return reduce_sum(x, axes, keepdim) / math.prod(x.shape[axis] for axis in axes)


def sum_to(x: Value, shape: Shape) -> Value:
    """Undo a broadcast from `shape` by summing."""
    aligned = (1,) * (x.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(aligned) if size != x.shape[axis]]
    return reshape(reduce_sum(x, axes, keepdim=True), shape)


BASICS["sum_to"] = sum_to
