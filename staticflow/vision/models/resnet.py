"""ResNet, with its grouped and its wide forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from staticflow import nn
from staticflow.vision.models._common import with_weights

_REPEATS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def _conv(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2D:
    padding = size // 2 * dilation
    return nn.Conv2D(inputs, outputs, size, stride, padding, dilation, groups, bias_attr=False)


class _Block(nn.Layer):
    """Convolutions conv1, conv2 and so on, with norms bn1, bn2 and so on, beside a shortcut."""

    expansion: ClassVar[int]

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        plan = self._plan(inplanes, planes, stride, groups, base_width, dilation)
        for number, sizes in enumerate(plan, 1):
            self.add_sublayer(f"conv{number}", _conv(*sizes))
            self.add_sublayer(f"bn{number}", (norm_layer or nn.BatchNorm2D)(sizes[1]))
        self.relu, self.downsample, self.stride = nn.ReLU(), downsample, stride
        self._depth = len(plan)

    def _plan(
        self, inputs: int, planes: int, stride: int, groups: int, base_width: int, dilation: int
    ) -> list[tuple[int, ...]]:
        """Return the arguments of each `_conv`."""
        raise NotImplementedError

    def forward(self, x: Any) -> Any:
        y = x
        for number in range(1, self._depth + 1):
            y = getattr(self, f"conv{number}")(self.relu(y) if number > 1 else y)
            y = getattr(self, f"bn{number}")(y)
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two convolutions of 3 by 3."""

    expansion = 1

    def _plan(
        self, inputs: int, planes: int, stride: int, groups: int, base_width: int, dilation: int
    ) -> list[tuple[int, ...]]:
        if (groups, base_width, dilation) != (1, 64, 1):
            raise NotImplementedError("groups, width and dilation need BottleneckBlock")
        return [(inputs, planes, 3, stride), (planes, planes, 3)]


class BottleneckBlock(_Block):
    """A narrow convolution of 3 by 3 between two of 1 by 1."""

    expansion = 4

    def _plan(
        self, inputs: int, planes: int, stride: int, groups: int, base_width: int, dilation: int
    ) -> list[tuple[int, ...]]:
        width = planes * base_width // 64 * groups
        middle = width, width, 3, stride, groups, dilation
        return [(inputs, width, 1), middle, (width, planes * self.expansion, 1)]


class ResNet(nn.Layer):
    """Four stages of `block`, which is `resnet.BasicBlock` or `resnet.BottleneckBlock`."""

    def __init__(
        self,
        block: Any,
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        if depth not in _REPEATS:
            raise ValueError(f"a ResNet's depth must be one of {list(_REPEATS)}, not {depth!r}")
        self.num_classes, self.with_pool = num_classes, with_pool
        self.groups, self.base_width, self.inplanes = groups, width, 64
        self.conv1, self.bn1 = _conv(3, 64, 7, stride=2), nn.BatchNorm2D(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            self._make_layer(block, 64 << stage, count, 2 if stage else 1)
            for stage, count in enumerate(_REPEATS[depth])
        )
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(self, block: Any, planes: int, blocks: int, stride: int = 1) -> nn.Sequential:
        inputs, outputs = self.inplanes, planes * block.expansion
        self.inplanes, shortcut = outputs, None
        if (inputs, stride) != (outputs, 1):
            shortcut = nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2D(outputs))
        forms = [(inputs, planes, stride, shortcut), *[(outputs, planes, 1, None)] * (blocks - 1)]
        return nn.Sequential(*[block(*x, self.groups, self.base_width) for x in forms])

    def forward(self, x: Any) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        x = self.avgpool(x) if self.with_pool else x
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def _maker(name: str, depth: int, **form: Any) -> Callable[..., ResNet]:
    def make(pretrained: bool = False, **kwargs: Any) -> ResNet:
        block = BasicBlock if depth < 50 else BottleneckBlock
        return with_weights(ResNet(block, depth, **(form | kwargs)), pretrained, name)

    settings = "".join(f", {key}={x}" for key, x in form.items())
    make.__name__ = make.__qualname__ = name
    make.__doc__ = f"Return a `ResNet` with depth={depth}{settings}."
    return make


resnet18 = _maker("resnet18", 18)
resnet34 = _maker("resnet34", 34)
resnet50 = _maker("resnet50", 50)
resnet101 = _maker("resnet101", 101)
resnet152 = _maker("resnet152", 152)
resnext50_32x4d = _maker("resnext50_32x4d", 50, groups=32, width=4)
resnext50_64x4d = _maker("resnext50_64x4d", 50, groups=64, width=4)
resnext101_32x4d = _maker("resnext101_32x4d", 101, groups=32, width=4)
resnext101_64x4d = _maker("resnext101_64x4d", 101, groups=64, width=4)
resnext152_32x4d = _maker("resnext152_32x4d", 152, groups=32, width=4)
resnext152_64x4d = _maker("resnext152_64x4d", 152, groups=64, width=4)
wide_resnet50_2 = _maker("wide_resnet50_2", 50, width=128)
wide_resnet101_2 = _maker("wide_resnet101_2", 101, width=128)
