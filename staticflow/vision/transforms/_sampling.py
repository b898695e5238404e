"""Reading an array between its pixels, with OpenCV's filters and conventions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from staticflow._engine.graph import Array


def _cubic(distance: Array) -> Array:
    near = (1.25 * distance - 2.25) * distance**2 + 1
    far = -0.75 * (distance - 1) * (distance - 2) ** 2
    return np.asarray(np.where(distance <= 1, near, far))


_FILTERS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "nearest": (1, np.ones_like),
    "bilinear": (2, lambda distance: 1 - distance),
    "area": (2, lambda distance: 1 - distance),
    "bicubic": (4, _cubic),
    "lanczos": (8, lambda distance: np.sinc(distance) * np.sinc(distance / 4)),
}
"""The number of pixels that each reads along an axis, and their weight by distance."""
INTERPOLATIONS = tuple(_FILTERS)


def _taps(points: Array, interpolation: str) -> tuple[Array, Array]:
    """Return the indices and the weights for each point, along a new first axis."""
    count, weight = _FILTERS[interpolation]
    indices = np.add.outer(np.arange(count), np.floor(points + 1 - count / 2))
    weights = weight(np.abs(indices - points))
    return indices.astype(np.intp), weights / weights.sum(0)


def _overlaps(old: int, new: int) -> tuple[Array, Array]:
    step = old / new
    starts = np.arange(new) * step
    indices = np.add.outer(np.arange(math.ceil(step) + 1), np.floor(starts))
    shared = np.minimum(indices + 1, starts + step) - np.maximum(indices, starts)
    return indices.astype(np.intp), shared.clip(0) / step


def rounded_to(dtype: Any, values: Array) -> Array:
    if np.issubdtype(dtype, np.integer):
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)


def resized(image: Array, size: tuple[int, int], interpolation: str) -> Array:
    result, precision = image, np.result_type(image.dtype, np.float32)
    shrinks = all(new <= old for old, new in zip(image.shape, size, strict=False))
    for axis, (old, new) in enumerate(zip(image.shape, size, strict=False)):
        step = 1 / (new / old)
        if interpolation == "nearest":
            result = result.take((np.arange(new) * step).astype(np.intp), axis, mode="clip")
            continue
        if interpolation != "area":
            indices, weights = _taps((np.arange(new) + 0.5) * step - 0.5, interpolation)
        elif shrinks:
            indices, weights = _overlaps(old, new)
        else:
            first = np.floor(np.arange(new) * step)
            beyond = (np.arange(1, new + 1) - (first + 1) * (new / old)).clip(0) % 1
            indices, weights = _taps(first + beyond, interpolation)
        weights = weights.astype(precision).reshape(-1, new, *[1] * (image.ndim - axis - 1))
        terms = zip(indices, weights, strict=True)
        result = np.asarray(sum(result.take(i, axis, mode="clip") * w for i, w in terms))
    return rounded_to(image.dtype, result)


def sampled(image: Array, points: Array, interpolation: str, fill: Any) -> Array:
    """Read at `points`, which holds x and then y. Beyond the edges is `fill`."""
    height, width = image.shape[:2]
    framed = np.full((height + 2, width + 2, *image.shape[2:]), fill or 0, image.dtype)
    framed[1:-1, 1:-1] = image
    if interpolation != "nearest":
        points = np.floor(points * 32 + 0.5) / 32  # OpenCV's tables have 32 steps to a pixel.
    xs, ys = (_taps(x.clip(-9, max(height, width) + 9) + 1, interpolation) for x in points)
    pixels = framed.reshape((height + 2) * (width + 2), -1)
    precision = np.result_type(image.dtype, np.float32)
    total = sum(
        pixels.take(row + column, 0) * (y_weight * x_weight).astype(precision)[..., None]
        for row, y_weight in zip(ys[0].clip(0, height + 1) * (width + 2), ys[1], strict=True)
        for column, x_weight in zip(xs[0].clip(0, width + 1), xs[1], strict=True)
    )
    return rounded_to(image.dtype, np.reshape(total, points.shape[1:] + image.shape[2:]))
