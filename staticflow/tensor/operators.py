"""Python's operators on Variables, with Paddle's rules for mixed dtypes."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import FLOAT32, DType, wide
from staticflow._engine.program import Variable, builder, default_main_program, program_guard
from staticflow._engine.program.program import are_related
from staticflow._engine.program.variable import type_of
from staticflow.tensor.arguments import as_number
from staticflow.tensor.creation import converted, full, to_tensor
from staticflow.tensor.elementwise import binary, neg, pow, scale
from staticflow.tensor.indexing import getitem
from staticflow.tensor.linalg import matmul
from staticflow.tensor.logic import bitwise_not
from staticflow.tensor.lossy import warn_of_narrowing
from staticflow.tensor.manipulation import transpose

_ARITHMETIC = {
    "add": "elementwise_add",
    "sub": "elementwise_sub",
    "mul": "elementwise_mul",
    "truediv": "elementwise_div",
    "floordiv": "elementwise_floordiv",
    "mod": "elementwise_mod",
    "pow": "elementwise_pow",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less_than",
    "le": "less_equal",
    "gt": "greater_than",
    "ge": "greater_equal",
}
_SHORTCUTS: dict[str, Callable[[Variable, float], Variable]] = {
    "add": lambda x, number: scale(x, 1, number),
    "radd": lambda x, number: scale(x, 1, number),
    "sub": lambda x, number: scale(x, 1, -number),
    "rsub": lambda x, number: scale(x, -1, number),
    "mul": scale,
    "rmul": scale,
    "truediv": lambda x, number: scale(
        x, 1 / number if number else math.copysign(math.inf, number)
    ),
    "pow": pow,
}
"""One op, with no constant tensor, for a float tensor and a number."""


def _common_dtype(x: Variable, other: Variable | float, op_type: str) -> DType:
    """Two float tensors meet at the wider dtype. Any other pair takes the dtype of `x`."""
    if type_of(x).is_float:
        if isinstance(other, Variable) and type_of(other).is_float and other.dtype != x.dtype:
            return max(wide(x.dtype), wide(other.dtype))
        return x.dtype
    return FLOAT32 if isinstance(other, float) or op_type == "elementwise_div" else x.dtype


def _combine(name: str, op_type: str, reflected: bool, x: Variable, other: Any) -> Variable:
    if isinstance(x, Tensor) and isinstance(other, np.ndarray | list):
        other = to_tensor(other, x.dtype if type_of(x).is_float else None)
    operand = other if isinstance(other, Variable) else as_number("the other operand", other)
    x = converted(x, _common_dtype(x, operand, op_type))
    if isinstance(operand, Variable):
        warn_of_narrowing(operand, x.dtype)
        y = converted(operand, x.dtype)
    elif type_of(x).is_float and name in _SHORTCUTS:
        return _SHORTCUTS[name](x, operand)
    else:
        y = full([], operand, x.dtype)
    return binary(op_type, y, x, None) if reflected else binary(op_type, x, y, None)


def _compares_with(x: Variable, other: object) -> bool:
    is_array = isinstance(x, Tensor) and isinstance(other, np.ndarray)
    return is_array or isinstance(other, Variable | numbers.Real)


def _operator(name: str, function: Callable[..., Variable]) -> Callable[..., Any]:
    def apply(x: Variable, *others: object) -> Any:
        if name in ("__eq__", "__ne__") and not _compares_with(x, others[0]):
            return NotImplemented
        # An operator works outside its variable's program_guard too.
        if isinstance(x, Tensor) or are_related(default_main_program(), x.block.program):
            return function(x, *others)
        with program_guard(x.block.program):
            return function(x, *others)

    apply.__name__, apply.__qualname__ = name, f"Variable.{name}"
    return builder(apply)


def attach_operators() -> None:
    """Give Variable its operators. It keeps hashing by identity, although `==` makes an op."""
    functions: dict[str, Callable[..., Variable]] = {
        "neg": neg,
        "invert": bitwise_not,
        "getitem": getitem,
        "matmul": matmul,
    }
    for name, op_type in (_ARITHMETIC | _COMPARISONS).items():
        functions[name] = functools.partial(_combine, name, op_type, False)
    for name, op_type in _ARITHMETIC.items():
        functions[f"r{name}"] = functools.partial(_combine, f"r{name}", op_type, True)
    for name, function in functions.items():
        setattr(Variable, f"__{name}__", _operator(f"__{name}__", function))
    reverse_axes = _operator("T", lambda x: transpose(x, range(x.ndim)[::-1]))
    Variable.T = property(reverse_axes)  # type: ignore[attr-defined]
