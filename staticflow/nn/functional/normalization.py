"""Normalization."""

from __future__ import annotations

from staticflow import tensor
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.nn.functional.padding import pad
from staticflow.nn.functional.windows import is_channels_last
from staticflow.tensor.arguments import Ints, as_float, as_int, as_ints, as_variable
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened

__all__ = ["batch_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize"]


@builder
def layer_norm(
    x: Variable,
    normalized_shape: Ints,
    weight: Variable | None = None,
    bias: Variable | None = None,
    epsilon: float = 1e-05,
    name: str | None = None,
) -> Variable:
    """Standardise over the last axes, which have `normalized_shape`, then scale and shift."""
    shape = as_ints("normalized_shape", normalized_shape)
    first = as_variable(x).ndim - len(shape)
    if not shape or first < 0 or list(x.shape[first:]) != shape:
        raise ValueError(f"the shape of '{x.name}', {list(x.shape)}, does not end in {shape}")
    attrs = {"begin_norm_axis": first, "epsilon": as_float("epsilon", epsilon, low=0)}
    return emit("layer_norm", {"X": x, "Scale": weight, "Bias": bias}, attrs, name)


@builder
def batch_norm(
    x: Variable,
    running_mean: Variable,
    running_var: Variable,
    weight: Variable | None = None,
    bias: Variable | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Variable:
    """Standardise each channel, by the batch's statistics in training and else by running ones.

    Training keeps `momentum` of the running statistics, and takes the rest from the batch's mean
    and biased variance. `use_global_stats`, if not None, picks the statistics in either mode.
    """
    attrs = {
        "momentum": as_float("momentum", momentum),
        "epsilon": as_float("epsilon", epsilon, low=0),
        "data_layout": "NHWC" if is_channels_last(data_format) else "NCHW",
        "is_test": not training,
        "use_global_stats": not training if use_global_stats is None else bool(use_global_stats),
        "trainable_statistics": use_global_stats is not None and not use_global_stats,
    }
    inputs = {"X": x, "Scale": weight, "Bias": bias, "Mean": running_mean, "Variance": running_var}
    into = {"MeanOut": running_mean, "VarianceOut": running_var}
    return emit("batch_norm", inputs, attrs, name, into)


def group_norm(
    x: Variable,
    groups: int,
    weight: Variable | None,
    bias: Variable | None,
    epsilon: float,
    data_format: str,
    name: str | None,
) -> Variable:
    """Standardise each group of channels in each sample. Paddle offers it as a layer only."""
    attrs = {
        "groups": as_int("groups", groups, at_least=1),
        "epsilon": as_float("epsilon", epsilon, low=0),
        "data_layout": "NHWC" if is_channels_last(data_format) else "NCHW",
    }
    return emit("group_norm", {"X": x, "Scale": weight, "Bias": bias}, attrs, name)


def spectral_norm(
    weight: Variable, u: Variable, v: Variable, dim: int, power_iters: int, eps: float
) -> Variable:
    """Each call starts from the singular vectors `u` and `v`, and leaves them as they are."""
    others = [axis for axis in range(as_variable(weight).ndim) if axis != dim]
    matrix = tensor.reshape(tensor.transpose(weight, [dim, *others]), [u.shape[0], v.shape[0]])
    fixed = matrix.detach()
    for _ in range(as_int("power_iters", power_iters, at_least=0)):
        v = tensor.matmul(u, fixed)
        v = v / (tensor.norm(v) + eps)
        u = tensor.matmul(fixed, v)
        u = u / (tensor.norm(u) + eps)
    return weight / tensor.sum(u * tensor.matmul(matrix, v))


@builder
def instance_norm(
    x: Variable,
    running_mean: Variable | None = None,
    running_var: Variable | None = None,
    weight: Variable | None = None,
    bias: Variable | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-05,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Standardise each channel of each sample. As in Paddle, there are no running statistics."""
    attrs = {"epsilon": as_float("eps", eps, low=0)}
    last = as_variable(x).ndim - 1
    moves = is_channels_last(data_format) and last > 1
    x = tensor.transpose(x, [0, last, *range(1, last)]) if moves else x
    y = emit("instance_norm", {"X": x, "Scale": weight, "Bias": bias}, attrs, name)
    return tensor.transpose(y, [0, *range(2, last + 1), 1]) if moves else y


@builder
def local_response_norm(
    x: Variable,
    size: int,
    alpha: float = 0.0001,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Divide by `(k + alpha * m) ** beta`, for the mean square m of `size` nearby channels."""
    if as_variable(x).ndim < 3:
        raise ValueError(f"'{x.name}' needs at least three axes, but is {type_of(x)}")
    axis, size = x.ndim - 1 if is_channels_last(data_format) else 1, as_int("size", size, 1)
    widths = [0] * (2 * x.ndim)
    widths[2 * axis : 2 * axis + 2] = size // 2, (size - 1) // 2
    squares = pad(tensor.square(x), widths)
    shifts = [(slice(None),) * axis + (slice(i, i + 1 - size or None),) for i in range(size)]
    total = tensor.add_n([squares[shift] for shift in shifts])
    return tensor.divide(x, tensor.pow(tensor.scale(total, alpha / size, k), beta), name)


@builder
def normalize(
    x: Variable, p: float = 2, axis: int = 1, epsilon: float = 1e-12, name: str | None = None
) -> Variable:
    """Divide by the p-norm along `axis`, or by `epsilon` if that is larger."""
    wide = widened(x)
    norms = tensor.norm(wide, as_float("p", p), as_int("axis", axis), keepdim=True)
    unit = tensor.divide(wide, tensor.clip(norms, as_float("epsilon", epsilon)), name)
    return converted(unit, x.dtype)
