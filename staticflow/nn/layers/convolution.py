"""Convolutions and their transposes."""

from __future__ import annotations

from typing import Any

from staticflow._engine.ops.dtypes import get_default_dtype
from staticflow._engine.program import Variable, builder
from staticflow.nn import functional as F
from staticflow.nn.functional.convolution import convolve, output_attrs
from staticflow.nn.functional.windows import Padding, Space, per_axis
from staticflow.nn.layer import Layer
from staticflow.nn.layers.bound import Unread
from staticflow.nn.parameters import (
    AttrLike,
    make_bias,
    make_filter,
)
from staticflow.tensor.arguments import Ints, Sizes, as_choice

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _Conv(Layer):
    _transposed = False

    def __init__(
        self,
        rank: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        padding: Padding,
        dilation: Ints,
        groups: int,
        weight_attr: AttrLike,
        bias_attr: AttrLike,
        data_format: str,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self._rank, self._data_format = rank, Space(rank, data_format).data_format
        self._in_channels, self._out_channels = channels = in_channels, out_channels
        self._kernel_size = taps = per_axis("kernel_size", kernel_size, rank)
        self._stride = per_axis("stride", stride, rank)
        self._dilation = per_axis("dilation", dilation, rank)
        self._padding, self._groups = padding, groups
        self._padding_mode = "zeros"
        self.output_padding: Ints = 0
        self._param_attr, self._bias_attr = weight_attr, bias_attr
        owner, dtype = self._full_name, self._dtype
        self.weight = make_filter(
            owner, channels, taps, groups, dtype, weight_attr, self._transposed
        )
        self.bias = make_bias(owner, out_channels, dtype, bias_attr)

    @property
    def _space(self) -> Space:
        return Space(self._rank, self._data_format)

    def _convolve(self, x: Variable, padding: Padding, attrs: dict[str, Any] | None) -> Variable:
        settings = self._stride, padding, self._dilation, self._groups
        return convolve(self._space, x, self.weight, self.bias, *settings, None, attrs)


class _Forward(_Conv):
    @builder
    def __init__(self, *arguments: Any, padding_mode: str) -> None:
        super().__init__(*arguments)
        self._padding_mode = as_choice("padding_mode", padding_mode, _PADDING_MODES)
        if padding_mode != "zeros":
            if isinstance(self._padding, str):
                raise TypeError(
                    f"padding_mode {padding_mode!r} needs widths, not {self._padding!r}"
                )
            pairs = reversed(self._space.pairs(self._padding))
            self._reversed_padding_repeated_twice = [width for pair in pairs for width in pair]

    def _zero_padding(self) -> Padding:
        return self._padding if self._padding_mode == "zeros" else 0

    @builder
    def forward(self, x: Variable) -> Variable:
        if self._padding_mode != "zeros":
            frame = self._reversed_padding_repeated_twice
            x = F.pad(x, frame, self._padding_mode, data_format=self._data_format)
        return self._convolve(x, self._zero_padding(), None)


class _Spatial(_Forward):
    """Beyond one axis, Paddle settles the padding in the constructor."""

    _padding = Unread("_updated_padding and _padding_algorithm")

    @builder
    def __init__(self, *arguments: Any, padding_mode: str) -> None:
        super().__init__(*arguments, padding_mode=padding_mode)
        attrs = self._space.attrs(super()._zero_padding())
        self._updated_padding: Padding = attrs["paddings"]
        self._padding_algorithm: str = attrs["padding_algorithm"]

    def _zero_padding(self) -> Padding:
        is_explicit = self._padding_algorithm == "EXPLICIT"
        return self._updated_padding if is_explicit else self._padding_algorithm


class _Transposed(_Conv):
    _transposed = True

    @builder
    def __init__(self, *arguments: Any, output_padding: Ints) -> None:
        super().__init__(*arguments)
        self.output_padding = output_padding

    @builder
    def forward(self, x: Variable, output_size: Sizes | None = None) -> Variable:
        extra = self.output_padding if output_size is None else 0
        return self._convolve(x, self._padding, output_attrs(self._space, extra, output_size))


class Conv1D(_Forward):
    """Cross-correlates sequences with learnt filters."""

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
        data_format: str = "NCL",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(1, *sizes, weight_attr, bias_attr, data_format, padding_mode=padding_mode)


class Conv2D(_Spatial):
    """Cross-correlates images with learnt filters."""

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
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(2, *sizes, weight_attr, bias_attr, data_format, padding_mode=padding_mode)


class Conv3D(_Spatial):
    """Cross-correlates volumes with learnt filters."""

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
        data_format: str = "NCDHW",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(3, *sizes, weight_attr, bias_attr, data_format, padding_mode=padding_mode)


class Conv1DTranspose(_Transposed):
    """Spreads each element of sequences over learnt filters."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(
            1, *sizes, weight_attr, bias_attr, data_format, output_padding=output_padding
        )


class Conv2DTranspose(_Transposed):
    """Spreads each element of images over learnt filters."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(
            2, *sizes, weight_attr, bias_attr, data_format, output_padding=output_padding
        )


class Conv3DTranspose(_Transposed):
    """Spreads each element of volumes over learnt filters."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCDHW",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(
            3, *sizes, weight_attr, bias_attr, data_format, output_padding=output_padding
        )


def out_channels_of(layer: _Conv) -> int:
    first, second, *_ = layer.weight.shape
    return int(second * layer._groups if layer._transposed else first)
