"""The layers of `static.nn` that few programs use, and those that are refused by name."""

from __future__ import annotations

from staticflow import tensor
from staticflow._engine.program import Variable, builder, names
from staticflow._engine.program.variable import type_of
from staticflow.nn import SpectralNorm
from staticflow.nn import functional as F
from staticflow.nn.parameters import AttrLike, make_parameter
from staticflow.static.nn.layers import features
from staticflow.tensor.arguments import as_int, as_variable
from staticflow.tensor.elementwise import activate
from staticflow.utils.namespaces import refused

__all__ = [
    "bilinear_tensor_product",
    "deform_conv2d",
    "nce",
    "row_conv",
    "sparse_embedding",
    "spectral_norm",
]


@builder
def bilinear_tensor_product(
    x: Variable,
    y: Variable,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
) -> Variable:
    """Compute `x @ weight[k] @ y + bias[0, k]` for each of `size` outputs, with new parameters."""
    name = name or names.generate("bilinear_tensor_product")
    shape = [size, features(as_variable(x), 1), features(as_variable(y), 1)]
    weight, bias = make_parameter(name, shape, x.dtype, param_attr), None
    if bias_attr is not False:
        bias = make_parameter(name, [1, size], x.dtype, bias_attr, is_bias=True)
    return activate(F.bilinear(x, y, weight, bias, name), act, name)


@builder
def row_conv(
    input: Variable, future_context_size: int, param_attr: AttrLike = None, act: str | None = None
) -> Variable:
    """Mix each step of [batch, steps, features] with the next ones, by a new weight for each."""
    if as_variable(input).ndim != 3:
        raise NotImplementedError(f"{type_of(input)} is not padded; for LoD use fluid.layers")
    name, ahead = names.generate("row_conv"), as_int("future_context_size", future_context_size, 0)
    weight = make_parameter(name, [ahead + 1, features(input, 2)], input.dtype, param_attr)
    padded = F.pad(input, [0, 0, 0, ahead, 0, 0])
    terms = [padded[:, i : i - ahead or None] * weight[i] for i in range(ahead + 1)]
    return activate(tensor.add_n(terms), act, name)


@builder
def spectral_norm(
    weight: Variable,
    dim: int = 0,
    power_iters: int = 1,
    eps: float = 1e-12,
    name: str | None = None,
) -> Variable:
    """Divide a weight by its largest singular value, as `nn.SpectralNorm` does."""
    layer = SpectralNorm(as_variable(weight).shape, dim, power_iters, eps, weight.dtype)
    return as_variable(layer(weight))


deform_conv2d = refused("deform_conv2d", "sample with nn.functional.grid_sample, and multiply")
nce = refused("nce", "draw the negative classes with randint, and gather their weights")
sparse_embedding = refused(
    "sparse_embedding", "its table lives on parameter servers; use embedding(is_sparse=True)"
)
