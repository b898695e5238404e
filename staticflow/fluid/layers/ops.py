"""Functions of each element."""

from __future__ import annotations

import math
from collections.abc import Callable

from numpy.typing import DTypeLike

from staticflow import static
from staticflow import tensor as T
from staticflow._engine.program import Variable
from staticflow.fluid._conventions import layer, named_layer
from staticflow.nn import functional as F
from staticflow.nn.parameters import AttrLike
from staticflow.tensor.arguments import Number, as_variable
from staticflow.tensor.building import emit

__all__ = [
    "abs",
    "acos",
    "asin",
    "atan",
    "brelu",
    "ceil",
    "cos",
    "cosh",
    "cumsum",
    "elu",
    "erf",
    "exp",
    "floor",
    "gelu",
    "hard_shrink",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "log",
    "log_softmax",
    "logsigmoid",
    "maxout",
    "mish",
    "pow",
    "prelu",
    "reciprocal",
    "relu",
    "relu6",
    "round",
    "rsqrt",
    "selu",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "soft_relu",
    "softmax",
    "softplus",
    "softshrink",
    "softsign",
    "sqrt",
    "square",
    "stanh",
    "swish",
    "tan",
    "tanh",
    "tanh_shrink",
    "thresholded_relu",
]


def _unary(op_type: str) -> Callable[..., Variable]:
    def apply(x: Variable, name: str | None = None) -> Variable:
        return emit(op_type, {"X": x}, name=name)

    return named_layer(op_type, f"Apply {op_type} to each element.", apply)


abs, sign, ceil, floor, round = map(_unary, ["abs", "sign", "ceil", "floor", "round"])
sin, cos, tan, asin, acos, atan = map(_unary, ["sin", "cos", "tan", "asin", "acos", "atan"])
exp, log, erf, sinh, cosh, tanh = map(_unary, ["exp", "log", "erf", "sinh", "cosh", "tanh"])
sqrt, rsqrt, square, reciprocal = map(_unary, ["sqrt", "rsqrt", "square", "reciprocal"])
relu, sigmoid, logsigmoid = map(_unary, ["relu", "sigmoid", "logsigmoid"])
softplus, softsign, tanh_shrink = map(_unary, ["softplus", "softsign", "tanh_shrink"])
elu, gelu, stanh = layer(F.elu), layer(F.gelu), layer(T.stanh)


def _with(op_type: str, x: Variable, name: str | None, **attrs: float | None) -> Variable:
    """Append an op. An attribute of None keeps its default."""
    return emit(op_type, {"X": x}, {k: float(v) for k, v in attrs.items() if v is not None}, name)


@layer
def softshrink(x: Variable, alpha: float | None = None) -> Variable:
    """Move each element towards 0 by `alpha`, or by 0.5."""
    return F.softshrink(x, 0.5 if alpha is None else alpha)


@layer
def hard_shrink(x: Variable, threshold: float | None = None) -> Variable:
    """Zero the elements within `threshold`, or 0.5, of 0."""
    return _with("hard_shrink", x, None, threshold=threshold)


@layer
def thresholded_relu(x: Variable, threshold: float | None = None) -> Variable:
    """Zero the elements up to `threshold`, or 1."""
    return _with("thresholded_relu", x, None, threshold=threshold)


@layer
def selu(
    x: Variable, scale: float | None = None, alpha: float | None = None, name: str | None = None
) -> Variable:
    """Apply the self-normalizing ELU."""
    return _with("selu", x, name, scale=scale, alpha=alpha)


@layer
def leaky_relu(x: Variable, alpha: float = 0.02, name: str | None = None) -> Variable:
    """Multiply the negative elements by `alpha`."""
    return F.leaky_relu(x, alpha, name)


@layer
def hard_sigmoid(
    x: Variable, slope: float = 0.2, offset: float = 0.5, name: str | None = None
) -> Variable:
    """Keep `slope * x + offset` within [0, 1]."""
    return F.hardsigmoid(x, slope, offset, name)


@layer
def brelu(
    x: Variable, t_min: float = 0.0, t_max: float = 24.0, name: str | None = None
) -> Variable:
    """Keep each element within [t_min, t_max]."""
    return F.hardtanh(x, t_min, t_max, name)


@layer
def relu6(x: Variable, threshold: float = 6.0, name: str | None = None) -> Variable:
    """Keep each element within [0, threshold]."""
    return F.relu6(x, name) if threshold == 6 else brelu(x, 0, threshold, name)


@layer
def swish(x: Variable, beta: float = 1.0, name: str | None = None) -> Variable:
    """Return `x * sigmoid(beta * x)`."""
    return F.swish(x, name) if beta == 1 else T.multiply(x, sigmoid(x * beta), name)


@layer
def hard_swish(
    x: Variable,
    threshold: float = 6.0,
    scale: float = 6.0,
    offset: float = 3.0,
    name: str | None = None,
) -> Variable:
    """Return `x * relu6(x + offset, threshold) / scale`."""
    if (threshold, scale, offset) == (6, 6, 3):
        return F.hardswish(x, name)
    return T.multiply(x, relu6(x + offset, threshold) / scale, name)


@layer
def mish(x: Variable, threshold: float = 20, name: str | None = None) -> Variable:
    """Return `x * tanh(softplus(x))`. Above `threshold`, softplus is taken to be linear."""
    if threshold == 20:
        return F.mish(x, name)
    return T.multiply(x, tanh(F.softplus(x, 1, threshold if threshold > 0 else math.inf)), name)


@layer
def soft_relu(x: Variable, threshold: float = 40.0, name: str | None = None) -> Variable:
    """Apply softplus to `x`, kept within `threshold` of 0."""
    return softplus(brelu(x, -threshold, threshold), name)


@layer
def prelu(
    x: Variable,
    mode: str,
    param_attr: AttrLike = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Multiply negative elements by new slopes: one for "all", each "channel" or each "element"."""
    return static.nn.prelu(x, mode, param_attr, data_format, name)


@layer
def pow(x: Variable, factor: Number = 1.0, name: str | None = None) -> Variable:
    """Raise each element to a power."""
    return T.pow(x, factor, name)


@layer
def softmax(
    input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1
) -> Variable:
    """Turn scores into probabilities along `axis`."""
    return F.softmax(input, axis, name=name)


@layer
def log_softmax(
    input: Variable,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Variable:
    """Turn scores into log-probabilities along `axis`, or the last."""
    return F.log_softmax(input, -1 if axis is None else axis, dtype, name)


@layer
def maxout(x: Variable, groups: int, name: str | None = None, axis: int = 1) -> Variable:
    """Keep the largest of each `groups` channels."""
    return F.maxout(x, groups, axis, name)


@layer
def cumsum(
    x: Variable, axis: int | None = None, exclusive: bool | None = None, reverse: bool | None = None
) -> Variable:
    """Return the running sums along `axis`, or the last."""
    attrs = {"axis": -1 if axis is None else axis, "exclusive": bool(exclusive)}
    return emit("cumsum", {"X": as_variable(x)}, attrs | {"reverse": bool(reverse)})
