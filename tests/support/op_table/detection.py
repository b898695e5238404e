"""Anchors, suppression, and pooling over regions."""

import itertools
import math

import numpy as np

import staticflow as paddle
from tests.support.op_table.rows import fixed_shape, run_time_sizes, without_gradients

UNTABULATED = {"multiclass_nms3", "non_max_suppression"}
"""Only files hold these. See test_predictor.py and test_onnx_detection.py."""

_random = np.random.default_rng(0)


def some_boxes(*shape):
    low = _random.uniform(0, 4, (*shape, 2))
    return np.concatenate([low, low + _random.uniform(2, 5, low.shape)], -1)


BOXES, PRIORS = some_boxes(12), some_boxes(3)
LABELS = np.arange(12) % 3
REGIONS = np.array([[0.5, 1, 9, 7], [-3, -3, 4, 3], [5, 4, 5.5, 4.2], [2, 3, 15, 12]])


def overlap(a, b, pixel=0):
    sides = [min(a[i + 2], b[i + 2]) - max(a[i], b[i]) for i in (0, 1)]
    shared = math.prod(side + pixel for side in sides) if min(sides) >= 0 else 0
    areas = [(x[2] - x[0] + pixel) * (x[3] - x[1] + pixel) for x in (a, b)]
    return shared / (sum(areas) - shared)


def survivors(boxes, order, threshold, labels=None):
    kept = []
    for i in order:
        rivals = [j for j in kept if labels is None or labels[i] == labels[j]]
        kept += [i] if all(overlap(boxes[i], boxes[j]) <= threshold for j in rivals) else []
    return np.array(kept)


def decayed(boxes, scores, floor, most, decay, pixel):
    rows, counts = [], []
    for image, own in enumerate(boxes):
        found = []
        for label, merits in list(enumerate(scores[image]))[1:]:
            order = [i for i in np.argsort(-merits) if merits[i] > 0][:5]
            above = {i: order[:rank] for rank, i in enumerate(order)}
            iou = {(i, j): overlap(own[i], own[j], pixel) for i in order for j in above[i]}
            worst = {i: max([iou[i, j] for j in above[i]], default=0) for i in order}
            for i in order:
                merit = merits[i] * min([1, *[decay(iou[i, j], worst[j]) for j in above[i]]])
                found += [[label, merit, *own[i], image * len(own) + i]] * int(merit > floor)
        counts.append(min(len(found), most))
        rows += sorted(found, key=lambda row: -row[1])[:most]
    rows = np.array(rows)
    return [rows[:, :6], np.array(counts, "int32"), rows[:, 6:].astype("int32")]


def sampled(image, y, x):
    if not (-1 <= y <= image.shape[1] and -1 <= x <= image.shape[2]):
        return np.zeros(len(image))
    hats = [
        np.maximum(1 - abs(np.arange(size) - np.clip(at, 0, size - 1)), 0)
        for at, size in zip((y, x), image.shape[1:], strict=True)
    ]
    return image @ hats[1] @ hats[0]


def aligned_regions(x, owners, bins, scale, samples, is_aligned):
    def points(low, high, count):
        extent = high - low if is_aligned else max(high - low, 1)
        each = samples or math.ceil(extent / count)
        return (low + (np.arange(count * each) + 0.5) * extent / count / each).reshape(count, -1)

    pooled = np.zeros((len(REGIONS), x.shape[1], *bins))
    for n, (left, top, right, bottom) in enumerate(REGIONS * scale - 0.5 * is_aligned):
        ys, xs = points(top, bottom, bins[0]), points(left, right, bins[1])
        for i, j in np.ndindex(bins):
            spots = itertools.product(ys[i], xs[j])
            pooled[n, :, i, j] = np.mean([sampled(x[owners[n]], *spot) for spot in spots], 0)
    return pooled


def roi_align(x, counts, *settings):
    return paddle.vision.ops.roi_align(x, paddle.to_tensor(REGIONS, x.dtype), counts, *settings)


def anchors(x, image, extents, steps, offset, bounds):
    (*_, height, width), whole = x.shape, np.tile(image.shape[:1:-1], 2)
    boxes = [
        np.add((np.array([j, i] * 2) + offset) * (steps * 2), [-w / 2, -h / 2, w / 2, h / 2])
        / whole
        for i, j in np.ndindex(height, width)
        for w, h in extents
    ]
    boxes = np.clip(boxes, *bounds).reshape(height, width, -1, 4)
    return [boxes, np.broadcast_to([0.1, 0.1, 0.2, 0.2], boxes.shape)]


def centred(boxes, pixel):
    size = boxes[..., 2:] - boxes[..., :2] + pixel
    return boxes[..., :2] + size / 2, size


def encoded(priors, variances, boxes):
    (centre, size), (own_centre, own_size) = centred(priors, 0), centred(boxes[:, None], 0)
    return np.concatenate([(own_centre - centre) / size, np.log(own_size / size)], -1) / variances


def decoded(priors, offsets, pixel):
    centre, size = centred(priors, pixel)
    centre, size = centre + offsets[..., :2] * size, np.exp(offsets[..., 2:]) * size
    return np.concatenate([centre - size / 2, centre + size / 2 - pixel], -1)


def chooses(*row):
    return without_gradients(run_time_sizes(row))


ROWS = {
    "nms": chooses(
        lambda x: paddle.vision.ops.nms(x, 0.25), lambda x: survivors(x, range(12), 0.25), BOXES
    ),
    "nms by score": chooses(
        lambda x, scores: paddle.vision.ops.nms(x, 0.4, scores),
        lambda x, scores: survivors(x, np.argsort(-scores), 0.4),
        BOXES,
        (12,),
    ),
    "nms by category": chooses(
        lambda x, scores, labels: paddle.vision.ops.nms(x, 0.2, scores, labels, [0, 2], 4),
        lambda x, scores, labels: survivors(
            x, [i for i in np.argsort(-scores) if labels[i] != 1], 0.2, labels
        )[:4],
        BOXES,
        (12,),
        LABELS,
    ),
    "matrix_nms": chooses(
        lambda *x: paddle.vision.ops.matrix_nms(*x, 0.0, 0.2, 5, 6, return_index=True),
        lambda *x: decayed(*x, 0.2, 6, lambda iou, worst: (1 - iou) / (1 - worst), 0),
        some_boxes(2, 9),
        (2, 3, 9),
    ),
    "matrix_nms, gaussian": chooses(
        lambda *x: paddle.vision.ops.matrix_nms(*x, 0.0, 0.3, 5, -1, True, 3.0, 0, False, True),
        lambda *x: decayed(*x, 0.3, 99, lambda iou, worst: np.exp(3 * (worst**2 - iou**2)), 1),
        some_boxes(2, 9),
        (2, 3, 9),
    ),
    "roi_align": (
        lambda x, counts: roi_align(x, counts, (2, 3), 0.5),
        lambda x, counts: aligned_regions(x, [0, 1, 1, 1], (2, 3), 0.5, 0, True),
        (2, 3, 5, 6),
        np.array([1, 3], "int32"),
    ),
    "roi_align, two samples, not aligned": (
        lambda x, counts: roi_align(x, counts, 2, 1.0, 2, False) ** 2,
        lambda x, counts: aligned_regions(x, [1] * 4, (2, 2), 1, 2, False) ** 2,
        (2, 3, 8, 9),
        np.array([0, 4], "int32"),
    ),
    "prior_box": without_gradients(
        (
            lambda *x: paddle.vision.ops.prior_box(*x, [2.0], [8.0], [4.0], flip=True, clip=True),
            lambda *x: anchors(*x, [(2, 2), (4, 1), (1, 4), (4, 4)], [3, 4], 0.5, (0, 1)),
            (1, 2, 2, 3),
            (1, 3, 8, 9),
        )
    ),
    "prior_box, with steps": without_gradients(
        (
            lambda *x: paddle.vision.ops.prior_box(
                *x,
                [2.0],
                [8.0],
                [1.0, 4.0],
                steps=[2, 5],
                offset=0.25,
                min_max_aspect_ratios_order=True,
            ),
            lambda *x: anchors(*x, [(2, 2), (4, 4), (4, 1)], [2, 5], 0.25, (-9, 9)),
            (1, 2, 2, 3),
            (1, 3, 8, 9),
        )
    ),
    "box_coder, encoding": fixed_shape(
        (lambda *x: paddle.vision.ops.box_coder(*x), encoded, PRIORS, some_boxes(3) + 1, BOXES)
    ),
    "box_coder, decoding": (
        lambda x, y: paddle.vision.ops.box_coder(
            x, [0.5, 0.5, 0.25, 0.25], y, "decode_center_size"
        ),
        lambda x, y: decoded(x, y * [0.5, 0.5, 0.25, 0.25], 0),
        PRIORS,
        (2, 3, 4),
    ),
    "box_coder, decoding pixels by row": (
        lambda *x: paddle.vision.ops.box_coder(*x, "decode_center_size", False, 1),
        lambda x, variances, y: decoded(x[:, None], y * variances[:, None], 1),
        PRIORS,
        some_boxes(3) / 20,
        (3, 2, 4),
    ),
}
