"""Functions that combine the elements along some axes, or along all if `axis` is None."""

from __future__ import annotations

from numpy.typing import DTypeLike

from staticflow.ops import as_dtype, dtype_code
from staticflow.program import Variable
from staticflow.tensor.arguments import Ints, as_choice, as_int, as_ints, as_variable
from staticflow.tensor.building import emit, method


def _reduce(
    op_type: str, x: Variable, axis: Ints | None, keepdim: bool, name: str | None, **attrs: int
) -> Variable:
    dim = [] if axis is None else as_ints("axis", axis)
    over = {"dim": dim, "keep_dim": bool(keepdim), "reduce_all": not dim}
    return emit(op_type, {"X": x}, over | attrs, name)


@method
def sum(
    x: Variable,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    """Add up, in `dtype`. By default bool and the narrower integers add up as int64."""
    if dtype is None and not as_variable(x)._type.is_float:
        dtype = "int64"
    code = -1 if dtype is None else dtype_code(dtype)
    return _reduce("reduce_sum", x, axis, keepdim, name, out_dtype=code)


@method
def mean(
    x: Variable, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    return _reduce("reduce_mean", x, axis, keepdim, name)


@method
def max(
    x: Variable, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    """Return the largest element. Each tie gets the whole gradient."""
    return _reduce("reduce_max", x, axis, keepdim, name)


@method
def min(
    x: Variable, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    """Return the smallest element. Each tie gets the whole gradient."""
    return _reduce("reduce_min", x, axis, keepdim, name)


@method
def argmax(
    x: Variable,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Variable:
    """Return the position of the first largest element."""
    attrs = {
        "axis": 0 if axis is None else as_int("axis", axis),
        "flatten": axis is None,
        "keepdims": bool(keepdim),
        "dtype": dtype_code(as_choice("dtype", as_dtype(dtype).name, ("int32", "int64"))),
    }
    return emit("arg_max", {"X": x}, attrs, name)
