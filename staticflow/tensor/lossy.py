"""Warnings for the quirks of Paddle that lose information without a word."""

from __future__ import annotations

import math

import numpy as np

from staticflow._engine.graph import DType, kind_of
from staticflow._engine.program import Variable
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.program.variable import type_of
from staticflow.tensor.arguments import as_variable


def warn_of_narrowing(operand: Variable, dtype: DType) -> None:
    """Integers may become any float, as in every framework. Other conversions must be exact."""
    if not np.can_cast(operand.dtype, dtype) and (
        type_of(operand).is_float or kind_of(dtype) != "f"
    ):
        warn_user(
            f"an operator converts its right operand from {operand.dtype} to {dtype}, as Paddle "
            "does, which can lose information; cast one operand to the dtype that you mean"
        )


def warn_of_fractions(x: Variable, *numbers: float) -> None:
    if not type_of(as_variable(x)).is_float and any(math.isfinite(n) and n % 1 for n in numbers):
        warn_user(
            f"a number loses its fraction to match a tensor of {x.dtype}, as in Paddle; "
            "cast the tensor to a float first"
        )
