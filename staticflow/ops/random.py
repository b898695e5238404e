"""Ops that draw random numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import staticflow.graph as g
from staticflow.graph import DType, Value
from staticflow.ops.dtypes import dtype_from_code, require_float
from staticflow.ops.registry import Attrs, op

_NEWTON_STEPS = 8  # Enough for float64 at the edge of the range, where convergence is slowest.


def _always(attrs: Attrs) -> bool:
    return True


def _float_dtype(code: int) -> DType:
    dtype = dtype_from_code(code)
    if dtype.kind != "f":
        raise TypeError(f"random values are float32 or float64, not {dtype}")
    return dtype


@op("uniform_random", inputs="", draws=_always)
def uniform(*, key: Value, shape: list[int], dtype: int, min: float, max: float) -> Value:
    return g.uniform(key, shape, _float_dtype(dtype)) * (max - min) + min


@op("gaussian_random", inputs="", draws=_always)
def normal(*, key: Value, shape: list[int], dtype: int, mean: float, std: float) -> Value:
    return g.normal(key, shape, _float_dtype(dtype)) * std + mean


@op("truncated_gaussian_random", inputs="", draws=_always)
def truncated_normal(*, key: Value, shape: list[int], dtype: int, mean: float, std: float) -> Value:
    """Stay within two deviations, by inverting erf on the matching part of its range."""
    target = (g.uniform(key, shape, _float_dtype(dtype)) * 2 - 1) * math.erf(math.sqrt(2))
    z = g.full_like(target, 0)
    for _ in range(_NEWTON_STEPS):
        z = z + (target - g.erf(z)) * g.exp(z * z) * (math.sqrt(math.pi) / 2)
    return z * (math.sqrt(2) * std) + mean


def _drops(attrs: Attrs) -> bool:
    return not attrs.get("is_test") and attrs["dropout_prob"] > 0


@op("dropout", draws=_drops)
@op("dropout_nd", draws=_drops)
def dropout(
    x: Value,
    *,
    key: Value,
    dropout_prob: float,
    is_test: bool = False,
    dropout_implementation: str = "downgrade_in_infer",
    axis: Sequence[int] = (),
) -> Value:
    """The mask varies along `axis` only, or along all axes if none is given."""
    require_float(x)
    upscale = dropout_implementation == "upscale_in_train"
    varying = g.normalize_axes(axis or None, x.ndim)
    if is_test or dropout_prob == 0:
        return x if upscale else x * (1 - dropout_prob)
    mask_shape = [size if i in varying else 1 for i, size in enumerate(x.shape)]
    kept = g.uniform(key, mask_shape, g.FLOAT32) >= dropout_prob
    return g.where(kept, x * (1 / (1 - dropout_prob)) if upscale and dropout_prob < 1 else x, 0)
