"""Functions that make tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import FLOAT64, INT64, kind_of, wide
from staticflow._engine.ops import as_dtype, dtype_code
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.tensor.arguments import (
    Number,
    Size,
    Sizes,
    as_int,
    as_number,
    as_size,
    as_sizes,
    as_variable,
)
from staticflow.tensor.attributes import sizes
from staticflow.tensor.building import constant, emit, emit_all, method, written_to


def fill_attrs(shape: Sizes, value: float, dtype: DTypeLike | None) -> dict[str, Any]:
    """Return the attributes of a `fill_constant` op."""
    value = as_number("the value", value)
    return {
        "shape": as_sizes("shape", shape, at_least=0),
        "dtype": dtype_code(dtype),
        "value": float(value),
        "str_value": repr(value),
    }


def array_attrs(values: ArrayLike, dtype: DTypeLike) -> dict[str, Any]:
    """Return the attributes of an `assign_value` op, which keeps a frozen copy of the values."""
    array = np.array(values, as_dtype(dtype), order="C")
    array.flags.writeable = False
    return {"shape": list(array.shape), "dtype": dtype_code(dtype), "values": array}


def as_tensor(name: str, given: Number, dtype: DTypeLike | None) -> Variable:
    """Return a Variable as it is, and a number as a scalar of this dtype."""
    return given if isinstance(given, Variable) else full([], as_number(name, given), dtype)


def widened(x: Variable) -> Variable:
    """Cast a 16-bit float to float32, for the steps of a formula that could leave its range."""
    return converted(x, wide(as_variable(x).dtype))


def converted(x: Variable, dtype: DTypeLike) -> Variable:
    """Cast, unless `x` has that dtype already."""
    return x if as_variable(x).dtype == as_dtype(dtype) else cast(x, dtype)


@method
def cast(x: Variable, dtype: DTypeLike) -> Variable:
    """Convert to `dtype`. Floats truncate to integers."""
    attrs = {"in_dtype": dtype_code(as_variable(x).dtype), "out_dtype": dtype_code(dtype)}
    return emit("cast", {"X": x}, attrs)


@builder
def fill_constant(
    shape: Sizes,
    dtype: DTypeLike | None,
    value: Number | str,
    force_cpu: bool = False,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """Like `full`, and able to write to `out`."""
    tensor = value if isinstance(value, Variable) else None
    number = 0 if isinstance(value, Variable) else float(value) if isinstance(value, str) else value
    attrs = fill_attrs(shape, number, dtype)
    return constant(emit("fill_constant", {"ValueTensor": tensor}, attrs, name, written_to(out)))


@builder
def full(
    shape: Sizes, fill_value: Number, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    """Return a tensor of `fill_value`, in the default dtype unless `dtype` says otherwise."""
    return fill_constant(shape, dtype, fill_value, name=name)


@builder
def zeros(shape: Sizes, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    """Return a tensor of zeros."""
    return full(shape, 0, dtype, name)


@builder
def ones(shape: Sizes, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    """Return a tensor of ones."""
    return full(shape, 1, dtype, name)


@builder
def empty(shape: Sizes, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    """Return a tensor whose values do not matter. They are zeros."""
    return full(shape, 0, dtype, name)


@builder
def full_like(
    x: Variable, fill_value: Number, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    """Return a tensor of `fill_value` with the shape, and by default the dtype, of `x`."""
    dtype = as_variable(x).dtype if dtype is None else dtype
    if isinstance(fill_value, Variable) or float(as_number("fill_value", fill_value)) != fill_value:
        return full(sizes(x), fill_value, dtype, name)
    attrs = {"value": float(fill_value), "dtype": dtype_code(dtype)}
    return constant(emit("fill_any_like", {"X": x}, attrs, name))


@builder
def empty_like(x: Variable, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    """Return a tensor with the shape of `x`, for use where its values do not matter."""
    return full_like(x, 0, dtype, name)


@builder
def zeros_like(x: Variable, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    """Return zeros in the shape of `x`."""
    return full_like(x, 0, dtype, name)


@builder
def ones_like(x: Variable, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    """Return ones in the shape of `x`."""
    return full_like(x, 1, dtype, name)


def _holds_variables(data: object) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_holds_variables, data))
    return isinstance(data, Variable)


def _stacked(data: Sequence[Any], dtype: DTypeLike | None, squeezes: bool = False) -> Variable:
    """Join nested lists of Variables and numbers, by default in the first Variable's dtype."""
    pieces = [
        _stacked(x, dtype) if isinstance(x, list | tuple) and _holds_variables(x) else x
        for x in data
    ]
    dtype = next(x.dtype for x in pieces if isinstance(x, Variable)) if dtype is None else dtype
    pieces = [
        converted(x, dtype) if isinstance(x, Variable) else to_tensor(x, dtype) for x in pieces
    ]
    if squeezes:
        pieces = [
            emit("reshape2", {"X": x}, {"shape": []}) if x.shape == (1,) else x for x in pieces
        ]
    return emit("stack", {"X": pieces}, {"axis": 0})


