"""Small networks of several layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from staticflow._engine.program import Variable
from staticflow.fluid import layers
from staticflow.fluid._conventions import layer
from staticflow.nn import functional as F
from staticflow.nn.parameters import AttrLike
from staticflow.tensor.arguments import Ints

__all__ = [
    "glu",
    "img_conv_group",
    "scaled_dot_product_attention",
    "sequence_conv_pool",
    "simple_img_conv_pool",
]


@layer
def simple_img_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: Ints,
    pool_size: Ints,
    pool_stride: Ints,
    pool_padding: Ints = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: Ints = 1,
    conv_padding: Ints = 0,
    conv_dilation: Ints = 1,
    conv_groups: int = 1,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Variable:
    """Do `conv2d`, then `pool2d`."""
    geometry = num_filters, filter_size, conv_stride, conv_padding, conv_dilation, conv_groups
    maps = layers.conv2d(input, *geometry, param_attr, bias_attr, use_cudnn, act)
    return layers.pool2d(maps, pool_size, pool_type, pool_stride, pool_padding, global_pooling)


@layer
def img_conv_group(
    input: Variable,
    conv_num_filter: Sequence[int],
    pool_size: Ints,
    conv_padding: Any = 1,
    conv_filter_size: Any = 3,
    conv_act: str | None = None,
    param_attr: Any = None,
    conv_with_batchnorm: Any = False,
    conv_batchnorm_drop_rate: Any = 0.0,
    pool_stride: Ints = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Variable:
    """Do several `conv2d`, then `pool2d`. A setting may be a list, with an entry for each."""
    given = (
        conv_filter_size,
        conv_padding,
        param_attr,
        conv_with_batchnorm,
        conv_batchnorm_drop_rate,
    )
    settings = [x if isinstance(x, list | tuple) else [x] * len(conv_num_filter) for x in given]
    for filters, size, padding, attr, has_norm, drop in zip(
        conv_num_filter, *settings, strict=True
    ):
        options = {
            "param_attr": attr,
            "use_cudnn": use_cudnn,
            "act": None if has_norm else conv_act,
        }
        input = layers.conv2d(input, filters, size, padding=padding, **options)
        if has_norm:
            input = layers.batch_norm(input, conv_act)
            input = layers.dropout(input, drop) if drop else input
    return layers.pool2d(input, pool_size, pool_type, pool_stride)


@layer
def sequence_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: int,
    param_attr: AttrLike = None,
    act: str | None = "sigmoid",
    pool_type: str = "max",
    bias_attr: AttrLike = None,
) -> Variable:
    """Do `sequence_conv`, then `sequence_pool`."""
    steps = layers.sequence_conv(
        input, num_filters, filter_size, bias_attr=bias_attr, param_attr=param_attr, act=act
    )
    return layers.sequence_pool(steps, pool_type)


@layer
def glu(input: Variable, dim: int = -1) -> Variable:
    """Multiply the first half along `dim` by the sigmoid of the second."""
    return F.glu(input, dim)


@layer
def scaled_dot_product_attention(
    queries: Variable,
    keys: Variable,
    values: Variable,
    num_heads: int = 1,
    dropout_rate: float = 0.0,
) -> Variable:
    """Attend over [batch, steps, features]. With several heads, each input gets an `fc` first."""
    parts = [queries, keys, values]
    if num_heads > 1:
        parts = [layers.fc(x, x.shape[-1], num_flatten_dims=2) for x in parts]
    q, k, v = (
        layers.transpose(layers.reshape(x, [0, 0, num_heads, -1]), [0, 2, 1, 3]) for x in parts
    )
    weights = layers.softmax(layers.matmul(q * k.shape[-1] ** -0.5, k, transpose_y=True))
    weights = layers.dropout(weights, dropout_rate) if dropout_rate else weights
    return layers.reshape(layers.transpose(layers.matmul(weights, v), [0, 2, 1, 3]), [0, 0, -1])
