"""Transforms that change colours by chance."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any, ClassVar

from staticflow._engine.program import builder
from staticflow.vision.transforms import functional as F
from staticflow.vision.transforms.base import Compose, Keys, Range, _Random, as_range
from staticflow.vision.transforms.functional import Picture


class _Adjustment(_Random):
    _adjust: ClassVar[Callable[..., Any]]
    _LIMITS: ClassVar[tuple[float, float]] = (0, float("inf"))
    _NEUTRAL: ClassVar[float] = 1

    @builder
    def __init__(self, value: Range, keys: Keys = None) -> None:
        super().__init__(keys)
        ends = as_range("value", value, *self._LIMITS, self._NEUTRAL)
        self.value = None if ends == (self._NEUTRAL, self._NEUTRAL) else ends

    def _apply_image(self, img: Picture) -> Picture:
        return img if self.value is None else type(self)._adjust(img, random.uniform(*self.value))


class BrightnessTransform(_Adjustment):
    """Does `adjust_brightness` by a factor within `value` of 1, or between two."""

    _adjust = F.adjust_brightness


class ContrastTransform(_Adjustment):
    """Does `adjust_contrast` by a factor within `value` of 1, or between two."""

    _adjust = F.adjust_contrast


class SaturationTransform(_Adjustment):
    """Does `adjust_saturation` by a factor within `value` of 1, or between two."""

    _adjust = F.adjust_saturation


class HueTransform(_Adjustment):
    """Does `adjust_hue` by a factor within `value` of 0, or between two."""

    _adjust = F.adjust_hue
    _LIMITS, _NEUTRAL = (-0.5, 0.5), 0


class ColorJitter(_Random):
    """Changes brightness, contrast, saturation and hue, in a random order."""

    @builder
    def __init__(
        self,
        brightness: Range | None = 0,
        contrast: Range | None = 0,
        saturation: Range | None = 0,
        hue: Range | None = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.brightness, self.contrast = brightness, contrast
        self.saturation, self.hue = saturation, hue
        self._steps()

    def _steps(self) -> list[_Adjustment]:
        kinds = BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform
        values = self.brightness, self.contrast, self.saturation, self.hue
        return [kind(x) for kind, x in zip(kinds, values, strict=True) if x is not None]

    def _apply_image(self, img: Picture) -> Picture:
        random.shuffle(steps := self._steps())
        return Compose(steps)(img)
