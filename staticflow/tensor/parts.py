"""Replacing a regular part of a tensor, and listing its subsets."""

from __future__ import annotations

import itertools

import numpy as np

from staticflow._engine.program import Variable
from staticflow.tensor.arguments import as_axes, as_int, as_variable
from staticflow.tensor.building import method
from staticflow.tensor.creation import assign, clone, converted
from staticflow.tensor.gathering import take
from staticflow.tensor.indexing import setitem
from staticflow.tensor.manipulation import moveaxis


@method
def select_scatter(
    x: Variable, values: Variable, axis: int, index: int, name: str | None = None
) -> Variable:
    """Return a copy of `x` that has `values` at one index of an axis."""
    whole = (slice(None),) * as_axes("axis", as_int("axis", axis), as_variable(x).ndim)[0]
    if as_variable(values).ndim != x.ndim - 1:
        raise ValueError(f"values of shape {values.shape} are no slice of shape {x.shape}")
    return clone(setitem(x, (*whole, as_int("index", index)), converted(values, x.dtype)), name)


@method
def diagonal_scatter(
    x: Variable,
    y: Variable,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    name: str | None = None,
) -> Variable:
    """Return a copy of `x` that has `y` as its `diagonal`."""
    axes, offset = [axis1, axis2], as_int("offset", offset)
    matrices = moveaxis(x, axes, [0, 1])
    rows, columns = (as_int("a size of the matrices", n, at_least=0) for n in matrices.shape[:2])
    steps = np.arange(min(rows + min(offset, 0), columns - max(offset, 0)))
    places = assign(steps - min(offset, 0)), assign(steps + max(offset, 0))
    return moveaxis(setitem(matrices, places, moveaxis(y, -1, 0)), [0, 1], axes, name)


@method
def combinations(
    x: Variable, r: int = 2, with_replacement: bool = False, name: str | None = None
) -> Variable:
    """Return a row for each way to choose `r` elements of a vector."""
    if as_variable(x).ndim != 1:
        raise ValueError(f"x must be a vector, but has shape {x.shape}")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    r, count = as_int("r", r, at_least=0), as_int("the length of x", x.shape[0], at_least=0)
    chosen = np.array(list(choose(range(count), r)), np.int64)
    return take(x, assign(chosen.reshape(-1, r) if r else chosen.ravel()), name=name)
