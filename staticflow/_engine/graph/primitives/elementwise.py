"""Primitives that work on each element alone. Their operands all have one shape."""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from staticflow._engine.graph.core import BASICS, Array, Operand, Primitive, Value
from staticflow._engine.graph.primitives.movement import broadcast_to
from staticflow._engine.graph.primitives.sources import full
from staticflow._engine.graph.types import (
    BOOL,
    FLOAT32,
    DType,
    TensorType,
    broadcast_shapes,
    is_half,
    kind_of,
    same_shape,
    shapes_agree,
)

Gradients = tuple[Value | None, ...]
CHEAP_POWERS = (-2, -1, -0.5, 0.5, 1, 2, 3, 4)


class Elementwise(Primitive):
    kinds: ClassVar[str] = "fiu"
    """The kinds of NumPy dtype that the primitive accepts."""

    def infer(self, *operands: TensorType) -> TensorType:
        first = operands[0]
        for other in operands[1:]:
            if other.dtype != first.dtype:
                raise TypeError(f"operands must have one dtype, but are {first} and {other}")
            if not shapes_agree(other.shape, first.shape):
                raise ValueError(f"operands must have one shape, but are {first} and {other}")
        if kind_of(first.dtype) not in self.kinds:
            raise TypeError(f"{type(self).__name__.lower()} is not defined for {first.dtype}")
        return first

    def of(self, *operands: Operand) -> Value:
        """Apply with broadcasting. Numbers take the dtype of the last tensor."""
        tensors = [x for x in operands if isinstance(x, Value)]
        shape, dtype = tensors[0].shape, tensors[-1].dtype
        if not all(same_shape(x.shape, shape) for x in tensors):
            shape = broadcast_shapes(*[x.shape for x in tensors])
        return self(
            *[
                broadcast_to(x, shape) if isinstance(x, Value) else full(shape, x, dtype)
                for x in operands
            ]
        )


class FloatFunction(Elementwise):
    kinds = "f"


class Identity(Elementwise):
    kinds = "fiub"

    def reference(self, x: Array) -> Array:
        return x

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (grad,)


class StopGradient(Identity):
    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (None,)


class Fence(Identity):
    """An identity that work never merges across or moves past. It keeps orders that save memory."""


class Contiguous(Identity):
    """Asks for row-major memory, where other primitives keep their operand's order of axes."""


@dataclass(frozen=True)
class Cast(Elementwise):
    """Converts to `dtype`.

    Floats truncate to integers and saturate, with NaN as 0. 16 bits are reached via float32.
    """

    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(operands[0].shape, self.dtype)

    def reference(self, x: Array) -> Array:
        if is_half(x.dtype) or is_half(self.dtype):
            x = x.astype(FLOAT32)
        if x.dtype.kind != "f" or self.dtype.kind not in "iu":
            return x.astype(self.dtype)
        limits = np.iinfo(self.dtype)
        low, high = np.array([limits.min, limits.max], self.dtype)
        inside = np.where(np.isnan(x), 0, x).astype(self.dtype)
        return np.where(x >= high, high, np.where(x <= low, low, inside))

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (cast(grad, x.dtype),)


@dataclass(frozen=True)
class Reinterpret(Elementwise):
    """Reads the bits of a float of 32 or 64 bits as an integer, or the other way round."""

    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        float_, integer = sorted([operands[0].dtype, self.dtype], key=lambda x: x.kind)
        if (
            float_.kind != "f"
            or integer.kind not in "iu"
            or not 2 < float_.itemsize == integer.itemsize
        ):
            raise TypeError(f"cannot read the bits of {operands[0].dtype} as {self.dtype}")
        return TensorType(operands[0].shape, self.dtype)

    def reference(self, x: Array) -> Array:
        return x.view(self.dtype)


class Neg(Elementwise):
    reference = np.negative

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (-grad,)


class Abs(Elementwise):
    reference = np.abs

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (grad * sign(x),)


class Floor(FloatFunction):
    reference = np.floor

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (None,)


class Sqrt(FloatFunction):
    reference = np.sqrt

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (grad * 0.5 / out,)


class Exp(FloatFunction):
    reference = np.exp

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (grad * out,)


class Log(FloatFunction):
    reference = np.log

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (grad / x,)


class Tanh(FloatFunction):
    reference = np.tanh

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (grad * (1 - out * out),)


class Erf(FloatFunction):
    def reference(self, x: Array) -> Any:
        from scipy.special import erf

        return erf(x)

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (grad * (2 / math.sqrt(math.pi)) * exp(-(x * x)),)


class Sin(FloatFunction):
    reference = np.sin

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (grad * cos(x),)


class Cos(FloatFunction):
    reference = np.cos

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (-grad * sin(x),)


class Add(Elementwise):
    reference = np.add

    def vjp(self, grad: Value, out: Value, a: Value, b: Value) -> Gradients:
        return grad, grad


class Sub(Elementwise):
    reference = np.subtract

    def vjp(self, grad: Value, out: Value, a: Value, b: Value) -> Gradients:
        return grad, -grad


class Mul(Elementwise):
    reference = np.multiply

    def vjp(self, grad: Value, out: Value, a: Value, b: Value) -> Gradients:
        return grad * b, grad * a


