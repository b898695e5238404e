"""Non-maximum suppression. The host chooses boxes, and pads its lists to a size that is fixed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, TensorType, Value
from staticflow._engine.ops.axes import part
from staticflow._engine.ops.registry import op

COUNT_SLOTS = {"multiclass_nms3": "NmsRoisNum", "matrix_nms": "RoisNum"}
"""The ops that list the detections of all images, and the output that counts those of each."""

_Choice = Callable[[Array, Array], tuple[Array, Array]]
"""From boxes and their falling scores to the positions that stay, and their new scores."""


def _overlaps(first: Array, second: Array, pixel: int) -> Array:
    """Return the intersection over the union. `pixel` is 1 if a box includes its far edges."""

    def area(low: Array, high: Array) -> Array:
        sides = high - low
        return np.where((sides < 0).any(-1), 0, (sides + pixel).prod(-1))

    (a, b), (c, d) = ((x[..., :2], x[..., 2:]) for x in (first, second))
    shared = area(np.maximum(a, c), np.minimum(b, d))
    union = area(a, b) + area(c, d) - shared
    ratios: Array = shared / np.where(shared > 0, union, 1)
    return ratios


def _greedy(boxes: Array, threshold: float, most: int, pixel: int = 0, decay: float = 1) -> Array:
    """Return the positions of the boxes that overlap no earlier survivor by over `threshold`."""
    kept: list[int] = []
    left, worst = np.arange(len(boxes)), np.zeros(len(boxes), boxes.dtype)
    limit = np.float32(threshold)
    while len(left) and len(kept) < most:
        kept.append(left[0])
        worst = np.maximum(worst[1:], _overlaps(boxes[left[0]], boxes[left[1:]], pixel))
        limit *= np.float32(decay if decay < 1 and limit > 0.5 else 1)
        left, worst = left[1:][worst <= limit], worst[worst <= limit]
    return np.array(kept, g.INT64)


def _ranked(scores: Array, floor: float, most: int = -1) -> Array:
    """Return the positions of the scores above `floor`: the best first, and ties in order."""
    found = np.flatnonzero(scores > floor)
    return found[np.argsort(-scores[found], kind="stable")][: most if most >= 0 else None]


def _at_most(size: int, limit: int) -> int:
    return min(size, limit) if limit >= 0 and g.known(size) else size


def _filled(rows: Array, count: int) -> Array:
    return np.pad(rows, [(0, count - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def _check_pair(boxes: Value, scores: Value) -> None:
    is_batch = boxes.ndim == scores.ndim == 3
    if not is_batch or not g.shapes_agree(boxes.shape, (scores.shape[0], scores.shape[2], 4)):
        raise ValueError(
            "the boxes must be [images, boxes, 4] and the scores [images, classes, boxes], "
            f"not {list(boxes.shape)} and {list(scores.shape)}"
        )


def _listed(padded: Value, total: Value) -> Value:
    (count,) = g.sizes_of(total)
    return part(padded, 0, 0, count)


@dataclass(frozen=True)
class SelectBoxes(g.HostFunction):
    """Gives the number of survivors, and the image, the class and the position of each."""

    def result_types(
        self, boxes: TensorType, scores: TensorType, *limits: TensorType
    ) -> list[TensorType]:
        return [TensorType((), g.INT64), TensorType((scores.size, 3), g.INT64)]

    def compute(
        self, boxes: Array, scores: Array, most: Array, overlap: Array, floor: Array
    ) -> list[Array]:
        if not 0 <= overlap <= 1:
            raise ValueError(f"the threshold of overlap must be from 0 to 1, not {overlap}")
        rows = [np.empty((0, 3), g.INT64)]
        for image, label in np.ndindex(scores.shape[:2]):
            order = _ranked(scores[image, label], floor.item())
            kept = order[_greedy(boxes[image, order], overlap.item(), most.item())]
            rows.append(np.stack(np.broadcast_arrays(image, label, kept), 1))
        listed = np.concatenate(rows)
        return [np.array(len(listed), g.INT64), _filled(listed, scores.size)]


@op("non_max_suppression", "Boxes Scores Most Overlap Floor")
def select_boxes(boxes: Value, scores: Value, most: Value, overlap: Value, floor: Value) -> Value:
    """ONNX's form, whose limits are tensors. The boxes have their low corner first."""
    _check_pair(boxes, scores)
    limits = [g.reshape(x, ()) for x in (most, overlap, floor)]
    total, rows = g.host_call(SelectBoxes(), boxes, scores, *limits)
    return _listed(rows, total)


@op("nms", "Boxes", "KeepBoxesIdxs")
def nms(boxes: Value, *, iou_threshold: float = 1.0) -> Value:
    """The boxes come in the order of their merit."""
    if boxes.ndim != 2 or not g.sizes_agree(boxes.shape[1], 4):
        raise ValueError(f"the boxes must be [boxes, 4], not {list(boxes.shape)}")
    rows = select_boxes(
        g.reshape(boxes, (1, *boxes.shape)),
        g.full((1, 1, boxes.shape[0]), 1, boxes.dtype),
        g.full((), 2**62, g.INT64),
        g.full((), iou_threshold, g.FLOAT32),
        g.full((), 0, g.FLOAT32),
    )
    return g.reshape(part(rows, 1, 2, 1), rows.shape[:1])


