"""Elementwise primitives that mean what the C library's function of the same name does."""

from __future__ import annotations

import math

import numpy as np

from staticflow._engine.graph.core import Value
from staticflow._engine.graph.primitives.elementwise import (
    FloatFunction,
    Gradients,
    exp,
    floor,
    sqrt,
    where,
)


class LibraryFunction(FloatFunction):
    @property
    def symbol(self) -> str:
        return type(self).__name__.lower()


class UnaryFunction(LibraryFunction):
    def slope(self, x: Value, out: Value) -> Value:
        raise NotImplementedError

    def vjp(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (grad * self.slope(x, out),)


class Tan(UnaryFunction):
    reference = np.tan

    def slope(self, x: Value, out: Value) -> Value:
        return 1 + out * out


class Asin(UnaryFunction):
    reference = np.arcsin

    def slope(self, x: Value, out: Value) -> Value:
        return 1 / sqrt(1 - x * x)


class Acos(UnaryFunction):
    reference = np.arccos

    def slope(self, x: Value, out: Value) -> Value:
        return -1 / sqrt(1 - x * x)


class Atan(UnaryFunction):
    reference = np.arctan

    def slope(self, x: Value, out: Value) -> Value:
        return 1 / (1 + x * x)


class Sinh(UnaryFunction):
    reference = np.sinh

    def slope(self, x: Value, out: Value) -> Value:
        return Cosh()(x)


class Cosh(UnaryFunction):
    reference = np.cosh

    def slope(self, x: Value, out: Value) -> Value:
        return Sinh()(x)


class Asinh(UnaryFunction):
    reference = np.arcsinh

    def slope(self, x: Value, out: Value) -> Value:
        return 1 / sqrt(x * x + 1)


class Acosh(UnaryFunction):
    reference = np.arccosh

    def slope(self, x: Value, out: Value) -> Value:
        return 1 / sqrt(x * x - 1)


class Atanh(UnaryFunction):
    reference = np.arctanh

    def slope(self, x: Value, out: Value) -> Value:
        return 1 / (1 - x * x)


class Expm1(UnaryFunction):
    reference = np.expm1

    def slope(self, x: Value, out: Value) -> Value:
        return exp(x)


class Log1p(UnaryFunction):
    reference = np.log1p

    def slope(self, x: Value, out: Value) -> Value:
        return 1 / (1 + x)


class Log2(UnaryFunction):
    reference = np.log2

    def slope(self, x: Value, out: Value) -> Value:
        return 1 / math.log(2) / x


class Log10(UnaryFunction):
    reference = np.log10

    def slope(self, x: Value, out: Value) -> Value:
        return 1 / math.log(10) / x


class Atan2(LibraryFunction):
    reference = np.arctan2

    def vjp(self, grad: Value, out: Value, y: Value, x: Value) -> Gradients:
        scaled = grad / (x * x + y * y)
        return scaled * x, -scaled * y


class Fmod(LibraryFunction):
    """The exact remainder, with the sign of the dividend."""

    reference = np.fmod

    def vjp(self, grad: Value, out: Value, a: Value, b: Value) -> Gradients:
        return grad, -grad * floor((a - out) / b + 0.5)


expm1, log1p = Expm1(), Log1p()


def ceil(x: Value) -> Value:
    return -floor(-x)


def trunc(x: Value) -> Value:
    return where(x < 0, ceil(x), floor(x))
