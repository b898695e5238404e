"""Convolutions and their transposes."""

from __future__ import annotations

from staticflow._engine.ops.dtypes import get_default_dtype
from staticflow._engine.program import Variable, builder
from staticflow.nn import functional as F
from staticflow.nn.functional.convolution import convolve, output_attrs
from staticflow.nn.functional.windows import Padding, Space, per_axis
from staticflow.nn.layer import Layer
from staticflow.nn.parameters import (
    AttrLike,
    make_bias,
    make_filter,
)
from staticflow.tensor.arguments import Ints, Sizes, as_choice

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _Conv(Layer):
    def _add_parameters(
        self,
        space: Space,
        channels: tuple[int, int],
        kernel_size: Ints,
        groups: int,
        attrs: tuple[AttrLike, AttrLike],
        transposed: bool = False,
    ) -> None:
        taps = per_axis("kernel_size", kernel_size, space.rank)
        owner, dtype = self._full_name, self._dtype
        self.weight = make_filter(owner, channels, taps, groups, dtype, attrs[0], transposed)
        self.bias = make_bias(owner, channels[1], dtype, attrs[1])
        self._space = space


class _Forward(_Conv):
    @builder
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
        padding_mode: str,
        weight_attr: AttrLike,
        bias_attr: AttrLike,
        data_format: str,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        space, channels = Space(rank, data_format), (in_channels, out_channels)
        self._add_parameters(space, channels, kernel_size, groups, (weight_attr, bias_attr))
        self._padding_mode = as_choice("padding_mode", padding_mode, _PADDING_MODES)
        if padding_mode != "zeros":
            if isinstance(padding, str):
                raise TypeError(f"padding_mode {padding_mode!r} needs widths, not {padding!r}")
            self._frame = [width for pair in reversed(space.pairs(padding)) for width in pair]
            padding = 0
        self._settings = stride, padding, dilation, groups

    @builder
    def forward(self, x: Variable) -> Variable:
        if self._padding_mode != "zeros":
            x = F.pad(x, self._frame, self._padding_mode, data_format=self._space.data_format)
        return convolve(self._space, x, self.weight, self.bias, *self._settings)


class _Transposed(_Conv):
    @builder
    def __init__(
        self,
        rank: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        padding: Padding,
        output_padding: Ints,
        dilation: Ints,
        groups: int,
        weight_attr: AttrLike,
        bias_attr: AttrLike,
        data_format: str,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        space, channels = Space(rank, data_format), (in_channels, out_channels)
        self._add_parameters(space, channels, kernel_size, groups, (weight_attr, bias_attr), True)
        self.output_padding = output_padding
        self._settings = stride, padding, dilation, groups

    @builder
    def forward(self, x: Variable, output_size: Sizes | None = None) -> Variable:
        extra = self.output_padding if output_size is None else 0
        attrs = output_attrs(self._space, extra, output_size)
        return convolve(self._space, x, self.weight, self.bias, *self._settings, None, attrs)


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
        super().__init__(1, *sizes, padding_mode, weight_attr, bias_attr, data_format)


class Conv2D(_Forward):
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
        super().__init__(2, *sizes, padding_mode, weight_attr, bias_attr, data_format)


class Conv3D(_Forward):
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
        super().__init__(3, *sizes, padding_mode, weight_attr, bias_attr, data_format)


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
        sizes = in_channels, out_channels, kernel_size, stride, padding, output_padding
        super().__init__(1, *sizes, dilation, groups, weight_attr, bias_attr, data_format)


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
        sizes = in_channels, out_channels, kernel_size, stride, padding, output_padding
        super().__init__(2, *sizes, dilation, groups, weight_attr, bias_attr, data_format)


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
        sizes = in_channels, out_channels, kernel_size, stride, padding, output_padding
        super().__init__(3, *sizes, dilation, groups, weight_attr, bias_attr, data_format)