@dataclass(frozen=True)
class _Detections(g.HostFunction):
    """Gives rows of (class, score, box), the number of each box in the batch, and the counts."""

    background: int
    floor: float
    most_of_a_class: int
    most_of_an_image: int
    pixel: int

    def result_types(self, boxes: TensorType, scores: TensorType) -> list[TensorType]:
        images, classes, count = scores.shape
        room = images * _at_most(
            classes * _at_most(count, self.most_of_a_class), self.most_of_an_image
        )
        shapes = (room, 1), (images,)
        return [TensorType((room, 6), boxes.dtype), *[TensorType(x, g.INT32) for x in shapes]]

    def _detect(self, boxes: Array, scores: Array, choose: _Choice, by_class: bool) -> list[Array]:
        """An image's rows are in the order of their scores, or `by_class` first."""
        images = [self._of_image(*pair, choose) for pair in zip(boxes, scores, strict=True)]
        rows, numbers = [np.empty((0, 6))], [np.empty(0)]
        for image, found in enumerate(images):
            found = found[_ranked(found[:, 1], -np.inf, self.most_of_an_image)]
            found = found[np.argsort(found[:, 0], kind="stable")] if by_class else found
            rows.append(np.hstack([found[:, :2], boxes[image, found[:, 2].astype(int)]]))
            numbers.append(found[:, 2] + image * boxes.shape[1])
        types = self.result_types(*[TensorType(x.shape, x.dtype) for x in (boxes, scores)])
        results = np.concatenate(rows), np.concatenate(numbers)[:, None], [*map(len, rows[1:])]
        return [
            _filled(np.asarray(x, type.dtype), type.shape[0])
            for x, type in zip(results, types, strict=True)
        ]

    def _of_image(self, boxes: Array, scores: Array, choose: _Choice) -> Array:
        """Return rows of (class, score, position)."""
        found = [np.empty((0, 3))]
        for label in np.flatnonzero((scores > self.floor).any(1)):
            if label != self.background:
                order = _ranked(scores[label], self.floor, self.most_of_a_class)
                kept, merits = choose(boxes[order], scores[label, order])
                found.append(np.stack(np.broadcast_arrays(label, merits, order[kept]), 1))
        return np.concatenate(found)


@dataclass(frozen=True)
class GreedyDetections(_Detections):
    overlap: float
    decay: float

    def compute(self, boxes: Array, scores: Array) -> list[Array]:
        def choose(boxes: Array, scores: Array) -> tuple[Array, Array]:
            most = _at_most(len(boxes), self.most_of_an_image)
            kept = _greedy(boxes, self.overlap, most, self.pixel, self.decay)
            return kept, scores[kept]

        return self._detect(boxes, scores, choose, by_class=True)


@dataclass(frozen=True)
class DecayedDetections(_Detections):
    """Matrix NMS: a score falls with its box's overlap with better ones, unless those fall too."""

    final_floor: float
    is_gaussian: bool
    sigma: float

    def compute(self, boxes: Array, scores: Array) -> list[Array]:
        def choose(boxes: Array, scores: Array) -> tuple[Array, Array]:
            overlaps = np.tril(_overlaps(boxes[:, None], boxes, self.pixel), -1)
            worst = overlaps.max(1, initial=0)
            with np.errstate(all="ignore"):
                if self.is_gaussian:
                    decays = np.exp((worst**2 - overlaps**2) * self.sigma)
                else:
                    decays = (1 - overlaps) / (1 - worst)
            merits = scores * np.fmin.reduce(decays, 1, initial=1)
            kept = np.flatnonzero(merits > self.final_floor)
            return kept, merits[kept]

        return self._detect(boxes, scores, choose, by_class=False)


def _detections(how: _Detections, boxes: Value, scores: Value, padded: bool) -> list[Value]:
    _check_pair(boxes, scores)
    rows, numbers, counts = g.host_call(how, g.stop_gradient(boxes), g.stop_gradient(scores))
    lists = [x if padded else _listed(x, g.reduce_sum(counts)) for x in (rows, numbers)]
    return [*lists, counts]


@op("multiclass_nms3", "BBoxes Scores", "Out Index NmsRoisNum")
def multiclass_nms(
    boxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    padded: bool = False,
) -> list[Value]:
    """With `padded`, zeros follow the detections, and no size depends on data."""
    limits = background_label, score_threshold, nms_top_k, keep_top_k, int(not normalized)
    return _detections(GreedyDetections(*limits, nms_threshold, nms_eta), boxes, scores, padded)


@op("matrix_nms", "BBoxes Scores", "Out Index RoisNum")
def matrix_nms(
    boxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    padded: bool = False,
) -> list[Value]:
    limits = background_label, score_threshold, nms_top_k, keep_top_k, int(not normalized)
    how = DecayedDetections(*limits, post_threshold, bool(use_gaussian), gaussian_sigma)
    return _detections(how, boxes, scores, padded)
