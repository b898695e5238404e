"""Normalization layers."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence

from numpy.typing import DTypeLike

from staticflow import tensor as T
from staticflow._engine.ops.dtypes import get_default_dtype
from staticflow._engine.program import Variable, builder, name_scope
from staticflow._engine.program.marks import SHARED_STATISTICS
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.variable import type_of
from staticflow._launcher import get_world_size
from staticflow.nn import functional as F
from staticflow.nn.functional.normalization import group_norm, spectral_norm
from staticflow.nn.functional.windows import FORMATS, Space, is_channels_last
from staticflow.nn.initializer import Constant, Normal
from staticflow.nn.layer import Layer
from staticflow.nn.layers.bound import OfInput
from staticflow.nn.parameters import (
    AttrLike,
    make_bias,
    make_or_fix,
    make_parameter,
    make_scale,
    make_statistic,
)
from staticflow.tensor.arguments import Ints, as_choice, as_int, as_ints, as_variable
from staticflow.tensor.elementwise import activate

__all__ = [
    "BatchNorm",
    "BatchNorm1D",
    "BatchNorm2D",
    "BatchNorm3D",
    "GroupNorm",
    "InstanceNorm1D",
    "InstanceNorm2D",
    "InstanceNorm3D",
    "LayerNorm",
    "LocalResponseNorm",
    "SpectralNorm",
    "SyncBatchNorm",
]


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
        super().__init__(dtype=get_default_dtype())
        self._normalized_shape = as_ints("normalized_shape", normalized_shape, at_least=1)
        size = math.prod(self._normalized_shape)
        self.weight = make_scale(self._full_name, size, self._dtype, weight_attr)
        self.bias = make_bias(self._full_name, size, self._dtype, bias_attr)
        self._epsilon, self._weight_attr, self._bias_attr = epsilon, weight_attr, bias_attr

    def forward(self, input: Variable) -> Variable:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)


SHARED_MOMENTS: weakref.WeakKeyDictionary[Layer, Callable[[Variable, list[int]], list[Variable]]]
SHARED_MOMENTS = weakref.WeakKeyDictionary()
"""For each SyncBatchNorm in a DataParallel, what gives the mean and variance over all ranks."""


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
        super().__init__(dtype=get_default_dtype())
        vector = self._full_name, num_features, self._dtype
        self.weight = make_scale(*vector, weight_attr)
        self.bias = make_bias(*vector, bias_attr)
        self._mean = make_statistic(*vector, name and f"{name}_mean", start=0)
        self._variance = make_statistic(*vector, name and f"{name}_variance", start=1)
        self._data_format = as_choice("data_format", data_format, self._formats)
        self._momentum, self._epsilon, self._use_global_stats = momentum, epsilon, use_global_stats
        self._num_features, self._name = num_features, name
        self._weight_attr, self._bias_attr = weight_attr, bias_attr

    @builder
    def forward(self, input: Variable) -> Variable:
        if as_variable(input).ndim not in map(len, self._formats):
            formats = " or ".join(self._formats)
            raise ValueError(f"{type(self).__name__} takes {formats}, not {type_of(input)}")
        state = self._mean, self._variance, self.weight, self.bias
        settings = self._momentum, self._epsilon, self._data_format, self._use_global_stats
        return F.batch_norm(input, *state, self.training, *settings)


class BatchNorm1D(_BatchNorm):
    """Batch normalization of vectors or sequences."""

    _formats = ("NC", *FORMATS[1])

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

    _formats = FORMATS[2]


class BatchNorm3D(_BatchNorm):
    """Batch normalization of volumes."""

    _formats = FORMATS[3]

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCDHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        settings = momentum, epsilon, weight_attr, bias_attr, data_format, use_global_stats, name
        super().__init__(num_features, *settings)


class SyncBatchNorm(_BatchNorm):
    """Batch normalization over all ranks of a `DataParallel`. A Program's replicas are refused."""

    _formats = ("NC", *(each for pair in FORMATS.values() for each in pair))

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        settings = momentum, epsilon, weight_attr, bias_attr, data_format, None, name
        super().__init__(num_features, *settings)

    def forward(self, x: Variable) -> Variable:
        if self.training and self in SHARED_MOMENTS:
            return self._across_ranks(x)
        if self.training and MODE.is_surely_dynamic and get_world_size() > 1:
            raise ValueError("to share statistics, a model must be wrapped in DataParallel")
        with name_scope(SHARED_STATISTICS):
            return super().forward(x)

    @builder
    def _across_ranks(self, x: Variable) -> Variable:
        channels = as_variable(x).ndim - 1 if is_channels_last(self._data_format) else 1
        if x.ndim < 2 or x.shape[channels] != self._num_features:
            raise ValueError(f"expected {self._num_features} channels, not {type_of(x)}")
        wide = x if x.dtype == "float64" else T.cast(x, "float32")
        mean, variance = SHARED_MOMENTS[self](wide, [i for i in range(x.ndim) if i != channels])
        for running, batch in (self._mean, mean), (self._variance, variance):
            newest = T.cast(T.flatten(batch), running.dtype).detach()
            T.assign(running * self._momentum + newest * (1 - self._momentum), running)
        y = (wide - mean) * T.rsqrt(variance + self._epsilon)
        if self.weight is not None:
            y = y * T.cast(T.reshape(self.weight, mean.shape), y.dtype)
        if self.bias is not None:
            y = y + T.cast(T.reshape(self.bias, mean.shape), y.dtype)
        return T.cast(y, x.dtype)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """Turn each BatchNorm1D, 2D and 3D in `layer` into this class, in place, and return it."""
        for part in layer.sublayers(include_self=True):
            if isinstance(part, _BatchNorm):
                part.__class__ = cls
        return layer


