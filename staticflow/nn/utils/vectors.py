"""All parameters as one vector."""

from __future__ import annotations

import numpy as np

from staticflow import tensor
from staticflow._engine.program import Variable, builder
from staticflow.nn.utils.gradients import Parameters, as_tensors


@builder
def parameters_to_vector(parameters: Parameters, name: str | None = None) -> Variable:
    """Return a copy of the parameters' elements, one after the other."""
    vector = tensor.concat([x.detach().flatten() for x in as_tensors(parameters)])
    vector.stop_gradient = False
    return vector


@builder
def vector_to_parameters(vec: Variable, parameters: Parameters, name: str | None = None) -> None:
    """Set the parameters from a vector like that of `parameters_to_vector`."""
    targets, values = as_tensors(parameters), np.array(vec)
    ends = np.cumsum([x.size for x in targets])
    if values.shape != (ends[-1],):
        raise ValueError(f"the parameters have {ends[-1]} elements, not shape {list(values.shape)}")
    for x, piece in zip(targets, np.split(values, ends[:-1]), strict=True):
        x.set_value(piece.reshape(x.shape))
