"""Arithmetic, comparison and logic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import staticflow.graph as g
from staticflow.graph import Value
from staticflow.ops.dtypes import dtype_from_code
from staticflow.ops.registry import op

op("assign")(g.identity)
op("share_data")(g.stop_gradient)
op("abs")(g.absolute)
op("exp")(g.exp)
op("log")(g.log)
op("sign")(g.sign)
op("sqrt")(g.sqrt)
op("tanh")(g.tanh)
op("square")(lambda x: x * x)
op("logical_not")(g.logical_not)


def _quotient_and_remainder(x: Value, y: Value) -> tuple[Value, Value]:
    """Divide, rounding the quotient down."""
    if x.type.is_float:
        quotient = g.floor(x / y)
    else:
        truncated = x / y
        rounded_up = g.not_equal(truncated * y, x) & g.not_equal(x < 0, y < 0)
        quotient = truncated - g.cast(rounded_up, x.dtype)
    return quotient, x - quotient * y


def _power(x: Value, y: Value) -> Value:
    if x.type.is_float or x.dtype != y.dtype:
        return g.power(x, y)
    return g.cast(g.floor(g.power(g.cast(x, g.FLOAT64), g.cast(y, g.FLOAT64)) + 0.5), x.dtype)


def _aligned(x: Value, rank: int, axis: int) -> Value:
    """Put the axes of the lower-ranked operand at `axis`. With -1 they go last, as in NumPy."""
    if axis == -1 or x.ndim == rank:
        return x
    if not 0 <= axis <= rank - x.ndim:
        raise ValueError(f"shape {list(x.shape)} does not fit at axis {axis} of {rank} axes")
    return g.reshape(x, x.shape + (1,) * (rank - axis - x.ndim))


def _binary(op_type: str, combine: Callable[[Value, Value], Value]) -> None:
    @op(op_type, "X Y")
    def apply(x: Value, y: Value, *, axis: int = -1) -> Value:
        rank = max(x.ndim, y.ndim)
        return combine(_aligned(x, rank, axis), _aligned(y, rank, axis))


_binary("elementwise_add", operator.add)
_binary("elementwise_sub", operator.sub)
_binary("elementwise_mul", lambda x, y: x & y if x.dtype == g.BOOL else x * y)
_binary("elementwise_div", operator.truediv)
_binary("elementwise_floordiv", lambda x, y: _quotient_and_remainder(x, y)[0])
_binary("elementwise_mod", lambda x, y: _quotient_and_remainder(x, y)[1])
_binary("elementwise_pow", _power)
_binary("elementwise_max", g.maximum)
_binary("elementwise_min", g.minimum)
_binary("equal", g.equal)
_binary("not_equal", g.not_equal)
_binary("less_than", operator.lt)
_binary("less_equal", operator.le)
_binary("greater_than", operator.gt)
_binary("greater_equal", operator.ge)
_binary("logical_and", lambda x, y: g.cast(x, g.BOOL) & g.cast(y, g.BOOL))
_binary("logical_or", lambda x, y: g.cast(x, g.BOOL) | g.cast(y, g.BOOL))

op("where", "Condition X Y")(g.where)


@op("cast")
def cast(x: Value, *, out_dtype: int) -> Value:
    return g.cast(x, dtype_from_code(out_dtype))


@op("scale")
def scale(x: Value, *, scale: float = 1, bias: float = 0, bias_after_scale: bool = True) -> Value:
    if bias and not bias_after_scale:
        x = x + bias
    if scale != 1:
        x = x * scale
    return x + bias if bias and bias_after_scale else x


@op("pow")
def power(x: Value, *, factor: float) -> Value:
    if factor in (1, 2, 3):
        return functools.reduce(operator.mul, [x] * int(factor))
    return _power(x, g.full((), factor, x.dtype))


@op("clip")
def clip(x: Value, *, min: float, max: float) -> Value:
    if min > max:
        raise ValueError(f"min {min} is above max {max}")
    lowest, highest = g.value_range(x.dtype)
    if min > lowest:
        x = g.maximum(x, min)
    return g.minimum(x, max) if max < highest else x


@op("sum", "X*")
def add_all(terms: list[Value]) -> Value:
    if not all(g.shapes_agree(term.shape, terms[0].shape) for term in terms):
        raise ValueError("the terms must have one shape")
    return functools.reduce(operator.add, terms)
