"""A layer for each kind of pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from staticflow._engine.program import Variable
from staticflow.nn import functional as F
from staticflow.nn.functional.pooling import OutputSize
from staticflow.nn.functional.windows import Padding
from staticflow.nn.layers.bound import Bound, OfInput, OfX
from staticflow.tensor.arguments import Ints

__all__ = [
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool2D",
    "AdaptiveAvgPool3D",
    "AdaptiveMaxPool1D",
    "AdaptiveMaxPool2D",
    "AdaptiveMaxPool3D",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "MaxUnPool1D",
    "MaxUnPool2D",
    "MaxUnPool3D",
]


class MaxPool1D(OfInput):
    """`functional.max_pool1d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.max_pool1d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            name=name,
        )


class MaxPool2D(OfX):
    """`functional.max_pool2d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.max_pool2d,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format,
            name=name,
        )


class MaxPool3D(OfX):
    """`functional.max_pool3d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.max_pool3d,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format,
            name=name,
        )


class AvgPool1D(OfX):
    """`functional.avg_pool1d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.avg_pool1d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            exclusive=exclusive,
            ceil_mode=ceil_mode,
            name=name,
        )


class AvgPool2D(OfX):
    """`functional.avg_pool2d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.avg_pool2d,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor=divisor_override,
            data_format=data_format,
            name=name,
        )


class AvgPool3D(OfX):
    """`functional.avg_pool3d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.avg_pool3d,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor=divisor_override,
            data_format=data_format,
            name=name,
        )


class AdaptiveAvgPool1D(OfInput):
    """`functional.adaptive_avg_pool1d` as a layer."""

    def __init__(self, output_size: OutputSize, name: str | None = None) -> None:
        super().__init__(F.adaptive_avg_pool1d, output_size=output_size, name=name)


class AdaptiveAvgPool2D(OfX):
    """`functional.adaptive_avg_pool2d` as a layer."""

    def __init__(
        self, output_size: OutputSize, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(
            F.adaptive_avg_pool2d, _output_size=output_size, _data_format=data_format, _name=name
        )


class AdaptiveAvgPool3D(OfX):
    """`functional.adaptive_avg_pool3d` as a layer."""

    def __init__(
        self, output_size: OutputSize, data_format: str = "NCDHW", name: str | None = None
    ) -> None:
        super().__init__(
            F.adaptive_avg_pool3d, _output_size=output_size, _data_format=data_format, _name=name
        )


class AdaptiveMaxPool1D(OfInput):
    """`functional.adaptive_max_pool1d` as a layer."""

    def __init__(
        self, output_size: OutputSize, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(
            F.adaptive_max_pool1d, output_size=output_size, return_mask=return_mask, name=name
        )


class AdaptiveMaxPool2D(OfX):
    """`functional.adaptive_max_pool2d` as a layer."""

    def __init__(
        self, output_size: OutputSize, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(
            F.adaptive_max_pool2d, _output_size=output_size, _return_mask=return_mask, _name=name
        )


class AdaptiveMaxPool3D(OfX):
    """`functional.adaptive_max_pool3d` as a layer."""

    def __init__(
        self, output_size: OutputSize, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(
            F.adaptive_max_pool3d, _output_size=output_size, _return_mask=return_mask, _name=name
        )


class _UnPool(Bound):
    def forward(self, x: Variable, indices: Variable) -> Any:
        return self._call(x, indices)


class MaxUnPool1D(_UnPool):
    """`functional.max_unpool1d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        data_format: str = "NCL",
        output_size: Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.max_unpool1d,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            data_format=data_format,
            output_size=output_size,
            name=name,
        )


class MaxUnPool2D(_UnPool):
    """`functional.max_unpool2d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        data_format: str = "NCHW",
        output_size: Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.max_unpool2d,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            data_format=data_format,
            output_size=output_size,
            name=name,
        )


class MaxUnPool3D(_UnPool):
    """`functional.max_unpool3d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        data_format: str = "NCDHW",
        output_size: Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.max_unpool3d,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            data_format=data_format,
            output_size=output_size,
            name=name,
        )
