"""Arithmetic, comparison and logic. Operands broadcast, and their dtypes must be equal."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from staticflow.ops import dtype_code
from staticflow.program import Variable, builder
from staticflow.tensor.arguments import as_choice, as_float, as_variable
from staticflow.tensor.building import emit, method
from staticflow.tensor.creation import full

_ACTIVATIONS = ("abs", "exp", "gelu", "log_softmax", "relu", "sigmoid", "softmax", "square", "tanh")


def activate(x: Variable, activation: str | None, name: str | None = None) -> Variable:
    """Apply the activation that an `act` argument names, if any."""
    if activation is None:
        return x
    return emit(as_choice("the activation", activation, _ACTIVATIONS), {"X": x}, name=name)


def binary(
    op_type: str, x: Variable, y: Variable, name: str | None, out: Variable | None = None
) -> Variable:
    into = None if out is None else {"Out": out}
    return emit(op_type, {"X": x, "Y": y}, {"axis": -1}, name, into)


@method
def abs(x: Variable, name: str | None = None) -> Variable:
    return emit("abs", {"X": x}, name=name)


@method
def exp(x: Variable, name: str | None = None) -> Variable:
    return emit("exp", {"X": x}, name=name)


@method
def log(x: Variable, name: str | None = None) -> Variable:
    return emit("log", {"X": x}, name=name)


@method
def sign(x: Variable, name: str | None = None) -> Variable:
    return emit("sign", {"X": x}, name=name)


@method
def sqrt(x: Variable, name: str | None = None) -> Variable:
    return emit("sqrt", {"X": x}, name=name)


@method
def square(x: Variable, name: str | None = None) -> Variable:
    return emit("square", {"X": x}, name=name)


@method
def tanh(x: Variable, name: str | None = None) -> Variable:
    return emit("tanh", {"X": x}, name=name)


@method
def add(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return binary("elementwise_add", x, y, name)


@method
def subtract(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return binary("elementwise_sub", x, y, name)


@method
def multiply(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return binary("elementwise_mul", x, y, name)


@method
def divide(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Divide. Integers stay integers, truncated towards zero."""
    return binary("elementwise_div", x, y, name)


@method
def floor_divide(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Divide, rounding down."""
    return binary("elementwise_floordiv", x, y, name)


@method
def remainder(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Return what `floor_divide` leaves, which has the sign of `y`."""
    return binary("elementwise_mod", x, y, name)


@method
def maximum(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return binary("elementwise_max", x, y, name)


@method
def minimum(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return binary("elementwise_min", x, y, name)


@method
def equal(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return binary("equal", x, y, name)


@method
def not_equal(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return binary("not_equal", x, y, name)


@method
def less_than(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return binary("less_than", x, y, name)


@method
def less_equal(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return binary("less_equal", x, y, name)


@method
def greater_than(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return binary("greater_than", x, y, name)


@method
def greater_equal(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return binary("greater_equal", x, y, name)


@method
def logical_and(
    x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
) -> Variable:
    return binary("logical_and", x, y, name, out)


@method
def logical_or(
    x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
) -> Variable:
    return binary("logical_or", x, y, name, out)


@method
def logical_not(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    return emit("logical_not", {"X": x}, name=name, into=None if out is None else {"Out": out})


@method
def pow(x: Variable, y: Variable | float, name: str | None = None) -> Variable:
    if isinstance(y, Variable):
        return binary("elementwise_pow", x, y, name)
    return emit("pow", {"X": x}, {"factor": as_float("y", y)}, name)


@method
def scale(
    x: Variable,
    scale: float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Return `scale * x + bias`, or `scale * (x + bias)`, in the dtype of `x`."""
    attrs = {
        "scale": as_float("scale", scale),
        "bias": as_float("bias", bias),
        "bias_after_scale": bool(bias_after_scale),
    }
    return activate(emit("scale", {"X": x}, attrs, name), act, name)


@method
def clip(
    x: Variable, min: float | None = None, max: float | None = None, name: str | None = None
) -> Variable:
    attrs = {
        "min": -math.inf if min is None else as_float("min", min),
        "max": math.inf if max is None else as_float("max", max),
    }
    return emit("clip", {"X": x}, attrs, name)


@method
def cast(x: Variable, dtype: DTypeLike) -> Variable:
    attrs = {"in_dtype": dtype_code(as_variable(x).dtype), "out_dtype": dtype_code(dtype)}
    return emit("cast", {"X": x}, attrs)


@method
def astype(x: Variable, dtype: DTypeLike) -> Variable:
    return cast(x, dtype)


def converted(x: Variable, dtype: DTypeLike) -> Variable:
    """Cast, unless `x` has that dtype already."""
    return x if as_variable(x).dtype == dtype else cast(x, dtype)


@method
def detach(x: Variable) -> Variable:
    """Return the same values, through which no gradient flows."""
    result = emit("share_data", {"X": x})
    result.stop_gradient = True
    return result


@method
def where(
    condition: Variable,
    x: Variable | float | None = None,
    y: Variable | float | None = None,
    name: str | None = None,
) -> Variable:
    """Take `x` where the condition holds and `y` elsewhere. A number takes the other's dtype."""
    if x is None and y is None:
        raise NotImplementedError("finding the positions that hold is not supported yet")
    if x is None or y is None:
        raise ValueError("give both x and y")
    dtypes = [branch.dtype for branch in (x, y) if isinstance(branch, Variable)]
    dtype = dtypes[0] if dtypes else np.result_type(x, y)
    x, y = (given if isinstance(given, Variable) else full([], given, dtype) for given in (x, y))
    return emit("where", {"Condition": condition, "X": x, "Y": y}, name=name)


@builder
def add_n(inputs: Variable | Sequence[Variable], name: str | None = None) -> Variable:
    """Add tensors of one shape."""
    return emit("sum", {"X": inputs}, name=name)
