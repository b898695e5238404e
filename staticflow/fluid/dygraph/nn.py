"""The layers of `paddle.nn` with fluid's arguments, which include an activation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import DTypeLike

from staticflow import nn
from staticflow._engine.program import Variable
from staticflow.fluid import layers
from staticflow.fluid._conventions import marked
from staticflow.nn import BatchNorm
from staticflow.nn.parameters import AttrLike
from staticflow.tensor import get_default_dtype, set_default_dtype
from staticflow.tensor.arguments import Ints, reject_unsupported
from staticflow.tensor.elementwise import activate

__all__ = [
    "BatchNorm",
    "Conv2D",
    "Conv2DTranspose",
    "Dropout",
    "Embedding",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "Pool2D",
]


class _Activated(nn.Layer):
    @contextmanager
    def _made_with(self, act: str | None, dtype: DTypeLike) -> Iterator[None]:
        outer = get_default_dtype()
        set_default_dtype(dtype)
        try:
            yield
        finally:
            set_default_dtype(outer)
        self._act = act

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return marked(activate(super().forward(*inputs, **kwargs), self._act))


class Linear(_Activated, nn.Linear):
    """`input @ weight + bias`."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        with self._made_with(act, dtype):
            nn.Linear.__init__(self, input_dim, output_dim, param_attr, bias_attr)


class Conv2D(_Activated, nn.Conv2D):
    """A convolution of images."""

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int | None = None,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        sizes = num_channels, num_filters, filter_size, stride, padding, dilation, groups or 1
        with self._made_with(act, dtype):
            nn.Conv2D.__init__(self, *sizes, weight_attr=param_attr, bias_attr=bias_attr)


class Conv2DTranspose(_Activated, nn.Conv2DTranspose):
    """The transpose of a convolution of images."""

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Ints,
        output_size: None = None,
        padding: Ints = 0,
        stride: Ints = 1,
        dilation: Ints = 1,
        groups: int | None = None,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        reject_unsupported(output_size=output_size)
        sizes = num_channels, num_filters, filter_size, stride, padding
        attrs: dict[str, Any] = {"weight_attr": param_attr, "bias_attr": bias_attr}
        with self._made_with(act, dtype):
            nn.Conv2DTranspose.__init__(
                self, *sizes, dilation=dilation, groups=groups or 1, **attrs
            )


class Embedding(_Activated, nn.Embedding):
    """A table of `size[0]` rows, in which ids of any shape are looked up."""

    def __init__(
        self,
        size: Sequence[int],
        is_sparse: bool = False,
        is_distributed: bool = False,
        padding_idx: int | None = None,
        param_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        reject_unsupported(is_distributed=is_distributed)
        with self._made_with(None, dtype):
            nn.Embedding.__init__(self, size[0], size[1], padding_idx, is_sparse, param_attr)


class LayerNorm(_Activated, nn.LayerNorm):
    """Standardises over the last axes."""

    def __init__(
        self,
        normalized_shape: Ints,
        scale: bool = True,
        shift: bool = True,
        epsilon: float = 1e-05,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        attrs = param_attr if scale else False, bias_attr if shift else False
        with self._made_with(act, dtype):
            nn.LayerNorm.__init__(self, normalized_shape, epsilon, *attrs)


class GroupNorm(_Activated, nn.GroupNorm):
    """Standardises each group of channels. As in fluid, it has only the parameters given attrs."""

    def __init__(
        self,
        channels: int,
        groups: int,
        epsilon: float = 1e-05,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        act: str | None = None,
        data_layout: str = "NCHW",
        dtype: DTypeLike = "float32",
    ) -> None:
        attrs = param_attr or False, bias_attr or False
        with self._made_with(act, dtype):
            nn.GroupNorm.__init__(self, groups, channels, epsilon, *attrs, data_layout)
        for name, attr in zip(("weight", "bias"), attrs, strict=True):
            if not attr:
                self.add_parameter(name, None)


class Pool2D(nn.Layer):
    """`layers.pool2d` as a layer."""

    def __init__(
        self,
        pool_size: Ints = -1,
        pool_type: str = "max",
        pool_stride: Ints = 1,
        pool_padding: Ints = 0,
        global_pooling: bool = False,
        use_cudnn: bool = True,
        ceil_mode: bool = False,
        exclusive: bool = True,
    ) -> None:
        super().__init__()
        self._window = pool_size, pool_type, pool_stride, pool_padding, global_pooling
        self._ceil_mode, self._exclusive = ceil_mode, exclusive

    def forward(self, input: Variable) -> Any:
        return layers.pool2d(
            input, *self._window, ceil_mode=self._ceil_mode, exclusive=self._exclusive
        )


class Dropout(nn.Layer):
    """`layers.dropout` as a layer."""

    def __init__(
        self,
        p: float = 0.5,
        seed: int | None = None,
        dropout_implementation: str = "downgrade_in_infer",
        is_test: bool = False,
    ) -> None:
        super().__init__()
        self._dropout_prob, self._seed, self._is_test = p, seed, is_test
        self._dropout_implementation = dropout_implementation

    def forward(self, input: Variable) -> Any:
        is_test, kind = self._is_test or not self.training, self._dropout_implementation
        return layers.dropout(input, self._dropout_prob, is_test, self._seed, None, kind)
