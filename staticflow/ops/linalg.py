"""Matrix products."""

from __future__ import annotations

import math

import staticflow.graph as g
from staticflow.graph import Value
from staticflow.ops.registry import op


@op("matmul_v2", "X Y")
def matmul(x: Value, y: Value, *, trans_x: bool = False, trans_y: bool = False) -> Value:
    return g.matmul(x, y, trans_x, trans_y)


def _as_matrix(x: Value, row_axes: int) -> Value:
    if not 0 < row_axes < x.ndim:
        raise ValueError(f"shape {list(x.shape)} cannot be cut into a matrix at axis {row_axes}")
    return g.reshape(x, (math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:])))


@op("mul", "X Y")
def flat_matmul(x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    product = g.matmul(_as_matrix(x, x_num_col_dims), _as_matrix(y, y_num_col_dims))
    return g.reshape(product, x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])
