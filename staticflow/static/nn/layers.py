"""Layers as single calls, which make their parameters to fit the input."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from numpy.typing import DTypeLike

from staticflow._engine.graph import normalize_axis
from staticflow._engine.program import Variable, builder, names
from staticflow._engine.program.variable import type_of
from staticflow.nn import functional as F
from staticflow.nn.functional import normalization
from staticflow.nn.functional.windows import is_channels_last
from staticflow.nn.initializer import Constant
from staticflow.nn.parameters import (
    AttrLike,
    ParamAttr,
    make_bias,
    make_parameter,
    make_scale,
    make_statistic,
)
from staticflow.tensor import add, add_n
from staticflow.tensor.arguments import as_choice, as_float, as_int, as_variable
from staticflow.tensor.building import emit
from staticflow.tensor.elementwise import activate

__all__ = [
    "batch_norm",
    "data_norm",
    "embedding",
    "fc",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "prelu",
]

_DATA_NORM_STATE = [  # The slot, the end of the name, the key in param_attr and the first value.
    ("scale_w", "scale_w", "scale_w", 1.0),
    ("bias", "bias", "bias", 0.0),
    ("BatchSize", "batch_size", "batch_size", 1e4),
    ("BatchSum", "batch_sum", "batch_sum", 0.0),
    ("BatchSquareSum", "batch_square_sum", "batch_square", 1e4),
]


def features(x: Variable, start: int, stop: int | None = None) -> int:
    """Count the elements on some axes, which a parameter has to match."""
    sizes = x.shape[start:stop]
    if -1 in sizes or not sizes:
        raise ValueError(
            f"'{x.name}' is {type_of(x)}, but a weight needs a fixed size at axis {start}"
        )
    return math.prod(sizes)


def _channels(x: Variable, data_format: str) -> int:
    axis = as_variable(x).ndim - 1 if is_channels_last(data_format) else 1
    return features(as_variable(x), axis, axis + 1)


@builder
def fc(
    x: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: AttrLike | list[AttrLike] = None,
    bias_attr: AttrLike = None,
    activation: str | None = None,
    name: str | None = None,
) -> Variable:
    """Map all axes after the first `num_flatten_dims` to `size` features.

    Several inputs get a weight each, and their products are added.
    """
    name = name or names.generate("fc")
    inputs = [as_variable(each) for each in (x if isinstance(x, list | tuple) else [x])]
    attrs = weight_attr if isinstance(weight_attr, list) else [weight_attr] * len(inputs)
    if len(attrs) != len(inputs):
        raise ValueError(f"{len(inputs)} inputs need as many weight_attr, not {len(attrs)}")
    products = []
    for each, attr in zip(inputs, attrs, strict=True):
        kept = normalize_axis(as_int("num_flatten_dims", num_flatten_dims), each.ndim)
        weight = make_parameter(name, [features(each, kept), size], each.dtype, attr)
        cuts = {"x_num_col_dims": kept, "y_num_col_dims": 1}
        products.append(emit("mul", {"X": each, "Y": weight}, cuts, name))
    result = products[0] if len(products) == 1 else add_n(products, name)
    bias = make_bias(name, size, result.dtype, bias_attr)
    return activate(result if bias is None else add(result, bias, name), activation, name)


@builder
def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrLike = None,
    dtype: DTypeLike = "float32",
) -> Variable:
    """Look up ids in a new table of shape `size`."""
    name = names.generate("embedding")
    table = make_parameter(name, size, dtype, param_attr)
    return F.embedding(input, table, padding_idx, is_sparse, name)


@builder
def prelu(
    x: Variable,
    mode: str,
    param_attr: AttrLike = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Multiply negative elements by new slopes: one for "all", each "channel" or each "element"."""
    name, shape = name or names.generate("prelu"), [1]
    layout = "NHWC" if is_channels_last(data_format) else "NCHW"
    if as_choice("mode", mode, ("all", "channel", "element")) == "channel":
        shape = [_channels(x, layout) if letter == "C" else 1 for letter in layout]
    elif mode == "element":
        shape += [features(x, axis, axis + 1) for axis in range(1, as_variable(x).ndim)]
    slopes = make_parameter(name, shape, as_variable(x).dtype, param_attr, Constant(0.25))
    return emit("prelu", {"X": x, "Alpha": slopes}, {"mode": mode, "data_format": layout}, name)


