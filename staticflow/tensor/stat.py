"""Statistics along some axes, or along all if `axis` is None."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from staticflow._engine.graph import FLOAT64, INT64, is_half
from staticflow._engine.program import Variable
from staticflow.tensor.arguments import Ints, as_axes, as_float, as_int, as_variable
from staticflow.tensor.attributes import numel
from staticflow.tensor.building import method
from staticflow.tensor.creation import cast, converted, to_tensor, widened
from staticflow.tensor.elementwise import clip, divide, lerp, select
from staticflow.tensor.gathering import take_along_axis
from staticflow.tensor.logic import equal, logical_not
from staticflow.tensor.manipulation import concat, flatten, moveaxis, reshape, unsqueeze
from staticflow.tensor.math import ceil, floating, floor, isnan, sqrt, square
from staticflow.tensor.reduction import any, mean, sum
from staticflow.tensor.search import sort


@method
def var(
    x: Variable,
    axis: Ints | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    """Return the variance. As in Paddle, that of a single element is 0."""
    if is_half(as_variable(x).dtype):
        return cast(var(widened(x), axis, unbiased, keepdim, name), x.dtype)
    squares = sum(square(x - mean(x, axis, keepdim=True)), axis, keepdim=keepdim)
    count = numel(x) // clip(numel(squares), min=1)
    return divide(squares, cast(clip(count - 1, min=1) if unbiased else count, x.dtype), name)


@method
def std(
    x: Variable,
    axis: Ints | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    """Return the standard deviation."""
    return sqrt(var(x, axis, unbiased, keepdim), name)


@method
def count_nonzero(
    x: Variable, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    """Count the elements that are not 0, along `axis` or everywhere."""
    return sum(converted(x, "bool"), axis, keepdim=keepdim, name=name)


@method
def nansum(
    x: Variable,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    """Add up what is not NaN."""
    return sum(select(isnan(x), 0, x), axis, dtype, keepdim, name)


@method
def nanmean(
    x: Variable, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    """Average what is not NaN."""
    if is_half(as_variable(x).dtype):
        return cast(nanmean(widened(x), axis, keepdim, name), x.dtype)
    count = cast(sum(logical_not(isnan(x)), axis, keepdim=keepdim), x.dtype)
    return divide(nansum(x, axis, keepdim=keepdim), count, name)


def _quantiles(
    x: Variable, q: float | Sequence[float], axis: Ints | None, keepdim: bool, skips_nan: bool
) -> Variable:
    """Interpolate between sorted elements. Several quantiles lie along a new first axis."""
    levels = [as_float("q", level, 0, 1) for level in (q if isinstance(q, Sequence) else [q])]
    if not levels:
        raise ValueError("q must hold at least one number")
    axes = as_axes("axis", axis, x.ndim) if as_variable(x).ndim else []
    kept = x.ndim - len(axes)
    rows = sort(flatten(unsqueeze(moveaxis(x, axes, range(kept, x.ndim)), -1), kept))
    count = sum(logical_not(isnan(rows)), -1, FLOAT64, keepdim=True)
    places = clip(count - 1, min=0) * to_tensor(levels, FLOAT64)
    below, above = (take_along_axis(rows, cast(f(places), INT64), -1) for f in (floor, ceil))
    weights = converted(places - floor(places), x.dtype)
    result = select(equal(weights, 0), below, lerp(below, above, weights))
    if not skips_nan:
        result = select(any(isnan(rows), -1, keepdim=True), float("nan"), result)
    result = moveaxis(result, -1, 0) if len(levels) > 1 else reshape(result, [0] * kept)
    return unsqueeze(result, [i + (len(levels) > 1) for i in sorted(axes)]) if keepdim else result


@method
def median(
    x: Variable, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    """Return the middle element, or the mean of the middle two."""
    return _quantiles(floating(x), 0.5, axis, keepdim, skips_nan=False)


@method
def nanmedian(
    x: Variable, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    """Return the median of what is not NaN."""
    return _quantiles(floating(x), 0.5, axis, keepdim, skips_nan=True)


@method
def quantile(
    x: Variable, q: float | Sequence[float], axis: Ints | None = None, keepdim: bool = False
) -> Variable:
    """Return linearly interpolated quantiles, in float64."""
    return _quantiles(converted(x, FLOAT64), q, axis, keepdim, skips_nan=False)


@method
def nanquantile(
    x: Variable, q: float | Sequence[float], axis: Ints | None = None, keepdim: bool = False
) -> Variable:
    """Return quantiles of what is not NaN, in float64."""
    return _quantiles(converted(x, FLOAT64), q, axis, keepdim, skips_nan=True)


@method
def diff(
    x: Variable,
    n: int = 1,
    axis: int = -1,
    prepend: Variable | None = None,
    append: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """Subtract neighbours, `n` times over. Bools give whether they differ."""
    whole = (slice(None),) * as_axes("axis", as_int("axis", axis), as_variable(x).ndim)[0]
    x = concat([piece for piece in (prepend, x, append) if piece is not None], axis, name)
    for _ in range(as_int("n", n, at_least=1)):
        later, earlier = x[(*whole, slice(1, None))], x[(*whole, slice(-1))]
        x = later ^ earlier if x.dtype == "bool" else later - earlier
    return x
