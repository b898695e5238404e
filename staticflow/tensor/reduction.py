"""Functions that combine the elements along some axes, or along all if `axis` is None."""

from __future__ import annotations

from typing import Protocol

from numpy.typing import DTypeLike

from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.tensor.arguments import (
    Ints,
    Size,
    Sizes,
    as_index_dtype,
    as_int,
    as_ints,
    as_size,
    as_sizes,
    as_variable,
)
from staticflow.tensor.building import emit, emit_all, method, named
from staticflow.tensor.creation import converted
from staticflow.tensor.manipulation import flatten


def reduce(
    op_type: str, x: Variable, axis: Sizes | None, keepdim: bool, name: str | None, **attrs: int
) -> Variable:
    dim = as_sizes("axis", () if axis is None else axis)
    over = {"dim": dim, "keep_dim": bool(keepdim), "reduce_all": isinstance(dim, list) and not dim}
    return emit(op_type, {"X": x}, over | attrs, name)


class Reduction(Protocol):
    def __call__(
        self, x: Variable, axis: Sizes | None = None, keepdim: bool = False, name: str | None = None
    ) -> Variable: ...


def _reduction(function_name: str, doc: str) -> Reduction:
    def function(
        x: Variable, axis: Sizes | None = None, keepdim: bool = False, name: str | None = None
    ) -> Variable:
        return reduce(f"reduce_{function_name}", x, axis, keepdim, name)

    return named(function_name, doc, function)


mean = _reduction("mean", "Return the average.")
max = _reduction("max", "Return the largest element. Each tie gets the whole gradient.")
min = _reduction("min", "Return the smallest element. Each tie gets the whole gradient.")
amax = _reduction("amax", "Return the largest element. Ties share the gradient.")
amin = _reduction("amin", "Return the smallest element. Ties share the gradient.")
all = _reduction("all", "Return whether every element is true.")
any = _reduction("any", "Return whether some element is true.")


@method
def sum(
    x: Variable,
    axis: Sizes | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    """Add up, in `dtype`. By default bool and the narrower integers add up as int64."""
    if dtype is None and not type_of(as_variable(x)).is_float:
        dtype = "int64"
    code = -1 if dtype is None else dtype_code(dtype)
    return reduce("reduce_sum", x, axis, keepdim, name, out_dtype=code)


def _in_dtype(x: Variable, dtype: DTypeLike | None) -> Variable:
    return x if dtype is None else converted(x, dtype)


@method
def prod(
    x: Variable,
    axis: Sizes | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Variable:
    """Multiply, in `dtype`."""
    return reduce("reduce_prod", _in_dtype(x, dtype), axis, keepdim, name)


@method
def logsumexp(
    x: Variable, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    """Return log(sum(exp(x))) without overflow."""
    axes = as_ints("axis", () if axis is None else axis)
    attrs = {"axis": axes, "keepdim": bool(keepdim), "reduce_all": not axes}
    return emit("logsumexp", {"X": x}, attrs, name)


def _cumulative(op_type: str, x: Variable, axis: Size | None, name: str | None) -> Variable:
    attrs = {"axis": -1 if axis is None else as_size("axis", axis), "flatten": axis is None}
    return emit(op_type, {"X": x}, attrs, name)


@method
def cumsum(
    x: Variable, axis: Size | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    """Return the running sums, in `dtype`."""
    return _cumulative("cumsum", _in_dtype(x, dtype), axis, name)


@method
def logcumsumexp(
    x: Variable, axis: Size | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    """Return log(cumsum(exp(x))) without overflow."""
    return _cumulative("logcumsumexp", _in_dtype(x, dtype), axis, name)


@method
def cumprod(
    x: Variable, dim: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    """Return the running products, in `dtype`."""
    x, dim = along(x, dim)
    return emit("cumprod", {"X": _in_dtype(x, dtype)}, {"dim": dim}, name)


def along(x: Variable, axis: int | None) -> tuple[Variable, int]:
    """Flatten if there is no axis."""
    return (flatten(x), 0) if axis is None else (x, as_int("axis", axis))


def _running_extremum(
    op_type: str, x: Variable, axis: int | None, dtype: DTypeLike, name: str | None
) -> tuple[Variable, ...]:
    x, axis = along(x, axis)
    return tuple(emit_all(op_type, {"x": x}, {"axis": axis, "dtype": as_index_dtype(dtype)}, name))


@method
def cummax(
    x: Variable, axis: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> tuple[Variable, ...]:
    """Return the running maxima and their positions."""
    return _running_extremum("cummax", x, axis, dtype, name)


@method
def cummin(
    x: Variable, axis: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> tuple[Variable, ...]:
    """Return the running minima and their positions."""
    return _running_extremum("cummin", x, axis, dtype, name)
