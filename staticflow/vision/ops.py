"""Ops for object detection."""

from __future__ import annotations

from collections.abc import Sequence

from staticflow import tensor
from staticflow._engine.program import Variable, builder
from staticflow.nn.layer import Layer
from staticflow.tensor.arguments import as_choice, as_float, as_int, as_ints
from staticflow.tensor.building import constant, emit, emit_all
from staticflow.vision.blocks import ConvNormActivation

__all__ = [
    "ConvNormActivation",
    "RoIAlign",
    "box_coder",
    "matrix_nms",
    "nms",
    "prior_box",
    "roi_align",
    "yolo_box",
]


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


def _floats(name: str, given: float | Sequence[float] | None) -> list[float]:
    listed = () if given is None else given if isinstance(given, Sequence) else [given]
    return [as_float(name, x) for x in listed]


@builder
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
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Return SSD's anchors for each cell of `input`, and their variances: [H, W, anchors, 4]."""
    if len(strides := _floats("steps", steps)) != 2:
        raise ValueError(f"steps must hold a width and a height, not {steps!r}")
    largest = _floats("max_sizes", max_sizes)
    attrs = {
        "min_sizes": _floats("min_sizes", min_sizes),
        "max_sizes": largest if largest and largest[0] > 0 else [],
        "aspect_ratios": _floats("aspect_ratios", aspect_ratios),
        "variances": _floats("variance", variance),
        "flip": bool(flip),
        "clip": bool(clip),
        "step_w": strides[0],
        "step_h": strides[1],
        "offset": as_float("offset", offset),
        "min_max_aspect_ratios_order": bool(min_max_aspect_ratios_order),
    }
    boxes, variances = emit_all("prior_box", {"Input": input, "Image": image}, attrs, name)
    return constant(boxes), constant(variances)


@builder
def box_coder(
    prior_box: Variable,
    prior_box_var: Variable | Sequence[float] | None,
    target_box: Variable,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Variable:
    """Encode [N, 4] boxes against [M, 4] priors as [N, M, 4], or decode such offsets to boxes.

    With `axis` 1, decoding takes a prior for each of the N rows.
    """
    inputs = {"PriorBox": prior_box, "TargetBox": target_box}
    if isinstance(prior_box_var, Variable):
        inputs["PriorBoxVar"], prior_box_var = prior_box_var, None
    codes = "encode_center_size", "decode_center_size"
    attrs = {
        "code_type": as_choice("code_type", code_type, codes),
        "box_normalized": bool(box_normalized),
        "axis": int(as_choice("axis", str(axis), ("0", "1"))),
        "variance": _floats("prior_box_var", prior_box_var),
    }
    return emit("box_coder", inputs, attrs, name)


@builder
def nms(
    boxes: Variable,
    iou_threshold: float = 0.3,
    scores: Variable | None = None,
    category_idxs: Variable | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Variable:
    """Return the positions of the boxes that no better box of their category overlaps too much.

    The best comes first. Without `scores`, an earlier box is the better one.
    """
    attrs = {"iou_threshold": as_float("iou_threshold", iou_threshold, 0, 1)}
    if category_idxs is not None:
        if categories is None or scores is None:
            raise ValueError("category_idxs needs scores, and the list of categories")
        # Each category moves to a place of its own. In float64, that rounds no corner.
        boxes, labels = (tensor.cast(x, "float64") for x in (boxes, category_idxs))
        boxes = boxes + tensor.unsqueeze(labels, 1) * (2 * tensor.max(tensor.abs(boxes)) + 1)
    if scores is None:
        kept = emit("nms", {"Boxes": boxes}, attrs)
    else:
        order = tensor.argsort(scores, descending=True)
        if category_idxs is not None and categories is not None:
            listed = tensor.to_tensor(as_ints("categories", categories), category_idxs.dtype)
            is_listed = tensor.unsqueeze(tensor.gather(category_idxs, order), 1) == listed
            order = tensor.masked_select(order, tensor.any(is_listed, 1))
        kept = tensor.gather(order, emit("nms", {"Boxes": tensor.gather(boxes, order)}, attrs))
    return kept if top_k is None else kept[: as_int("top_k", top_k, at_least=0)]


@builder
def matrix_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
) -> tuple[Variable, Variable | None, Variable | None]:
    """Lower the scores of boxes that overlap better ones, and list those that are left.

    It takes [N, M, 4] boxes and [N, classes, M] scores. It returns rows of (class, score, box), the
    number of rows for each image, and each row's position among all boxes.
    """
    attrs = {
        "score_threshold": as_float("score_threshold", score_threshold),
        "post_threshold": as_float("post_threshold", post_threshold),
        "nms_top_k": as_int("nms_top_k", nms_top_k, at_least=-1),
        "keep_top_k": as_int("keep_top_k", keep_top_k, at_least=-1),
        "use_gaussian": bool(use_gaussian),
        "gaussian_sigma": as_float("gaussian_sigma", gaussian_sigma),
        "background_label": as_int("background_label", background_label),
        "normalized": bool(normalized),
    }
    results = emit_all("matrix_nms", {"BBoxes": bboxes, "Scores": scores}, attrs, name)
    rows, index, counts = map(constant, results)
    return rows, counts if return_rois_num else None, index if return_index else None


@builder
def roi_align(
    x: Variable,
    boxes: Variable,
    boxes_num: Variable | None,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Variable:
    """Pool each box (x1, y1, x2, y2) to `output_size`, by the mean of bilinear samples in each bin.

    `boxes_num` counts the boxes of each image. By default a bin has a sample for each pixel.
    """
    sizes = [output_size] * 2 if isinstance(output_size, int) else output_size
    if len(sizes := as_ints("output_size", sizes)) != 2:
        raise ValueError(f"output_size must be one size or two, not {output_size!r}")
    attrs = {
        "pooled_height": sizes[0],
        "pooled_width": sizes[1],
        "spatial_scale": as_float("spatial_scale", spatial_scale),
        "sampling_ratio": as_int("sampling_ratio", sampling_ratio),
        "aligned": bool(aligned),
    }
    return emit("roi_align", {"X": x, "ROIs": boxes, "RoisNum": boxes_num}, attrs, name)


class RoIAlign(Layer):
    """`roi_align` as a layer."""

    def __init__(self, output_size: int | Sequence[int], spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size, self._spatial_scale = output_size, spatial_scale

    def forward(
        self, x: Variable, boxes: Variable, boxes_num: Variable, aligned: bool = True
    ) -> Variable:
        size, scale = self._output_size, self._spatial_scale
        return roi_align(x, boxes, boxes_num, size, scale, aligned=aligned)
