"""Functions that make tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from staticflow.ops import as_dtype, dtype_code
from staticflow.program import Variable, builder
from staticflow.tensor.arguments import as_ints, as_number, as_variable
from staticflow.tensor.building import emit


def fill_attrs(shape: Sequence[int], value: float, dtype: DTypeLike | None) -> dict[str, Any]:
    """Return the attributes of a `fill_constant` op."""
    value = as_number("the value", value)
    return {
        "shape": as_ints("shape", shape, at_least=0),
        "dtype": dtype_code(dtype),
        "value": float(value),
        "str_value": repr(value),
    }


def array_attrs(values: ArrayLike, dtype: DTypeLike) -> dict[str, Any]:
    """Return the attributes of an `assign_value` op, which keeps a frozen copy of the values."""
    array = np.array(values, as_dtype(dtype), order="C")
    array.flags.writeable = False
    return {"shape": list(array.shape), "dtype": dtype_code(dtype), "values": array}


@builder
def full(
    shape: Sequence[int], fill_value: float, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    """Return a tensor of `fill_value`, in float32 unless `dtype` says otherwise."""
    return emit("fill_constant", {}, fill_attrs(shape, fill_value, dtype), name)


@builder
def zeros(
    shape: Sequence[int], dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    return full(shape, 0, dtype, name)


@builder
def ones(shape: Sequence[int], dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    return full(shape, 1, dtype, name)


@builder
def full_like(
    x: Variable, fill_value: float, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    """Return a tensor of `fill_value` with the shape, and by default the dtype, of `x`."""
    code = dtype_code(as_variable(x).dtype if dtype is None else dtype)
    attrs = {"value": float(as_number("fill_value", fill_value)), "dtype": code}
    result = emit("fill_any_like", {"X": x}, attrs, name)
    result.stop_gradient = True
    return result


@builder
def zeros_like(x: Variable, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    return full_like(x, 0, dtype, name)


@builder
def ones_like(x: Variable, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    return full_like(x, 1, dtype, name)


@builder
def assign(x: Variable | ArrayLike, output: Variable | None = None) -> Variable:
    """Copy a variable or an array to `output`, or to a new variable.

    As in Paddle, float64 arrays and Python floats become float32, unless `output` is float64.
    """
    into = None if output is None else {"Out": as_variable(output)}
    if isinstance(x, Variable):
        return emit("assign", {"X": x}, into=into)
    array = np.asarray(x)
    narrows = array.dtype == "float64" and (output is None or output.dtype != "float64")
    return emit(
        "assign_value", {}, array_attrs(array, "float32" if narrows else array.dtype), into=into
    )
