"""Rows for activations, dense layers and norms. A layer stands for its function too."""

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow.nn import functional as F
from tests.support import op_oracles as oracle
from tests.support.op_oracles import (
    channels_last,
    sigmoid,
    softmax,
    standardised,
)
from tests.support.sequence_oracles import filled, weight

M, ROW, CUBE, IMAGE = (3, 5), (5,), (2, 3, 4), (2, 4, 5, 6)
WIDE = np.linspace(-7.3, 7.6, 15).reshape(M)
LABELS = np.array([4, 0, 2])


def batch_norm(x, scale, bias, **settings):
    mean, variance = (paddle.full([scale.shape[0]], value, x.dtype) for value in (0.5, 4))
    return F.batch_norm(x, mean, variance, scale, bias, **settings)


def softplus(x):
    return np.log1p(np.exp(x))


def leaky(x, slope):
    return np.where(x > 0, x, x * slope)


def exponential(x, alpha, width=1):
    return np.where(x > 0, x, alpha * np.expm1(x / width))


def grouped(x):
    return standardised(x.reshape(len(x), 2, -1), 2).reshape(x.shape)


def scaled(x, scale="weight"):
    shape = (x.shape[1],) + (1,) * (x.ndim - 2)
    return x * weight(scale, *shape) + weight("bias", *shape)


def layer(kind, *settings, **keywords):
    return lambda *xs: filled(lambda: kind(*settings, **keywords), xs[0])(*xs)


def local_response(x):
    squares = np.pad(x * x, [(0, 0), (2, 1), (0, 0), (0, 0)])
    return x / (2 + sum(squares[:, i : i + 4] for i in range(4)) / 8) ** 0.75


ACTIVATIONS = {
    "relu6": (layer(nn.ReLU6), lambda x: x.clip(0, 6), WIDE),
    "leaky_relu": (layer(nn.LeakyReLU, 0.25), lambda x: leaky(x, 0.25), M),
    "prelu": (F.prelu, lambda x, w: leaky(x, w[:, None]), CUBE, (3,)),
    "prelu, NLC": (lambda x, w: F.prelu(x, w, "NLC"), leaky, CUBE, (4,)),
    "PReLU": (layer(nn.PReLU), lambda x: leaky(x, weight("_weight", 1)), M),
    "static.nn.prelu": (
        lambda x: [static.nn.prelu(x, mode) for mode in ("all", "channel", "element")],
        lambda x: [leaky(x, 0.25)] * 3,
        IMAGE,
    ),
    "rrelu, inference": (lambda x: F.rrelu(x, 0.25, 0.5, False), lambda x: leaky(x, 0.375), M),
    "elu": (layer(nn.ELU, 0.5), lambda x: exponential(x, 0.5), WIDE * 20),
    "celu": (layer(nn.CELU, 2.0), lambda x: exponential(x, 2, 2), M),
    "selu": (layer(nn.SELU, 1.5, 2.0), lambda x: 1.5 * exponential(x, 2), M),
    "silu": (lambda x: [nn.Silu()(x), nn.Swish()(x)], lambda x: [x * sigmoid(x)] * 2, M),
    "mish": (layer(nn.Mish), lambda x: x * np.tanh(softplus(x)), WIDE),
    "log_sigmoid": (layer(nn.LogSigmoid), lambda x: -softplus(-x), WIDE * 10),
    "softplus": (
        layer(nn.Softplus, 2, 5),
        lambda x: np.where(x > 2.5, x, softplus(2 * x) / 2),
        WIDE,
    ),
    "softsign": (layer(nn.Softsign), lambda x: x / (1 + abs(x)), M),
    "softshrink": (layer(nn.Softshrink, 0.75), lambda x: x - x.clip(-0.75, 0.75), M),
    "hardshrink": (layer(nn.Hardshrink), lambda x: x * (abs(x) > 0.5), M),
    "tanhshrink": (layer(nn.Tanhshrink), lambda x: x - np.tanh(x), M),
    "hardtanh": (layer(nn.Hardtanh, -0.5, 1.0), lambda x: x.clip(-0.5, 1), M),
    "hardsigmoid": (
        lambda x: [nn.Hardsigmoid()(x), F.hardsigmoid(x, 0.25, 0.125)],
        lambda x: [(x * 0.1666667 + 0.5).clip(0, 1), (x / 4 + 0.125).clip(0, 1)],
        WIDE,
    ),
    "hardswish": (layer(nn.Hardswish), lambda x: x * (x / 6 + 0.5).clip(0, 1), WIDE),
    "thresholded_relu": (layer(nn.ThresholdedReLU, 0.5), lambda x: x * (x > 0.5), M),
    "maxout": (
        lambda x: [nn.Maxout(2)(x), F.maxout(x, 3, -1)],
        lambda x: [x.reshape(2, 2, 2, 5, 6).max(2), x.reshape(2, 4, 5, 2, 3).max(4)],
        IMAGE,
    ),
    "glu": (layer(nn.GLU), lambda x: x[..., :2] * sigmoid(x[..., 2:]), CUBE),
    "activations by name": (
        lambda x: [static.nn.layer_norm(x, act=act) for act in ("leaky_relu", "hard_sigmoid")],
        lambda x: [leaky(standardised(x, 1), 0.02), (standardised(x, 1) / 5 + 0.5).clip(0, 1)],
        M,
    ),
    "Softmax2D and LogSoftmax": (
        lambda x: [nn.Softmax2D()(x), nn.LogSoftmax(0)(x)],
        lambda x: [softmax(x, 1), np.log(softmax(x, 0))],
        IMAGE,
    ),
}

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
    "dropouts of other kinds, inference": (
        lambda x: F.alpha_dropout(F.dropout2d(x, training=False), training=False),
        np.copy,
        IMAGE,
    ),
    "Bilinear": (
        layer(nn.Bilinear, 5, 2, 4),
        lambda a, b: (
            np.einsum("ni,kij,nj->nk", a, weight("weight", 4, 5, 2), b) + weight("bias", 4)
        ),
        M,
        (3, 2),
    ),
    "one_hot": (lambda x: F.one_hot(x, 6), lambda x: np.eye(6)[x], LABELS[:, None]),
    "label_smooth": (
        lambda x: [
            F.label_smooth(x, epsilon=0.25),
            F.label_smooth(x, paddle.ones([1, 5], x.dtype), 0.5),
        ],
        lambda x: [x * 0.75 + 0.05, x / 2 + 0.5],
        M,
    ),
}

