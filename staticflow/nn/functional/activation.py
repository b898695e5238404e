"""Activation functions."""

from __future__ import annotations

from numpy.typing import DTypeLike

from staticflow._engine.ops.activation import SELU_ALPHA, SELU_SCALE
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.nn.functional.windows import is_channels_last
from staticflow.tensor import cast, multiply, split, tanh
from staticflow.tensor.arguments import as_float, as_int, as_variable
from staticflow.tensor.building import emit

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "maxout",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "rrelu",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softshrink",
    "softsign",
    "swish",
    "tanh",
    "tanhshrink",
    "thresholded_relu",
]


@builder
def relu(x: Variable, name: str | None = None) -> Variable:
    """Return `max(x, 0)`."""
    return emit("relu", {"X": x}, name=name)


@builder
def sigmoid(x: Variable, name: str | None = None) -> Variable:
    """Return `1 / (1 + exp(-x))`."""
    return emit("sigmoid", {"X": x}, name=name)


@builder
def gelu(x: Variable, approximate: bool = False, name: str | None = None) -> Variable:
    """Return x times the normal distribution function of x, or the tanh form that is near it."""
    return emit("gelu", {"X": x}, {"approximate": bool(approximate)}, name)


@builder
def softmax(
    x: Variable, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    """Return `exp(x)`, scaled to add up to 1 along `axis`."""
    x = x if dtype is None else cast(x, dtype)
    return emit("softmax", {"X": x}, {"axis": as_int("axis", axis)}, name)


@builder
def log_softmax(
    x: Variable, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    """Return the logarithm of the softmax along `axis`, without overflow."""
    x = x if dtype is None else cast(x, dtype)
    return emit("log_softmax", {"X": x}, {"axis": as_int("axis", axis)}, name)


@builder
def relu6(x: Variable, name: str | None = None) -> Variable:
    """Clip to [0, 6]."""
    return emit("relu6", {"X": x}, name=name)


@builder
def leaky_relu(x: Variable, negative_slope: float = 0.01, name: str | None = None) -> Variable:
    """Multiply negative elements by `negative_slope`."""
    return emit("leaky_relu", {"X": x}, {"alpha": as_float("negative_slope", negative_slope)}, name)


@builder
def elu(x: Variable, alpha: float = 1.0, name: str | None = None) -> Variable:
    """Return x where it is positive, and else `alpha * (exp(x) - 1)`."""
    return emit("elu", {"X": x}, {"alpha": as_float("alpha", alpha)}, name)


@builder
def celu(x: Variable, alpha: float = 1.0, name: str | None = None) -> Variable:
    """Return x where it is positive, and else `alpha * (exp(x / alpha) - 1)`."""
    if as_float("alpha", alpha) == 0:
        raise ZeroDivisionError("celu divides by alpha, which must not be 0")
    return emit("celu", {"X": x}, {"alpha": as_float("alpha", alpha)}, name)


@builder
def selu(
    x: Variable, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA, name: str | None = None
) -> Variable:
    """Return `scale * elu(x, alpha)`."""
    attrs = {"scale": as_float("scale", scale, low=1), "alpha": as_float("alpha", alpha, low=0)}
    return emit("selu", {"X": x}, attrs, name)


@builder
def silu(x: Variable, name: str | None = None) -> Variable:
    """Return `x * sigmoid(x)`."""
    return emit("silu", {"X": x}, name=name)


@builder
def swish(x: Variable, name: str | None = None) -> Variable:
    """Return `x * sigmoid(x)`."""
    return emit("swish", {"X": x}, name=name)


@builder
def mish(x: Variable, name: str | None = None) -> Variable:
    """Return `x * tanh(softplus(x))`."""
    return emit("mish", {"X": x}, {"threshold": 20.0}, name)


@builder
def log_sigmoid(x: Variable, name: str | None = None) -> Variable:
    """Return `log(sigmoid(x))`, which stays finite."""
    return emit("logsigmoid", {"X": x}, name=name)


@builder
def softplus(
    x: Variable, beta: float = 1, threshold: float = 20, name: str | None = None
) -> Variable:
    """Return `log(1 + exp(beta * x)) / beta`, or x where `beta * x` exceeds `threshold`."""
    return emit(
        "softplus",
        {"X": x},
        {"beta": as_float("beta", beta), "threshold": as_float("threshold", threshold)},
        name,
    )


@builder
def softsign(x: Variable, name: str | None = None) -> Variable:
    """Return `x / (1 + |x|)`."""
    return emit("softsign", {"X": x}, name=name)


@builder
def softshrink(x: Variable, threshold: float = 0.5, name: str | None = None) -> Variable:
    """Move each element towards 0 by up to `threshold`."""
    return emit("softshrink", {"X": x}, {"lambda": as_float("threshold", threshold, low=0)}, name)


@builder
def hardshrink(x: Variable, threshold: float = 0.5, name: str | None = None) -> Variable:
    """Zero the elements that are within `threshold` of 0."""
    return emit("hard_shrink", {"X": x}, {"threshold": as_float("threshold", threshold)}, name)


@builder
def tanhshrink(x: Variable, name: str | None = None) -> Variable:
    """Return `x - tanh(x)`."""
    return emit("tanh_shrink", {"X": x}, name=name)


@builder
def hardtanh(x: Variable, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Variable:
    """Clip to [min, max]."""
    return emit(
        "brelu", {"X": x}, {"t_min": as_float("min", min), "t_max": as_float("max", max)}, name
    )


@builder
def hardsigmoid(
    x: Variable, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Variable:
    """Clip `slope * x + offset` to [0, 1]."""
    return emit(
        "hard_sigmoid",
        {"X": x},
        {"slope": as_float("slope", slope), "offset": as_float("offset", offset)},
        name,
    )


@builder
def hardswish(x: Variable, name: str | None = None) -> Variable:
    """Return `x * relu6(x + 3) / 6`."""
    return emit("hard_swish", {"X": x}, name=name)


@builder
def thresholded_relu(x: Variable, threshold: float = 1.0, name: str | None = None) -> Variable:
    """Zero the elements that do not exceed `threshold`."""
    return emit("thresholded_relu", {"X": x}, {"threshold": as_float("threshold", threshold)}, name)


@builder
def prelu(
    x: Variable, weight: Variable, data_format: str = "NCHW", name: str | None = None
) -> Variable:
    """Multiply negative elements by `weight`, which holds one slope, or one for each channel."""
    if as_variable(weight).ndim > 1:
        raise ValueError(f"the weight must be a vector, but is {type_of(weight)}")
    mode = "all" if type_of(weight).size == 1 else "channel"
    attrs = {"mode": mode, "data_format": "NHWC" if is_channels_last(data_format) else "NCHW"}
    return emit("prelu", {"X": x, "Alpha": weight}, attrs, name)


@builder
def rrelu(
    x: Variable,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = True,
    name: str | None = None,
) -> Variable:
    """Multiply negative elements by slopes drawn from [lower, upper], or else by their mean."""
    lower = as_float("lower", lower, 0, 1)
    attrs = {"lower": lower, "upper": as_float("upper", upper, lower, 1), "is_test": not training}
    return emit("rrelu", {"X": x}, attrs, name)


@builder
def maxout(x: Variable, groups: int, axis: int = 1, name: str | None = None) -> Variable:
    """Return the maximum of each run of `groups` channels."""
    attrs = {"groups": as_int("groups", groups, at_least=1), "axis": as_int("axis", axis)}
    return emit("maxout", {"X": x}, attrs, name)


@builder
def glu(x: Variable, axis: int = -1, name: str | None = None) -> Variable:
    """Multiply the first half along `axis` by the sigmoid of the second."""
    values, gates = split(x, 2, axis)
    return multiply(values, sigmoid(gates), name)


@builder
def gumbel_softmax(
    x: Variable,
    temperature: float = 1.0,
    hard: bool = False,
    axis: int = -1,
    name: str | None = None,
) -> Variable:
    """Draw a differentiable sample from the classes whose logits are x; one-hot if `hard`."""
    if as_float("temperature", temperature) <= 0:
        raise ValueError(f"temperature must be positive, not {temperature}")
    attrs = {"temperature": float(temperature), "hard": bool(hard), "axis": as_int("axis", axis)}
    return emit("gumbel_softmax", {"X": x}, attrs, name)
