"""Arithmetic and selection. Operands broadcast, and their dtypes must be equal."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol, overload

import numpy as np
from numpy.typing import DTypeLike

from staticflow._engine.program import Variable
from staticflow.tensor.arguments import Number, as_choice, as_float, as_variable
from staticflow.tensor.building import constant, emit, method, named, written_to
from staticflow.tensor.creation import as_tensor, cast, converted
from staticflow.tensor.lossy import warn_of_fractions
from staticflow.tensor.search import nonzero

_ACTIVATIONS = (
    *("abs", "brelu", "celu", "elu", "exp", "gelu", "hard_shrink", "hard_sigmoid", "hard_swish"),
    *("leaky_relu", "log", "log_softmax", "logsigmoid", "mish", "relu", "relu6", "selu", "sigmoid"),
    *("silu", "softmax", "softplus", "softshrink", "softsign", "sqrt", "square", "stanh", "swish"),
    *("tanh", "tanh_shrink", "thresholded_relu"),
)


def activate(x: Variable, activation: str | None, name: str | None = None) -> Variable:
    """Apply the activation that an `act` argument names, if any."""
    if activation is None:
        return x
    return emit(as_choice("the activation", activation, _ACTIVATIONS), {"X": x}, name=name)


def binary(
    op_type: str, x: Variable, y: Variable, name: str | None, out: Variable | None = None
) -> Variable:
    return emit(op_type, {"X": x, "Y": y}, {"axis": -1}, name, written_to(out))


class Binary(Protocol):
    def __call__(self, x: Variable, y: Variable, name: str | None = None) -> Variable: ...


def binary_function(name: str, op_type: str, doc: str) -> Binary:
    def function(x: Variable, y: Variable, name: str | None = None) -> Variable:
        return binary(op_type, x, y, name)

    return named(name, doc, function)


_QUOTIENT = "Divide. Integers stay integers, truncated towards zero."
_REMAINDER = "Return what `floor_divide` leaves, which has the sign of `y`."

add = binary_function("add", "elementwise_add", "Return x + y.")
subtract = binary_function("subtract", "elementwise_sub", "Return x - y.")
multiply = binary_function("multiply", "elementwise_mul", "Return x * y.")
divide = binary_function("divide", "elementwise_div", _QUOTIENT)
floor_divide = binary_function("floor_divide", "elementwise_floordiv", "Divide, rounding down.")
remainder = binary_function("remainder", "elementwise_mod", _REMAINDER)
mod = binary_function("mod", "elementwise_mod", _REMAINDER)
floor_mod = binary_function("floor_mod", "elementwise_mod", _REMAINDER)
maximum = binary_function("maximum", "elementwise_max", "Return the larger. NaN wins.")
minimum = binary_function("minimum", "elementwise_min", "Return the smaller. NaN wins.")
fmax = binary_function("fmax", "elementwise_fmax", "Return the larger. NaN loses.")
fmin = binary_function("fmin", "elementwise_fmin", "Return the smaller. NaN loses.")
heaviside = binary_function("heaviside", "elementwise_heaviside", "Return 0, y or 1 as x's sign.")


@method
def pow(x: Variable, y: Number, name: str | None = None) -> Variable:
    """Raise `x` to the power `y`, a number or a variable."""
    if isinstance(y, Variable):
        return binary("elementwise_pow", x, y, name)
    factor = as_float("y", y)
    warn_of_fractions(x, factor)
    return emit("pow", {"X": x}, {"factor": factor}, name)


@method
def scale(
    x: Variable,
    scale: Number = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Return `scale * x + bias`, or `scale * (x + bias)`, in the dtype of `x`."""
    tensor = scale if isinstance(scale, Variable) else None
    factor, bias = as_float("scale", scale) if tensor is None else 1.0, as_float("bias", bias)
    warn_of_fractions(x, factor, bias)
    attrs = {"scale": factor, "bias": bias, "bias_after_scale": bool(bias_after_scale)}
    return activate(emit("scale", {"X": x, "ScaleTensor": tensor}, attrs, name), act, name)


@method
def neg(x: Variable, name: str | None = None) -> Variable:
    """Return `-x`."""
    return scale(x, -1, name=name)


@method
def increment(x: Variable, value: float = 1.0, name: str | None = None) -> Variable:
    """Add to a tensor of one element, in place."""
    step = as_float("value", value)
    warn_of_fractions(x, step)
    return emit("increment", {"X": x}, {"step": step}, name, written_to(x))


@method
def clip(
    x: Variable, min: Number | None = None, max: Number | None = None, name: str | None = None
) -> Variable:
    """Keep every element within [min, max]."""
    inputs, attrs = {"X": x}, {"min": -math.inf, "max": math.inf}
    for side, bound in ("min", min), ("max", max):
        if isinstance(bound, Variable):
            inputs[side.title()] = bound
        elif bound is not None:
            attrs[side] = as_float(side, bound)
    warn_of_fractions(x, *attrs.values())
    return emit("clip", inputs, attrs, name)


@method
def lerp(x: Variable, y: Variable, weight: Number, name: str | None = None) -> Variable:
    """Return x + weight * (y - x)."""
    weight = as_tensor("weight", weight, as_variable(x).dtype)
    return emit("lerp", {"X": x, "Y": y, "Weight": weight}, name=name)


@method
def astype(x: Variable, dtype: DTypeLike) -> Variable:
    return cast(x, dtype)


@method
def detach(x: Variable) -> Variable:
    """Return the same values, through which no gradient flows."""
    return constant(emit("share_data", {"X": x}))


def select(condition: Variable, x: Number, y: Number, name: str | None = None) -> Variable:
    dtypes = [branch.dtype for branch in (x, y) if isinstance(branch, Variable)]
    dtype = dtypes[0] if dtypes else np.result_type(x, y)
    x, y = as_tensor("x", x, dtype), as_tensor("y", y, dtype)
    return emit("where", {"Condition": condition, "X": x, "Y": y}, name=name)


@overload
def where(condition: Variable, x: Number, y: Number, name: str | None = None) -> Variable: ...
@overload
def where(condition: Variable) -> tuple[Variable, ...]: ...
@method
def where(
    condition: Variable, x: Number | None = None, y: Number | None = None, name: str | None = None
) -> Variable | tuple[Variable, ...]:
    """Take `x` where the condition holds and `y` elsewhere. A number takes the other's dtype.

    With neither, return the positions where it holds, as `nonzero(as_tuple=True)` does.
    """
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if x is None or y is None:
        raise ValueError("give both x and y")
    for branch, other in (x, y), (y, x):
        if isinstance(branch, Variable) and isinstance(other, float):
            warn_of_fractions(branch, other)
    return select(condition, x, y, name)


@method
def masked_fill(x: Variable, mask: Variable, value: Number, name: str | None = None) -> Variable:
    """Put `value` where the mask holds."""
    value = converted(as_tensor("value", value, as_variable(x).dtype), x.dtype)
    return select(converted(mask, "bool"), value, x, name)


@method
def add_n(inputs: Variable | Sequence[Variable], name: str | None = None) -> Variable:
    """Add tensors of one shape."""
    return emit("sum", {"X": inputs}, name=name)
