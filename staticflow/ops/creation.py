"""Tensors whose values the op itself holds."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

import staticflow.graph as g
from staticflow.graph import Value
from staticflow.ops.dtypes import dtype_from_code
from staticflow.ops.registry import op


@op("fill_constant", inputs="", stores_half=True)
def fill_constant(*, shape: list[int], dtype: int, value: float = 0, str_value: str = "") -> Value:
    """`str_value` wins, because a file holds `value` as a float32."""
    if str_value:
        value = int(str_value) if str_value.lstrip("-").isdigit() else float(str_value)
    return g.full(shape, value, dtype_from_code(dtype))


@op("fill_any_like")
def fill_like(x: Value, *, value: float = 0, dtype: int = -1) -> Value:
    return g.full(x.shape, value, x.dtype if dtype == -1 else dtype_from_code(dtype))


@op("assign_value", inputs="")
def assign_value(*, shape: list[int], dtype: int, values: ArrayLike) -> Value:
    return g.constant(np.asarray(values, dtype_from_code(dtype)).reshape(shape))
