"""Sums of products: the one primitive behind matmuls and convolutions."""

from __future__ import annotations

import string
from dataclasses import dataclass
from typing import Any

import numpy as np

from staticflow._engine.graph.core import Array, Primitive, Value
from staticflow._engine.graph.primitives.movement import reshape
from staticflow._engine.graph.types import (
    FLOAT16,
    FLOAT32,
    INT32,
    DType,
    TensorType,
    broadcast_shapes,
    known,
    sizes_agree,
    wide,
)

PARTIAL_TERMS = 16


@dataclass(frozen=True)
class Contract(Primitive):
    """An einsum of two operands. Each letter stands in at least two of the three terms.

    With `half_partials`, a running sum is rounded to float16 after every `PARTIAL_TERMS` terms, and
    at its end. The order of the terms is open if there are several summed axes.

    With a `sum_dtype`, which must be int32, each operand is int8 or uint8, and the sums are exact.
    """

    left: str
    right: str
    result: str
    half_partials: bool = False
    sum_dtype: DType | None = None

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        if self.sum_dtype is not None:
            require_bytes(a, b)
            if self.sum_dtype != INT32:
                raise TypeError(f"products of bytes add up in int32, not in {self.sum_dtype}")
        elif a.dtype != b.dtype or a.dtype.kind == "b":
            raise TypeError(f"operands must have one numeric dtype, but are {a} and {b}")
        terms = self.left, self.right, self.result
        letters = "".join(terms)
        is_repeated = any(len(set(term)) < len(term) for term in terms)
        if is_repeated or not all(
            x in string.ascii_letters and letters.count(x) > 1 for x in letters
        ):
            raise ValueError(f"{self.left},{self.right}->{self.result} is no contraction")
        if self.half_partials and wide(a.dtype) != FLOAT32:
            raise TypeError(f"sums of {a.dtype} cannot have half partials")
        sizes = dict(zip(self.left, a.shape, strict=True))
        for letter, size in zip(self.right, b.shape, strict=True):
            if not sizes_agree(sizes.setdefault(letter, size), size):
                raise ValueError(
                    f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}: "
                    f"sizes {sizes[letter]} and {size} must be equal"
                )
            if known(size):
                sizes[letter] = size
        dtype = a.dtype if self.sum_dtype is None else self.sum_dtype
        return TensorType(tuple(sizes[letter] for letter in self.result), dtype)

    def reference(self, a: Array, b: Array) -> Any:
        if self.half_partials and a.size and b.size:
            return self._rounding_on_the_way(a, b)
        exact = np.float64 if a.dtype.kind == "f" or self.sum_dtype is not None else a.dtype
        formula = f"{self.left},{self.right}->{self.result}"
        sums = np.einsum(formula, a.astype(exact), b.astype(exact), optimize=True)
        if self.sum_dtype is None:
            return sums.astype(a.dtype)
        return sums.astype(np.int64).astype(self.sum_dtype)

    def _rounding_on_the_way(self, a: Array, b: Array) -> Array:
        summed = [x for x in self.left if x not in self.result]
        flat, terms = [], []
        for x, term in (a, self.left), (b, self.right):
            moved = np.moveaxis(x, [*map(term.index, summed)], range(len(summed)))
            flat.append(moved.reshape(-1, *moved.shape[len(summed) :]).astype(np.float64))
            terms.append("".join(letter for letter in term if letter not in summed))
        k = next(x for x in string.ascii_letters if x not in self.result)
        total: Any = 0
        for start in range(0, len(flat[0]), PARTIAL_TERMS):
            parts = [x[start : start + PARTIAL_TERMS] for x in flat]
            more = np.einsum(f"{k}{terms[0]},{k}{terms[1]}->{self.result}", *parts)
            total = (total + more).astype(FLOAT32).astype(FLOAT16)
        return np.asarray(total, a.dtype)

    def vjp(self, grad: Value, out: Value, a: Value, b: Value) -> tuple[Value, Value]:
        return (
            Contract(self.result, self.right, self.left)(grad, b),
            Contract(self.left, self.result, self.right)(a, grad),
        )


def require_bytes(a: TensorType, b: TensorType) -> None:
    if not {a.dtype.name, b.dtype.name} <= {"int8", "uint8"}:
        raise TypeError(f"operands must be int8 or uint8, but are {a} and {b}")


def contract(formula: str, a: Value, b: Value) -> Value:
    """Apply a formula such as "mk,kn->mn"."""
    left, right, result = formula.replace("->", ",").split(",")
    return Contract(left, right, result)(a, b)


def matmul(
    a: Value,
    b: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    sum_dtype: DType | None = None,
) -> Value:
    """Multiply as NumPy does: leading axes broadcast, and either operand may be a vector."""
    if not a.ndim or not b.ndim:
        raise ValueError(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}: one is 0-d")
    try:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError as error:
        shapes = f"{list(a.shape)} and {list(b.shape)}"
        raise ValueError(f"cannot multiply shapes {shapes}: leading {error}") from None
    letters = string.ascii_uppercase[: len(batch)]

    def without_broadcast_axes(x: Value, matrix: str) -> tuple[Value, str]:
        own = enumerate(x.shape[:-2], len(batch) - len(x.shape[:-2]))
        kept = {letters[axis]: size for axis, size in own if size != 1 or batch[axis] == 1}
        term = "".join(kept) + (matrix if x.ndim > 1 else "k")
        return reshape(x, (*kept.values(), *x.shape[-2:])), term

    result = letters + "m" * (a.ndim > 1) + "n" * (b.ndim > 1)
    a, left = without_broadcast_axes(a, "km" if transpose_a else "mk")
    b, right = without_broadcast_axes(b, "nk" if transpose_b else "kn")
    return Contract(left, right, result, sum_dtype=sum_dtype)(a, b)
