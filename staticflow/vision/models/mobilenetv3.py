"""MobileNet V3."""

from __future__ import annotations

import functools
from typing import Any, ClassVar, NamedTuple

from staticflow import nn
from staticflow.vision.blocks import ConvNormActivation
from staticflow.vision.models._common import rounded_width, with_weights

_norm = functools.partial(nn.BatchNorm2D, epsilon=0.001, momentum=0.99)
_unit = functools.partial(ConvNormActivation, norm_layer=_norm, activation_layer=nn.Hardswish)


class _Form(NamedTuple):
    kernel: int
    expanded: int
    outputs: int
    stride: int = 1
    is_gated: bool = True


class SqueezeExcitation(nn.Layer):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.avgpool = nn.AdaptiveAvgPool2D(1)
        self.fc1, self.fc2 = nn.Conv2D(channels, squeezed, 1), nn.Conv2D(squeezed, channels, 1)
        self.activation, self.scale_activation = nn.ReLU(), nn.Hardsigmoid()

    def forward(self, x: Any) -> Any:
        return x * self.scale_activation(self.fc2(self.activation(self.fc1(self.avgpool(x)))))


class InvertedResidual(nn.Layer):
    def __init__(self, inputs: int, form: _Form, activation: type[nn.Layer]) -> None:
        super().__init__()
        kernel, wide, outputs, stride, is_gated = form
        self.use_res_connect = (inputs, stride) == (outputs, 1)
        unit = functools.partial(_unit, activation_layer=activation)
        if inputs != wide:
            self.expand_conv = unit(inputs, wide, 1)
        self.bottleneck_conv = unit(wide, wide, kernel, stride, groups=wide)
        if is_gated:
            self.mid_se = SqueezeExcitation(wide, rounded_width(wide // 4))
        self.linear_conv = _unit(wide, outputs, 1, activation_layer=None)

    def forward(self, x: Any) -> Any:
        y = x
        for layer in self.children():
            y = layer(y)
        return x + y if self.use_res_connect else y


class _MobileNetV3(nn.Layer):
    _RELU_BLOCKS: ClassVar[tuple[_Form, ...]]
    _HARDSWISH_BLOCKS: ClassVar[tuple[_Form, ...]]
    _HIDDEN: ClassVar[int]

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.scale, self.num_classes, self.with_pool = scale, num_classes, with_pool
        channels, blocks = rounded_width(16 * scale), []
        self.conv = _unit(3, channels, stride=2)
        for place, form in enumerate(self._RELU_BLOCKS + self._HARDSWISH_BLOCKS):
            wide, outputs = (rounded_width(x * scale) for x in (form.expanded, form.outputs))
            activation = nn.ReLU if place < len(self._RELU_BLOCKS) else nn.Hardswish
            scaled = form._replace(expanded=wide, outputs=outputs)
            blocks.append(InvertedResidual(channels, scaled, activation))
            channels = outputs
        self.blocks, self.lastconv = nn.Sequential(*blocks), _unit(channels, 6 * channels, 1)
        self.last_channel = rounded_width(self._HIDDEN * scale)
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            hidden = nn.Linear(6 * channels, self.last_channel), nn.Hardswish(), nn.Dropout(0.2)
            self.classifier = nn.Sequential(*hidden, nn.Linear(self.last_channel, num_classes))

    def forward(self, x: Any) -> Any:
        x = self.lastconv(self.blocks(self.conv(x)))
        x = self.avgpool(x) if self.with_pool else x
        return self.classifier(x.flatten(1)) if self.num_classes > 0 else x


class MobileNetV3Small(_MobileNetV3):
    """Eleven inverted residual blocks, most of them gated, with widths multiplied by `scale`."""

    _RELU_BLOCKS = (_Form(3, 16, 16, 2), _Form(3, 72, 24, 2, False), _Form(3, 88, 24, 1, False))
    _HARDSWISH_BLOCKS = (
        _Form(5, 96, 40, 2),
        *[_Form(5, 240, 40)] * 2,
        _Form(5, 120, 48),
        _Form(5, 144, 48),
        _Form(5, 288, 96, 2),
        *[_Form(5, 576, 96)] * 2,
    )
    _HIDDEN = 1024


class MobileNetV3Large(_MobileNetV3):
    """Fifteen inverted residual blocks, half of them gated, with widths multiplied by `scale`."""

    _RELU_BLOCKS = (
        _Form(3, 16, 16, 1, False),
        _Form(3, 64, 24, 2, False),
        _Form(3, 72, 24, 1, False),
        _Form(5, 72, 40, 2),
        *[_Form(5, 120, 40)] * 2,
    )
    _HARDSWISH_BLOCKS = (
        _Form(3, 240, 80, 2, False),
        _Form(3, 200, 80, 1, False),
        *[_Form(3, 184, 80, 1, False)] * 2,
        _Form(3, 480, 112),
        _Form(3, 672, 112),
        _Form(5, 672, 160, 2),
        *[_Form(5, 960, 160)] * 2,
    )
    _HIDDEN = 1280


def mobilenet_v3_small(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> nn.Layer:
    """Return a `MobileNetV3Small`."""
    name = f"mobilenet_v3_small_x{float(scale)}"
    return with_weights(MobileNetV3Small(scale, **kwargs), pretrained, name)


def mobilenet_v3_large(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> nn.Layer:
    """Return a `MobileNetV3Large`."""
    name = f"mobilenet_v3_large_x{float(scale)}"
    return with_weights(MobileNetV3Large(scale, **kwargs), pretrained, name)