@builder
def batch_norm(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Variable:
    """Standardise each channel, with a new scale, bias and running statistics."""
    name = name or names.generate("batch_norm")
    vector = name, _channels(input, data_layout), input.dtype
    scale, bias = make_scale(*vector, param_attr), make_bias(*vector, bias_attr)
    mean = make_statistic(*vector, moving_mean_name, start=0)
    variance = make_statistic(*vector, moving_variance_name, start=1)
    settings = not is_test, momentum, epsilon, data_layout, use_global_stats or None, name
    return activate(F.batch_norm(input, mean, variance, scale, bias, *settings), act, name)


@builder
def layer_norm(
    input: Variable,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-05,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Standardise over the axes from `begin_norm_axis` on, with a new scale and bias."""
    name = name or names.generate("layer_norm")
    first = normalize_axis(as_int("begin_norm_axis", begin_norm_axis), as_variable(input).ndim)
    vector = name, features(input, first), input.dtype
    weight = make_scale(*vector, param_attr if scale else False)
    bias = make_bias(*vector, bias_attr if shift else False)
    result = F.layer_norm(input, input.shape[first:], weight, bias, epsilon, name)
    return activate(result, act, name)


@builder
def group_norm(
    input: Variable,
    groups: int,
    epsilon: float = 1e-05,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Standardise each group of channels. As in Paddle, a scale or a bias needs its attr."""
    name = name or names.generate("group_norm")
    vector = name, _channels(input, data_layout), input.dtype
    scale, bias = make_scale(*vector, param_attr or False), make_bias(*vector, bias_attr or False)
    result = normalization.group_norm(input, groups, scale, bias, epsilon, data_layout, name)
    return activate(result, act, name)


@builder
def instance_norm(
    input: Variable,
    epsilon: float = 1e-05,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
) -> Variable:
    """Standardise each channel of each sample. As in Paddle, scale and bias need both attrs."""
    name, scale, bias = name or names.generate("instance_norm"), None, None
    if param_attr and bias_attr:
        vector = name, _channels(input, "NCHW"), input.dtype
        scale, bias = make_scale(*vector, param_attr), make_bias(*vector, bias_attr)
    return F.instance_norm(input, weight=scale, bias=bias, eps=epsilon, name=name)


@builder
def data_norm(
    input: Variable,
    act: str | None = None,
    epsilon: float = 1e-05,
    param_attr: Mapping[str, float] | None = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    slot_dim: int = -1,
    sync_stats: bool = False,
    summary_decay_rate: float = 0.9999999,
    enable_scale_and_shift: bool = False,
) -> Variable:
    """Standardise a matrix's columns by parameters that hold a count, a sum and a sum of squares.

    `param_attr` may map "batch_size", "batch_sum", "batch_square", "scale_w" and "bias" to their
    first values.
    """
    given = param_attr if isinstance(param_attr, Mapping) else {}
    shape = [_channels(input, data_layout)]
    inputs = {"X": input}
    for slot, suffix, key, start in _DATA_NORM_STATE[0 if enable_scale_and_shift else 2 :]:
        attr = ParamAttr(f"{name or 'dn'}.{suffix}", Constant(given.get(key, start)))
        inputs[slot] = make_parameter("data_norm", shape, input.dtype, attr)
    attrs = {
        "epsilon": as_float("epsilon", epsilon, low=0),
        "slot_dim": as_int("slot_dim", slot_dim),
        "enable_scale_and_shift": bool(enable_scale_and_shift),
    }
    return activate(emit("data_norm", inputs, attrs, name), act, name)
