"""`one_hot`, with its older signature."""

from __future__ import annotations

import numpy as np

from staticflow import tensor
from staticflow._engine.program import Variable, builder
from staticflow.nn import functional
from staticflow.tensor.arguments import as_int

__all__ = ["one_hot"]


@builder
def one_hot(input: Variable, depth: int, allow_out_of_range: bool = False) -> Variable:
    """Add a last axis of `depth` floats. An index out of range, if allowed, gives zeros."""
    if not allow_out_of_range:
        return functional.one_hot(input, depth)
    classes = tensor.assign(np.arange(as_int("depth", depth, at_least=1), dtype=input.dtype))
    return tensor.cast(tensor.equal(tensor.unsqueeze(input, -1), classes), "float32")
