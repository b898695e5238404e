"""Object detection."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Span, Value
from staticflow._engine.ops.axes import moved
from staticflow._engine.ops.registry import op
from staticflow._engine.ops.windows import image_axes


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
    cell_size = g.reshape(image, (batch, 1, 1, 1, 2)) / pairs([width, height])
    columns, rows = g.iota((width, 1), g.INT32), g.iota((height, 1, 1), g.INT32)
    cell = g.cast(g.where(g.equal(g.iota([2]), 0), columns, rows), x.dtype)
    centre = (cell + g.sigmoid(offset) * scale_x_y - (scale_x_y - 1) / 2) * cell_size
    reach = g.exp(extent) * pairs(anchors) * cell_size / (2 * downsample_ratio)
    low, high = centre - reach, centre + reach
    if clip_bbox:
        low, high = g.maximum(low, 0), g.minimum(high, g.reshape(image, cell_size.shape) - 1)

    def listed(values: Value) -> Value:
        kept = g.where(confidence < conf_thresh, 0, values)
        return g.reshape(kept, (batch, count * height * width, values.shape[-1]))

    return listed(g.concat([low, high], -1)), listed(confidence * g.sigmoid(classes))
