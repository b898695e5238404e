"""Numbers that differ from shape to shape.

They are not ints, so nothing can read one unnoticed. Whatever reads one, as `range` or NumPy would,
has to call one of the conversions here, and those pin the number to its present value.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from staticflow._engine.sizes import polynomials
from staticflow._engine.sizes.polynomials import Polynomial

if TYPE_CHECKING:
    from staticflow._engine.sizes.recording import Recording

Operator = Callable[..., Any]


def _unary(function: Operator) -> Operator:
    return lambda self, *others: self.recording.derive(function, (self, *others))


def _binary(function: Operator, is_reflected: bool = False, is_test: bool = False) -> Operator:
    def method(self: Open, other: Any) -> Any:
        if isinstance(other, np.ndarray | np.floating):  # NumPy's rules of promotion apply.
            pair = self.recording.pin(self), other
            return function(*pair[:: -1 if is_reflected else 1])
        if isinstance(other, np.integer | np.bool_):
            other = other.item()
        # A subclass of int has rules of its own, as the unknown size has.
        if not (type(other) in (int, float, bool) or isinstance(other, Open)):
            return (
                method(self, int(other)) if is_test and isinstance(other, int) else NotImplemented
            )
        a, b = (other, self) if is_reflected else (self, other)
        return (self.recording.compare if is_test else self.recording.combine)(function, a, b)

    return method


def _both_ways(function: Operator) -> tuple[Operator, Operator]:
    return _binary(function), _binary(function, is_reflected=True)


class Open:
    """The result of one step of a recording. Only the same object hashes alike."""

    __slots__ = ("recording", "serial", "step")
    __array_ufunc__ = None

    def __init__(self, recording: Recording, step: int, serial: int) -> None:
        self.recording, self.step, self.serial = recording, step, serial

    def at(self, values: Sequence[Any]) -> Any:
        """Return its value, given those of the steps."""
        return values[self.step]

    @property
    def value(self) -> Any:
        """Its value for the shape that is being compiled, or run. Reading it assumes nothing."""
        return self.at(self.recording.values)

    def __hash__(self) -> int:
        return hash((Open, self.serial))

    def __repr__(self) -> str:
        return f"open{self.serial}"

    def __str__(self) -> str:
        return str(self.value)

    def __bool__(self) -> bool:
        return self.recording.compare(operator.ne, self, 0)

    def __int__(self) -> int:
        return int(self.recording.pin(self))

    def __float__(self) -> float:
        return float(self.recording.pin(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.recording.pin(self), dtype)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __abs__, __round__ = _unary(abs), _unary(round)
    __ceil__, __floor__, __trunc__ = _unary(math.ceil), _unary(math.floor), _unary(math.trunc)
    __eq__, __ne__ = (_binary(test, is_test=True) for test in (operator.eq, operator.ne))
    __lt__, __le__ = (_binary(test, is_test=True) for test in (operator.lt, operator.le))
    __gt__, __ge__ = (_binary(test, is_test=True) for test in (operator.gt, operator.ge))

    def __neg__(self) -> Any:
        return self * -1

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other


class Size(Open):
    """An integer, as a polynomial of steps. A recording has one object for each polynomial."""

    __slots__ = ("terms",)

    def __init__(self, recording: Recording, terms: Polynomial, serial: int) -> None:
        self.recording, self.terms, self.serial = recording, terms, serial

    def at(self, values: Sequence[Any]) -> int:
        return polynomials.evaluate(self.terms, values)

    def __index__(self) -> int:
        return int(self)

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __ceil__(self) -> Size:
        return self

    __floor__ = __trunc__ = __ceil__

    bit_length = _unary(int.bit_length)
