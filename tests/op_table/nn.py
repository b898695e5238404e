"""One row for each use of an op: the call, its meaning in NumPy, and its inputs.

An input is an array, or the shape of a random float one. Every row is checked for values,
declared types and gradients, so a new op needs nothing more than a row here.
"""

import numpy as np

import staticflow as paddle
from staticflow.nn import functional as F
from tests import op_oracles as oracle
from tests.op_oracles import channels_last, conv, pool, softmax, standardised, surprises

M, ROW, CUBE, IMAGE = (3, 5), (5,), (2, 3, 4), (2, 4, 5, 6)
LABELS = np.array([4, 0, 2])
SOFT_LABELS = softmax(np.arange(15.0).reshape(M) % 4)
CLASS_WEIGHTS = np.array([0.5, 1, 2, 3, 4], "float32")
PAIRS = [(0, 2), (2, 4), (4, 6)]


def batch_norm(x, scale, bias, **settings):
    mean, variance = (paddle.full([scale.shape[0]], value, x.dtype) for value in (0.5, 4))
    return F.batch_norm(x, mean, variance, scale, bias, **settings)


def weighted_loss(x, labels, **settings):
    return F.cross_entropy(x, labels, paddle.assign(CLASS_WEIGHTS).astype(x.dtype), **settings)


def constant(array, like):
    return paddle.assign(array.astype("float32")).astype(like.dtype).detach()


LAYERS = {
    "relu": (F.relu, lambda x: np.maximum(x, 0), M),
    "sigmoid": (F.sigmoid, lambda x: 1 / (1 + np.exp(-x)), M),
    "gelu": (F.gelu, oracle.gelu, M),
    "gelu, approximate": (lambda x: F.gelu(x, True), oracle.tanh_gelu, M),
    "softmax": (lambda x: F.softmax(x, 1), lambda x: softmax(x, 1), CUBE),
    "log_softmax": (F.log_softmax, lambda x: np.log(softmax(x)), CUBE),
    "linear": (F.linear, lambda x, w, b: x @ w + b, CUBE, (4, 5), ROW),
    "embedding": (F.embedding, lambda ids, w: w[ids], np.array([[2, 0], [2, 1]]), M),
    "embedding, padding": (
        lambda ids, w: F.embedding(ids, w, padding_idx=-1),
        lambda ids, w: w[ids] * (ids != 2)[:, None],
        np.array([2, 0, 1], "int32"),
        M,
    ),
    "dropout, inference": (lambda x: F.dropout(x, training=False), np.copy, M),
    "dropout, scaled inference": (
        lambda x: F.dropout(x, 0.25, 1, False, "downscale_in_infer"),
        lambda x: x * 0.75,
        M,
    ),
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, [3, 4], w, b, 2**-10),
        lambda x, w, b: standardised(x, (1, 2), 2**-10) * w.reshape(3, 4) + b.reshape(3, 4),
        CUBE,
        (12,),
        (12,),
    ),
    "layer_norm, plain": (lambda x: F.layer_norm(x, 5), lambda x: standardised(x, 1), M),
    "batch_norm": (
        lambda *xs: batch_norm(*xs, training=True, data_format="NCL"),
        lambda x, w, b: standardised(x, (0, 2)) * w[:, None] + b[:, None],
        CUBE,
        (3,),
        (3,),
    ),
    "batch_norm, inference": (
        lambda *xs: batch_norm(*xs, data_format="NHWC"),
        lambda x, w, b: (x - 0.5) / np.sqrt(4 + 1e-5) * w + b,
        IMAGE,
        (6,),
        (6,),
    ),
}

