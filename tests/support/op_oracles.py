"""What the larger ops mean, as direct NumPy formulas and loops."""

import itertools
import math

import numpy as np


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def tanh_gelu(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def standardised(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def surprises(logits, labels):
    """The cross-entropy of each row. A label that names no class adds nothing."""
    rows = zip(softmax(logits), labels.ravel(), strict=True)
    return np.array([-np.log(row[label]) if label >= 0 else 0 for row, label in rows])


def channels_last(oracle):
    return lambda x, *rest: np.moveaxis(oracle(np.moveaxis(x, -1, 1), *rest), 1, -1)


def _meetings(x_shape, w_shape, y_shape, stride, padding, dilation, groups):
    """Yield the indices of each input channel run, weight and output that a convolution joins."""
    filters, channels, *taps = w_shape
    for f, stop, tap in itertools.product(
        range(filters), np.ndindex(y_shape[2:]), np.ndindex(*taps)
    ):
        place = np.multiply(stop, stride) + np.multiply(tap, dilation) - padding[:, 0]
        if (place >= 0).all() and (place < x_shape[2:]).all():
            first = f // (filters // groups) * channels
            yield np.s_[:, first : first + channels] + (*place,), (f, ..., *tap), (..., f, *stop)


def conv(x, w, stride=1, padding=0, dilation=1, groups=1):
    padding = np.broadcast_to(padding, (x.ndim - 2, 2))
    room = x.shape[2:] + padding.sum(1) - np.subtract(w.shape[2:], 1) * dilation - 1
    y = np.zeros((len(x), len(w), *(room // stride + 1)))
    for i, k, o in _meetings(x.shape, w.shape, y.shape, stride, padding, dilation, groups):
        y[o] += x[i] @ w[k]
    return y


def conv_transpose(y, w, sizes, stride=1, padding=0, dilation=1, groups=1):
    padding = np.broadcast_to(padding, (y.ndim - 2, 2))
    x = np.zeros((len(y), w.shape[1] * groups, *sizes))
    for i, k, o in _meetings(x.shape, w.shape, y.shape, stride, padding, dilation, groups):
        x[i] += np.outer(y[o], w[k])
    return x


def pool(x, reduce, *bounds):
    """Reduce each window, given the windows' (start, stop) bounds along each spatial axis."""
    result = np.zeros(x.shape[:2] + tuple(map(len, bounds)))
    for stop in np.ndindex(result.shape[2:]):
        window = [slice(*each[i]) for each, i in zip(bounds, stop, strict=True)]
        result[(..., *stop)] = reduce(x[(..., *window)], tuple(range(2, x.ndim)))
    return result


def max_pool_with_mask(x, *bounds):
    """For an x whose elements all differ."""
    maxima = pool(x, np.max, *bounds)
    planes = x.shape[:2]
    found = maxima.reshape(*planes, -1, 1) == x.reshape(*planes, 1, -1)
    return maxima, found.argmax(-1).reshape(maxima.shape).astype("int32")


def columns(x, taps, stride=1, padding=0, dilation=1):
    count = x.shape[1] * math.prod(taps)
    selectors = np.eye(count).reshape(count, -1, *taps)
    return conv(x, selectors, stride, padding, dilation).reshape(len(x), count, -1)


def tent(distance):
    return np.maximum(1 - abs(distance), 0)


def cubic(distance):
    d = abs(distance)
    near, far = np.polyval([1.25, -2.25, 0, 1], d), np.polyval([-0.75, 3.75, -6, 3], d)
    return np.select([d <= 1, d < 2], [near, far])


def resampled(x, kernel, *points):
    """Read x at these points of each spatial axis, with its edges repeated outside."""
    for axis, wanted in enumerate(points, 2):
        pixels = np.arange(-2, x.shape[axis] + 2)
        extended = x.take(pixels, axis, mode="clip")
        x = np.moveaxis(
            np.tensordot(kernel(wanted[:, None] - pixels), extended, (1, axis)), 0, axis
        )
    return x


def centres(size, count, step=None):
    """Where the centres of `count` pixels fall among `size` pixels."""
    return (np.arange(count) + 0.5) * (step or size / count) - 0.5


def sampled(x, rows, columns):
    """Blend the pixels around the points [batch, height, width], with zeros outside."""
    by_row = tent(rows[..., None] - np.arange(x.shape[2]))
    by_column = tent(columns[..., None] - np.arange(x.shape[3]))
    return np.einsum("ncij,nhwi,nhwj->nchw", x, by_row, by_column)


def yolo_boxes(x, image_sizes, anchors, classes, threshold, ratio, clip, stretch, iou_share=None):
    count, (height, width) = len(anchors), x.shape[2:]
    boxes, scores = [], []
    for n, a, i, j in np.ndindex(len(x), count, height, width):
        first = (0 if iou_share is None else count) + a * (5 + classes)
        fields, image = x[n, first : first + 5 + classes, i, j], image_sizes[n, ::-1]
        confidence = sigmoid(fields[4])
        if iou_share is not None:
            confidence = confidence ** (1 - iou_share) * sigmoid(x[n, a, i, j]) ** iou_share
        centre = ((sigmoid(fields[:2]) - 0.5) * stretch + 0.5 + (j, i)) / (width, height)
        half = np.exp(fields[2:4]) * anchors[a] / (width * ratio, height * ratio) / 2
        low, high = (centre - half) * image, (centre + half) * image
        box = [np.maximum(low, 0), np.minimum(high, image - 1)] if clip else [low, high]
        boxes.append(np.ravel(box) * (confidence >= threshold))
        scores.append(sigmoid(fields[5:]) * confidence * (confidence >= threshold))
    return np.reshape(boxes, (len(x), -1, 4)), np.reshape(scores, (len(x), -1, classes))
