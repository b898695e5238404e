"""Variables that stand for Python's numbers and lists, and behave as those did."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from staticflow import tensor
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import BOOL, FLOAT32, INT64, DType, kind_of
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import set_type, type_of
from staticflow.tensor.creation import converted

PYTHON_NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)
_DTYPES = {"b": BOOL, "i": INT64, "u": INT64, "f": FLOAT32}
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class Number(Variable):
    """It takes the dtype of a tensor that it meets, so that `count * x` does not round `x`."""

    def __neg__(self) -> Variable:
        return as_number(Variable.__neg__(self))

    def __floor__(self) -> Variable:
        return as_number(tensor.floor(self) if type_of(self).is_float else self, INT64)

    def __ceil__(self) -> Variable:
        return as_number(tensor.ceil(self) if type_of(self).is_float else self, INT64)

    def __round__(self) -> Variable:
        """As in Python, a half goes to the even neighbour."""
        nearest = math.floor(half_up := cast(Number, self + 0.5))
        return as_number(nearest - (nearest % 2) * (nearest == half_up))

    def __divmod__(self, other: Any) -> tuple[Variable, Variable]:
        return self // other, self % other


def as_number(x: Variable, dtype: DType | None = None) -> Variable:
    """Return a second handle on the variable, since the first may stay a tensor."""
    x = x if dtype is None else converted(x, dtype)
    number = copy.copy(tensor.reshape(x, []) if x.ndim or isinstance(x, Tensor) else x)
    number.__class__ = Number
    return number


def is_number(x: object) -> bool:
    return isinstance(x, (Number, *PYTHON_NUMBERS))


def dtype_of(x: Any) -> DType:
    return x.dtype if isinstance(x, Variable) else _DTYPES[np.asarray(x).dtype.kind]


def common_dtype(*values: Any) -> DType:
    """The widest kind decides, and within that a tensor before a number, and then the last."""
    ranked = sorted(values, key=lambda x: ("biuf".index(kind_of(dtype_of(x))), not is_number(x)))
    return dtype_of(ranked[-1])


def _operator(name: str) -> Callable[..., Any]:
    def apply(x: Variable, other: Any) -> Any:
        if not isinstance(other, (Variable, *PYTHON_NUMBERS)):
            return NotImplemented
        dtype = common_dtype(x, other)
        dtype = INT64 if dtype == BOOL and name not in _COMPARISONS else dtype
        operand = converted(other, dtype) if isinstance(other, Variable) else other
        result = getattr(Variable, f"__{name}__")(converted(x, dtype), operand)
        return as_number(result) if is_number(other) else result

    return apply


for _name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_COMPARISONS):
    setattr(Number, f"__{_name}__", _operator(_name))


class GrowingList(Variable):
    """A tensor array in the place of a list whose length depends on tensors."""

    def append(self, item: Any) -> None:
        given = item if isinstance(item, Variable) else tensor.full([], item, dtype_of(item))
        tensor.array_write(given, tensor.array_length(self), self)

    def extend(self, items: Sequence[Any]) -> None:
        for item in items:
            self.append(item)

    def __iadd__(self, items: Any) -> GrowingList:  # type: ignore[misc]
        self.extend(items)
        return self

    def __getitem__(self, index: Any) -> Variable:
        if isinstance(index, slice):
            raise NotImplementedError("a list whose length depends on tensors cannot be sliced")
        return tensor.array_read(self, self._position(index))

    def write(self, index: Any, item: Variable) -> None:
        tensor.array_write(item, self._position(index), self)

    def __iter__(self) -> Any:
        raise TypeError("a tensor decides this list's length, so only a for statement can take it")

    def _position(self, index: Any) -> Variable:
        if isinstance(index, Variable):
            return tensor.reshape(converted(index, INT64), [1])
        return tensor.array_length(self) + index if index < 0 else tensor.full([1], index, INT64)


def growing_list(items: Sequence[Any], sample: Any) -> GrowingList:
    """The `sample` tells the type of an item."""
    array: Any = tensor.create_array(dtype_of(sample))
    if isinstance(sample, Variable):
        set_type(array, type_of(sample))
    array.__class__ = GrowingList
    array.extend(items)
    result: GrowingList = array
    return result
