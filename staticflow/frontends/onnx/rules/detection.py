"""The steps of detectors that choose boxes, and pool what is in them."""

from __future__ import annotations

import numpy as np

from staticflow import tensor
from staticflow._engine.program import Variable
from staticflow.frontends.onnx.registry import Node, rule
from staticflow.frontends.onnx.sizes import constant, sliced
from staticflow.tensor.arguments import as_choice
from staticflow.tensor.building import emit


@rule("NonMaxSuppression")
def non_max_suppression(
    boxes: Variable,
    scores: Variable,
    most: Variable | None = None,
    overlap: Variable | None = None,
    floor: Variable | None = None,
    *,
    center_point_box: int = 0,
) -> Variable:
    a, b = sliced(boxes, {2: (0, 2)}), sliced(boxes, {2: (2, 4)})
    a, b = (a - b / 2, a + b / 2) if center_point_box else (a, b)
    inputs = {
        "Boxes": tensor.concat([tensor.minimum(a, b), tensor.maximum(a, b)], 2),
        "Scores": scores,
        "Most": constant(np.int64(0)) if most is None else most,
        "Overlap": constant(np.float32(0)) if overlap is None else overlap,
        "Floor": constant(np.float32(-np.inf)) if floor is None else floor,
    }
    return emit("non_max_suppression", inputs)


@rule("RoiAlign")
def roi_align(
    x: Variable,
    regions: Variable,
    images: Variable,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    node: Node,
) -> Variable:
    modes = "half_pixel", "output_half_pixel"
    alignment = as_choice("coordinate_transformation_mode", coordinate_transformation_mode, modes)
    attrs = {
        "pooled_height": output_height,
        "pooled_width": output_width,
        "spatial_scale": spatial_scale,
        "sampling_ratio": sampling_ratio,
        "aligned": alignment == "half_pixel" and node.version > 10,
        "pooling_type": as_choice("mode", mode, ("avg", "max")),
    }
    return emit("roi_align", {"X": x, "ROIs": regions, "Images": images}, attrs)
