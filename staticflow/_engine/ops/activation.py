"""Activation functions. At a kink, each takes the slope that Paddle takes."""

from __future__ import annotations

import math

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.graph.primitives.indexing import positions
from staticflow._engine.graph.primitives.logistic import softplus
from staticflow._engine.ops.dtypes import require_float
from staticflow._engine.ops.registry import Fed, op
from staticflow._engine.ops.windows import along, is_channels_last

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

op("relu")(g.relu)
op("sigmoid")(g.sigmoid)
op("logsigmoid")(lambda x: -softplus(-x))
op("softsign")(lambda x: x / (1 + g.absolute(require_float(x))))
op("tanh_shrink")(lambda x: x - g.tanh(x))


@op("silu")
@op("swish")
def silu(x: Value) -> Value:
    return x * g.sigmoid(x)


@op("brelu")
def hardtanh(x: Value, *, t_min: Fed = 0, t_max: Fed = 24) -> Value:
    return g.minimum(g.maximum(require_float(x), t_min), t_max)


@op("relu6")
def relu6(x: Value) -> Value:
    return hardtanh(x, t_min=0, t_max=6)


@op("hard_sigmoid")
def hardsigmoid(x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return hardtanh(x * slope + offset, t_min=0, t_max=1)


@op("hard_swish")
def hardswish(x: Value) -> Value:
    return x * relu6(x + 3) / 6


@op("leaky_relu")
def leaky_relu(x: Value, *, alpha: Fed = 0.02) -> Value:
    return g.where(require_float(x) < 0, x * alpha, x)


@op("prelu", "X Alpha")
def prelu(x: Value, alpha: Value, *, mode: str, data_format: str = "NCHW") -> Value:
    """One slope serves "all" of x, each "channel", or each "element" of a sample."""
    if mode == "channel":
        if x.ndim < 2:
            raise ValueError("a slope for each channel needs a batch axis and a channel axis")
        axis = x.ndim - 1 if is_channels_last(data_format) else 1
        if not g.sizes_agree(alpha.type.size, x.shape[axis]):
            raise ValueError(f"{x.shape[axis]} channels need one slope, or as many")
        alpha = along(g.reshape(alpha, [alpha.type.size]), axis, x.ndim)
    else:
        alpha = g.reshape(alpha, () if mode == "all" else x.shape[1:])
    return g.where(require_float(x) > 0, x, x * alpha)


@op("rrelu", draws=lambda attrs: not attrs.get("is_test"))
def rrelu(x: Value, *, key: Value, lower: float, upper: float, is_test: bool = False) -> Value:
    if is_test:
        return leaky_relu(x, alpha=(lower + upper) / 2)
    slopes = g.uniform(key, x.shape, require_float(x).dtype) * (upper - lower) + lower
    return g.where(x < 0, x * slopes, x)


def _exponential_unit(x: Value, alpha: Fed, width: float = 1) -> Value:
    # The branch that is not taken must stay finite, or its zero gradient would become NaN.
    return g.where(x > 0, x, g.expm1(g.where(x > 0, 0, x) / width) * alpha)


@op("elu")
def elu(x: Value, *, alpha: Fed = 1) -> Value:
    return _exponential_unit(x, alpha)


@op("celu")
def celu(x: Value, *, alpha: float = 1) -> Value:
    return _exponential_unit(x, alpha, width=alpha)


@op("selu")
def selu(x: Value, *, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA) -> Value:
    return _exponential_unit(x, alpha) * scale


@op("softplus")
def scaled_softplus(x: Value, *, beta: Fed = 1, threshold: Fed = 20) -> Value:
    return g.where(x * beta > threshold, x, softplus(x * beta) / beta)


@op("mish")
def mish(x: Value) -> Value:
    return x * g.tanh(softplus(x))


@op("thresholded_relu")
def thresholded_relu(x: Value, *, threshold: Fed = 1) -> Value:
    return g.where(require_float(x) <= threshold, 0, x)


@op("hard_shrink")
def hardshrink(x: Value, *, threshold: Fed = 0.5) -> Value:
    return g.where(g.absolute(require_float(x)) <= threshold, 0, x)


@op("softshrink")
def softshrink(x: Value, *, lambda_: float = 0.5) -> Value:
    return g.where(g.absolute(require_float(x)) <= lambda_, 0, x - g.sign(x) * lambda_)


@op("maxout")
def maxout(x: Value, *, groups: int, axis: int = 1) -> Value:
    axis = g.normalize_axis(axis, require_float(x).ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if size % groups > 0:
        raise ValueError(f"{size} channels do not divide into runs of {groups}")
    runs = g.reshape(x, (*before, size // groups, groups, *after))
    return g.reshape(g.first_max(runs, axis + 1), (*before, size // groups, *after))


@op("gelu")
def gelu(x: Value, *, approximate: bool = False) -> Value:
    if not approximate:
        return g.gelu(x)
    # This is (1 + tanh(u)) / 2, without its cancellation far below 0.
    return x * g.sigmoid(x * (1 + x * x * 0.044715) * math.sqrt(8 / math.pi))


@op("softmax")
def softmax(x: Value, *, axis: int = -1, is_stable: bool = True) -> Value:
    if is_stable:
        return g.softmax(x, axis)
    powers = g.exp(x)
    return powers / g.reduce_sum(powers, axis, keepdim=True)


@op("log_softmax")
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    return g.log_softmax(x, axis)


@op("gumbel_softmax", draws=lambda attrs: True)
def gumbel_softmax(x: Value, *, key: Value, temperature: Fed, hard: bool, axis: int) -> Value:
    """A `hard` result is one-hot, and has the gradient of the soft one."""
    axis = g.normalize_axis(axis, require_float(x).ndim)
    noise = -g.log(-g.log(g.maximum(g.uniform(key, x.shape, x.dtype), 2.0**-25)))
    soft = g.softmax((x + noise) / temperature, axis)
    if not hard:
        return soft
    chosen = g.equal(g.argmax(soft, axis, keepdim=True), positions(x, (axis,)))
    return g.cast(chosen, x.dtype) + (soft - g.stop_gradient(soft))


@op("alpha_dropout", draws=lambda attrs: not attrs["is_test"])
def alpha_dropout(x: Value, *, key: Value, dropout_prob: float, is_test: bool) -> Value:
    """Drop to SELU's lowest value, and restore a mean of 0 and a variance of 1."""
    p, lowest = dropout_prob, -SELU_SCALE * SELU_ALPHA
    if is_test or p == 1:
        return require_float(x) * int(is_test)
    kept = g.uniform(key, require_float(x).shape, g.FLOAT32) >= p
    return (g.where(kept, x, lowest) - lowest * p) / math.sqrt((1 - p) * (1 + p * lowest**2))