NORMS = {
    "GroupNorm": (layer(nn.GroupNorm, 2, 4), lambda x: scaled(grouped(x)), IMAGE),
    "GroupNorm, NHWC": (
        layer(nn.GroupNorm, 2, 6, data_format="NHWC"),
        channels_last(lambda x: scaled(grouped(x))),
        IMAGE,
    ),
    "static.nn.group_norm": (
        lambda x: static.nn.group_norm(x, 2, act="tanh"),
        lambda x: np.tanh(grouped(x)),
        (3, 8),
    ),
    "InstanceNorm2D": (
        layer(nn.InstanceNorm2D, 4),
        lambda x: scaled(standardised(x, (2, 3)), "scale"),
        IMAGE,
    ),
    "instance_norm, NLC": (
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b, data_format="NLC"),
        lambda x, w, b: standardised(x, 1) * w + b,
        CUBE,
        (4,),
        (4,),
    ),
    "static.nn.instance_norm": (
        lambda x: static.nn.instance_norm(x, 2**-5),
        lambda x: standardised(x, 2, 2**-5),
        CUBE,
    ),
    "BatchNorm3D": (
        layer(nn.BatchNorm3D, 2),
        lambda x: scaled(standardised(x, (0, 2, 3, 4))),
        (2, 2, *CUBE),
    ),
    "static.nn.data_norm": (
        lambda x: static.nn.data_norm(x, param_attr={"batch_sum": 5e3, "batch_square": 4e4}),
        lambda x: (x - 0.5) / 2,
        M,
    ),
    "static.nn.data_norm, slots": (
        lambda x, shown: static.nn.data_norm(
            x * shown.astype(x.dtype),
            param_attr={"scale_w": 2, "bias": 1},
            name="slots",
            slot_dim=2,
            enable_scale_and_shift=True,
        ),
        lambda x, shown: (x * shown * 2 + 1) * shown[:, ::2].repeat(2, 1),
        (2, 4),
        np.array([[0, 1, 1, 0], [1, 1, 0, 1]]),
    ),
    "local_response_norm": (layer(nn.LocalResponseNorm, 4, 0.5, k=2.0), local_response, IMAGE),
    "normalize": (
        lambda x: [F.normalize(x), F.normalize(x, 1, -1), F.normalize(x, 3, 0, 64.0)],
        lambda x: [x / np.linalg.norm(x, 2, 1, True), x / abs(x).sum(-1, keepdims=True), x / 64],
        CUBE,
    ),
}

ROWS = ACTIVATIONS | LAYERS | NORMS

UNTABULATED = {"gumbel_softmax", "mul", "orthogonal_random"}
