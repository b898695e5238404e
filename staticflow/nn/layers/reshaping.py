"""Layers that flatten, pad, resize and rearrange."""

from __future__ import annotations

import functools

from staticflow import tensor
from staticflow.nn import functional as F
from staticflow.nn.functional.resampling import Scale
from staticflow.nn.layers.bound import OfInput, OfX
from staticflow.tensor.arguments import Ints, Sizes

__all__ = [
    "ChannelShuffle",
    "Flatten",
    "Fold",
    "Pad1D",
    "Pad2D",
    "Pad3D",
    "PixelShuffle",
    "PixelUnshuffle",
    "Unflatten",
    "Unfold",
    "Upsample",
    "UpsamplingBilinear2D",
    "UpsamplingNearest2D",
    "ZeroPad2D",
]


class Flatten(OfInput):
    """`paddle.flatten` as a layer."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__(tensor.flatten, start_axis=start_axis, stop_axis=stop_axis)


class Unflatten(OfInput):
    """Splits one axis into those of `shape`."""

    def __init__(self, axis: int, shape: Sizes, name: str | None = None) -> None:
        super().__init__(tensor.unflatten, axis=axis, shape=shape, name=name)


def _widths(padding: Sizes, rank: int) -> Sizes:
    return [padding] * (2 * rank) if isinstance(padding, int) else padding


class Pad1D(OfX):
    """`functional.pad` as a layer, for 1 spatial axis."""

    def __init__(
        self,
        padding: Sizes,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.pad,
            _pad=_widths(padding, 1),
            _mode=mode,
            _value=value,
            _data_format=data_format,
            _name=name,
        )


class Pad2D(OfX):
    """`functional.pad` as a layer, for 2 spatial axes."""

    def __init__(
        self,
        padding: Sizes,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.pad,
            _pad=_widths(padding, 2),
            _mode=mode,
            _value=value,
            _data_format=data_format,
            _name=name,
        )


class Pad3D(OfX):
    """`functional.pad` as a layer, for 3 spatial axes."""

    def __init__(
        self,
        padding: Sizes,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.pad,
            _pad=_widths(padding, 3),
            _mode=mode,
            _value=value,
            _data_format=data_format,
            _name=name,
        )


class ZeroPad2D(OfX):
    """Pads an image with zeros."""

    def __init__(self, padding: Sizes, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(
            F.pad,
            _pad=_widths(padding, 2),
            _mode="constant",
            _value=0.0,
            _data_format=data_format,
            _name=name,
        )


class Upsample(OfX):
    """`functional.interpolate` as a layer."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Scale | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.interpolate,
            size=size,
            scale_factor=scale_factor,
            mode=mode.lower(),
            align_corners=align_corners,
            align_mode=align_mode,
            data_format=data_format,
            name=name,
        )


class UpsamplingNearest2D(OfX):
    """Nearest-neighbour `functional.interpolate` as a layer."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Scale | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.interpolate, size=size, scale_factor=scale_factor, data_format=data_format, name=name
        )


class UpsamplingBilinear2D(OfX):
    """Bilinear `functional.interpolate` as a layer."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Scale | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            functools.partial(F.interpolate, mode="bilinear", align_corners=True),
            size=size,
            scale_factor=scale_factor,
            data_format=data_format,
            name=name,
        )


class PixelShuffle(OfX):
    """`functional.pixel_shuffle` as a layer."""

    def __init__(
        self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(
            F.pixel_shuffle, _upscale_factor=upscale_factor, _data_format=data_format, _name=name
        )


class PixelUnshuffle(OfX):
    """`functional.pixel_unshuffle` as a layer."""

    def __init__(
        self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(
            F.pixel_unshuffle,
            _downscale_factor=downscale_factor,
            _data_format=data_format,
            _name=name,
        )


class ChannelShuffle(OfX):
    """`functional.channel_shuffle` as a layer."""

    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(F.channel_shuffle, _groups=groups, _data_format=data_format, _name=name)


class Unfold(OfInput):
    """`functional.unfold` as a layer."""

    def __init__(
        self,
        kernel_sizes: Ints,
        dilations: Ints = 1,
        paddings: Ints = 0,
        strides: Ints = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.unfold,
            kernel_sizes=kernel_sizes,
            strides=strides,
            paddings=paddings,
            dilations=dilations,
            name=name,
        )


class Fold(OfInput):
    """`functional.fold` as a layer."""

    def __init__(
        self,
        output_sizes: Ints,
        kernel_sizes: Ints,
        dilations: Ints = 1,
        paddings: Ints = 0,
        strides: Ints = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.fold,
            output_sizes=output_sizes,
            kernel_sizes=kernel_sizes,
            strides=strides,
            paddings=paddings,
            dilations=dilations,
            name=name,
        )
