"""Object detection."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Span, Value
from staticflow._engine.ops.axes import moved, part
from staticflow._engine.ops.registry import op
from staticflow._engine.ops.windows import image_axes


def _cells(height: int, width: int, dtype: g.DType) -> Value:
    """Return the column and the row of each cell of a grid, as [height, width, 2]."""
    columns, rows = g.iota((width, 1), g.INT32), g.iota((height, 1, 1), g.INT32)
    return g.cast(g.where(g.equal(g.iota([2]), 0), columns, rows), dtype)


def _width_and_height(x: Value, dtype: g.DType) -> Value:
    sizes = [x.shape[axis] for axis in reversed(image_axes(x, 2))]
    return g.cast(g.concat([g.full((1,), n, g.INT64) for n in sizes], 0), dtype)


@op("yolo_box", "X ImgSize", "Boxes Scores")
def yolo_box(
    x: Value,
    image_sizes: Value,
    *,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    scale_x_y: float = 1,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Value, Value]:
    """The channels are an IoU for each anchor if `iou_aware`, then its box, confidence, classes."""
    height, width = (x.shape[axis] for axis in image_axes(x, 2))
    batch, count, fields = x.shape[0], len(anchors) // 2, 5 + class_num
    if not count or len(anchors) % 2 or not g.sizes_agree(x.shape[1], count * (fields + iou_aware)):
        raise ValueError(f"each pair in {anchors} needs {fields + iou_aware} channels")
    if image_sizes.dtype.kind != "i" or not g.shapes_agree(image_sizes.shape, (batch, 2)):
        raise ValueError("img_size must hold two integers for each image")

    def by_box(first: int, depth: int) -> Value:
        channels = g.slice_axes(x, {1: Span(first, count * depth)})
        return moved(g.reshape(channels, (batch, count, depth, height, width)), 2, -1)

    def pairs(numbers: Sequence[int]) -> Value:
        return g.constant(np.array(numbers, x.dtype).reshape(-1, 1, 1, 2))

    offset, extent, objectness, classes = (
        g.slice_axes(by_box(count * iou_aware, fields), {4: span})
        for span in (Span(0, 2), Span(2, 2), Span(4, 1), Span(5, class_num))
    )
    confidence = g.sigmoid(objectness)
    if iou_aware:
        overlap = g.power(g.sigmoid(by_box(0, 1)), iou_aware_factor)
        confidence = g.power(confidence, 1 - iou_aware_factor) * overlap

    image = g.slice_axes(g.cast(image_sizes, x.dtype), {1: Span(1, 2, -1)})
    cell_size = g.reshape(image, (batch, 1, 1, 1, 2)) / _width_and_height(x, x.dtype)
    cell = _cells(height, width, x.dtype)
    centre = (cell + g.sigmoid(offset) * scale_x_y - (scale_x_y - 1) / 2) * cell_size
    reach = g.exp(extent) * pairs(anchors) * cell_size / (2 * downsample_ratio)
    low, high = centre - reach, centre + reach
    if clip_bbox:
        low, high = g.maximum(low, 0), g.minimum(high, g.reshape(image, cell_size.shape) - 1)

    def listed(values: Value) -> Value:
        kept = g.where(confidence < conf_thresh, 0, values)
        return g.reshape(kept, (batch, count * height * width, values.shape[-1]))

    return listed(g.concat([low, high], -1)), listed(confidence * g.sigmoid(classes))


def _prior_extents(
    smallest: Sequence[float],
    largest: Sequence[float],
    ratios: Sequence[float],
    largest_second: bool,
) -> list[tuple[float, float]]:
    extents = []
    for i, size in enumerate(smallest):
        square, *oblong = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        large = [(math.sqrt(size * x),) * 2 for x in largest[i : i + 1]]
        extents += [square, *large, *oblong] if largest_second else [square, *oblong, *large]
    return extents


@op("prior_box", "Input Image", "Boxes Variances")
def prior_box(
    features: Value,
    image: Value,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float],
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    """SSD's anchors around each cell of `features`, in fractions of the image."""
    if not min_sizes or min(*min_sizes, *max_sizes, *aspect_ratios, 1) <= 0 or len(variances) != 4:
        raise ValueError("it needs positive sizes and ratios, and four variances")
    if len(max_sizes) not in (0, len(min_sizes)):
        raise ValueError(f"{len(min_sizes)} min_sizes need as many max_sizes, or none")
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    extents = _prior_extents(min_sizes, max_sizes, ratios, min_max_aspect_ratios_order)

    def constant(numbers: object) -> Value:
        return g.constant(np.array(numbers, features.dtype))

    grid, whole = (_width_and_height(x, features.dtype) for x in (features, image))
    step = constant([step_w, step_h]) if step_w and step_h else whole / grid
    centre = (_cells(features.shape[2], features.shape[3], features.dtype) + offset) * step
    centre, reach = g.reshape(centre, (*features.shape[2:], 1, 2)), constant(extents) / 2
    boxes = g.concat([(centre - reach) / whole, (centre + reach) / whole], -1)
    boxes = g.minimum(g.maximum(boxes, 0), 1) if clip else boxes
    return boxes, g.broadcast_to(constant(variances), boxes.shape)


@op("box_coder", "PriorBox PriorBoxVar? TargetBox", "OutputBox")
def box_coder(
    priors: Value,
    variances: Value | None,
    targets: Value,
    *,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Value:
    """Turn corners into offsets from the priors' centres and logarithms of sizes, or back."""
    encodes, pixel = code_type == "encode_center_size", int(not box_normalized)
    if not encodes and code_type != "decode_center_size":
        raise ValueError(f"code_type cannot be {code_type!r}")
    has_corners = all(g.sizes_agree(x.shape[-1], 4) for x in (priors, targets) if x.ndim)
    if (priors.ndim, targets.ndim) != (2, 2 if encodes else 3) or not has_corners:
        raise ValueError(f"{code_type} cannot take {priors.type} and {targets.type}")

    def halves(x: Value) -> tuple[Value, Value]:
        return part(x, x.ndim - 1, 0, 2), part(x, x.ndim - 1, 2, 2)

    def by_row(x: Value) -> Value:
        return g.reshape(x, (x.shape[0], 1, 4)) if x.ndim == 2 else x

    spread = variances or g.constant(np.array(variance or [1] * 4, priors.dtype))
    if axis and not encodes:
        priors, spread = by_row(priors), by_row(spread)
    low, high = halves(priors)
    size = high - low + pixel
    centre = low + size / 2
    if encodes:
        low, high = halves(by_row(targets))
        growth = g.log(g.absolute((high - low + pixel) / size))
        return g.concat([((low + high) / 2 - centre) / size, growth], -1) / spread
    shift, growth = halves(targets * spread)
    centre, reach = centre + shift * size, g.exp(growth) * size / 2
    return g.concat([centre - reach, centre + reach - pixel], -1)
