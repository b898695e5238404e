"""Products and norms."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence

from staticflow._engine.program import Variable, builder
from staticflow.tensor.arguments import (
    Ints,
    as_axes,
    as_choice,
    as_float,
    as_int,
    as_ints,
    as_variable,
)
from staticflow.tensor.building import emit, method, named
from staticflow.tensor.creation import cast
from staticflow.tensor.elementwise import multiply, subtract
from staticflow.tensor.manipulation import flatten, unsqueeze
from staticflow.tensor.reduction import reduce, sum

_COMPUTE_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)


@method
def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Variable:
    """Multiply as NumPy does: leading axes broadcast, and either operand may be a vector."""
    attrs = {"trans_x": bool(transpose_x), "trans_y": bool(transpose_y)}
    return emit("matmul_v2", {"X": x, "Y": y}, attrs, name)


@method
def mm(input: Variable, mat2: Variable, name: str | None = None) -> Variable:
    """Do `matmul`."""
    return matmul(input, mat2, name=name)


@method
def bmm(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Multiply two equally long batches of matrices."""
    return emit("bmm", {"X": x, "Y": y}, name=name)


@method
def mv(x: Variable, vec: Variable, name: str | None = None) -> Variable:
    """Multiply a matrix by a vector."""
    return emit("mv", {"X": x, "Vec": vec}, name=name)


@method
def dot(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Return the inner product of two vectors, or of each pair of rows."""
    return emit("dot", {"X": x, "Y": y}, name=name)


def _scaled_sum(op_type: str, operands: str) -> Callable[..., Variable]:
    def function(
        input: Variable,
        x: Variable,
        y: Variable,
        beta: float = 1.0,
        alpha: float = 1.0,
        name: str | None = None,
    ) -> Variable:
        attrs = {"Alpha": as_float("alpha", alpha), "Beta": as_float("beta", beta)}
        return emit(op_type, {"Input": input, "X": x, "Y": y}, attrs, name)

    doc = f"Return beta * input + alpha * (x @ y) for {operands}. A factor of 0 drops its term."
    return named(op_type, doc, function)


addmm = _scaled_sum("addmm", "matrices")
addmv = _scaled_sum("addmv", "a matrix and a vector")
baddbmm = _scaled_sum("baddbmm", "batches of matrices")


@builder
def einsum(equation: str, *operands: Variable) -> Variable:
    """Sum products as an equation such as "bij,bjk->bik" says."""
    if not isinstance(equation, str):
        raise TypeError(f"the equation must be a string, not {type(equation).__name__}")
    return emit("einsum", {"Operands": operands}, {"equation": equation})


@method
def tensordot(
    x: Variable, y: Variable, axes: int | Sequence[Ints] = 2, name: str | None = None
) -> Variable:
    """Sum products over the last `axes` axes of `x` and the first of `y`, or over listed axes.

    One list serves both tensors. Of two lists, the shorter is completed from the longer.
    """
    if not isinstance(axes, Sequence):
        count = as_int("axes", axes, at_least=0)
        axes = [range(-count, 0), range(count)]
    nested = bool(axes) and isinstance(axes[0], Sequence)
    first, second = (
        as_ints("axes", side) for side in ([*axes, *axes][:2] if nested else [axes] * 2)
    )
    of_x = as_axes("axes", first + second[len(first) :], as_variable(x).ndim)
    of_y = as_axes("axes", second + first[len(second) :], as_variable(y).ndim)
    left, right = string.ascii_uppercase[: x.ndim], list(string.ascii_lowercase[: y.ndim])
    for axis_of_x, axis_of_y in zip(of_x, of_y, strict=True):
        right[axis_of_y] = left[axis_of_x]
    return emit("einsum", {"Operands": [x, y]}, {"equation": f"{left},{''.join(right)}"}, name)


@method
def inner(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Sum products over the last axis of both. A scalar just multiplies."""
    if not as_variable(x).ndim or not as_variable(y).ndim:
        return multiply(x, y, name)
    return tensordot(x, y, [-1], name)


@method
def outer(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Return the matrix of every element of `x` times every element of `y`."""
    return multiply(unsqueeze(flatten(x), 1), flatten(y), name)


@method
def kron(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Return the Kronecker product."""
    return emit("kron", {"X": x, "Y": y}, name=name)


@method
def cross(x: Variable, y: Variable, axis: int | None = 9, name: str | None = None) -> Variable:
    """Return the cross product along an axis, by default the first of size 3."""
    if axis is None or as_int("axis", axis) == 9:
        if 3 not in as_variable(x).shape:
            raise ValueError(f"shape {list(x.shape)} has no axis of size 3")
        axis = x.shape.index(3)
    return emit("cross", {"X": x, "Y": y}, {"dim": int(axis)}, name)


@method
def norm(
    x: Variable,
    p: float | str | None = "fro",
    axis: Ints | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    """Return the p-norm of the elements along some axes. A matrix counts as a vector."""
    if isinstance(p, str) and p != "fro":
        raise ValueError(f'p must be a number or "fro", not {p!r}')
    order = 2.0 if p is None or isinstance(p, str) else as_float("p", p)
    axes = as_ints("axis", () if axis is None else axis)
    if len(axes) == 1 or (not axes and order != 2):
        attrs = {"porder": order, "axis": axes[0] if axes else -1, "keepdim": bool(keepdim)}
        return emit("p_norm", {"X": x}, attrs | {"asvector": not axes}, name)
    if order == 2:
        return reduce("frobenius_norm", x, axes, keepdim, name)
    as_axes("axis", axes, as_variable(x).ndim)
    for each in axes if order else ():
        x = norm(x, order, each, keepdim=True)
    return sum(x if order else cast(cast(x, "bool"), x.dtype), axes, keepdim=keepdim, name=name)


@method
def dist(x: Variable, y: Variable, p: float = 2, name: str | None = None) -> Variable:
    """Return the p-norm of x - y."""
    return emit("dist", {"X": x, "Y": y}, {"p": as_float("p", p)}, name)


@method
def cdist(
    x: Variable,
    y: Variable,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: str | None = None,
) -> Variable:
    """Return the distance from each row of `x` to each row of `y`, always from their difference."""
    as_choice("compute_mode", compute_mode, _COMPUTE_MODES)
    if as_variable(x).ndim < 2 or x.shape[-1:] != as_variable(y).shape[-1:] or y.ndim < 2:
        raise ValueError(f"shapes {list(x.shape)} and {list(y.shape)} are no rows of one length")
    difference = subtract(unsqueeze(x, -2), unsqueeze(y, -3))
    return norm(difference, as_float("p", p, low=0), -1, name=name)
