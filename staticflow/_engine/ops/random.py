"""Ops that draw random numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, DType, TensorType, Value
from staticflow._engine.ops.axes import require_sizes
from staticflow._engine.ops.creation import SHAPE_SLOTS
from staticflow._engine.ops.dtypes import as_positions, as_scalar, dtype_from_code, require_float
from staticflow._engine.ops.registry import Attrs, Fed, op
from staticflow._engine.ops.search import sorted_positions

_NEWTON_STEPS = 8  # Enough for float64 at the edge of the range, where convergence is slowest.


def _always(attrs: Attrs) -> bool:
    return True


def _float_dtype(code: int) -> DType:
    dtype = dtype_from_code(code)
    if g.kind_of(dtype) != "f":
        raise TypeError(f"random values are floats, not {dtype}")
    return dtype


@op("uniform_random", inputs="", draws=_always, shape=SHAPE_SLOTS)
def uniform(*, key: Value, shape: list[int], dtype: int, min: Fed, max: Fed) -> Value:
    return g.uniform(key, require_sizes(shape), _float_dtype(dtype)) * (max - min) + min


@op("gaussian_random", inputs="", draws=_always, shape=SHAPE_SLOTS)
def normal(*, key: Value, shape: list[int], dtype: int, mean: Fed, std: Fed) -> Value:
    return g.normal(key, require_sizes(shape), _float_dtype(dtype)) * std + mean


@op("truncated_gaussian_random", inputs="", draws=_always)
def truncated_normal(*, key: Value, shape: list[int], dtype: int, mean: float, std: float) -> Value:
    """Stay within two deviations, by inverting erf on the matching part of its range."""
    target = (g.uniform(key, shape, _float_dtype(dtype)) * 2 - 1) * math.erf(math.sqrt(2))
    z = g.full_like(target, 0)
    for _ in range(_NEWTON_STEPS):
        z = z + (target - g.erf(z)) * g.exp(z * z) * (math.sqrt(math.pi) / 2)
    return z * (math.sqrt(2) * std) + mean


def _random_bits(key: Value, shape: Sequence[int]) -> Value:
    """Draw uint64 values."""
    draws = [g.uniform(g.fold_in(key, i), shape, g.FLOAT32) * 2**24 for i in range(3)]
    high, middle, low = (g.cast(g.cast(draw, g.INT32), "uint64") for draw in draws)
    return (high * 2**24 + middle) * 2**24 + low


@op("randint", inputs="", draws=_always, shape=SHAPE_SLOTS)
def random_integers(*, key: Value, shape: list[int], dtype: int, low: int, high: int) -> Value:
    bits, count = _random_bits(key, require_sizes(shape)), high - low
    return g.cast(g.cast(bits - bits / count * count, g.INT64) + low, dtype_from_code(dtype))


@op("randperm", inputs="", draws=_always)
def permutation(*, key: Value, n: int, dtype: int) -> Value:
    return as_positions(sorted_positions(_random_bits(key, [n]), 0), n - 1, dtype_from_code(dtype))


@op("bernoulli", draws=_always)
def bernoulli(x: Value, *, key: Value) -> Value:
    return g.cast(g.uniform(key, x.shape, require_float(x).dtype) < x, x.dtype)


@dataclass(frozen=True)
class Multinomial(g.HostFunction):
    """Draws classes by their weights, given uniform numbers: one for each sample or each class."""

    samples: int
    replacement: bool

    def result_types(self, weights: TensorType, draws: TensorType) -> list[TensorType]:
        return [TensorType((*weights.shape[:-1], self.samples), g.INT64)]

    def compute(self, weights: Array, draws: Array) -> list[Array]:
        needed = 1 if self.replacement else self.samples
        if not np.all((weights >= 0) & (weights < np.inf)) or np.any(
            np.count_nonzero(weights, -1) < needed
        ):
            raise ValueError(f"weights must be finite and not negative, with {needed} above 0")
        if not self.replacement:  # Each class runs an exponential race at the pace of its weight.
            with np.errstate(divide="ignore", invalid="ignore"):
                times = -np.log1p(-draws) / weights
            return [np.argsort(times, -1)[..., : self.samples]]
        bounds = np.cumsum(weights, -1, np.float64)
        classes = np.empty(draws.shape, g.INT64)
        for row in np.ndindex(weights.shape[:-1]):
            classes[row] = bounds[row].searchsorted(draws[row] * bounds[row][-1], "right")
        return [classes]


@op("multinomial", draws=_always)
def multinomial(x: Value, *, key: Value, num_samples: int, replacement: bool) -> Value:
    if require_float(x).ndim not in (1, 2):
        raise ValueError("the weights must be a vector or a matrix")
    if not replacement and 0 <= x.shape[-1] < num_samples:
        raise ValueError(f"cannot draw {num_samples} of {x.shape[-1]} classes without replacement")
    shape = (*x.shape[:-1], num_samples) if replacement else x.shape
    draws = g.cast(_random_bits(key, shape) >> 11, g.FLOAT64) * 2.0**-53
    return g.host_call(Multinomial(num_samples, replacement), x, draws)[0]


def _drops(attrs: Attrs) -> bool:
    return not attrs.get("is_test") and attrs["dropout_prob"] > 0


@op("dropout", "X DropoutProb?", draws=_drops)
@op("dropout_nd", "X DropoutProb?", draws=_drops)
def dropout(
    x: Value,
    probability: Value | None,
    *,
    key: Value | None,
    dropout_prob: Fed,
    is_test: bool = False,
    dropout_implementation: str = "downgrade_in_infer",
    axis: Sequence[int] = (),
) -> Value:
    """The mask varies along `axis` only, or along all axes if none is given."""
    require_float(x)
    upscale = dropout_implementation == "upscale_in_train"
    varying = g.normalize_axes(axis or None, x.ndim)
    p = dropout_prob if probability is None else g.stop_gradient(as_scalar(probability, x.dtype))
    if is_test or dropout_prob == 0 or key is None:
        return x if upscale else x * (1 - p)
    mask_shape = [size if i in varying else 1 for i, size in enumerate(x.shape)]
    if isinstance(p, Value):
        kept = g.uniform(key, mask_shape, g.FLOAT32) >= g.cast(p, g.FLOAT32)
    else:
        kept = g.Survivors(tuple(mask_shape), float(p))(key)
    share = g.where(p < 1, 1 - p, 1) if isinstance(p, Value) else 1 - p or 1
    return g.where(kept, x * (1 / share) if upscale else x, 0)
