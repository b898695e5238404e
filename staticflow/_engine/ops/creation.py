"""Tensors made from numbers and shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.axes import require_sizes
from staticflow._engine.ops.dtypes import as_scalar, dtype_from_code
from staticflow._engine.ops.registry import Fed, op

SHAPE_SLOTS = "ShapeTensor ShapeTensorList"


@op("fill_constant", "ValueTensor?", takes_halves=True, shape=SHAPE_SLOTS)
def fill_constant(
    tensor: Value | None, *, shape: list[int], dtype: int, value: Fed = 0, str_value: str = ""
) -> Value:
    """`str_value` wins, because a file holds `value` as a float32."""
    require_sizes(shape)
    if tensor is not None:
        return g.broadcast_to(g.stop_gradient(as_scalar(tensor, dtype_from_code(dtype))), shape)
    if isinstance(value, Value):
        return g.broadcast_to(value, shape)
    if str_value:
        value = int(str_value) if str_value.lstrip("-").isdigit() else float(str_value)
    return g.full(shape, value, dtype_from_code(dtype))


@op("fill_any_like", takes_halves=True)
def fill_like(x: Value, *, value: Fed = 0, dtype: int = -1) -> Value:
    if isinstance(value, Value):
        return g.broadcast_to(value, x.shape)
    return g.full(x.shape, value, x.dtype if dtype == -1 else dtype_from_code(dtype))


@op("assign_value", inputs="", takes_halves=True)
def assign_value(*, shape: list[int], dtype: int, values: ArrayLike) -> Value:
    return g.constant(np.asarray(values, dtype_from_code(dtype)).reshape(shape))


@op("shape", "Input")
def shape_of(x: Value) -> Value:
    return g.vector_of(x.shape, max(map(g.index_dtype, x.shape), default=g.INT32))


@op("size", "Input")
def size_of(x: Value) -> Value:
    return g.full((), x.type.size, g.INT64)


@op("eye", inputs="", num_rows="RowsTensor", num_columns="ColumnsTensor")
def eye(*, num_rows: int, num_columns: int, dtype: int) -> Value:
    require_sizes([num_rows, num_columns])
    return g.cast(g.equal(g.iota((num_rows, 1)), g.iota((1, num_columns))), dtype_from_code(dtype))


@op("range", "Start End Step")
def arange(start: Value, end: Value, step: Value, *, length: int = -1) -> Value:
    """`length` is given if it is known while the Program is built."""
    dtype = start.dtype
    exact = g.FLOAT64 if start.type.is_float else g.INT64
    if length < 0:
        span, stride = as_scalar(end, dtype) - as_scalar(start, dtype), as_scalar(step, dtype)
        is_stuck = g.equal(stride, 0)
        if start.type.is_float:
            count = g.cast(g.ceil(span / stride), g.INT64)
        else:
            span, stride = g.cast(span, g.INT64), g.cast(g.where(is_stuck, 1, stride), g.INT64)
            count = (span + stride - g.sign(stride)) / stride
        (length,) = g.sizes_of(g.where(is_stuck, -1, g.maximum(count, 0)))
        if g.known(length) and length < 0:
            raise ValueError("the step must not be 0")
    steps = g.cast(g.iota((length,)), exact) * as_scalar(step, exact)
    return g.stop_gradient(g.cast(as_scalar(start, exact) + steps, dtype))


@op("linspace", "Start Stop", num="Num")
def linspace(start: Value, stop: Value, *, num: int, dtype: int) -> Value:
    require_sizes([num])
    start, stop = as_scalar(start, g.FLOAT64), as_scalar(stop, g.FLOAT64)
    position = g.cast(g.iota((num,)), g.FLOAT64)
    points = start + position * ((stop - start) / max(num - 1, 1))
    points = g.where(g.equal(position, max(num - 1, 1)), stop, points)
    return g.stop_gradient(g.cast(points, dtype_from_code(dtype)))


@op("meshgrid", "X*")
def meshgrid(vectors: Sequence[Value]) -> list[Value]:
    if any(x.ndim > 1 for x in vectors):
        raise ValueError("the inputs must be vectors or scalars")
    shape = [x.type.size for x in vectors]
    return [
        g.broadcast_to(g.reshape(x, (x.type.size,) + (1,) * (len(shape) - axis - 1)), shape)
        for axis, x in enumerate(vectors)
    ]
