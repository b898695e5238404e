"""Transforms that do the same to every picture."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from staticflow._engine.program import Variable, builder
from staticflow.tensor.arguments import Ints
from staticflow.vision.transforms import functional as F
from staticflow.vision.transforms.base import BaseTransform, Keys
from staticflow.vision.transforms.functional import Fill, Picture


class ToTensor(BaseTransform):
    """Does `to_tensor`."""

    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys)
        self.data_format = data_format

    def _apply_image(self, img: Picture) -> Picture:
        return F.to_tensor(img, self.data_format)


class Normalize(BaseTransform):
    """Does `normalize`. One number stands for three channels, and a list of one for any number."""

    def __init__(
        self,
        mean: Any = 0.0,
        std: Any = 1.0,
        data_format: str = "CHW",
        to_rgb: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.mean, self.std = ([x] * 3 if isinstance(x, numbers.Real) else x for x in (mean, std))
        self.data_format, self.to_rgb = data_format, to_rgb

    def _apply_image(self, img: Picture) -> Picture:
        return F.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)


class Transpose(BaseTransform):
    """Reorders the axes, by default from HWC to CHW. An image becomes an array."""

    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, img: Picture) -> Picture:
        return (img if isinstance(img, Variable) else np.atleast_3d(img)).transpose(self.order)


class Resize(BaseTransform):
    """Does `resize`."""

    @builder
    def __init__(self, size: Ints, interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys)
        F.as_extent("size", size)
        self.size, self.interpolation = size, interpolation

    def _apply_image(self, img: Picture) -> Picture:
        return F.resize(img, self.size, self.interpolation)


class CenterCrop(BaseTransform):
    """Does `center_crop`."""

    @builder
    def __init__(self, size: Ints, keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = F.as_extent("size", size)

    def _apply_image(self, img: Picture) -> Picture:
        return F.center_crop(img, self.size)


class Pad(BaseTransform):
    """Does `pad`."""

    def __init__(
        self, padding: Ints, fill: Fill = 0, padding_mode: str = "constant", keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _apply_image(self, img: Picture) -> Picture:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(BaseTransform):
    """Does `to_grayscale`."""

    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, img: Picture) -> Picture:
        return F.to_grayscale(img, self.num_output_channels)
