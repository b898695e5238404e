"""Ops on batches of square matrices. LAPACK factorises them, on the host."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, TensorType, Value
from staticflow._engine.ops.axes import moved
from staticflow._engine.ops.dtypes import require_float
from staticflow._engine.ops.manipulation import stack
from staticflow._engine.ops.registry import op
from staticflow._engine.ops.slicing import triangle


@dataclass(frozen=True)
class Lapack(g.HostFunction):
    """A function of numpy.linalg. Its results are like its last operand, or a number per matrix."""

    name: Literal["cholesky", "det", "slogdet", "solve"]

    def result_types(self, *operands: TensorType) -> list[TensorType]:
        number = operands[-1].with_shape(operands[-1].shape[:-2])
        return {"det": [number], "slogdet": [number, number]}.get(self.name, [operands[-1]])

    def compute(self, *operands: Array) -> list[Array]:
        results = getattr(np.linalg, self.name)(*operands)
        return list(results) if self.name == "slogdet" else [results]


def _square(x: Value) -> Value:
    if x.ndim < 2 or not g.sizes_agree(*x.shape[-2:]):
        raise ValueError(f"the last two axes must hold square matrices, not shape {list(x.shape)}")
    return require_float(x)


def _transposed(x: Value) -> Value:
    return moved(x, -1, -2)


def _identity_like(x: Value) -> Value:
    ones = g.equal(g.iota((x.shape[-1], 1)), g.iota((1, x.shape[-1])))
    return g.broadcast_to(g.cast(ones, x.dtype), x.shape)


def _solve_gradients(grads: list[Value], results: list[Value], a: Value, b: Value) -> list[Value]:
    by_b = solve(_transposed(a), grads[0])
    return [-g.matmul(by_b, results[0], transpose_b=True), by_b]


@op("solve", "X Y")
def solve(a: Value, b: Value) -> Value:
    if b.ndim == 1:
        column = solve(a, g.reshape(b, (*b.shape, 1)))
        return g.reshape(column, column.shape[:-1])
    shape = g.matmul(_square(a), b).shape
    a, b = g.broadcast_to(a, shape[:-2] + a.shape[-2:]), g.broadcast_to(b, shape)
    return g.custom_gradient(g.host_call(Lapack("solve"), a, b), [a, b], _solve_gradients)[0]


@op("inverse", "Input", "Output")
def inverse(x: Value) -> Value:
    return solve(x, _identity_like(_square(x)))


def _times_inverse_transposed(factors: Value, x: Value) -> list[Value]:
    return [g.reshape(factors, (*factors.shape, 1, 1)) * _transposed(inverse(x))]


@op("determinant", "Input")
def determinant(x: Value) -> Value:
    results = g.host_call(Lapack("det"), _square(x))
    return g.custom_gradient(
        results, [x], lambda dy, y, x: _times_inverse_transposed(dy[0] * y[0], x)
    )[0]


@op("slogdeterminant", "Input")
def log_determinant(x: Value) -> Value:
    results = g.host_call(Lapack("slogdet"), _square(x))
    return stack(
        g.custom_gradient(results, [x], lambda dy, y, x: _times_inverse_transposed(dy[1], x))
    )


def _cholesky_gradient(grads: list[Value], results: list[Value], x: Value) -> list[Value]:
    above = _transposed(results[0])
    inner = triangle(g.matmul(above, grads[0]), lower=True) * (1 - _identity_like(x) * 0.5)
    whole = solve(above, _transposed(solve(above, inner)))
    return [(whole + _transposed(whole)) * 0.5]


@op("cholesky")
def cholesky(x: Value, *, upper: bool = False) -> Value:
    results = g.host_call(Lapack("cholesky"), _transposed(_square(x)) if upper else _square(x))
    (lower,) = g.custom_gradient(results, [x], _cholesky_gradient)
    return _transposed(lower) if upper else lower


@op("matrix_power")
def matrix_power(x: Value, *, n: int) -> Value:
    if n <= 0:
        return matrix_power(inverse(x), n=-n) if n else _identity_like(_square(x))
    result = _square(x)
    for bit in f"{n:b}"[1:]:
        result = g.matmul(result, result)
        result = g.matmul(result, x) if bit == "1" else result
    return result
