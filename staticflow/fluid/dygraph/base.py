"""Entering dynamic mode, and making its tensors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from staticflow import tensor
from staticflow._engine.program import Variable, names
from staticflow._engine.program.mode import MODE
from staticflow._engine.runtime.places import as_place
from staticflow.autograd import grad, no_grad
from staticflow.fluid._conventions import layer
from staticflow.fluid.framework import in_dygraph_mode as enabled
from staticflow.static.mode import disable_static as enable_dygraph
from staticflow.static.mode import enable_static as disable_dygraph

__all__ = [
    "disable_dygraph",
    "enable_dygraph",
    "enabled",
    "grad",
    "guard",
    "no_grad",
    "to_variable",
]


@contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """Be in dynamic mode inside the block, where names are numbered from 0."""
    as_place(place)
    with MODE.dynamic(), names.guard():
        yield


@layer
def to_variable(
    value: Any,
    name: str | None = None,
    zero_copy: bool | None = None,
    dtype: DTypeLike | None = None,
) -> Variable:
    """Return a tensor with a copy of an array. A tensor is returned as it is."""
    if isinstance(value, Variable):
        return value
    if not enabled():
        raise TypeError("it needs dynamic mode; call it under fluid.dygraph.guard()")
    result: Any = tensor.to_tensor(np.asarray(value), dtype)
    result.name = name or ""
    variable: Variable = result
    return variable
