"""Backward passes from several tensors, and gradients as results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from staticflow._engine.eager import autograd
from staticflow._engine.eager.tensor import Tensor, seed_for
from staticflow._engine.program import Variable, builder, gradients

Tensors = Variable | Sequence[Variable]
Seeds = Variable | Sequence[Variable | None] | None


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set) else [given]


def _tensors(name: str, given: Any) -> list[Tensor]:
    tensors = _listed(given)
    if wrong := [x for x in tensors if not isinstance(x, Tensor)]:
        raise TypeError(f"{name} must be dynamic Tensors, not {type(wrong[0]).__name__}")
    return tensors


def _seeds(targets: Sequence[Tensor], given: Seeds) -> list[Tensor | None]:
    seeds = [None] * len(targets) if given is None else _listed(given) or [None] * len(targets)
    if len(seeds) != len(targets):
        raise ValueError(f"{len(targets)} tensors cannot have {len(seeds)} gradients")
    return list(map(seed_for, targets, seeds))


@builder
def backward(tensors: Tensors, grad_tensors: Seeds = None, retain_graph: bool = False) -> None:
    """Do `Tensor.backward` for several tensors in one pass."""
    targets = _tensors("tensors", tensors)
    autograd.backward(targets, _seeds(targets, grad_tensors), retain_graph)


@builder
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensors | None = None,
) -> list[Any]:
    """Return the gradient of the outputs' sum for each input, and leave every `grad` as it is.

    With `create_graph`, the gradients have gradients in turn.
    """
    if not only_inputs:
        raise NotImplementedError("only_inputs=False is not supported, as in Paddle")
    constants = [] if no_grad_vars is None else _listed(no_grad_vars)
    if any(isinstance(x, Variable) and not isinstance(x, Tensor) for x in _listed(outputs)):
        return gradients(outputs, inputs, grad_outputs, constants)
    targets, sources = _tensors("outputs", outputs), _tensors("inputs", inputs)
    grads = autograd.gradients(
        targets,
        _seeds(targets, grad_outputs),
        sources,
        _tensors("no_grad_vars", constants),
        create_graph if retain_graph is None else retain_graph,
        create_graph,
    )
    if unused := [i for i, x in enumerate(grads) if x is None and not allow_unused]:
        raise ValueError(
            f"no gradient reaches input {unused[0]}; set its stop_gradient = False before it is "
            "used, or pass allow_unused=True to get None"
        )
    return grads
