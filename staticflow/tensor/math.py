"""Mathematical functions of each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

from staticflow._engine.graph import FLOAT32, FLOAT64
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.tensor.arguments import as_float, as_int, as_variable
from staticflow.tensor.attributes import finfo
from staticflow.tensor.building import emit, method, named
from staticflow.tensor.creation import converted
from staticflow.tensor.elementwise import add, maximum, multiply, scale, select, subtract


class Unary(Protocol):
    def __call__(self, x: Variable, name: str | None = None) -> Variable: ...


def unary_function(name: str, result: str, op_type: str | None = None) -> Unary:
    op_type = op_type or name

    def function(x: Variable, name: str | None = None) -> Variable:
        return emit(op_type, {"X": x}, name=name)

    return named(name, f"Return {result}.", function)


abs = unary_function("abs", "the absolute value")
sign = unary_function("sign", "-1, 0 or 1")
sgn = unary_function("sgn", "-1, 0 or 1", "sign")
floor = unary_function("floor", "the next whole number down")
ceil = unary_function("ceil", "the next whole number up")
round = unary_function("round", "the nearest whole number, with halves away from zero")
square = unary_function("square", "x * x")
sqrt = unary_function("sqrt", "the square root")
rsqrt = unary_function("rsqrt", "1 / sqrt(x)")
reciprocal = unary_function("reciprocal", "1 / x")
exp = unary_function("exp", "e ** x")
expm1 = unary_function("expm1", "exp(x) - 1, accurate near 0")
log = unary_function("log", "the natural logarithm")
log1p = unary_function("log1p", "log(1 + x), accurate near 0")
log2 = unary_function("log2", "the logarithm to base 2")
log10 = unary_function("log10", "the logarithm to base 10")
sin = unary_function("sin", "the sine")
cos = unary_function("cos", "the cosine")
tan = unary_function("tan", "the tangent")
asin = unary_function("asin", "the inverse sine")
acos = unary_function("acos", "the inverse cosine")
atan = unary_function("atan", "the inverse tangent")
sinh = unary_function("sinh", "the hyperbolic sine")
cosh = unary_function("cosh", "the hyperbolic cosine")
tanh = unary_function("tanh", "the hyperbolic tangent")
asinh = unary_function("asinh", "the inverse hyperbolic sine")
acosh = unary_function("acosh", "the inverse hyperbolic cosine")
atanh = unary_function("atanh", "the inverse hyperbolic tangent")
sigmoid = unary_function("sigmoid", "1 / (1 + exp(-x))")
erf = unary_function("erf", "the error function")
erfinv = unary_function("erfinv", "the inverse of the error function")
lgamma = unary_function("lgamma", "the logarithm of the gamma function's size")
digamma = unary_function("digamma", "the derivative of `lgamma`")
isnan = unary_function("isnan", "whether an element is NaN", "isnan_v2")
isinf = unary_function("isinf", "whether an element is infinite", "isinf_v2")
isfinite = unary_function("isfinite", "whether an element is neither", "isfinite_v2")


@method
def polygamma(x: Variable, n: int, name: str | None = None) -> Variable:
    """Return the n-th derivative of `digamma`."""
    return emit("polygamma", {"x": x}, {"n": as_int("n", n, at_least=0)}, name)


@method
def trunc(input: Variable, name: str | None = None) -> Variable:
    """Return the next whole number towards zero."""
    return emit("trunc", {"X": input}, name=name)


@method
def frac(x: Variable, name: str | None = None) -> Variable:
    """Return what `trunc` cuts off."""
    return subtract(x, trunc(x), name)


@method
def stanh(
    x: Variable, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None
) -> Variable:
    """Return scale_b * tanh(scale_a * x)."""
    attrs = {"scale_a": as_float("scale_a", scale_a), "scale_b": as_float("scale_b", scale_b)}
    return emit("stanh", {"X": x}, attrs, name)


@method
def logit(x: Variable, eps: float | None = None, name: str | None = None) -> Variable:
    """Return log(x / (1 - x)), with `x` first clipped to [eps, 1 - eps]."""
    return emit("logit", {"X": x}, {"eps": 0.0 if eps is None else as_float("eps", eps)}, name)


@method
def atan2(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Return the angle whose tangent is x / y, in the quadrant that their signs give."""
    return emit("atan2", {"X1": x, "X2": y}, name=name)


def floating(x: Variable) -> Variable:
    return x if type_of(as_variable(x)).is_float else converted(x, FLOAT32)


@method
def deg2rad(x: Variable, name: str | None = None) -> Variable:
    """Convert degrees to radians."""
    return scale(floating(x), math.pi / 180, name=name)


@method
def rad2deg(x: Variable, name: str | None = None) -> Variable:
    """Convert radians to degrees."""
    return scale(floating(x), 180 / math.pi, name=name)


@method
def hypot(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Return sqrt(x * x + y * y)."""
    return sqrt(add(square(floating(x)), square(floating(y))), name)


@method
def ldexp(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Return x * 2 ** y."""
    dtype = FLOAT64 if FLOAT64 in (as_variable(x).dtype, as_variable(y).dtype) else FLOAT32
    return multiply(converted(x, dtype), 2 ** converted(y, dtype), name)


@method
def logaddexp(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Return log(exp(x) + exp(y)) without overflow."""
    larger = maximum(x, y)
    gap = select(x > y, y - x, x - y)
    return select(isinf(larger), larger, larger + log1p(exp(gap)), name)


@method
def nan_to_num(
    x: Variable,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    name: str | None = None,
) -> Variable:
    """Replace NaN and infinities, the latter by default with the ends of the finite range."""
    limits = finfo(as_variable(x).dtype)
    result = select(x >= math.inf, limits.max if posinf is None else posinf, x)
    result = select(x <= -math.inf, limits.min if neginf is None else neginf, result)
    return select(isnan(x), nan, result, name)


def _with_axis(verb: str, op_type: str) -> Callable[..., Variable]:
    def function(x: Variable, y: Variable, axis: int = -1, name: str | None = None) -> Variable:
        """The axes of the lower-ranked operand start at `axis` of the other."""
        return emit(op_type, {"X": x, "Y": y}, {"axis": as_int("axis", axis)}, name)

    function.__name__ = function.__qualname__ = f"_{verb}_with_axis"
    return builder(function)


# Private in Paddle too, but programs for it call them.
_add_with_axis = _with_axis("add", "elementwise_add")
_subtract_with_axis = _with_axis("subtract", "elementwise_sub")
_multiply_with_axis = _with_axis("multiply", "elementwise_mul")
_divide_with_axis = _with_axis("divide", "elementwise_div")
