"""Clips the gradients that parameters hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from staticflow import tensor
from staticflow._engine.eager.tensor import Tensor, with_gradients
from staticflow._engine.program import Variable, builder
from staticflow.tensor.arguments import as_float
from staticflow.tensor.creation import converted, widened
from staticflow.tensor.grad_mode import no_grad

Parameters = Variable | Iterable[Variable]


def as_tensors(parameters: Parameters) -> list[Tensor]:
    given: list[Any] = [parameters] if isinstance(parameters, Variable) else list(parameters)
    if wrong := [x for x in given if not isinstance(x, Tensor)]:
        raise TypeError(f"this needs the Tensors of dynamic mode, not a {type(wrong[0]).__name__}")
    return list({id(x): x for x in given}.values())


def _graded(parameters: Parameters) -> list[tuple[Any, Tensor]]:
    return [(x, grad) for x, grad in with_gradients(as_tensors(parameters)) if grad is not None]


@builder
def clip_grad_norm_(
    parameters: Parameters,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Variable:
    """Scale all gradients alike, to a joint norm of at most `max_norm`. Return the norm before."""
    limit, order = as_float("max_norm", max_norm, low=0), as_float("norm_type", norm_type, low=0)
    if not (pairs := _graded(parameters)):
        return tensor.zeros([])
    with no_grad():
        norms = [tensor.norm(widened(grad).flatten(), order, axis=0) for _, grad in pairs]
        widest = max(x.dtype for x in norms)
        total = tensor.norm(tensor.stack([converted(x, widest) for x in norms]), order, axis=0)
        if error_if_nonfinite and not tensor.isfinite(total):
            raise RuntimeError(f"the gradients have the norm {total}, and so cannot be clipped")
        factor = tensor.clip(limit / (total + 1e-6), max=1)
        for x, grad in pairs:
            x.grad = grad * converted(factor, grad.dtype)
    return total


@builder
def clip_grad_value_(parameters: Parameters, clip_value: float) -> None:
    """Keep every element of the gradients within `clip_value` of 0."""
    limit = as_float("clip_value", clip_value, low=0)
    with no_grad():
        for x, grad in _graded(parameters):
            x.grad = tensor.clip(grad, -limit, limit)
