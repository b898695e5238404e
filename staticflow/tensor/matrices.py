"""Functions of square matrices, which the last two axes hold, and chains of products."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from staticflow._engine.program import Variable, builder
from staticflow.tensor.arguments import as_int, as_variable
from staticflow.tensor.attributes import sizes
from staticflow.tensor.building import emit, method
from staticflow.tensor.creation import eye
from staticflow.tensor.linalg import matmul
from staticflow.tensor.manipulation import moveaxis
from staticflow.tensor.slicing import tril, triu


@method
def inverse(x: Variable, name: str | None = None) -> Variable:
    """Return the inverse. A singular matrix fails the run."""
    return emit("inverse", {"Input": x}, name=name)


@builder
def det(x: Variable, name: str | None = None) -> Variable:
    """Return the determinant."""
    return emit("determinant", {"Input": x}, name=name)


@builder
def slogdet(x: Variable, name: str | None = None) -> Variable:
    """Return the determinant's sign and the logarithm of its size, along a new first axis."""
    return emit("slogdeterminant", {"Input": x}, name=name)


@method
def matrix_power(x: Variable, n: int, name: str | None = None) -> Variable:
    """Multiply a matrix, or for a negative `n` its inverse, by itself."""
    return emit("matrix_power", {"X": x}, {"n": as_int("n", n)}, name)


@method
def cholesky(x: Variable, upper: bool = False, name: str | None = None) -> Variable:
    """Return the triangular factor of a symmetric, positive definite matrix."""
    return emit("cholesky", {"X": x}, {"upper": bool(upper)}, name)


@method
def solve(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Return the vector or matrix that `x` multiplies to `y`."""
    return emit("solve", {"X": x, "Y": y}, name=name)


@builder
def triangular_solve(
    x: Variable,
    y: Variable,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Variable:
    """Solve with one triangle of `x`, or its transpose, optionally with ones on the diagonal."""
    gap = int(bool(unitriangular))
    matrix = triu(x, gap) if upper else tril(x, -gap)
    if unitriangular:
        matrix = matrix + eye(sizes(x)[-1], dtype=x.dtype)
    return solve(moveaxis(matrix, -1, -2) if transpose else matrix, y, name)


@method
def cholesky_solve(
    x: Variable, y: Variable, upper: bool = False, name: str | None = None
) -> Variable:
    """Solve for the right-hand side `x`, given the matrix's Cholesky factor `y`."""
    halfway = triangular_solve(y, x, upper, transpose=upper)
    return triangular_solve(y, halfway, upper, transpose=not upper, name=name)


@builder
def multi_dot(x: Sequence[Variable], name: str | None = None) -> Variable:
    """Multiply two or more matrices, from left to right. The first and last may be vectors."""
    if not isinstance(x, list | tuple) or len(x) < 2:
        raise ValueError("give a list of at least two tensors")
    return matmul(functools.reduce(matmul, x[:-1]), as_variable(x[-1]), name=name)
