"""Arithmetic, logic and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from staticflow import tensor
from staticflow._engine.graph import FLOAT64, INT32, INT64, normalize_axis
from staticflow._engine.ops.activation import SELU_ALPHA, SELU_SCALE
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.onnx.constants import known
from staticflow.frontends.onnx.files import dtype_of
from staticflow.frontends.onnx.registry import Item, Node, rule
from staticflow.frontends.onnx.sizes import along, constant, rows_at
from staticflow.tensor.arguments import as_choice
from staticflow.tensor.building import emit
from staticflow.tensor.creation import as_tensor, converted
from staticflow.tensor.elementwise import binary

_NAMESAKES = (
    *("Abs", "Ceil", "Floor", "Sign", "Sqrt", "Reciprocal", "Erf", "Exp", "Expm1", "Log1p"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh"),
    *("Atanh", "Relu", "Sigmoid", "Softplus", "Softsign", "Mish"),
)
_UNARY = {
    **{name: name.lower() for name in _NAMESAKES},
    "HardSwish": "hard_swish",
    "IsNaN": "isnan_v2",
    "Not": "logical_not",
    "BitwiseNot": "bitwise_not",
}
_BINARY = {
    **{name: f"elementwise_{name.lower()}" for name in ("Add", "Sub", "Mul", "Div")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
    "Equal": "equal",
    "Less": "less_than",
    "LessOrEqual": "less_equal",
    "Greater": "greater_than",
    "GreaterOrEqual": "greater_equal",
}


def unary(op_type: str, x: Variable, **attrs: object) -> Variable:
    return emit(op_type, {"X": x}, attrs)


def _aligned(x: Variable, y: Variable, axis: int | None) -> Variable:
    """Before opset 7, `axis` says where the second operand's axes start."""
    if axis is None or not y.ndim:
        return y
    missing = x.ndim - y.ndim - normalize_axis(axis, x.ndim)
    return tensor.unsqueeze(y, list(range(y.ndim, y.ndim + missing))) if missing else y


def _unary_rule(op_type: str) -> Callable[..., Variable]:
    return lambda x: unary(op_type, x)


def _binary_rule(op_type: str) -> Callable[..., Variable]:
    def apply(x: Variable, y: Variable, *, axis: int | None = None, broadcast: int = 0) -> Variable:
        if {x.dtype, y.dtype} == {INT32, INT64}:  # PopART's models mix them, having only one.
            x, y = converted(x, INT64), converted(y, INT64)
        return binary(op_type, x, _aligned(x, y, axis), None)

    return apply


for _name, _op_type in _UNARY.items():
    rule(_name)(_unary_rule(_op_type))
for _name, _op_type in _BINARY.items():
    rule(_name)(_binary_rule(_op_type))

rule("Neg")(lambda x: -x)
rule("Where")(lambda condition, x, y: tensor.where(condition, x, y))
rule("Max")(lambda *terms: functools.reduce(tensor.maximum, terms))
rule("Min")(lambda *terms: functools.reduce(tensor.minimum, terms))
rule("Sum")(lambda *terms: functools.reduce(tensor.add, terms))
rule("Mean")(lambda *terms: functools.reduce(tensor.add, terms) / len(terms))
rule("Elu")(lambda x, *, alpha=1.0: unary("elu", x, alpha=alpha))
rule("Celu")(lambda x, *, alpha=1.0: unary("celu", x, alpha=alpha))
rule("Selu")(
    lambda x, *, alpha=SELU_ALPHA, gamma=SELU_SCALE: unary("selu", x, alpha=alpha, scale=gamma)
)
rule("LeakyRelu")(lambda x, *, alpha=0.01: unary("leaky_relu", x, alpha=alpha))
rule("ThresholdedRelu")(lambda x, *, alpha=1.0: unary("thresholded_relu", x, threshold=alpha))
rule("HardSigmoid")(
    lambda x, *, alpha=0.2, beta=0.5: unary("hard_sigmoid", x, slope=alpha, offset=beta)
)


