"""Convolutional networks."""

from __future__ import annotations

import torch
from torch import Tensor, nn


def _unit(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    # Untrained batch norms do nothing in inference, so the weights must keep the signal alive.
    nn.init.kaiming_normal_(convolution.weight)
    return [convolution, nn.BatchNorm2d(outputs)]


class Sum(nn.Module):
    def __init__(self, branch: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.branch, self.shortcut = nn.Sequential(*branch), nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


def _classifier(layers: list[nn.Module], width: int, classes: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def resnet50(classes: int) -> nn.Module:
    relu, width = nn.ReLU(inplace=True), 64
    layers = [*_unit(3, width, 7, 2), relu, nn.MaxPool2d(3, 2, 1)]
    for narrow, count, first_stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for stride in [first_stride] + [1] * (count - 1):
            wide = 4 * narrow
            branch = [*_unit(width, narrow, 1), relu, *_unit(narrow, narrow, 3, stride), relu]
            shortcut = [] if width == wide else _unit(width, wide, 1, stride)
            layers += Sum(branch + _unit(narrow, wide, 1), shortcut), relu
            width = wide
    return _classifier(layers, width, classes)


def mobilenet_v2(classes: int) -> nn.Module:
    relu, width = nn.ReLU6(inplace=True), 16
    layers = [*_unit(3, 32, 3, 2), relu, *_unit(32, 32, 3, groups=32), relu, *_unit(32, width, 1)]
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, count, first_stride in stages:
        for stride in [first_stride] + [1] * (count - 1):
            wide = 6 * width
            branch = [*_unit(width, wide, 1), relu, *_unit(wide, wide, 3, stride, wide), relu]
            branch += _unit(wide, outputs, 1)
            layers += [Sum(branch, [])] if width == outputs else branch
            width = outputs
    return _classifier([*layers, *_unit(width, 1280, 1), relu], 1280, classes)


def _two_convolutions(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for n in inputs, outputs:
        layers += nn.Conv2d(n, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()
    return nn.Sequential(*layers)


class Level(nn.Module):
    """One resolution of a U-Net, around the `below` levels of half its size and twice its width."""

    def __init__(self, inputs: int, width: int, below: int) -> None:
        super().__init__()
        self.enter = _two_convolutions(inputs, width)
        inner = Level(width, 2 * width, below - 1) if below > 1 else None
        self.detour = nn.Sequential(
            nn.MaxPool2d(2),
            inner or _two_convolutions(width, 2 * width),
            nn.ConvTranspose2d(2 * width, width, 2, stride=2),
        )
        self.leave = _two_convolutions(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.enter(x)
        return self.leave(torch.cat([self.detour(fine), fine], 1))


class UNet(nn.Module):
    """Scores each pixel, with the classes last."""

    def __init__(self, classes: int, width: int = 32) -> None:
        super().__init__()
        self.layers = nn.Sequential(Level(3, width, below=2), nn.Conv2d(width, classes, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x).movedim(1, -1)
