"""Layer and batch normalization."""

from __future__ import annotations

import math

import staticflow.graph as g
from staticflow.graph import Shape, Value
from staticflow.ops.registry import op


def _spread(vector: Value, shape: Shape) -> Value:
    """Give a scale, bias or statistic the shape in which it broadcasts against the input."""
    if not g.sizes_agree(vector.type.size, math.prod(shape)):
        raise ValueError(f"{math.prod(shape)} features need as many values, not {vector.type}")
    return g.reshape(vector, shape)


@op("layer_norm", "X Scale? Bias?", "Y")
def layer_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    first = g.normalize_axis(begin_norm_axis, x.ndim)
    scale, bias = (None if v is None else _spread(v, x.shape[first:]) for v in (scale, bias))
    return g.normalize(x, range(first, x.ndim), epsilon, scale, bias)[0]


@op("batch_norm", "X Scale? Bias? Mean Variance", "Y MeanOut VarianceOut")
def batch_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Value, Value, Value]:
    if x.ndim < 2:
        raise ValueError("the input needs a batch axis and a channel axis")
    channel = x.ndim - 1 if data_layout == "NHWC" else 1
    shape = (x.shape[channel],) + (1,) * (x.ndim - 1 - channel)
    scale, bias = (None if v is None else _spread(v, shape) for v in (scale, bias))
    old_mean, old_variance = _spread(mean, shape), _spread(variance, shape)

    if use_global_stats or (is_test and not trainable_statistics):
        y = (x - old_mean) * ((1 if scale is None else scale) / g.sqrt(old_variance + epsilon))
        return y if bias is None else y + bias, mean, variance

    def moved(running: Value, batch: Value) -> Value:
        batch = g.reshape(g.stop_gradient(batch), running.shape)
        return running * momentum + batch * (1 - momentum)

    others = [axis for axis in range(x.ndim) if axis != channel]
    y, batch_mean, batch_variance = g.normalize(x, others, epsilon, scale, bias)
    return y, moved(mean, batch_mean), moved(variance, batch_variance)
