"""VGG."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from staticflow import nn
from staticflow.vision.models._common import with_weights

_WIDTHS = (64, 128, 256, 512, 512)


class VGG(nn.Layer):
    """A pool to 7 by 7 and three dense layers, after `features` with 512 channels."""

    def __init__(self, features: nn.Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.features, self.num_classes, self.with_pool = features, num_classes, with_pool
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(7)
        if num_classes > 0:
            hidden = [(nn.Linear(x, 4096), nn.ReLU(), nn.Dropout()) for x in (512 * 49, 4096)]
            self.classifier = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(4096, num_classes))

    def forward(self, x: Any) -> Any:
        x = self.avgpool(self.features(x)) if self.with_pool else self.features(x)
        return self.classifier(x.flatten(1)) if self.num_classes > 0 else x


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    """Return a convolution for each width in `cfg`, and a pool for each "M"."""
    layers: list[nn.Layer] = []
    channels = 3
    for width in cfg:
        if isinstance(width, str):
            layers.append(nn.MaxPool2D(2, 2))
            continue
        layers.append(nn.Conv2D(channels, width, 3, padding=1))
        layers += [nn.BatchNorm2D(width), nn.ReLU()] if batch_norm else [nn.ReLU()]
        channels = width
    return nn.Sequential(*layers)


def _maker(*repeats: int) -> Callable[..., VGG]:
    name = f"vgg{sum(repeats) + 3}"
    plan: list[int | str] = []
    for width, count in zip(_WIDTHS, repeats, strict=True):
        plan += [*[width] * count, "M"]

    def make(pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
        network = VGG(make_layers(plan, batch_norm), **kwargs)
        return with_weights(network, pretrained, f"{name}_bn" if batch_norm else name)

    make.__name__ = make.__qualname__ = name
    make.__doc__ = f"Return a `VGG` with {sum(repeats)} convolutions."
    return make


vgg11 = _maker(1, 1, 2, 2, 2)
vgg13 = _maker(2, 2, 2, 2, 2)
vgg16 = _maker(2, 2, 3, 3, 3)
vgg19 = _maker(2, 2, 4, 4, 4)