class BatchNorm(Layer):
    """Batch normalization of any rank, with the arguments of `static.nn.batch_norm`."""

    @builder
    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        super().__init__(dtype=dtype)
        vector = self._full_name, num_channels, self._dtype
        self.weight = make_scale(*vector, param_attr)
        self.bias = make_bias(*vector, bias_attr)
        self._mean = make_statistic(*vector, moving_mean_name, start=0)
        self._variance = make_statistic(*vector, moving_variance_name, start=1)
        self._act, self._is_test, self._data_layout = act, is_test, data_layout
        self._momentum, self._epsilon = momentum, epsilon
        self._use_global_stats, self._trainable_statistics = use_global_stats, trainable_statistics
        self._param_attr, self._bias_attr = param_attr, bias_attr

    @builder
    def forward(self, input: Variable) -> Variable:
        is_global = (
            True if self._use_global_stats else False if self._trainable_statistics else None
        )
        # Paddle reads is_test in static mode and `training` in dynamic. Until then, both count.
        says_test = self._is_test and (MODE.is_static or MODE.journal is not None)
        trains = not says_test and (MODE.is_static or self.training)
        settings = trains, self._momentum, self._epsilon, self._data_layout, is_global
        arguments = self._mean, self._variance, self.weight, self.bias, *settings, self._full_name
        result = F.batch_norm(input, *arguments)
        return activate(result, self._act, self._full_name)


class GroupNorm(Layer):
    """Standardises each group of channels in each sample, then scales and shifts each channel."""

    @builder
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-05,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        vector = self._full_name, [num_channels], self._dtype
        self.weight = make_or_fix(*vector, weight_attr, Constant(1))
        self.bias = make_or_fix(*vector, bias_attr, Constant(0), is_bias=True)
        self._num_groups, self._num_channels = num_groups, num_channels
        self._epsilon, self._data_format = epsilon, data_format
        self._weight_attr, self._bias_attr = weight_attr, bias_attr

    @builder
    def forward(self, input: Variable) -> Variable:
        settings = self._epsilon, self._data_format, self._full_name
        return group_norm(input, self._num_groups, self.weight, self.bias, *settings)


class _InstanceNorm(Layer):
    @builder
    def __init__(
        self,
        rank: int,
        num_features: int,
        epsilon: float,
        momentum: float,
        weight_attr: AttrLike,
        bias_attr: AttrLike,
        data_format: str,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self.scale = make_scale(self._full_name, num_features, self._dtype, weight_attr)
        self.bias = make_bias(self._full_name, num_features, self._dtype, bias_attr)
        self._rank, self._data_format = rank, Space(rank, data_format).data_format
        self._num_features, self._epsilon, self._momentum = num_features, epsilon, momentum
        self._weight_attr, self._bias_attr = weight_attr, bias_attr

    @builder
    def forward(self, input: Variable) -> Variable:
        is_vector = self._rank == 1 and as_variable(input).ndim == 2
        return F.instance_norm(
            input if is_vector else Space(self._rank, self._data_format).checked(input),
            weight=self.scale,
            bias=self.bias,
            eps=self._epsilon,
            data_format=self._data_format,
        )


class InstanceNorm1D(_InstanceNorm):
    """Normalizes each channel of each sample over its 1 spatial axis."""

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-05,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(1, num_features, epsilon, momentum, weight_attr, bias_attr, data_format)


class InstanceNorm2D(_InstanceNorm):
    """Normalizes each channel of each sample over its 2 spatial axes."""

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-05,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(2, num_features, epsilon, momentum, weight_attr, bias_attr, data_format)


class InstanceNorm3D(_InstanceNorm):
    """Normalizes each channel of each sample over its 3 spatial axes."""

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-05,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(3, num_features, epsilon, momentum, weight_attr, bias_attr, data_format)


class SpectralNorm(Layer):
    """Divides a weight by its largest singular value, as power iteration estimates it."""

    @builder
    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._weight_shape = shape = as_ints("weight_shape", weight_shape, at_least=1)
        self._dim, self._power_iters, self._eps = dim, power_iters, eps
        rows = shape[as_int("dim", dim, at_least=0)]
        self.weight_u, self.weight_v = (
            make_parameter(self._full_name, [size], dtype, None, Normal())
            for size in (rows, math.prod(shape) // rows)
        )
        self.weight_u.stop_gradient = self.weight_v.stop_gradient = True

    @builder
    def forward(self, x: Variable) -> Variable:
        settings = self._dim, self._power_iters, self._eps
        return spectral_norm(x, self.weight_u, self.weight_v, *settings)


class LocalResponseNorm(OfInput):
    """`functional.local_response_norm` as a layer."""

    def __init__(
        self,
        size: int,
        alpha: float = 0.0001,
        beta: float = 0.75,
        k: float = 1.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.local_response_norm,
            size=size,
            alpha=alpha,
            beta=beta,
            k=k,
            data_format=data_format,
            name=name,
        )