@rule("Identity")
def identity(x: Item) -> Item:
    return x


@rule("Cast")
def cast(x: Variable, *, to: int, saturate: int = 1, round_mode: str = "up") -> Variable:
    """`saturate` and `round_mode` concern 8-bit floats only."""
    return converted(x, dtype_of(to))


@rule("CastLike")
def cast_like(
    x: Variable, like: Variable, *, saturate: int = 1, round_mode: str = "up"
) -> Variable:
    return converted(x, like.dtype)


@rule("Pow")
def power(x: Variable, y: Variable, *, axis: int | None = None, broadcast: int = 0) -> Variable:
    exponent = known(y)
    if type_of(x).is_float and exponent is not None and exponent.size == 1 and y.ndim <= x.ndim:
        return tensor.pow(x, float(exponent.item()))
    common = FLOAT64 if type_of(y).is_float and not type_of(x).is_float else x.dtype
    return converted(
        tensor.pow(converted(x, common), converted(_aligned(x, y, axis), common)), x.dtype
    )


@rule("Mod")
def modulo(x: Variable, y: Variable, *, fmod: int = 0) -> Variable:
    if not fmod:
        return tensor.remainder(x, y)
    if not type_of(x).is_float:
        return x - tensor.divide(x, y) * y
    left = tensor.remainder(tensor.abs(x), tensor.abs(y))
    return tensor.where(x < 0, -left, left)


@rule("Round")
def round_to_even(x: Variable) -> Variable:
    away = tensor.round(x)
    return tensor.where(tensor.abs(x - away) == 0.5, tensor.round(x * 0.5) * 2, away)


@rule("IsInf")
def is_infinite(x: Variable, *, detect_negative: int = 1, detect_positive: int = 1) -> Variable:
    found = tensor.full_like(x, False, "bool")
    for wanted, infinity in (detect_negative, -math.inf), (detect_positive, math.inf):
        found = found | (x == infinity) if wanted else found
    return found


@rule("BitShift")
def shift(x: Variable, bits: Variable, *, direction: str) -> Variable:
    """A count outside the dtype's width shifts everything out."""
    width, count = 8 * x.dtype.itemsize, converted(bits, INT64)
    wide, fits = converted(x, INT64), (count >= 0) & (count < width)
    powers = constant(np.left_shift(1, np.arange(width, dtype=INT64)))
    flat = rows_at(powers, tensor.reshape(tensor.where(fits, count, 0), [-1]), 0)
    factor = emit("reshape2", {"X": flat, "Shape": tensor.shape(bits)}) if bits.ndim else flat[0]
    if as_choice("direction", direction, ("LEFT", "RIGHT")) == "LEFT":
        return converted(tensor.where(fits, wide * factor, 0), x.dtype)
    signs = -converted(wide < 0, INT64)
    return converted(tensor.where(fits & (factor > 0), wide // factor, signs), x.dtype)


@rule("Clip")
def clip(
    x: Variable, min: Variable | float | None = None, max: Variable | float | None = None
) -> Variable:
    if min is not None:
        x = tensor.maximum(x, as_tensor("min", min, x.dtype))
    return x if max is None else tensor.minimum(x, as_tensor("max", max, x.dtype))


@rule("PRelu")
def parametric_relu(x: Variable, slope: Variable, *, node: Node) -> Variable:
    if node.version < 7 and slope.ndim == 1 and x.ndim > 1:
        slope = along(slope, 1, x.ndim)
    return tensor.where(x < 0, x * slope, x)


@rule("Gelu")
def gelu(x: Variable, *, approximate: str = "none") -> Variable:
    is_tanh = as_choice("approximate", approximate, ("none", "tanh")) == "tanh"
    return unary("gelu", x, approximate=is_tanh)


@rule("Shrink")
def shrink(x: Variable, *, bias: float = 0.0, lambd: float = 0.5) -> Variable:
    moved = tensor.where(x < -lambd, x + bias, tensor.where(x > lambd, x - bias, 0))
    return converted(moved, x.dtype)
