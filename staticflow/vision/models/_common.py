"""What the classifiers share."""

from __future__ import annotations

import os
from typing import TypeVar

from staticflow import nn
from staticflow.static.objects import load
from staticflow.utils import download

Network = TypeVar("Network", bound=nn.Layer)


def with_weights(network: Network, pretrained: bool, name: str) -> Network:
    """If `pretrained`, load the file of this name from the folder where Paddle keeps weights."""
    if pretrained:
        path = os.path.join(download.WEIGHTS_HOME, f"{name}.pdparams")
        if not os.path.isfile(path):
            raise FileNotFoundError(
                f"pretrained weights are not downloaded; put Paddle's file at '{path}', "
                "or pass pretrained=False"
            )
        network.set_state_dict(load(path, return_numpy=True))
    return network


def rounded_width(channels: float) -> int:
    """Return the nearest multiple of 8 that loses at most a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest
