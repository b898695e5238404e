"""Non-maximum suppression. The host chooses boxes, and pads its lists to a size that is fixed."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, TensorType, Value
from staticflow._engine.ops.axes import part
from staticflow._engine.ops.registry import op

COUNT_SLOTS = {"multiclass_nms3": "NmsRoisNum", "matrix_nms": "RoisNum"}
"""The ops that list the detections of all images, and the output that counts those of each."""

_BLOCK = 64
"""So many boxes are compared at once, to spread the cost of a call to NumPy."""

_Choice = Callable[[Array, Array], Iterable[tuple[int, float]]]
"""From boxes and their falling scores to the positions that stay and their new scores, in order."""


def _overlaps(rows: Array, columns: Array, pixel: int) -> Array:
    """Return each pair's intersection over its union. `pixel` is 1 if boxes include far edges."""

    def area(left: Array, top: Array, right: Array, bottom: Array) -> Array:
        width, height = right - left, bottom - top
        return np.where((width < 0) | (height < 0), 0, (width + pixel) * (height + pixel))

    first, second = rows.T[:, :, None], np.ascontiguousarray(columns.T)[:, None]
    shared = area(*np.maximum(first[:2], second[:2]), *np.minimum(first[2:], second[2:]))
    ratios: Array = shared / np.where(shared > 0, area(*first) + area(*second) - shared, 1)
    return ratios


def _survivors(boxes: Array, threshold: float, pixel: int = 0, decay: float = 1) -> Iterator[int]:
    """Yield the positions of the boxes that overlap no earlier survivor by over `threshold`."""
    limit, kept = np.float32(threshold), list[int]()
    for start in range(0, len(boxes), _BLOCK):
        block = boxes[start : start + _BLOCK]
        worst = _overlaps(block, boxes[kept], pixel).max(1, initial=0)
        for i, overlaps in enumerate(_overlaps(block, block, pixel)):
            if worst[i] <= limit:
                yield start + i
                kept.append(start + i)
                np.maximum(worst, overlaps, out=worst)
                limit *= np.float32(decay if decay < 1 and limit > 0.5 else 1)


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
            survivors = _survivors(boxes[image, order], overlap.item())
            kept = order[list(itertools.islice(survivors, max(most.item(), 0)))]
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
        """Return rows of (class, score, position), the best first. Only those are worked out."""

        def of_class(label: int) -> Iterator[tuple[int, float, int]]:
            order = _ranked(scores[label], self.floor, self.most_of_a_class)
            return ((label, x, order[i]) for i, x in choose(boxes[order], scores[label, order]))

        labels = set(np.flatnonzero((scores > self.floor).any(1)).tolist()) - {self.background}
        best = heapq.merge(*map(of_class, sorted(labels)), key=lambda row: -row[1])
        rows = itertools.islice(best, _at_most(scores.size, self.most_of_an_image))
        return np.array(list(rows), g.FLOAT64).reshape(-1, 3)


@dataclass(frozen=True)
class GreedyDetections(_Detections):
    overlap: float
    decay: float

    def compute(self, boxes: Array, scores: Array) -> list[Array]:
        def choose(boxes: Array, scores: Array) -> Iterable[tuple[int, float]]:
            return ((i, scores[i]) for i in _survivors(boxes, self.overlap, self.pixel, self.decay))

        return self._detect(boxes, scores, choose, by_class=True)


@dataclass(frozen=True)
class DecayedDetections(_Detections):
    """Matrix NMS: a score falls with its box's overlap with better ones, unless those fall too."""

    final_floor: float
    is_gaussian: bool
    sigma: float

    def compute(self, boxes: Array, scores: Array) -> list[Array]:
        def choose(boxes: Array, scores: Array) -> Iterable[tuple[int, float]]:
            overlaps = np.tril(_overlaps(boxes, boxes, self.pixel), -1)
            worst = overlaps.max(1, initial=0)
            with np.errstate(all="ignore"):
                if self.is_gaussian:
                    decays = np.exp((worst**2 - overlaps**2) * self.sigma)
                else:
                    decays = (1 - overlaps) / (1 - worst)
            merits = scores * np.fmin.reduce(decays, 1, initial=1)
            return ((i, merits[i]) for i in _ranked(merits, self.final_floor))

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
