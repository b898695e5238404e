"""Layers as single calls, which make their parameters to fit the input."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy.typing import DTypeLike

from staticflow.graph import normalize_axis
from staticflow.nn import functional as F
from staticflow.nn.functional.normalization import is_channels_last
from staticflow.nn.functional.windows import Padding, image_axes
from staticflow.nn.parameters import (
    AttrLike,
    make_bias,
    make_filter,
    make_parameter,
    make_scale,
    make_statistic,
)
from staticflow.program import Variable, builder, names
from staticflow.tensor import add, add_n
from staticflow.tensor.arguments import Ints, as_int, as_variable, reject_unsupported
from staticflow.tensor.building import emit
from staticflow.tensor.elementwise import activate

__all__ = ["batch_norm", "conv2d", "embedding", "fc", "layer_norm"]


def _features(x: Variable, start: int, stop: int | None = None) -> int:
    """Count the elements on some axes, which a parameter has to match."""
    sizes = x.shape[start:stop]
    if -1 in sizes or not sizes:
        raise ValueError(
            f"'{x.name}' is {x._type}, but a weight needs a fixed size at axis {start}"
        )
    return math.prod(sizes)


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
        weight = make_parameter(name, [_features(each, kept), size], each.dtype, attr)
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
    reject_unsupported(is_distributed=is_distributed)
    name = names.generate("embedding")
    table = make_parameter(name, size, dtype, param_attr)
    return F.embedding(input, table, padding_idx, is_sparse, name)


@builder
def conv2d(
    input: Variable,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Cross-correlate with new filters."""
    axis = image_axes(input, data_format)[0]
    channels, groups = _features(input, axis, axis + 1), 1 if groups is None else groups
    is_depthwise = groups == channels != 1 and not use_cudnn  # Only the default name differs.
    name = name or names.generate("depthwise_conv2d" if is_depthwise else "conv2d")
    w = make_filter(name, (channels, num_filters), filter_size, groups, input.dtype, param_attr)
    bias = make_bias(name, num_filters, input.dtype, bias_attr)
    result = F.conv2d(input, w, bias, stride, padding, dilation, groups, data_format, name)
    return activate(result, act, name)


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
    axis = as_variable(input).ndim - 1 if is_channels_last(data_layout) else 1
    vector = name, _features(as_variable(input), axis, axis + 1), input.dtype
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
    vector = name, _features(input, first), input.dtype
    weight = make_scale(*vector, param_attr if scale else False)
    bias = make_bias(*vector, bias_attr if shift else False)
    result = F.layer_norm(input, input.shape[first:], weight, bias, epsilon, name)
    return activate(result, act, name)
