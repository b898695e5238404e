"""Transforms of tensors in CHW or NCHW. They are ordinary ops, and so have gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from staticflow import tensor
from staticflow._engine.graph import Array, kind_of
from staticflow.nn import functional as F
from staticflow.vision.transforms import _geometry

_LUMA = (0.2989, 0.587, 0.114)


def size_of(image: Any) -> tuple[int, int]:
    return image.shape[-2], image.shape[-1]


def _floats(image: Any) -> Any:
    return image if kind_of(image.dtype) == "f" else image.astype("float32")


def per_channel(numbers: Any, like: Any) -> Any:
    return tensor.to_tensor(np.reshape(numbers, (-1, 1, 1)), like.dtype)


def _on_batch(image: Any, function: Callable[[Any], Any]) -> Any:
    """Apply a function of floats in NCHW."""
    result = function(_floats(image if image.ndim == 4 else image[None]))
    if result.dtype != image.dtype:
        limits = np.iinfo(image.dtype)
        result = result.round().clip(float(limits.min), float(limits.max)).astype(image.dtype)
    return result if image.ndim == 4 else result[0]


def resize(image: Any, size: tuple[int, int], interpolation: str) -> Any:
    return _on_batch(image, lambda x: F.interpolate(x, size, mode=interpolation.lower()))


def pad(image: Any, margins: Sequence[int], fill: Any, mode: Any) -> Any:
    left, top, right, bottom = margins
    if mode == "constant":
        sides = [0, 0] * (image.ndim - 2) + [top, bottom, left, right]
        inside = np.pad(np.ones(size_of(image), bool), [(top, bottom), (left, right)])
        return tensor.where(tensor.to_tensor(inside), F.pad(image, sides), per_channel(fill, image))
    for axis, sides in ((-2, [top, bottom]), (-1, [left, right])):
        order = np.pad(np.arange(image.shape[axis]), sides, mode)
        image = tensor.index_select(image, tensor.to_tensor(order), axis)
    return image


def crop(image: Any, top: int, left: int, height: int, width: int) -> Any:
    return image[..., top : top + height, left : left + width]


def flip(image: Any, axis: int) -> Any:
    return image.flip([axis - 2])


def _warp(image: Any, matrix: Array, size: Any, interpolation: str, fill: Any) -> Any:
    height, width = size_of(image)
    points = _geometry.source_points(matrix @ _geometry.shift(0.5, 0.5), size)
    places = np.moveaxis(points, 0, -1) / [width / 2, height / 2] - 1

    def sample(batch: Any) -> Any:
        grid = tensor.to_tensor(places[None], batch.dtype).tile([batch.shape[0], 1, 1, 1])
        seen, cover = (
            F.grid_sample(x, grid, interpolation, align_corners=False)
            for x in (batch, tensor.ones_like(batch[:, :1]))
        )
        return seen if fill is None else seen * cover + (1 - cover) * per_channel(fill, batch)

    return _on_batch(image, sample)


def perspective(image: Any, matrix: Array, interpolation: str, fill: Any) -> Any:
    return _warp(image, matrix, size_of(image), interpolation, fill)


def affine(image: Any, motion: Any, center: Any, interpolation: str, fill: Any) -> Any:
    height, width = size_of(image)
    matrix = _geometry.affine(center or (width / 2, height / 2), *motion)
    return perspective(image, matrix, interpolation, fill)


def rotate(
    image: Any, angle: float, interpolation: str, expand: bool, center: Any, fill: Any
) -> Any:
    height, width = size = size_of(image)
    middle = width / 2, height / 2
    matrix = _geometry.about(center or middle, _geometry.turn(angle))
    if expand:
        size = _geometry.expanded(matrix, size, middle)
        matrix = matrix @ _geometry.shift((width - size[1]) / 2, (height - size[0]) / 2)
    return _warp(image, matrix, size, interpolation, fill)


def _is_grey(image: Any) -> bool:
    if (channels := image.shape[-3]) not in (1, 3):
        raise ValueError(f"a picture's colours need 1 or 3 channels, not {channels}")
    return bool(channels == 1)


def _luma(image: Any) -> Any:
    image = _floats(image)
    return image if _is_grey(image) else (image * per_channel(_LUMA, image)).sum(-3, keepdim=True)


def to_grayscale(image: Any, channels: int) -> Any:
    return tensor.concat([_luma(image).astype(image.dtype)] * channels, -3)


def _blended(image: Any, other: Any, share: float) -> Any:
    """Floats end at 1, and integers at 255."""
    mixed = other + (_floats(image) - other) * float(share)
    return mixed.clip(0, 1 if mixed.dtype == image.dtype else 255).astype(image.dtype)


def adjust_brightness(image: Any, factor: float) -> Any:
    return _blended(image, 0, factor)


def adjust_contrast(image: Any, factor: float) -> Any:
    return _blended(image, _luma(image).mean([-2, -1], keepdim=True), factor)


def adjust_saturation(image: Any, factor: float) -> Any:
    return image if _is_grey(image) else _blended(image, _luma(image), factor)


def adjust_hue(image: Any, factor: float) -> Any:
    if _is_grey(image):
        return image
    colours = _floats(image)
    red, green, blue = colours.split(3, -3)
    value = colours.max(-3, keepdim=True)
    spread = value - colours.min(-3, keepdim=True)
    sixths = tensor.where(value == green, blue - red + 2 * spread, red - green + 4 * spread)
    sixths = tensor.where(value == red, green - blue, sixths)
    sixths = sixths / tensor.where(spread == 0, tensor.ones_like(spread), spread)
    phases = (sixths + per_channel(np.array([5, 3, 1]) + 6 * factor, colours)) % 6
    return (value - spread * tensor.minimum(phases, 4 - phases).clip(0, 1)).astype(image.dtype)


def erase(image: Any, rows: slice, columns: slice, value: Any, inplace: bool) -> Any:
    image = image if inplace else image.clone()
    image[..., rows, columns] = tensor.to_tensor(value, image.dtype)
    return image
