"""Ops that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import staticflow.graph as g
from staticflow.graph import Value
from staticflow.ops.dtypes import dtype_from_code, require_float
from staticflow.ops.registry import op


def _reduction(op_type: str, reduce: Callable[[Value, Sequence[int] | None, bool], Value]) -> None:
    @op(op_type)
    def apply(
        x: Value,
        *,
        dim: Sequence[int] = (),
        keep_dim: bool = False,
        reduce_all: bool = False,
        out_dtype: int = -1,
    ) -> Value:
        if out_dtype != -1:
            x = g.cast(x, dtype_from_code(out_dtype))
        if x.ndim == 0 and list(dim) in ([0], [-1]):  # Paddle lets a scalar name one axis.
            dim = ()
        return reduce(x, None if reduce_all or not dim else dim, keep_dim)


_reduction("reduce_sum", g.reduce_sum)
_reduction("reduce_mean", lambda x, axes, keepdim: g.reduce_mean(require_float(x), axes, keepdim))
_reduction("reduce_max", g.reduce_max)
_reduction("reduce_min", g.reduce_min)


@op("arg_max")
def argmax(
    x: Value, *, axis: int, dtype: int, keepdims: bool = False, flatten: bool = False
) -> Value:
    return g.cast(g.argmax(x, None if flatten else axis, keepdims), dtype_from_code(dtype))


@op("squared_l2_norm")
def squared_norm(x: Value) -> Value:
    return g.reduce_sum(x * x)


@op("clip_by_norm")
def clip_by_norm(x: Value, *, max_norm: float) -> Value:
    norm = g.sqrt(squared_norm(x))
    return x * g.where(norm <= max_norm, 1, max_norm / norm)
