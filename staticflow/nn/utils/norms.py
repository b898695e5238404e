"""Has a layer compute one of its weights from other parameters before each call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from staticflow import tensor
from staticflow._engine.eager.tensor import HookHandle
from staticflow._engine.graph import normalize_axis
from staticflow._engine.program import Variable, builder
from staticflow.nn import functional as F
from staticflow.nn.initializer import Assign, Normal
from staticflow.nn.layer import Layer
from staticflow.nn.layers.common import Linear
from staticflow.nn.utils.gradients import as_tensors
from staticflow.tensor.arguments import as_float, as_int

_HANDLES = "_weight_norm_handles"


def _weight_of(layer: Layer, name: str) -> Any:
    if name not in dict(layer.named_parameters(include_sublayers=False)):
        raise ValueError(f"{type(layer).__name__} has no parameter '{name}', or none any more")
    return as_tensors(getattr(layer, name))[0]


def _add_parameter(layer: Layer, name: str, value: Variable) -> None:
    start = Assign(np.array(value))
    layer.add_parameter(name, layer.create_parameter(value.shape, start, value.dtype))


def _lengths(v: Variable, dim: int | None) -> Variable:
    """Return the norm of each slice along `dim`, with the rank of `v`."""
    axes = [axis for axis in range(v.ndim) if axis != dim]
    squares = tensor.square(v)
    return tensor.sqrt((tensor.sum(squares, axes, keepdim=True) if axes else squares) + 1e-12)


@dataclass(frozen=True)
class _WeightNorm:
    name: str
    dim: int | None

    def __call__(self, layer: Layer, inputs: object = None) -> None:
        v, g = (getattr(layer, f"{self.name}_{part}") for part in "vg")
        lengths = _lengths(v, self.dim)
        setattr(layer, self.name, v * (tensor.reshape(g, lengths.shape) / lengths))


@builder
def weight_norm(layer: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Replace a weight by its direction `name_v`, and its lengths `name_g` along `dim`."""
    weight = _weight_of(layer, name)
    hook = _WeightNorm(name, None if dim is None else normalize_axis(dim, weight.ndim))
    delattr(layer, name)
    _add_parameter(layer, f"{name}_v", weight)
    _add_parameter(layer, f"{name}_g", _lengths(weight, hook.dim).reshape([-1] * (dim is not None)))
    hook(layer)
    vars(layer).setdefault(_HANDLES, {})[name] = layer.register_forward_pre_hook(hook), hook
    return layer


@builder
def remove_weight_norm(layer: Layer, name: str = "weight") -> Layer:
    """Undo `weight_norm`, and keep the weight that it gives now."""
    handles: dict[str, tuple[HookHandle, _WeightNorm]] = vars(layer).get(_HANDLES, {})
    if name not in handles:
        raise ValueError(f"{type(layer).__name__} has no weight_norm on '{name}'")
    handle, hook = handles.pop(name)
    handle.remove()
    hook(layer)
    _add_parameter(layer, name, vars(layer).pop(name))
    for part in "vg":
        delattr(layer, f"{name}_{part}")
    return layer


@dataclass(frozen=True)
class _SpectralNorm:
    name: str
    iterations: int
    eps: float
    dim: int

    def matrix_of(self, weight: Variable) -> Variable:
        return tensor.reshape(tensor.moveaxis(weight, self.dim, 0), [weight.shape[self.dim], -1])

    def __call__(self, layer: Layer, inputs: object) -> None:
        weight, u, v = (getattr(layer, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = self.matrix_of(weight)
        fixed = matrix.detach()
        for _ in range(self.iterations if layer.training else 0):
            tensor.assign(F.normalize(tensor.matmul(u, fixed), axis=0, epsilon=self.eps), v)
            tensor.assign(F.normalize(tensor.matmul(fixed, v), axis=0, epsilon=self.eps), u)
        setattr(layer, self.name, weight / tensor.sum(u * tensor.matmul(matrix, v)))


@builder
def spectral_norm(
    layer: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divide a weight by its largest singular value, whose estimate each training call refines."""
    weight = _weight_of(layer, name)
    if dim is None:
        dim = int(isinstance(layer, Linear) or "Transpose" in type(layer).__name__)
    iterations = as_int("n_power_iterations", n_power_iterations, at_least=1)
    hook = _SpectralNorm(name, iterations, as_float("eps", eps), normalize_axis(dim, weight.ndim))
    delattr(layer, name)
    layer.add_parameter(f"{name}_orig", weight)
    setattr(layer, name, tensor.clone(weight))
    for part, size in zip("uv", hook.matrix_of(weight).shape, strict=True):
        start = layer.create_parameter([size], Normal(), weight.dtype).detach()
        layer.register_buffer(f"{name}_{part}", F.normalize(start, axis=0, epsilon=eps))
    layer.register_forward_pre_hook(hook)
    return layer
