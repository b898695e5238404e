"""Transforms that crop, flip, warp or erase by chance."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from staticflow._engine.program import Variable, builder
from staticflow.tensor.arguments import Ints, as_choice, as_float
from staticflow.tensor.random import randn
from staticflow.vision.transforms import functional as F
from staticflow.vision.transforms.base import Keys, Range, _Random, as_range
from staticflow.vision.transforms.functional import Fill, Picture

_ATTEMPTS = 10


def _rectangles(area: int, scale: Any, ratio: Any) -> Iterator[tuple[int, int]]:
    """Draw two sides, by their product's share of `area` and by the first over the second."""
    for _ in range(_ATTEMPTS):
        product = np.random.uniform(*scale) * area
        quotient = math.exp(np.random.uniform(*np.log(ratio)))
        yield round(math.sqrt(product * quotient)), round(math.sqrt(product / quotient))


class _Sometimes(_Random):
    @builder
    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        self.prob = as_float("prob", prob, 0, 1)

    def _apply_image(self, img: Picture) -> Picture:
        return self._changed(img) if random.random() < self.prob else img

    def _changed(self, img: Picture) -> Picture:
        raise NotImplementedError


class RandomHorizontalFlip(_Sometimes):
    """Does `hflip` with probability `prob`."""

    def _changed(self, img: Picture) -> Picture:
        return F.hflip(img)


class RandomVerticalFlip(_Sometimes):
    """Does `vflip` with probability `prob`."""

    def _changed(self, img: Picture) -> Picture:
        return F.vflip(img)


class RandomCrop(_Random):
    """Cuts out a rectangle of `size`, after any padding."""

    @builder
    def __init__(
        self,
        size: Ints,
        padding: Ints | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.padding = F.as_extent("size", size), padding
        self.pad_if_needed, self.fill, self.padding_mode = pad_if_needed, fill, padding_mode

    def _spare(self, img: Picture) -> list[int]:
        return [old - new for old, new in zip(F.size_of(img), self.size, strict=True)]

    def _apply_image(self, img: Picture) -> Picture:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if min(spare := self._spare(img)) < 0:
            if not self.pad_if_needed:
                raise ValueError(f"cannot cut {self.size} from {F.size_of(img)}; try pad_if_needed")
            img = F.pad(img, [max(-x, 0) for x in spare[::-1]], self.fill, self.padding_mode)
            spare = self._spare(img)
        top, left = (random.randint(0, x) for x in spare) if any(spare) else spare
        return F.crop(img, top, left, *self.size)


class RandomResizedCrop(_Random):
    """Resizes a part whose share of the area is in `scale`, and width over height in `ratio`."""

    @builder
    def __init__(
        self,
        size: Ints,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.interpolation = F.as_extent("size", size), interpolation
        self.scale, self.ratio = as_range("scale", scale, 0), as_range("ratio", ratio, 0)

    def _part(self, height: int, width: int) -> tuple[int, int, int, int]:
        for w, h in _rectangles(height * width, self.scale, self.ratio):
            if 0 < h <= height and 0 < w <= width:
                return random.randint(0, height - h), random.randint(0, width - w), h, w
        h, w = min(height, round(width / self.ratio[0])), min(width, round(height * self.ratio[1]))
        return (height - h) // 2, (width - w) // 2, h, w

    def _apply_image(self, img: Picture) -> Picture:
        return F.resize(F.crop(img, *self._part(*F.size_of(img))), self.size, self.interpolation)


class RandomRotation(_Random):
    """Does `rotate` by up to `degrees` either way, or by an angle between two."""

    @builder
    def __init__(
        self,
        degrees: Range,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees, self.interpolation = as_range("degrees", degrees), interpolation
        self.expand, self.center, self.fill = expand, center, fill

    def _apply_image(self, img: Picture) -> Picture:
        angle = random.uniform(*self.degrees)
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(_Random):
    """Does `affine`. `translate` holds the largest shifts, as shares of the width and height."""

    @builder
    def __init__(
        self,
        degrees: Range,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Range | None = None,
        interpolation: str = "nearest",
        fill: Fill = 0,
        center: Sequence[float] | None = None,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees = as_range("degrees", degrees)
        self.translate = translate and [as_float("translate", x, 0, 1) for x in translate]
        self.scale = None if scale is None else as_range("scale", scale, 0)
        is_two_ranges = isinstance(shear, Sequence) and len(shear) == 4
        ranges: Any = np.reshape(shear or 0, (2, 2)) if is_two_ranges else [shear]
        self._shears = [as_range("shear", x) for x in ranges if x is not None]
        self.interpolation, self.fill, self.center = interpolation, fill, center

    def _apply_image(self, img: Picture) -> Picture:
        angle, shift = random.uniform(*self.degrees), [0, 0]
        if self.translate:
            limits = np.multiply(self.translate, F.size_of(img)[::-1])
            shift = [int(random.uniform(-x, x)) for x in limits]
        scale = random.uniform(*self.scale) if self.scale else 1
        shear = [*(random.uniform(*x) for x in self._shears), 0, 0][:2]
        return F.affine(img, angle, shift, scale, shear, self.interpolation, self.fill, self.center)


class RandomPerspective(_Sometimes):
    """With probability `prob`, moves each corner up to `distortion_scale` of the way inwards."""

    @builder
    def __init__(
        self,
        prob: float = 0.5,
        distortion_scale: float = 0.5,
        interpolation: str = "nearest",
        fill: Fill = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(prob, keys)
        self.distortion_scale = as_float("distortion_scale", distortion_scale, 0, 1)
        self.interpolation, self.fill = interpolation, fill

    def _near(self, is_far_edge: int, size: int) -> int:
        reach = int(self.distortion_scale * (size // 2)) + 1
        return int(random.uniform(size - reach, size) if is_far_edge else random.uniform(0, reach))

    def _changed(self, img: Picture) -> Picture:
        (height, width), corners = F.size_of(img), [(0, 0), (1, 0), (1, 1), (0, 1)]
        starts = [(x * (width - 1), y * (height - 1)) for x, y in corners]
        ends = [(self._near(x, width), self._near(y, height)) for x, y in corners]
        return F.perspective(img, starts, ends, self.interpolation, self.fill)


class RandomErasing(_Sometimes):
    """With probability `prob`, fills a rectangle with `value`, which may be "random"."""

    @builder
    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Fill = 0,
        inplace: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(prob, keys)
        self.scale, self.ratio = as_range("scale", scale, 0, 1), as_range("ratio", ratio, 0)
        self.value: Any = as_choice("value", value, ["random"]) if isinstance(value, str) else value
        self.inplace = inplace

    def _patch(self, img: Picture, h: int, w: int) -> Any:
        is_noise = isinstance(self.value, str)
        if isinstance(img, Variable):
            return randn([img.shape[-3], h, w]) if is_noise else np.reshape(self.value, (-1, 1, 1))
        if is_noise:
            return 255 * np.random.normal(size=(h, w, np.atleast_3d(img).shape[2]))
        return np.array(self.value)

    def _changed(self, img: Picture) -> Picture:
        height, width = F.size_of(img)
        for h, w in _rectangles(height * width, self.scale, self.ratio):
            if h < height and w < width:
                patch = self._patch(img, h, w)
                top, left = np.random.randint(height - h + 1), np.random.randint(width - w + 1)
                return F.erase(img, top, left, h, w, patch, self.inplace)
        return img
