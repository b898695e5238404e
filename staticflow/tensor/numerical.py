"""Integrals, powers and other formulas that are a few ops each."""

from __future__ import annotations

import math

from staticflow._engine.program import Variable
from staticflow.tensor.arguments import as_axes, as_float, as_int, as_variable
from staticflow.tensor.building import method
from staticflow.tensor.creation import as_tensor, ones_like
from staticflow.tensor.elementwise import multiply, select
from staticflow.tensor.manipulation import concat, moveaxis, unsqueeze
from staticflow.tensor.math import abs as absolute
from staticflow.tensor.math import lgamma
from staticflow.tensor.reduction import cumsum
from staticflow.tensor.reduction import sum as summed
from staticflow.tensor.stat import diff


def _trapezoids(y: Variable, x: Variable | None, dx: float | None, axis: int) -> Variable:
    """Return the area of each, along the last axis."""
    if x is not None and dx is not None:
        raise ValueError("give the points x or the spacing dx, not both")
    y = moveaxis(y, as_int("axis", axis), -1)
    if x is None:
        widths = as_tensor("dx", 1.0 if dx is None else dx, y.dtype)
    else:
        widths = diff(x if as_variable(x).ndim == 1 else moveaxis(x, axis, -1))
    return (y[..., 1:] + y[..., :-1]) * widths / 2


@method
def trapezoid(
    y: Variable,
    x: Variable | None = None,
    dx: float | None = None,
    axis: int = -1,
    name: str | None = None,
) -> Variable:
    """Integrate by the trapezoidal rule, over the points `x` or with the spacing `dx`."""
    return summed(_trapezoids(y, x, dx, axis), -1, name=name)


@method
def cumulative_trapezoid(
    y: Variable,
    x: Variable | None = None,
    dx: float | None = None,
    axis: int = -1,
    name: str | None = None,
) -> Variable:
    """Do as `trapezoid`, up to each point after the first."""
    return moveaxis(cumsum(_trapezoids(y, x, dx, axis), -1), -1, axis, name)


@method
def vander(
    x: Variable, n: int | None = None, increasing: bool = False, name: str | None = None
) -> Variable:
    """Return the powers of a vector from n - 1 down to 0, as columns."""
    if as_variable(x).ndim != 1:
        raise ValueError(f"x must be a vector, but has shape {x.shape}")
    count = as_int("n", x.shape[0] if n is None else n, at_least=0)
    column = unsqueeze(x, 1)
    powers = [ones_like(column)]
    while len(powers) < count:
        powers.append(powers[-1] * column)
    return concat(powers if increasing else powers[::-1], 1, name)[:, :count]


@method
def renorm(x: Variable, p: float, axis: int, max_norm: float) -> Variable:
    """Scale down each slice along `axis` whose p-norm is above `max_norm`."""
    (kept,) = as_axes("axis", as_int("axis", axis), as_variable(x).ndim)
    p, max_norm = as_float("p", p, low=0), as_float("max_norm", max_norm, low=0)
    others, powers = [i for i in range(x.ndim) if i != kept], absolute(x) ** p
    totals = summed(powers, others, keepdim=True) if others else powers
    is_long = totals > max_norm**p
    return multiply(x, select(is_long, max_norm / select(is_long, totals, 1) ** (1 / p), 1))


@method
def multigammaln(x: Variable, p: int, name: str | None = None) -> Variable:
    """Return the logarithm of the gamma function of `p` dimensions."""
    p = as_int("p", p, at_least=1)
    terms = concat([unsqueeze(x - j / 2, -1) for j in range(p)], -1)
    return summed(lgamma(terms), -1, name=name) + p * (p - 1) / 4 * math.log(math.pi)
