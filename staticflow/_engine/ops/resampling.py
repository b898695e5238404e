"""Ops that read an image between its pixels, or move pixels between space and channels."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import DType, Value
from staticflow._engine.graph.primitives.indexing import positions
from staticflow._engine.ops.registry import op
from staticflow._engine.ops.windows import (
    along,
    from_channels_last,
    image_axes,
    nearest_rows,
    space_axes,
    to_channels_last,
)
from staticflow._engine.sizes import per_shape

_CUBIC_SLOPE = -0.75
_RESIZE_INPUTS = "X OutSize? SizeTensor*? Scale?"


def _counting(count: int, dtype: DType) -> Value:
    return g.cast(g.iota([count], g.index_dtype(count)), dtype)


def _scaled(size: int, factor: float) -> int:
    is_exact = factor % 1 == 0 and size * factor <= 1 << 24
    return size * int(factor) if is_exact else _truncated_product(size, factor)


@per_shape
def _truncated_product(size: int, factor: float) -> int:
    return int(np.float32(size) * np.float32(factor))


def _cubic_weights(t: Value) -> list[Value]:
    """Keys's kernel at the four pixels around a point that is `t` past the second of them."""
    a = _CUBIC_SLOPE
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (1 + t, 2 - t)]
    return [far[0], *near, far[1]]


