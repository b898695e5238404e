"""MobileNet V2."""

from __future__ import annotations

import functools
from typing import Any

from staticflow import nn
from staticflow.vision.blocks import ConvNormActivation
from staticflow.vision.models._common import rounded_width, with_weights

_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
"""The width, the number of blocks and the first stride of each."""
_unit = functools.partial(ConvNormActivation, activation_layer=nn.ReLU6)


class InvertedResidual(nn.Layer):
    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: float) -> None:
        super().__init__()
        wide = round(inp * expand_ratio)
        self.use_res_connect = (inp, stride) == (oup, 1)
        self.conv = nn.Sequential(
            *([] if expand_ratio == 1 else [_unit(inp, wide, 1)]),
            _unit(wide, wide, 3, stride, groups=wide),
            nn.Conv2D(wide, oup, 1, bias_attr=False),
            nn.BatchNorm2D(oup),
        )

    def forward(self, x: Any) -> Any:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Layer):
    """Seventeen inverted residual blocks, whose widths are multiplied by `scale`."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self.last_channel = rounded_width(1280 * max(scale, 1))
        channels = rounded_width(32 * scale)
        layers: list[nn.Layer] = [_unit(3, channels, stride=2)]
        for stage, (width, count, first_stride) in enumerate(_STAGES):
            for stride in (first_stride, *[1] * (count - 1)):
                inputs, channels = channels, rounded_width(width * scale)
                layers.append(InvertedResidual(inputs, channels, stride, 6 if stage else 1))
        self.features = nn.Sequential(*layers, _unit(channels, self.last_channel, 1))
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            dense = nn.Linear(self.last_channel, num_classes)
            self.classifier = nn.Sequential(nn.Dropout(0.2), dense)

    def forward(self, x: Any) -> Any:
        x = self.pool2d_avg(self.features(x)) if self.with_pool else self.features(x)
        return self.classifier(x.flatten(1)) if self.num_classes > 0 else x


def mobilenet_v2(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> MobileNetV2:
    """Return a `MobileNetV2`."""
    return with_weights(MobileNetV2(scale, **kwargs), pretrained, f"mobilenet_v2_x{float(scale)}")
