"""A building block of convolutional networks."""

from __future__ import annotations

from collections.abc import Callable

from staticflow import nn


class ConvNormActivation(nn.Sequential):
    """A convolution, then a norm and an activation unless they are None.

    By default the padding keeps the size, and there is a bias only if there is no norm.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        padding: int | None = None,
        groups: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = nn.BatchNorm2D,
        activation_layer: Callable[[], nn.Layer] | None = nn.ReLU,
        dilation: int = 1,
        bias: bool | None = None,
    ) -> None:
        padding = (kernel_size - 1) // 2 * dilation if padding is None else padding
        bias = norm_layer is None if bias is None else bias
        geometry = kernel_size, stride, padding, dilation, groups
        super().__init__(
            nn.Conv2D(in_channels, out_channels, *geometry, bias_attr=bias),
            *([norm_layer(out_channels)] if norm_layer else []),
            *([activation_layer()] if activation_layer else []),
        )
