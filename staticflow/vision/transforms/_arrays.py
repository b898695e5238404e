"""Transforms of NumPy arrays in HW or HWC. Paddle does these with OpenCV."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from staticflow._engine.graph import Array
from staticflow.tensor.arguments import as_choice
from staticflow.vision.transforms import _geometry, _sampling

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CONTRAST_PIVOT = 74


def size_of(image: Array) -> tuple[int, int]:
    return image.shape[0], image.shape[1]


def _filter(name: str) -> str:
    return as_choice("an array's interpolation", name, _sampling.INTERPOLATIONS)


def _is_grey(image: Array) -> bool:
    return image.ndim == 2 or image.shape[2] == 1


def resize(image: Array, size: tuple[int, int], interpolation: str) -> Array:
    return _sampling.resized(image, size, _filter(interpolation))


def pad(image: Array, margins: Sequence[int], fill: Any, mode: Any) -> Array:
    left, top, right, bottom = margins
    if mode != "constant":
        return np.pad(image, [(top, bottom), (left, right), (0, 0)][: image.ndim], mode)
    height, width, *channels = image.shape
    padded = np.full((top + height + bottom, left + width + right, *channels), fill, image.dtype)
    padded[top : top + height, left : left + width] = image
    return padded


def crop(image: Array, top: int, left: int, height: int, width: int) -> Array:
    return image[top : top + height, left : left + width]


def flip(image: Array, axis: int) -> Array:
    return np.flip(image, axis).copy()


def _warp(image: Array, matrix: Array, size: Any, interpolation: str, fill: Any) -> Array:
    """OpenCV adds up a row's and a column's share of a point, each in 1024ths of a pixel."""
    of_row = matrix[:2, 1:2] * np.arange(size[0]) + matrix[:2, 2:]
    of_column = matrix[:2, :1] * np.arange(size[1])
    points = (np.rint(1024 * of_row)[:, :, None] + np.rint(1024 * of_column)[:, None]) / 1024
    return _sampling.sampled(image, points, _filter(interpolation), fill)


def perspective(image: Array, matrix: Array, interpolation: str, fill: Any) -> Array:
    points = _geometry.source_points(matrix, size_of(image))
    return _sampling.sampled(image, points, _filter(interpolation), fill)


def affine(image: Array, motion: Any, center: Any, interpolation: str, fill: Any) -> Array:
    """For arrays, Paddle turns anticlockwise and by default about the corner, and then shears."""
    angle, translate, scale, shear = motion
    slant_x, slant_y = np.tan(np.radians(shear))
    slanted = np.array([[scale, scale * slant_y, 0], [scale * slant_x, scale, 0], [0, 0, 1]])
    linear = _geometry.about(center or (0, 0), slanted @ _geometry.turn(-angle))
    matrix = np.linalg.inv(_geometry.shift(*translate) @ linear)
    return _warp(image, matrix, size_of(image), interpolation, fill)


def rotate(
    image: Array, angle: float, interpolation: str, expand: bool, center: Any, fill: Any
) -> Array:
    height, width = size = size_of(image)
    matrix = _geometry.about(center or (width / 2, height / 2), _geometry.turn(angle))
    if expand:
        size = _geometry.expanded(matrix, size, (0, 0))
        matrix = matrix @ _geometry.shift((width - size[1]) / 2, (height - size[0]) / 2)
    return _warp(image, matrix, size, interpolation, fill)


def to_grayscale(image: Array, channels: int) -> Array:
    grey = image if _is_grey(image) else _sampling.rounded_to(image.dtype, image[..., :3] @ _LUMA)
    return np.atleast_3d(grey).repeat(channels, 2)


def adjust_brightness(image: Array, factor: float) -> Array:
    return (image.astype(np.uint8) * float(factor)).clip(0, 255).astype(np.uint8)


def adjust_contrast(image: Array, factor: float) -> Array:
    stretched = (image.astype(float) - _CONTRAST_PIVOT) * factor + _CONTRAST_PIVOT
    return np.asarray(stretched.clip(0, 255), image.dtype)


def adjust_saturation(image: Array, factor: float) -> Array:
    """For arrays, Paddle draws the factor from around 1, and takes blue to come first."""
    if _is_grey(image):
        return image
    share, colours = np.random.uniform(max(0, 1 - factor), 1 + factor), image.astype(np.float32)
    mixed = colours * share + (colours @ _LUMA[::-1])[..., None] * (1 - share)
    return np.asarray(mixed.clip(0, 255), image.dtype)


def _times(whole: Array, factor: Array) -> Array:
    """Multiply and round as OpenCV does, with 12 bits after the factor's point."""
    return np.asarray((whole * np.rint(4096 * factor) + 2048) // 4096)


def adjust_hue(image: Array, factor: float) -> Array:
    """Go through HSV in bytes. Blue comes first."""
    if _is_grey(image):
        return image
    colours = image.astype(np.uint8).astype(float)
    blue, green, red = np.moveaxis(colours, 2, 0)
    value = colours.max(2)
    spread = value - colours.min(2)
    sides = [green - blue, blue - red + 2 * spread]
    sixths = np.select([value == red, value == green], sides, red - green + 4 * spread)
    hue = (_times(sixths, 256 / 6 / spread.clip(1)) + int(factor * 255)) % 256
    saturation = _times(spread, 255 / value.clip(1)) / 255
    phases = (hue[..., None] * (6 / 255) + [1, 3, 5]) % 6
    fading = np.minimum(phases, 4 - phases).clip(0, 1) * saturation[..., None]
    return _sampling.rounded_to(np.uint8, value[..., None] * (1 - fading)).astype(image.dtype)


def erase(image: Array, rows: slice, columns: slice, value: Any, inplace: bool) -> Array:
    image = image if inplace else image.copy()
    np.atleast_3d(image)[rows, columns] = np.atleast_3d(value) if image.ndim == 2 else value
    return image