class Div(Elementwise):
    """Divides. A quotient of integers is truncated towards zero."""

    def reference(self, a: Array, b: Array) -> Any:
        if a.dtype.kind == "f":
            return a / b
        if not b.all():
            raise self.failure(0)
        return (a - np.fmod(a, b)) // b

    def vjp(self, grad: Value, out: Value, a: Value, b: Value) -> Gradients:
        scaled = grad / b
        return scaled, -scaled * out

    def may_fail(self, *operands: TensorType) -> bool:
        return not operands[0].is_float

    def failure(self, culprit: int) -> Exception:
        return ZeroDivisionError("integer division by zero; cast to a float or mask the divisor")


class Pow(FloatFunction):
    reference = np.power

    def vjp(self, grad: Value, out: Value, a: Value, b: Value) -> Gradients:
        by_base = where(equal(b, 0), 0, b * power(a, b - 1))
        by_exponent = where(equal(a, 0), 0, out * log(a))
        return grad * by_base, grad * by_exponent


class Maximum(Elementwise):
    """The larger operand, or NaN. A tie's gradient goes to the second, as in Paddle."""

    kinds = "fiub"
    reference = np.maximum

    def vjp(self, grad: Value, out: Value, a: Value, b: Value) -> Gradients:
        return where(a > b, grad, 0), where(a > b, 0, grad)


class Minimum(Elementwise):
    kinds = "fiub"
    reference = np.minimum

    def vjp(self, grad: Value, out: Value, a: Value, b: Value) -> Gradients:
        return where(a < b, grad, 0), where(a < b, 0, grad)


class Comparison(Elementwise):
    kinds = "fiub"

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(super().infer(*operands).shape, BOOL)


class Less(Comparison):
    reference = np.less


class LessEqual(Comparison):
    reference = np.less_equal


class Equal(Comparison):
    reference = np.equal


class NotEqual(Comparison):
    reference = np.not_equal


class Bitwise(Elementwise):
    kinds = "iub"


class And(Bitwise):
    reference = np.bitwise_and


class Or(Bitwise):
    reference = np.bitwise_or


class Xor(Bitwise):
    reference = np.bitwise_xor


@dataclass(frozen=True)
class ShiftRight(Elementwise):
    bits: int
    kinds = "u"

    def __post_init__(self) -> None:
        if not 0 <= self.bits < 64:
            raise ValueError(f"cannot shift by {self.bits} bits")

    def reference(self, x: Array) -> Any:
        return x >> x.dtype.type(self.bits)


class Select(Elementwise):
    kinds = "fiub"

    def infer(self, *operands: TensorType) -> TensorType:
        condition, *branches = operands
        result = super().infer(*branches)
        if condition.dtype != BOOL or not shapes_agree(condition.shape, result.shape):
            raise TypeError(f"the condition must be bool{list(result.shape)}, not {condition}")
        return result

    def reference(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

    def vjp(self, grad: Value, out: Value, condition: Value, a: Value, b: Value) -> Gradients:
        return None, where(condition, grad, 0), where(condition, 0, grad)


class PreferCopy(Select):
    """Chooses between a quantity and its rounding.

    Where one of them is stored already, or is zero, it may stand for the result.
    """


@dataclass(frozen=True)
class CheckIndex(Elementwise):
    """Passes on indices in [0, limit) and fails on any other."""

    limit: int
    kinds = "iu"

    def reference(self, x: Array) -> Array:
        bad = x[(x < 0) | (x >= self.limit)]
        if bad.size:
            raise self.failure(int(bad[0]))
        return x

    def may_fail(self, *operands: TensorType) -> bool:
        return True

    def failure(self, culprit: int) -> Exception:
        return IndexError(f"index {culprit} is outside the range [0, {self.limit}); check the feed")


identity, stop_gradient, contiguous = Identity(), StopGradient(), Contiguous()
absolute, floor, sqrt, exp, log = Abs(), Floor(), Sqrt(), Exp(), Log()
tanh, erf, sin, cos = Tanh(), Erf(), Sin(), Cos()
maximum, minimum = Maximum().of, Minimum().of
equal, not_equal, where = Equal().of, NotEqual().of, Select().of


def cast(x: Value, dtype: DTypeLike) -> Value:
    return x if x.dtype == dtype else Cast(np.dtype(dtype))(x)


def power(base: Operand, exponent: Operand) -> Value:
    """Return `base ** exponent`.

    A small exponent that is given as a number costs multiplications, a division or a root.
    """
    if not isinstance(base, Value) or isinstance(exponent, Value) or exponent not in CHEAP_POWERS:
        return Pow().of(base, exponent)
    if abs(exponent) == 0.5:
        # Unlike a square root, a power drops the sign of zero and of infinity.
        base = sqrt(where(equal(base, -math.inf), math.inf, base + 0))
    if exponent < 0:
        base = 1 / base
    if exponent == 4:
        base, exponent = base * base, 2
    return functools.reduce(operator.mul, [base] * math.ceil(abs(exponent)))


def sign(x: Value) -> Value:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def logical_not(x: Value) -> Value:
    return equal(x, 0)


def check_index(index: Value, limit: int) -> Value:
    return CheckIndex(limit)(index)


BASICS.update({x.__name__: x().of for x in (Add, And, Div, Less, LessEqual, Mul, Or, Sub, Xor)})
BASICS.update(Neg=Neg(), ShiftRight=lambda x, bits: ShiftRight(bits)(x))
