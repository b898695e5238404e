"""Layer and batch normalization."""

from __future__ import annotations

from staticflow.program import Variable, builder
from staticflow.tensor.arguments import Ints, as_choice, as_float, as_ints, as_variable
from staticflow.tensor.building import emit

_CHANNELS_FIRST = ("NC", "NCL", "NCHW", "NCDHW")
_CHANNELS_LAST = ("NLC", "NHWC", "NDHWC")


def is_channels_last(data_format: str) -> bool:
    return as_choice("data_format", data_format, _CHANNELS_FIRST + _CHANNELS_LAST) in _CHANNELS_LAST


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