def _nearest(x: Value, axis: int, count: int, step: float, rounds: bool) -> Value:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not rounds and count % size == 0 and step == size / count:
        x = g.reshape(x, (*before, size, 1, *after))
        repeats = g.broadcast_to(x, (*before, size, count // size, *after))
        return g.reshape(repeats, (*before, count, *after))
    # In float32 whatever x is, to fall on the same side of a pixel's edge as Paddle does.
    return nearest_rows(x, axis, _counting(count, g.FLOAT32) * step + 0.5 * rounds)


def _blended(x: Value, axis: int, source: Value, is_cubic: bool) -> Value:
    low = g.floor(source)
    past = source - low
    weights = _cubic_weights(past) if is_cubic else [1 - past, past]
    terms = [
        nearest_rows(x, axis, low + offset) * along(weight, axis, x.ndim)
        for offset, weight in enumerate(weights, -1 if is_cubic else 0)
    ]
    return functools.reduce(operator.add, terms)


@op("nearest_interp_v2", _RESIZE_INPUTS)
@op("linear_interp_v2", _RESIZE_INPUTS)
@op("bilinear_interp_v2", _RESIZE_INPUTS)
@op("trilinear_interp_v2", _RESIZE_INPUTS)
@op("bicubic_interp_v2", _RESIZE_INPUTS)
def interpolate(
    x: Value,
    whole_size: Value | None,
    size_entries: list[Value] | None,
    scale_tensor: Value | None,
    *,
    interp_method: str,
    out_d: int = -1,
    out_h: int = -1,
    out_w: int = -1,
    scale: Sequence[float] = (),
    align_corners: bool = False,
    align_mode: int = 0,
    data_layout: str = "NCHW",
) -> Value:
    """Resize one axis after another. With `align_mode` 1, linear modes align the first pixels."""
    axes = image_axes(x, x.ndim - 2, data_layout)
    sizes = [x.shape[axis] for axis in axes]
    counts = [n if n > 0 else g.UNKNOWN for n in (out_d, out_h, out_w)][-len(axes) :]
    if given := [whole_size] if whole_size else size_entries:
        found = [n for each in given for n in g.sizes_of(each)]
        counts = [n if g.known(n) else count for n, count in zip(found, counts, strict=True)]
    elif scale_tensor and (factors := g.value_of(scale_tensor)) is not None:
        scale = np.broadcast_to(factors, len(axes)).tolist()
    if scale:
        if not all(abs(factor) < 2**63 for factor in scale):
            raise ValueError(f"cannot resize by the factors {list(scale)}")
        counts = [
            _scaled(size, factor) if g.known(size) else size
            for size, factor in zip(sizes, scale, strict=True)
        ]
    if any(g.known(n) and n < 1 for n in sizes + counts):
        raise ValueError(f"cannot resize {sizes} to {counts}: every size must be positive")
    if not g.known(*sizes, *counts):  # Only the type is wanted.
        shape = dict(zip(axes, counts, strict=True))
        return g.full([shape.get(axis, n) for axis, n in enumerate(x.shape)], 0, x.dtype)
    if counts == sizes:
        return x
    x = to_channels_last(x, data_layout)
    for i, (size, count) in reversed(list(enumerate(zip(sizes, counts, strict=True)))):
        if count == 1:
            step = 0.0
        elif align_corners:
            step = (size - 1) / (count - 1)
        else:
            step = 1 / scale[i] if scale else size / count
        if interp_method == "nearest":
            x = _nearest(x, i + 1, count, step, align_corners)
        elif count != size or step != 1:
            is_cubic = interp_method == "bicubic"
            shift = 0.5 if not align_corners and (is_cubic or align_mode == 0) else 0
            source = (_counting(count, x.dtype) + shift) * step - shift
            x = _blended(x, i + 1, source if is_cubic else g.maximum(source, 0), is_cubic)
    return from_channels_last(x, data_layout)


@op("affine_grid", "Theta", "Output", output_shape="OutputShape OutputShapeList")
def affine_grid(theta: Value, *, output_shape: Sequence[int], align_corners: bool) -> Value:
    space = output_shape[2:]
    if len(space) not in (2, 3) or theta.shape[1:] != (len(space), len(space) + 1):
        raise ValueError("theta must be [N, 2, 3] for an output of 4 axes, or [N, 3, 4] for 5")
    coordinates = [g.full((*space, 1), 1, theta.dtype)]
    for axis, size in enumerate(space):
        ticks = _counting(size, theta.dtype) * 2
        ticks = (ticks / max(size - 1, 1) if align_corners else (ticks + 1) / size) - 1
        coordinates.insert(0, g.broadcast_to(along(ticks, axis, len(space) + 1), (*space, 1)))
    letters = "dhw"[-len(space) :]
    return g.contract(f"{letters}k,nck->n{letters}c", g.concat(coordinates, -1), theta)


def _pixel_coordinate(unit: Value, size: int, padding_mode: str, align_corners: bool) -> Value:
    """Map [-1, 1] onto the pixels of an axis, and bring what is outside in if the mode says so."""
    first, extent = (0.0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == "reflection":
        turns = (unit + 1) / 4
        unit = 1 - g.absolute((turns - g.floor(turns)) * 4 - 2)
    pixel = (unit + 1) * (extent / 2) + first
    return pixel if padding_mode == "zeros" else g.minimum(g.maximum(pixel, 0), size - 1)


@op("grid_sampler", "X Grid", "Output")
def grid_sample(
    x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool
) -> Value:
    """The grid's last axis holds a point in [-1, 1], starting with the input's last axis."""
    rank = x.ndim - 2
    sizes = [x.shape[axis] for axis in image_axes(x, rank)]
    if (
        grid.ndim != x.ndim
        or grid.shape[-1] != rank
        or not g.sizes_agree(x.shape[0], grid.shape[0])
    ):
        raise ValueError(f"the grid must hold {rank} coordinates for each pixel of each sample")
    neighbours = []
    for axis, size in enumerate(sizes):
        unit = g.slice_axes(grid, {rank + 1: g.Span(rank - 1 - axis, 1)})
        pixel = _pixel_coordinate(unit, size, padding_mode, align_corners)
        if mode == "nearest":
            neighbours.append([(g.floor(pixel + 0.5), g.full_like(pixel, 1))])
        else:
            low = g.floor(pixel)
            neighbours.append([(low, low + 1 - pixel), (low + 1, pixel - low)])
    table = g.reshape(to_channels_last(x, "NCHW"), (x.shape[0] * math.prod(sizes), x.shape[1]))
    terms = []
    for corner in itertools.product(*neighbours):
        row, inside = g.cast(positions(grid, (0,)), g.INT64), g.full((), True, g.BOOL)
        share = functools.reduce(operator.mul, [weight for _, weight in corner])
        for (pixel, _), size in zip(corner, sizes, strict=True):
            row = row * size + g.cast(pixel, g.INT64)
            inside = inside & (pixel >= 0) & (pixel < size)
        terms.append(g.where(inside, g.Take()(table, g.reshape(row, row.shape[:-1])), 0) * share)
    return from_channels_last(functools.reduce(operator.add, terms), "NCHW")


def _regrouped(x: Value, split: Sequence[int], order: Sequence[int], shape: Sequence[int]) -> Value:
    return g.reshape(g.transpose(g.reshape(x, split), order), shape)


def _image(x: Value, data_format: str) -> Value:
    space_axes(x, 2, data_format)
    return to_channels_last(x, data_format)


@op("pixel_shuffle")
def pixel_shuffle(x: Value, *, upscale_factor: int, data_format: str = "NCHW") -> Value:
    x, k = _image(x, data_format), upscale_factor
    n, h, w, c = x.shape
    if c % (k * k) > 0:
        raise ValueError(f"{c} channels do not divide into blocks of {k} by {k}")
    c //= k * k
    y = _regrouped(x, (n, h, w, c, k, k), (0, 1, 4, 2, 5, 3), (n, h * k, w * k, c))
    return from_channels_last(y, data_format)


@op("pixel_unshuffle")
def pixel_unshuffle(x: Value, *, downscale_factor: int, data_format: str = "NCHW") -> Value:
    x, k = _image(x, data_format), downscale_factor
    n, h, w, c = x.shape
    if h % k > 0 or w % k > 0:
        raise ValueError(f"{h} by {w} pixels do not divide into blocks of {k} by {k}")
    h, w = h // k, w // k
    y = _regrouped(x, (n, h, k, w, k, c), (0, 1, 3, 5, 2, 4), (n, h, w, c * k * k))
    return from_channels_last(y, data_format)


@op("channel_shuffle")
def channel_shuffle(x: Value, *, groups: int, data_format: str = "NCHW") -> Value:
    x = _image(x, data_format)
    *pixels, c = x.shape
    if c % groups > 0:
        raise ValueError(f"{c} channels do not divide into {groups} groups")
    y = _regrouped(x, (*pixels, groups, c // groups), (0, 1, 2, 4, 3), x.shape)
    return from_channels_last(y, data_format)
