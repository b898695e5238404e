"""Arithmetic, comparison and logic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.graph.primitives import special
from staticflow._engine.ops.dtypes import as_scalar, dtype_from_code, require_float
from staticflow._engine.ops.math import is_finite, is_nan
from staticflow._engine.ops.registry import Fed, op

op("assign")(g.identity)
op("checkpointoutput", traits=g.Trait.CHECKPOINT)(g.identity)
op("share_data")(g.stop_gradient)
op("logical_not")(g.logical_not)


@op("bitwise_not")
def inverted(x: Value) -> Value:
    return x ^ (-1 if x.dtype.kind == "i" else g.value_range(x.dtype)[1])


def _quotient_and_remainder(x: Value, y: Value) -> tuple[Value, Value]:
    """Divide, rounding the quotient down."""
    if x.type.is_float:
        left = special.Fmod().of(x, y)
        truncated = g.floor((x - left) / y + 0.5)
    else:
        truncated = x / y
        left = x - truncated * y
    rounded_up = g.not_equal(left, 0) & g.not_equal(left < 0, y < 0)
    quotient = truncated - g.cast(rounded_up, x.dtype)
    if x.type.is_float:
        quotient = g.where(is_nan(left), g.floor(x / y), quotient)
    return quotient, g.where(rounded_up, left + y, left)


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
_binary("elementwise_fmax", lambda x, y: g.where((x >= y) | is_nan(y), x, y))
_binary("elementwise_fmin", lambda x, y: g.where((x <= y) | is_nan(y), x, y))
_binary("elementwise_heaviside", lambda x, y: g.where(g.equal(x, 0), y, g.cast(x > 0, x.dtype)))
_binary("equal", g.equal)
_binary("not_equal", g.not_equal)
_binary("less_than", operator.lt)
_binary("less_equal", operator.le)
_binary("greater_than", operator.gt)
_binary("greater_equal", operator.ge)
_binary("logical_and", lambda x, y: g.cast(x, g.BOOL) & g.cast(y, g.BOOL))
_binary("logical_or", lambda x, y: g.cast(x, g.BOOL) | g.cast(y, g.BOOL))
_binary("logical_xor", lambda x, y: g.cast(x, g.BOOL) ^ g.cast(y, g.BOOL))
_binary("bitwise_and", operator.and_)
_binary("bitwise_or", operator.or_)
_binary("bitwise_xor", operator.xor)

op("where", "Condition X Y")(g.where)


@op("cast", takes_halves=True)
def cast(x: Value, *, out_dtype: int) -> Value:
    return g.cast(x, dtype_from_code(out_dtype))


@op("view_dtype", takes_halves=True)
def view_dtype(x: Value, *, out_dtype: int) -> Value:
    """Read the same bits as another dtype of their size."""
    dtype = dtype_from_code(out_dtype)
    are_integers = {x.dtype.kind, dtype.kind} <= {"i", "u"} and x.dtype.itemsize == dtype.itemsize
    return g.cast(x, dtype) if are_integers else g.Reinterpret(dtype)(x)


@op("scale", "X ScaleTensor?")
def scale(
    x: Value,
    factor: Value | None = None,
    *,
    scale: Fed = 1,
    bias: Fed = 0,
    bias_after_scale: bool = True,
) -> Value:
    if bias and not bias_after_scale:
        x = x + bias
    if factor is not None:
        x = x * as_scalar(factor, x.dtype)
    elif scale != 1:
        x = x * scale
    return x + bias if bias and bias_after_scale else x


@op("increment")
def increment(x: Value, *, step: Fed = 1) -> Value:
    return g.reshape(as_scalar(x, x.dtype) + step, x.shape)


@op("pow")
def power(x: Value, *, factor: Fed) -> Value:
    if x.type.is_float or factor in (1, 2, 3):
        return g.power(x, factor)
    return _power(x, factor if isinstance(factor, Value) else g.full((), factor, x.dtype))


@op("clip", "X Min? Max?")
def clip(
    x: Value, low: Value | None = None, high: Value | None = None, *, min: Fed, max: Fed
) -> Value:
    if not (isinstance(min, Value) or isinstance(max, Value)) and min > max:
        raise ValueError(f"min {min} is above max {max}")
    lowest, highest = g.value_range(x.dtype)
    if low is not None or isinstance(min, Value) or min > lowest:
        x = g.maximum(x, min if low is None else as_scalar(low, x.dtype))
    if high is not None or isinstance(max, Value) or max < highest:
        x = g.minimum(x, max if high is None else as_scalar(high, x.dtype))
    return x


@op("lerp", "X Y Weight")
def lerp(x: Value, y: Value, weight: Value) -> Value:
    return require_float(x) + weight * (y - x)


@op("isclose", "Input Other")
def is_close(x: Value, y: Value, *, rtol: str, atol: str, equal_nan: bool = False) -> Value:
    """The tolerances are strings, which keep their precision in a file."""
    if x.dtype != y.dtype:
        raise TypeError(f"operands must have one dtype, but are {x.type} and {y.type}")
    x, y = g.cast(x, g.FLOAT64), g.cast(y, g.FLOAT64)
    within = g.absolute(x - y) <= float(atol) + float(rtol) * g.absolute(y)
    close = g.equal(x, y) | (within & is_finite(y))
    return close | (is_nan(x) & is_nan(y)) if equal_nan else close


@op("allclose", "Input Other")
def all_close(x: Value, y: Value, *, rtol: str, atol: str, equal_nan: bool = False) -> Value:
    return g.reduce_min(is_close(x, y, rtol=rtol, atol=atol, equal_nan=equal_nan))


@op("equal_all", "X Y")
def equal_all(x: Value, y: Value) -> Value:
    if not g.shapes_agree(x.shape, y.shape):
        return g.full((), False, g.BOOL)
    return g.reduce_min(g.equal(x, y))


@op("sum", "X*")
def add_all(terms: list[Value]) -> Value:
    if not all(g.shapes_agree(term.shape, terms[0].shape) for term in terms):
        raise ValueError("the terms must have one shape")
    return functools.reduce(operator.add, terms)
