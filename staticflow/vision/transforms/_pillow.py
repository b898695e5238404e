"""Transforms of Pillow's images."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from staticflow._engine.graph import Array
from staticflow.tensor.arguments import as_choice
from staticflow.vision.image import pillow
from staticflow.vision.transforms import _arrays, _geometry

_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "box", "lanczos", "hamming")


def size_of(image: Any) -> tuple[int, int]:
    return image.height, image.width


def _filter(name: str) -> Any:
    return pillow().Resampling[as_choice("an image's interpolation", name, _INTERPOLATIONS).upper()]


def _colour(image: Any, fill: Any) -> Any:
    """A number stands for every band."""
    bands = len(image.getbands())
    if isinstance(fill, numbers.Number) and bands > 1:
        return (fill,) * bands
    return tuple(fill) if isinstance(fill, list) else fill


def _like(image: Any, pixels: Array) -> Any:
    """Return an image with the mode and the palette of this one."""
    if image.mode == "1":
        return pillow().fromarray(pixels)
    result = pillow().frombytes(image.mode, pixels.shape[1::-1], pixels.tobytes())
    if image.mode == "P":
        result.putpalette(image.getpalette())
    return result


def resize(image: Any, size: tuple[int, int], interpolation: str) -> Any:
    return image.resize(size[::-1], _filter(interpolation))


def pad(image: Any, margins: Sequence[int], fill: Any, mode: str) -> Any:
    if mode == "constant":
        return pillow("ImageOps").expand(image, tuple(margins), _colour(image, fill))
    return _like(image, _arrays.pad(np.asarray(image), margins, fill, mode))


def crop(image: Any, top: int, left: int, height: int, width: int) -> Any:
    return image.crop((left, top, left + width, top + height))


def flip(image: Any, axis: int) -> Any:
    return image.transpose(pillow().Transpose["FLIP_LEFT_RIGHT" if axis else "FLIP_TOP_BOTTOM"])


def _warp(image: Any, kind: str, numbers: Array, interpolation: str, fill: Any) -> Any:
    method, colour = pillow().Transform[kind], _colour(image, fill)
    return image.transform(
        image.size, method, numbers.tolist(), _filter(interpolation), fillcolor=colour
    )


def perspective(image: Any, matrix: Array, interpolation: str, fill: Any) -> Any:
    return _warp(image, "PERSPECTIVE", matrix.ravel()[:8], interpolation, fill)


def affine(image: Any, motion: Any, center: Any, interpolation: str, fill: Any) -> Any:
    matrix = _geometry.affine(center or (image.width / 2, image.height / 2), *motion)
    return _warp(image, "AFFINE", matrix.ravel()[:6], interpolation, fill)


def rotate(
    image: Any, angle: float, interpolation: str, expand: bool, center: Any, fill: Any
) -> Any:
    colour = _colour(image, fill)
    return image.rotate(angle, _filter(interpolation), expand, center, fillcolor=colour)


def to_grayscale(image: Any, channels: int) -> Any:
    return image.convert("L").convert("RGB" if channels == 3 else "L")


def adjust_brightness(image: Any, factor: float) -> Any:
    return pillow("ImageEnhance").Brightness(image).enhance(factor)


def adjust_contrast(image: Any, factor: float) -> Any:
    return pillow("ImageEnhance").Contrast(image).enhance(factor)


def adjust_saturation(image: Any, factor: float) -> Any:
    return pillow("ImageEnhance").Color(image).enhance(factor)


def adjust_hue(image: Any, factor: float) -> Any:
    if pillow().getmodebase(image.mode) == "L":
        return image
    hue, *others = image.convert("HSV").split()
    turned = hue.point([(x + int(factor * 255)) % 256 for x in range(256)])
    return pillow().merge("HSV", [turned, *others]).convert(image.mode)


def erase(image: Any, rows: slice, columns: slice, value: Any, inplace: bool) -> Any:
    erased = _like(image, _arrays.erase(np.array(image), rows, columns, value, inplace=True))
    if inplace:
        image.paste(erased)
    return image if inplace else erased
