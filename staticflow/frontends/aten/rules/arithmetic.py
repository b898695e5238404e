"""Functions of each element: arithmetic, comparison, logic and selection."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from staticflow import tensor as sf
from staticflow._engine.graph import BOOL, TensorType, value_range
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.tensor.arguments import Number
from staticflow.tensor.creation import as_tensor, converted

_UNARY = """
    abs acos acosh asin asinh atan atanh cos cosh digamma erf erfinv exp expm1 lgamma log log10
    log1p log2 reciprocal rsqrt sigmoid sin sinh sqrt square tan tanh bitwise_not
"""
for _name in _UNARY.split():
    rule(_name, "result")(getattr(sf, _name))
for _name in "isnan", "isinf", "isfinite", "logical_not":
    rule(_name)(getattr(sf, _name))
for _name in "logical_and", "logical_or", "logical_xor":
    rule(_name, "result")(getattr(sf, _name))


def _pair(x: Number, y: Number) -> tuple[Variable, Variable]:
    dtype = next(each.dtype for each in (x, y) if isinstance(each, Variable))
    return as_tensor("an operand", x, dtype), as_tensor("an operand", y, dtype)


def _wrapped_pair(x: Number, y: Number) -> tuple[Variable, Variable]:
    """In sums and products, an integer that the dtype cannot hold wraps around."""
    dtype = next(each.dtype for each in (x, y) if isinstance(each, Variable))
    if dtype.kind in "iu":
        x, y = (np.int64(n).astype(dtype).item() if type(n) is int else n for n in (x, y))
    return _pair(x, y)


def _binary(combine: Callable[[Variable, Variable], Variable]) -> Callable[..., Variable]:
    return lambda x, y: combine(*_pair(x, y))


for _name in "eq", "ne", "lt", "le", "gt", "ge":
    rule(_name, "operands")(_binary(getattr(operator, _name)))
for _name in "bitwise_and", "bitwise_or", "bitwise_xor", "atan2", "remainder", "floor_divide":
    rule(_name, "result")(_binary(getattr(sf, _name)))
for _name in "fmax", "fmin":
    rule(_name, "result")(_binary(getattr(sf, _name)))

rule("mul", "result")(lambda x, y: sf.multiply(*_wrapped_pair(x, y)))
rule("neg", "result")(lambda x: sf.neg(x) if type_of(x).is_float else sf.subtract(*_pair(0, x)))
rule("polygamma", "result")(lambda n, x: sf.polygamma(x, n))
rule("logit", "result")(sf.logit)


def _scaled(x: Any, factor: float) -> Any:
    if factor == 1:
        return x
    is_integer = isinstance(x, Variable) and not type_of(x).is_float and x.dtype != BOOL
    return sf.multiply(*_wrapped_pair(x, factor)) if is_integer else x * factor


@rule("add", "result")
def add(x: Number, y: Number, factor: float = 1, *, alpha: float = 1) -> Variable:
    x, y = _wrapped_pair(x, _scaled(y, factor * alpha))
    return sf.logical_or(x, y) if x.dtype == BOOL else sf.add(x, y)


@rule("sub", "result")
def subtract(x: Number, y: Number, factor: float = 1, *, alpha: float = 1) -> Variable:
    return sf.subtract(*_wrapped_pair(x, _scaled(y, factor * alpha)))


@rule("rsub", "result")
def subtract_from(x: Number, y: Number, factor: float = 1, *, alpha: float = 1) -> Variable:
    return subtract(y, x, factor, alpha=alpha)


@rule("div", "result")
def divide(x: Number, y: Number, *, rounding_mode: str | None = None) -> Variable:
    if rounding_mode == "floor":
        return sf.floor_divide(*_pair(x, y))
    quotient = sf.divide(*_pair(x, y))
    return sf.trunc(quotient) if rounding_mode else quotient


@rule("fmod", "result")
def fmod(x: Number, y: Number) -> Variable:
    x, y = _pair(x, y)
    size = sf.remainder(sf.where(x < 0, -x, x), sf.abs(y))
    return sf.where(x < 0, -size, size)


@rule("pow", "result")
def power(x: Number, y: Number) -> Variable:
    if not isinstance(x, Variable) or isinstance(y, Variable):
        return sf.pow(*_pair(x, y))
    shortcut = {0.5: sf.sqrt, -0.5: sf.rsqrt, -1: sf.reciprocal}.get(y)
    return shortcut(x) if shortcut else sf.pow(x, y)


def _extremum(pick: Callable[[Variable, Variable], Variable]) -> Callable[..., Variable]:
    def shared(x: Variable, y: Variable) -> Variable:
        """Equal operands share the gradient."""
        if x.stop_gradient and y.stop_gradient:
            return pick(x, y)
        return sf.where(sf.equal(x, y), x * 0.5 + y * 0.5, pick(x, y))

    return shared


rule("maximum", "result")(_extremum(sf.maximum))
rule("minimum", "result")(_extremum(sf.minimum))


def _bound(x: Variable, bound: Number) -> Variable:
    if isinstance(bound, Variable):
        return bound
    lowest, highest = value_range(x.dtype)
    return sf.full([], min(max(bound, lowest), highest), x.dtype)


def _limited(pick: Callable[..., Variable], x: Variable, bound: Number | None) -> Variable:
    """`pick` gives a tie's gradient to its second operand. PyTorch 2.14 changed its own rule."""
    if bound is None:
        return x
    if torch.__version__ < "2.14":
        return pick(_bound(x, bound), x)
    return (_extremum(pick) if isinstance(bound, Variable) else pick)(x, _bound(x, bound))


@rule("clamp clamp_min", "result")
def clamp(x: Variable, low: Number | None, high: Number | None = None) -> Variable:
    return _limited(sf.minimum, _limited(sf.maximum, x, low), high)


rule("clamp_max", "result")(lambda x, high: clamp(x, None, high))


def _of_floats(function: Callable[[Variable], Variable]) -> Callable[..., Variable]:
    return lambda x: function(x) if type_of(x).is_float else x


@rule("round")
def round_half_even(x: Variable, *, decimals: int = 0) -> Variable:
    if not type_of(x).is_float:
        return x
    if decimals:
        return divide(round_half_even(x * 10.0**decimals), 10.0**decimals)
    is_half = sf.equal(*_pair(sf.abs(x - sf.trunc(x)), 0.5))
    return sf.where(is_half, sf.round(x * 0.5) * 2, sf.round(x))


rule("floor")(_of_floats(sf.floor))
rule("ceil")(_of_floats(sf.ceil))
rule("trunc")(sf.trunc)
rule("sign sgn")(lambda x: sf.cast(x > 0, "int8") - sf.cast(x < 0, "int8"))
rule("hypot", "result")(lambda x, y: sf.hypot(x, y))


@rule("signbit")
def sign_bit(x: Variable) -> Variable:
    return (x < 0) | (sf.reciprocal(x) < 0) if type_of(x).is_float else x < 0


@rule("where.self")
def where(condition: Variable, x: Variable, y: Variable, *, out: TensorType) -> Variable:
    return sf.where(converted(condition, BOOL), converted(x, out.dtype), converted(y, out.dtype))


rule("masked_fill")(lambda x, mask, value: sf.masked_fill(x, mask, value))
rewrite("erfc")(lambda x: 1 - torch.erf(x))
rewrite("exp2")(lambda x: torch.pow(2.0, x))
rewrite("bitwise_left_shift __lshift__")(lambda x, bits: x * 2**bits)
rewrite("bitwise_right_shift __rshift__")(lambda x, bits: x // 2**bits)
