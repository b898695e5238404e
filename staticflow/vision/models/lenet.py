"""LeNet."""

from __future__ import annotations

from typing import Any

from staticflow import nn


class LeNet(nn.Layer):
    """A classifier of grey pictures of 28 by 28. With `num_classes` 0, it gives the features."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.num_classes = num_classes
        convolutions = nn.Conv2D(1, 6, 3, padding=1), nn.Conv2D(6, 16, 5)
        stages = [(x, nn.ReLU(), nn.MaxPool2D(2, 2)) for x in convolutions]
        self.features = nn.Sequential(*stages[0], *stages[1])
        if num_classes > 0:
            self.fc = nn.Sequential(*map(nn.Linear, (400, 120, 84), (120, 84, num_classes)))

    def forward(self, inputs: Any) -> Any:
        features = self.features(inputs)
        return self.fc(features.flatten(1)) if self.num_classes > 0 else features
