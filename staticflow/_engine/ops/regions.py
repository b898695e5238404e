"""Pools regions of images to one size. A region's samples grow with it, so the host takes them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, TensorType, Value
from staticflow._engine.ops.registry import op

_MOST_SAMPLES = 1 << 16
"""Along one side of one bin."""


class _Taps(NamedTuple):
    """What the bins along one axis read: two pixels for each sample."""

    pixels: Array
    weights: Array
    """Both are [bins, taps]."""

    def as_matrix(self) -> tuple[slice, Array]:
        """Return the pixels that are read, and the share of each in each bin's mean."""
        first, last = self.pixels.min(), self.pixels.max()
        shares = np.zeros((len(self.pixels), last + 1 - first), self.weights.dtype)
        np.add.at(shares, (np.arange(len(shares))[:, None], self.pixels - first), self.weights)
        return slice(first, last + 1), shares / (self.pixels.shape[1] // 2)


@dataclass(frozen=True)
class _OnRegions(g.HostFunction):
    """Images and results have their channels last."""

    height: int
    width: int
    scale: float
    samples: int
    """Along each side of a bin, or 0 for one to a pixel."""
    aligned: bool

    def _regions(self, x: Array, boxes: Array, images: Array) -> Iterator[tuple[int, _Taps, _Taps]]:
        """Yield the number of each region that has samples, and its taps down and across."""
        if not np.isfinite(boxes).all():
            raise ValueError("a region has a corner that is not finite")
        if images.size and not 0 <= images.min() <= images.max() < len(x):
            raise IndexError(f"a region lies in none of the {len(x)} images")
        corners = boxes * boxes.dtype.type(self.scale) - boxes.dtype.type(0.5 * self.aligned)
        for number, (left, top, right, bottom) in enumerate(corners):
            down = self._taps(top, bottom, self.height, x.shape[1])
            across = self._taps(left, right, self.width, x.shape[2])
            if down.pixels.size and across.pixels.size:
                yield number, down, across

    def _taps(self, start: Array, end: Array, bins: int, size: int) -> _Taps:
        dtype = start.dtype
        step = dtype.type(end - start if self.aligned else max(end - start, 1)) / dtype.type(bins)
        count = self.samples or max(math.ceil(step), 0)
        if count > _MOST_SAMPLES:
            raise ValueError(f"a bin of {count} samples a side is over the limit, {_MOST_SAMPLES}")
        offsets = (np.arange(count, dtype=dtype) + 0.5) * step / max(count, 1)
        at = start + np.arange(bins, dtype=dtype)[:, None] * step + offsets
        is_inside, at = (at >= -1) & (at <= size), at.clip(0, size - 1)
        low, past = at.astype(int), at % 1
        pixels = np.hstack([low, np.minimum(low + 1, size - 1)])
        return _Taps(pixels, np.hstack([(1 - past) * is_inside, past * is_inside]))


@dataclass(frozen=True)
class PoolRegions(_OnRegions):
    takes_largest: bool
    """As ONNX defines it: the largest of the weighted taps, and not of the samples."""

    def result_types(
        self, x: TensorType, boxes: TensorType, images: TensorType
    ) -> list[TensorType]:
        return [x.with_shape((boxes.shape[0], self.height, self.width, x.shape[3]))]

    def compute(self, x: Array, boxes: Array, images: Array) -> list[Array]:
        pooled = np.zeros((len(boxes), self.height, self.width, x.shape[3]), x.dtype)
        for number, down, across in self._regions(x, boxes, images):
            image = x[images[number]]
            if self.takes_largest:  # No weight is negative, so the axes can take turns.
                rows = (image[down.pixels] * down.weights[..., None, None]).max(1)
                pooled[number] = (rows[:, across.pixels] * across.weights[..., None]).max(2)
            else:
                (ys, by_row), (xs, by_column) = down.as_matrix(), across.as_matrix()
                pooled[number] = np.tensordot(by_row, by_column @ image[ys, xs], 1)
        return [pooled]


@dataclass(frozen=True)
class SpreadRegions(_OnRegions):
    """The gradient of a mean over regions."""

    def result_types(self, grad: TensorType, x: TensorType, *where: TensorType) -> list[TensorType]:
        return [x]

    def compute(self, grad: Array, x: Array, boxes: Array, images: Array) -> list[Array]:
        total = np.zeros_like(x)
        for number, down, across in self._regions(x, boxes, images):
            (ys, by_row), (xs, by_column) = down.as_matrix(), across.as_matrix()
            total[images[number], ys, xs] += by_column.T @ np.tensordot(by_row.T, grad[number], 1)
        return [total]


@dataclass(frozen=True)
class RegionOwners(g.HostFunction):
    """Gives the image of each region, from the number of regions in each image."""

    def result_types(self, counts: TensorType, boxes: TensorType) -> list[TensorType]:
        return [TensorType(boxes.shape[:1], g.INT64)]

    def compute(self, counts: Array, boxes: Array) -> list[Array]:
        if counts.sum() != len(boxes) or (counts < 0).any():
            raise ValueError(f"the counts {counts.tolist()} do not share out {len(boxes)} regions")
        return [np.repeat(np.arange(len(counts), dtype=g.INT64), counts)]


@op("roi_align", "X ROIs RoisNum? Images?")
def roi_align(
    x: Value,
    boxes: Value,
    counts: Value | None,
    images: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    pooling_type: str = "avg",
) -> Value:
    """Paddle `counts` the regions of each image, and ONNX gives the `images` of the regions."""
    if x.ndim != 4 or not x.type.is_float or not g.shapes_agree(boxes.shape, (g.UNKNOWN, 4)):
        raise ValueError(f"expected images of floats and [regions, 4], not {x.type}, {boxes.type}")
    if min(pooled_height, pooled_width) < 1:
        raise ValueError(f"cannot pool to {pooled_height} by {pooled_width}")
    given, rows = (counts, x.shape[:1]) if counts else (images, boxes.shape[:1])
    if given is None and not g.sizes_agree(x.shape[0], 1):
        raise ValueError("with several images, it needs the number of regions in each")
    if given and (given.dtype.kind != "i" or not g.shapes_agree(given.shape, rows)):
        raise ValueError(f"expected integers of shape {list(rows)}, not {given.type}")
    boxes = g.stop_gradient(g.cast(boxes, x.dtype))
    owners = g.host_call(RegionOwners(), counts, boxes)[0] if counts else images
    where = boxes, owners or g.full(boxes.shape[:1], 0, g.INT64)
    grid = pooled_height, pooled_width, spatial_scale, max(sampling_ratio, 0), bool(aligned)
    x = g.transpose(x, (0, 2, 3, 1))

    def pooled(x: Value, *where: Value) -> Value:
        results = g.host_call(PoolRegions(*grid, pooling_type == "max"), x, *where)
        return g.custom_gradient(results, [x, *where], spread)[0]

    def spread(grads: list[Value], _: object, x: Value, *where: Value) -> list[Value | None]:
        """Pooling is linear, so each of the two is the other's gradient."""
        if pooling_type == "max":
            raise NotImplementedError("RoiAlign has no gradient in the mode 'max'")
        results = g.host_call(SpreadRegions(*grid), *grads, g.stop_gradient(x), *where)
        return [*g.custom_gradient(results, [*grads, *where], pooled_again), None, None]

    def pooled_again(grads: list[Value], _: object, *operands: Value) -> list[Value | None]:
        return [pooled(*grads, *operands[1:]), None, None]

    return g.transpose(pooled(x, *where), (0, 3, 1, 2))
