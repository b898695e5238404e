"""What a detector needs for inference: anchors, boxes, suppression and regions."""

from __future__ import annotations

from collections.abc import Sequence

from staticflow import tensor as T
from staticflow._engine.program import Variable
from staticflow.fluid._conventions import layer
from staticflow.fluid.layers.sequence_lod import sequence_pad
from staticflow.nn import functional as F
from staticflow.tensor.arguments import as_float, as_int, reject_unsupported
from staticflow.tensor.building import constant, emit
from staticflow.vision import ops

__all__ = [
    "box_coder",
    "detection_output",
    "iou_similarity",
    "multiclass_nms",
    "prior_box",
    "roi_align",
    "yolo_box",
]

yolo_box = layer(ops.yolo_box)


@layer
def prior_box(
    input: Variable,
    image: Variable,
    min_sizes: float | Sequence[float],
    max_sizes: float | Sequence[float] | None = None,
    aspect_ratios: float | Sequence[float] = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Variable, Variable]:
    """Return SSD's anchors for each cell of `input`, and their variances."""
    given = input, image, min_sizes, max_sizes, aspect_ratios, variance, flip, clip, steps, offset
    return ops.prior_box(*given, min_max_aspect_ratios_order, name)


@layer
def box_coder(
    prior_box: Variable,
    prior_box_var: Variable | Sequence[float] | None,
    target_box: Variable,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    name: str | None = None,
    axis: int = 0,
) -> Variable:
    """Encode boxes as offsets from anchors, or decode them."""
    given = prior_box, prior_box_var, target_box, code_type, box_normalized
    return constant(ops.box_coder(*given, axis, name))


@layer
def iou_similarity(
    x: Variable, y: Variable, box_normalized: bool = True, name: str | None = None
) -> Variable:
    """Return the overlap over the union of each box of `x` with each of `y`."""

    def area(low: Variable, high: Variable) -> Variable:
        return T.prod(F.relu(high - low + float(not box_normalized)), -1)

    (low, high), (other_low, other_high) = T.split(T.unsqueeze(x, 1), 2, -1), T.split(y, 2, -1)
    shared = area(T.maximum(low, other_low), T.minimum(high, other_high))
    union = area(low, high) + area(other_low, other_high) - shared
    return constant(T.divide(shared, union + 1e-10, name))


@layer
def multiclass_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    name: str | None = None,
) -> Variable:
    """Return, for each image, a sequence of rows (class, score, box) that no better box hides."""
    shares = {
        "score_threshold": score_threshold,
        "nms_threshold": nms_threshold,
        "nms_eta": nms_eta,
    }
    counts = {
        "nms_top_k": nms_top_k,
        "keep_top_k": keep_top_k,
        "background_label": background_label,
    }
    attrs = {key: as_float(key, x) for key, x in shares.items()} | {"normalized": bool(normalized)}
    attrs |= {key: as_int(key, x) for key, x in counts.items()}
    return constant(emit("multiclass_nms", {"BBoxes": bboxes, "Scores": scores}, attrs, name))


@layer
def detection_output(
    loc: Variable,
    scores: Variable,
    prior_box: Variable,
    prior_box_var: Variable,
    background_label: int = 0,
    nms_threshold: float = 0.3,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    score_threshold: float = 0.01,
    nms_eta: float = 1.0,
    return_index: bool = False,
) -> Variable:
    """Decode SSD's offsets and logits, and do `multiclass_nms`."""
    reject_unsupported(return_index=return_index)
    boxes = box_coder(prior_box, prior_box_var, loc, "decode_center_size")
    by_class = T.transpose(F.softmax(scores), [0, 2, 1])
    limits = score_threshold, nms_top_k, keep_top_k, nms_threshold, True, nms_eta
    return multiclass_nms(boxes, by_class, *limits, background_label)


@layer
def roi_align(
    input: Variable,
    rois: Variable,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    name: str | None = None,
    rois_lod: Variable | None = None,
) -> Variable:
    """Pool each image's sequence of boxes, or the boxes between the offsets `rois_lod`."""
    counts = sequence_pad(rois, T.zeros([1]))[1] if rois_lod is None else T.diff(rois_lod)
    size = pooled_height, pooled_width
    return ops.roi_align(input, rois, counts, size, spatial_scale, sampling_ratio, False, name)
