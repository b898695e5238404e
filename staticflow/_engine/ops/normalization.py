"""Normalization by the statistics of a layer, a group, a channel or a batch."""

from __future__ import annotations

import math

import staticflow._engine.graph as g
from staticflow._engine.graph import Shape, Value
from staticflow._engine.ops.registry import Fed, op
from staticflow._engine.ops.windows import is_channels_last


def _spread(vector: Value, shape: Shape, x: Value) -> Value:
    """Shape a scale, bias or statistic to broadcast against x. A 16-bit x takes float32 ones."""
    if vector.dtype == g.wide(x.dtype):
        vector = g.cast(vector, x.dtype)
    if not g.sizes_agree(vector.type.size, math.prod(shape)):
        raise ValueError(f"{math.prod(shape)} features need as many values, not {vector.type}")
    return g.reshape(vector, shape)


def _channel_axis(x: Value, data_layout: str) -> int:
    if x.ndim < 2:
        raise ValueError("the input needs a batch axis and a channel axis")
    return x.ndim - 1 if is_channels_last(data_layout) else 1


@op("layer_norm", "X Scale? Bias?", "Y", traits=g.Trait.NORM)
def layer_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    first = g.normalize_axis(begin_norm_axis, x.ndim)
    scale, bias = (v and _spread(v, x.shape[first:], x) for v in (scale, bias))
    return g.normalize(x, range(first, x.ndim), epsilon, scale, bias)[0]


@op(
    "batch_norm",
    "X Scale? Bias? Mean Variance",
    "Y MeanOut VarianceOut",
    traits=g.Trait.NORM | g.Trait.BATCH_STATISTICS,
)
def batch_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    *,
    momentum: Fed = 0.9,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Value, Value, Value]:
    channel = _channel_axis(x, data_layout)
    shape = (x.shape[channel],) + (1,) * (x.ndim - 1 - channel)
    scale, bias = (v and _spread(v, shape, x) for v in (scale, bias))
    old_mean, old_variance = _spread(mean, shape, x), _spread(variance, shape, x)

    if use_global_stats or (is_test and not trainable_statistics):
        y = (x - old_mean) * ((1 if scale is None else scale) / g.sqrt(old_variance + epsilon))
        return y if bias is None else y + bias, mean, variance

    def moved(running: Value, batch: Value) -> Value:
        batch = g.cast(g.reshape(g.stop_gradient(batch), running.shape), running.dtype)
        kept = g.cast(momentum, running.dtype) if isinstance(momentum, Value) else momentum
        return running * kept + batch * (1 - kept)

    others = [axis for axis in range(x.ndim) if axis != channel]
    y, batch_mean, batch_variance = g.normalize(x, others, epsilon, scale, bias, others)
    return y, moved(mean, batch_mean), moved(variance, batch_variance)


@op("group_norm", "X Scale? Bias?", "Y", traits=g.Trait.NORM)
def group_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    is_strided: bool = False,
) -> Value:
    """A strided group holds the channels that are equal modulo `groups`."""
    channel = _channel_axis(x, data_layout)
    before, channels, after = x.shape[:channel], x.shape[channel], x.shape[channel + 1 :]
    if channels % groups > 0:
        raise ValueError(f"{channels} channels do not divide into {groups} groups")
    split = (channels // groups, groups) if is_strided else (groups, channels // groups)
    scale, bias = (v and _spread(v, split + (1,) * len(after), x) for v in (scale, bias))
    within = [axis for axis in range(1, x.ndim + 1) if axis != channel + is_strided]
    pixels = [axis for axis in within if axis not in (channel, channel + 1)]
    y = g.normalize(g.reshape(x, before + split + after), within, epsilon, scale, bias, pixels)[0]
    return g.reshape(y, x.shape)


@op("instance_norm", "X Scale? Bias?", "Y", traits=g.Trait.NORM)
def instance_norm(
    x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5
) -> Value:
    shape = (x.shape[_channel_axis(x, "NCHW")],) + (1,) * (x.ndim - 2)
    scale, bias = (v and _spread(v, shape, x) for v in (scale, bias))
    if images := _ungrouped(x):
        split, space = (x.shape[1], images.shape[1] // x.shape[1]), images.shape[2:]
        groups, ones = g.reshape(images, (x.shape[0], *split, *space)), (1,) * len(space)
        # With a value for each channel, the loops take whole vectors.
        by_group = (v and g.reshape(v, (split[0], 1, *ones)) for v in (scale, bias))
        scale, bias = (v and g.contiguous(g.broadcast_to(v, split + ones)) for v in by_group)
        within = range(2, groups.ndim)
        y, _, _ = g.normalize(groups, within, epsilon, scale, bias, within[1:])
        return g.reshape(y, x.shape)
    return g.normalize(x, range(2, x.ndim), epsilon, scale, bias, range(2, x.ndim))[0]


def _ungrouped(x: Value) -> Value | None:
    """Exporters write a group norm as this op on flattened groups, which would cost two copies."""
    if not (isinstance(x.primitive, g.Reshape) and x.ndim == 3 and x.type.size > 0):
        return None
    (images,) = x.operands
    fits = images.ndim > 2 and images.shape[0] == x.shape[0] and images.shape[1] % x.shape[1] == 0
    return images if fits else None


@op("data_norm", "X BatchSize BatchSum BatchSquareSum scale_w? bias?", "Y")
def data_norm(
    x: Value,
    size: Value,
    total: Value,
    squares: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-5,
    slot_dim: int = -1,
) -> Value:
    """Standardise by summaries of past batches. As in Paddle, their gradients are this batch's.

    With `slot_dim`, a run of so many features whose first is 0 gives zeros and is not counted.
    """
    if x.ndim != 2 or (slot_dim > 0 and x.shape[1] % slot_dim > 0):
        raise ValueError("the input must be a matrix, with a whole number of slots in each row")
    count, mean = g.stop_gradient(size), g.stop_gradient(total / size)
    y = (x - mean) * g.sqrt(count / g.stop_gradient(squares))
    y = y if scale is None or bias is None else y * scale + bias
    shown = g.full(x.shape, True, g.BOOL)
    if slot_dim > 0:
        slots = x.shape[0], x.shape[1] // slot_dim
        first = g.reshape(g.slice_axes(x, {1: g.Span(0, slots[1], slot_dim)}), (*slots, 1))
        shown = g.reshape(g.broadcast_to(g.absolute(first) >= 1e-7, (*slots, slot_dim)), x.shape)
    seen, sums, spread = (
        g.stop_gradient(g.reduce_sum(g.where(shown, term, 0), 0))
        for term in (g.full_like(x, 1), x, (x - mean) * (x - mean))
    )
    share = g.maximum(seen, 1) if slot_dim > 0 else 1
    summaries = seen / share, sums / share, spread / share + seen * epsilon
    y = g.where(shown, y, 0)

    def rule(grads: list[Value], results: list[Value], *operands: Value) -> list[Value | None]:
        return [grads[0], *operands[4:], None, None, None]

    return g.custom_gradient([y], [y, size, total, squares, *summaries], rule)[0]