WINDOWS = {
    "conv2d": (F.conv2d, lambda x, w, b: conv(x, w) + b[:, None, None], IMAGE, (3, 4, 2, 3), (3,)),
    "conv2d, strided groups": (
        lambda x, w: F.conv2d(x, w, None, [2, 1], [1, 0, 2, 1], 2, 2),
        lambda x, w: conv(x, w, (2, 1), ((1, 0), (2, 1)), 2, 2),
        IMAGE,
        (6, 2, 2, 3),
    ),
    "conv2d, depthwise and SAME": (
        lambda x, w: F.conv2d(x, w, None, 2, "same", groups=4),
        lambda x, w: conv(x, w, (2, 2), ((1, 1), (0, 1)), groups=4),
        IMAGE,
        (8, 1, 3, 3),
    ),
    "conv2d, NHWC": (
        lambda x, w: F.conv2d(x, w, padding=[[0, 0], [1, 2], [0, 1], [0, 0]], data_format="NHWC"),
        channels_last(lambda x, w: conv(x, w, padding=((1, 2), (0, 1)))),
        IMAGE,
        (3, 6, 3, 2),
    ),
    "max_pool2d": (
        lambda x: F.max_pool2d(x, 2),
        lambda x: pool(x, np.max, PAIRS[:2], PAIRS),
        IMAGE,
    ),
    "max_pool2d, padded overlaps": (
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: pool(x, np.max, [(0, 2), (1, 4), (3, 5)], [(0, 2), (1, 4), (3, 6)]),
        IMAGE,
    ),
    "max_pool2d, ceil and NHWC": (
        lambda x: F.max_pool2d(x, 2, ceil_mode=True, data_format="NHWC"),
        channels_last(lambda x: pool(x, np.max, PAIRS[:2], PAIRS)),
        IMAGE,
    ),
    "avg_pool2d, SAME": (
        lambda x: F.avg_pool2d(x, 2, padding="SAME"),
        lambda x: pool(x, np.mean, PAIRS, PAIRS),
        IMAGE,
    ),
    "avg_pool2d, padding counts": (
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=False),
        lambda x: pool(
            np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]),
            np.mean,
            [(0, 3), (2, 5), (4, 7)],
            [(0, 3), (2, 5), (4, 7), (6, 8)],
        ),
        IMAGE,
    ),
    "avg_pool2d, divisor": (
        lambda x: F.avg_pool2d(x, 2, divisor_override=8),
        lambda x: pool(x, np.sum, PAIRS[:2], PAIRS) / 8,
        IMAGE,
    ),
    "adaptive_avg_pool2d": (
        lambda x: F.adaptive_avg_pool2d(x, 3),
        lambda x: pool(x, np.mean, [(0, 2), (1, 4), (3, 5)], PAIRS),
        IMAGE,
    ),
    "adaptive_avg_pool2d, whole axes": (
        lambda x: [F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, [None, 1])],
        lambda x: [x.mean((2, 3), keepdims=True), x.mean(3, keepdims=True)],
        IMAGE,
    ),
}

LOSSES = {
    "mse_loss": (F.mse_loss, lambda a, b: ((a - b) ** 2).mean(), M, M),
    "square_error_cost": (F.square_error_cost, lambda a, b: (a - b) ** 2, M, M),
    "cross_entropy": (F.cross_entropy, lambda x, y: surprises(x, y).mean(), M, LABELS[:, None]),
    "cross_entropy, unreduced on axis 0": (
        lambda x, y: F.cross_entropy(x, y, reduction="none", axis=0),
        lambda x, y: surprises(x.T, y),
        (5, 3),
        LABELS,
    ),
    "cross_entropy counts labels of -100": (
        F.cross_entropy,
        lambda x, y: surprises(x, y).sum() / 3,
        M,
        np.array([1, -100, 3]),
    ),
    "cross_entropy leaves out an ignored class": (
        lambda x, y: F.cross_entropy(x, y, ignore_index=0),
        lambda x, y: surprises(x, y)[y != 0].mean(),
        M,
        LABELS,
    ),
    "cross_entropy, all ignored": (
        lambda x, y: F.cross_entropy(x, y, ignore_index=9),
        lambda x, y: np.zeros(()),
        M,
        np.full(3, 9),
    ),
    "cross_entropy, class weights": (
        weighted_loss,
        lambda x, y: np.average(surprises(x, y), weights=np.where(y < 0, 0, CLASS_WEIGHTS[y % 5])),
        M,
        np.array([4, -100, 2]),
    ),
    "cross_entropy, soft labels": (
        lambda x: F.cross_entropy(x, constant(SOFT_LABELS, x), soft_label=True, reduction="sum"),
        lambda x: -(SOFT_LABELS.astype("float32") * np.log(softmax(x))).sum(),
        M,
    ),
    "cross_entropy of probabilities": (
        lambda p, y: F.cross_entropy(p, y, use_softmax=False),
        lambda p, y: -np.log(p[range(3), y]).mean(),
        SOFT_LABELS,
        LABELS,
    ),
}

ROWS = LAYERS | WINDOWS | LOSSES

UNTABULATED = {"mul"}
