"""Ops for object detection."""

from __future__ import annotations

from collections.abc import Sequence

from staticflow._engine.program import Variable, builder
from staticflow.tensor.arguments import as_float, as_int, as_ints
from staticflow.tensor.building import emit_all

__all__ = ["yolo_box"]


@builder
def yolo_box(
    x: Variable,
    img_size: Variable,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Variable, Variable]:
    """Decode a YOLOv3 head into corners [batch, boxes, 4] and scores [batch, boxes, class_num].

    `img_size` holds each image's height and width, and `anchors` each anchor's width and height.
    A box whose confidence is below `conf_thresh` is all zeros.
    """
    attrs = {
        "anchors": as_ints("anchors", anchors),
        "class_num": as_int("class_num", class_num, at_least=1),
        "conf_thresh": as_float("conf_thresh", conf_thresh),
        "downsample_ratio": as_int("downsample_ratio", downsample_ratio, at_least=1),
        "clip_bbox": bool(clip_bbox),
        "scale_x_y": as_float("scale_x_y", scale_x_y),
        "iou_aware": bool(iou_aware),
        "iou_aware_factor": as_float("iou_aware_factor", iou_aware_factor, 0, 1),
    }
    boxes, scores = emit_all("yolo_box", {"X": x, "ImgSize": img_size}, attrs, name)
    return boxes, scores
