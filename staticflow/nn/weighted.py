"""Layers that own parameters."""

from __future__ import annotations

import math

from staticflow.nn import functional as F
from staticflow.nn.functional.common import padding_row
from staticflow.nn.functional.windows import Padding
from staticflow.nn.layer import Layer
from staticflow.nn.parameters import (
    AttrLike,
    make_bias,
    make_filter,
    make_parameter,
    make_scale,
    make_statistic,
)
from staticflow.program import Variable, builder
from staticflow.tensor.arguments import Ints, as_choice, as_ints, as_variable, reject_unsupported


class Linear(Layer):
    """Computes `x @ weight + bias`, with a weight of shape [in_features, out_features]."""

    @builder
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = [in_features, out_features]
        self.weight = make_parameter(self._full_name, shape, self._dtype, weight_attr)
        self.bias = make_bias(self._full_name, out_features, self._dtype, bias_attr)
        self.name = name

    def forward(self, input: Variable) -> Variable:
        return F.linear(input, self.weight, self.bias, self.name)


class Embedding(Layer):
    """Looks up a learnt vector for each id."""

    @builder
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        sparse: bool = False,
        weight_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = [num_embeddings, embedding_dim]
        self.weight = make_parameter(self._full_name, shape, self._dtype, weight_attr)
        padding_row(padding_idx, num_embeddings)
        self._settings = padding_idx, sparse, name

    def forward(self, x: Variable) -> Variable:
        return F.embedding(x, self.weight, *self._settings)


class Conv2D(Layer):
    """Cross-correlates images with learnt filters."""

    @builder
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        reject_unsupported(padding_mode=padding_mode != "zeros")
        owner, channels = self._full_name, (in_channels, out_channels)
        self.weight = make_filter(owner, channels, kernel_size, groups, self._dtype, weight_attr)
        self.bias = make_bias(owner, out_channels, self._dtype, bias_attr)
        self._settings = stride, padding, dilation, groups, data_format

    def forward(self, x: Variable) -> Variable:
        return F.conv2d(x, self.weight, self.bias, *self._settings)


class LayerNorm(Layer):
    """Standardises each sample over its last axes, then scales and shifts it."""

    @builder
    def __init__(
        self,
        normalized_shape: Ints,
        epsilon: float = 1e-05,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._shape = as_ints("normalized_shape", normalized_shape, at_least=1)
        self.weight = make_scale(self._full_name, math.prod(self._shape), self._dtype, weight_attr)
        self.bias = make_bias(self._full_name, math.prod(self._shape), self._dtype, bias_attr)
        self._epsilon = epsilon

    def forward(self, input: Variable) -> Variable:
        return F.layer_norm(input, self._shape, self.weight, self.bias, self._epsilon)


class _BatchNorm(Layer):
    _formats: tuple[str, ...]

    @builder
    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        vector = self._full_name, num_features, self._dtype
        self.weight = make_scale(*vector, weight_attr)
        self.bias = make_bias(*vector, bias_attr)
        self._mean = make_statistic(*vector, name and f"{name}_mean", start=0)
        self._variance = make_statistic(*vector, name and f"{name}_variance", start=1)
        data_format = as_choice("data_format", data_format, self._formats)
        self._settings = momentum, epsilon, data_format, use_global_stats

    @builder
    def forward(self, input: Variable) -> Variable:
        if as_variable(input).ndim not in map(len, self._formats):
            formats = " or ".join(self._formats)
            raise ValueError(f"{type(self).__name__} takes {formats}, not {input._type}")
        state = self._mean, self._variance, self.weight, self.bias
        return F.batch_norm(input, *state, self.training, *self._settings)


class BatchNorm1D(_BatchNorm):
    """Batch normalization of vectors or sequences."""

    _formats = ("NC", "NCL", "NLC")

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        settings = momentum, epsilon, weight_attr, bias_attr, data_format, use_global_stats, name
        super().__init__(num_features, *settings)


class BatchNorm2D(_BatchNorm):
    """Batch normalization of images."""

    _formats = ("NCHW", "NHWC")