@builder
def assign(x: Variable | ArrayLike, output: Variable | None = None) -> Variable:
    """Copy a variable or an array to `output`, or to a new variable.

    As in Paddle, a number becomes a vector, and float64 arrays and Python floats become float32,
    unless `output` is float64.
    """
    into = written_to(None if output is None else as_variable(output))
    if isinstance(x, list | tuple) and _holds_variables(x):
        x = _stacked(x, None, squeezes=True)
    if isinstance(x, Variable):
        return emit("assign", {"X": x}, into=into)
    array = np.array([x] if np.isscalar(x) and (output is None or output.ndim) else x)
    narrows = array.dtype == "float64" and (output is None or output.dtype != "float64")
    attrs = array_attrs(array, "float32" if narrows else array.dtype)
    return emit("assign_value", {}, attrs, into=into)


@method
def clone(x: Variable, name: str | None = None) -> Variable:
    """Return a copy, through which gradients pass."""
    return emit("assign", {"X": x}, name=name)


@builder
def to_tensor(
    data: Any, dtype: DTypeLike | None = None, place: object = None, stop_gradient: bool = True
) -> Variable:
    """Return `data` as a Variable. Arrays keep their dtype, and Python floats get the default."""
    if isinstance(data, Variable):
        source = emit("share_data", {"X": data}) if isinstance(data, Tensor) else data
        result = clone(source) if dtype is None else cast(source, dtype)
    elif _holds_variables(data):
        result = _stacked(data, dtype)
    else:
        array = np.asarray(data)
        if dtype is None and (array.dtype != FLOAT64 or isinstance(data, np.ndarray | np.generic)):
            dtype = array.dtype
        result = emit("assign_value", {}, array_attrs(array, as_dtype(dtype)))
    result.stop_gradient = bool(stop_gradient)
    return result


@builder
def arange(
    start: Number = 0,
    end: Number | None = None,
    step: Number = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Variable:
    """Count from `start` up to, but without, `end`. Integers give int64 by default."""
    given = (0, start, step) if end is None else (start, end, step)
    bounds = [x if isinstance(x, Variable) else as_number("a bound", x) for x in given]
    if dtype is None:
        is_float = any(
            type_of(x).is_float if isinstance(x, Variable) else isinstance(x, float) for x in bounds
        )
        dtype = as_dtype(None) if is_float else INT64
    attrs = {}
    if len(numbers := [x for x in bounds if not isinstance(x, Variable)]) == 3:
        first, last, stride = numbers if kind_of(as_dtype(dtype)) == "f" else map(int, numbers)
        if stride == 0:
            raise ValueError(f"the step must not be 0 in {as_dtype(dtype)}")
        attrs["length"] = max(math.ceil((last - first) / stride), 0)
    tensors = [converted(as_tensor("a bound", x, dtype), dtype) for x in bounds]
    inputs = dict(zip(("Start", "End", "Step"), tensors, strict=True))
    return constant(emit("range", inputs, attrs, name))


@builder
def linspace(
    start: Number, stop: Number, num: Size, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    """Return `num` evenly spaced values, both ends included."""
    ends = {"Start": as_tensor("start", start, FLOAT64), "Stop": as_tensor("stop", stop, FLOAT64)}
    attrs = {"num": as_size("num", num, at_least=0), "dtype": dtype_code(dtype)}
    return constant(emit("linspace", ends, attrs, name))


@builder
def logspace(
    start: Number,
    stop: Number,
    num: Size,
    base: Number = 10.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Variable:
    """Return `base` to the powers that `linspace` gives."""
    base = converted(as_tensor("base", base, FLOAT64), FLOAT64)
    powers = emit(
        "elementwise_pow", {"X": base, "Y": linspace(start, stop, num, FLOAT64)}, name=name
    )
    return constant(converted(powers, as_dtype(dtype)))


@builder
def eye(
    num_rows: Size,
    num_columns: Size | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Variable:
    """Return a matrix with ones on its diagonal and zeros elsewhere."""
    attrs = {
        "num_rows": as_size("num_rows", num_rows, 0),
        "num_columns": as_size("num_columns", num_rows if num_columns is None else num_columns, 0),
        "dtype": dtype_code(dtype),
    }
    return emit("eye", {}, attrs, name)


@builder
def meshgrid(*args: Variable | Sequence[Variable], name: str | None = None) -> list[Variable]:
    """Spread each vector over the grid that they span. The first runs along the first axis."""
    vectors = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    return emit_all("meshgrid", {"X": [as_variable(x) for x in vectors]}, name=name)


@builder
def tril_indices(
    row: int, col: int | None, offset: int = 0, dtype: DTypeLike = "int64"
) -> Variable:
    """Return the rows and the columns of a lower triangle, as a matrix of two rows."""
    size = (
        as_int("row", row, 0),
        as_int("offset", offset),
        as_int("col", row if col is None else col, 0),
    )
    return to_tensor(np.stack(np.tril_indices(*size)), dtype)


@builder
def triu_indices(
    row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64"
) -> Variable:
    """Return the rows and the columns of an upper triangle, as a matrix of two rows."""
    size = (
        as_int("row", row, 0),
        as_int("offset", offset),
        as_int("col", row if col is None else col, 0),
    )
    return to_tensor(np.stack(np.triu_indices(*size)), dtype)
