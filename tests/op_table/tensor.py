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
POSITIVE = np.linspace(0.3, 2.5, 15).reshape(M)
INTS = np.array([[7, -7, 6, -6, 0], [1, 9, -9, 5, 2]])
DIVISORS = np.array([2, 2, -4, -4, 3])
MASK = np.array([[True, False, True, False, False]] * 3)
LABELS = np.array([4, 0, 2])
SOFT_LABELS = softmax(np.arange(15.0).reshape(M) % 4)
CLASS_WEIGHTS = np.array([0.5, 1, 2, 3, 4], "float32")
PAIRS = [(0, 2), (2, 4), (4, 6)]


def same(expression, *inputs):
    """A row whose expression reads the same for Variables and for arrays."""
    return expression, expression, *inputs


def batch_norm(x, scale, bias, **settings):
    mean, variance = (paddle.full([scale.shape[0]], value, x.dtype) for value in (0.5, 4))
    return F.batch_norm(x, mean, variance, scale, bias, **settings)


def weighted_loss(x, labels, **settings):
    return F.cross_entropy(x, labels, paddle.assign(CLASS_WEIGHTS).astype(x.dtype), **settings)


def constant(array, like):
    return paddle.assign(array.astype("float32")).astype(like.dtype).detach()


ELEMENTWISE = {
    "abs": (paddle.abs, np.abs, M),
    "exp": (paddle.exp, np.exp, M),
    "log": (paddle.log, np.log, POSITIVE),
    "sign": (paddle.sign, np.sign, M),
    "sqrt": (paddle.sqrt, np.sqrt, POSITIVE),
    "square": (paddle.square, np.square, M),
    "tanh": (paddle.tanh, np.tanh, M),
    "add": (paddle.add, np.add, M, ROW),
    "subtract": (paddle.subtract, np.subtract, (3, 1), ROW),
    "multiply": (paddle.multiply, np.multiply, M, ()),
    "multiply bools": (paddle.multiply, np.multiply, MASK, MASK[0, ::-1]),
    "divide": (paddle.divide, np.divide, M, POSITIVE),
    "divide truncates": (paddle.divide, lambda a, b: (a / b).astype(int), INTS, DIVISORS),
    "floor_divide": (paddle.floor_divide, np.floor_divide, INTS, DIVISORS),
    "remainder": (paddle.remainder, np.remainder, INTS, DIVISORS),
    "float remainder": (paddle.remainder, np.remainder, M, POSITIVE),
    "maximum": (paddle.maximum, np.maximum, M, ROW),
    "minimum": (paddle.minimum, np.minimum, M, ROW),
    "pow": (paddle.pow, np.power, POSITIVE, ROW),
    "integer pow": (paddle.pow, np.power, INTS, np.arange(5)),
    "add_n": (lambda *xs: paddle.add_n(list(xs)), lambda a, b, c: a + b + c, M, M, M),
    "scale": (lambda x: x.scale(2, 3, act="tanh"), lambda x: np.tanh(2 * x + 3), M),
    "scale, bias first": (lambda x: x.scale(2, 3, False), lambda x: 2 * (x + 3), M),
    "clip": same(lambda x: x.clip(-0.5, 0.25), M),
    "clip above": same(lambda x: x.clip(max=3), INTS),
    "cast": same(lambda x: (x * 3).astype("int32"), M),
    "where": (paddle.where, np.where, MASK, M, M),
    "where a number": (
        lambda c, x: paddle.where(c, x, 2.0),
        lambda c, x: np.where(c, x, 2),
        MASK,
        M,
    ),
    "equal": (paddle.equal, np.equal, INTS, DIVISORS * -3),
    "not_equal": (paddle.not_equal, np.not_equal, INTS, DIVISORS * 0),
    "less_than": (paddle.less_than, np.less, INTS, INTS[0]),
    "less_equal": (paddle.less_equal, np.less_equal, INTS, INTS[0]),
    "greater_than": (paddle.greater_than, np.greater, INTS, INTS[0]),
    "greater_equal": (paddle.greater_equal, np.greater_equal, INTS, INTS[0]),
    "logical_and": (paddle.logical_and, np.logical_and, MASK, MASK[0, ::-1]),
    "logical_or": (paddle.logical_or, np.logical_or, MASK, MASK[0, ::-1]),
    "logical_not": (paddle.logical_not, np.logical_not, MASK),
    "assign": (paddle.assign, np.copy, M),
}

OPERATORS = {
    "tensors": same(lambda a, b: (a + b) * a / b - a, M, POSITIVE),
    "numbers on the right": same(lambda x: ((x + 1) * 3 - 0.5) / 4, M),
    "numbers on the left": same(lambda x: 1 + 3 * (2 - 4 / x), POSITIVE),
    "powers": same(lambda x: -(x**2) + x**3 + x**0.5 + x**-1 + 2**x, POSITIVE),
    "integers": same(lambda x: (2 - x * 3 + 1) // 4 % 3 + x**2, INTS),
    "matrix product": same(lambda a, b: a @ b.T, M, (4, 5)),
    "comparisons": same(lambda x: [x < 1, x <= 1, x > 1, x >= 1, x == 1, x != 1], INTS),
}

REDUCTIONS = {
    "sum": same(lambda x: x.sum(), CUBE),
    "sum, axes": (
        lambda x: x.sum([0, -1], keepdim=True),
        lambda x: x.sum((0, 2), keepdims=True),
        CUBE,
    ),
    "sum of bools": same(lambda x: x.sum(1), MASK),
    "sum of int32": same(lambda x: x.sum(), INTS.astype("int32")),
    "sum of a scalar": (lambda x: x.sum(-1), np.copy, ()),
    "mean": same(lambda x: [x.mean(), x.mean(1)], CUBE),
    "max": same(lambda x: [x.max(), x.max(1)], CUBE),
    "min": same(lambda x: [x.min(), x.min(-1)], CUBE),
    "argmax": same(lambda x: [x.argmax(), x.argmax(1)], CUBE),
    "matmul, batches": (paddle.matmul, np.matmul, (2, 1, 3, 4), (5, 4, 2)),
    "matmul, vector": (paddle.matmul, np.matmul, M, ROW),
    "matmul, transposed": (lambda a, b: a.matmul(b, True, True), lambda a, b: a.T @ b.T, M, (2, 3)),
}

SHAPES = {
    "reshape": (lambda x: x.reshape([0, -1, 2]), lambda x: x.reshape(2, 6, 2), CUBE),
    "flatten": (lambda x: x.flatten(1, 2), lambda x: x.reshape(2, 20, 6), IMAGE),
    "squeeze": same(lambda x: [x.squeeze(), x.squeeze(-1)], (3, 1, 2, 1)),
    "squeeze a wide axis": (lambda x: x.squeeze(1), np.copy, M),
    "unsqueeze": (lambda x: x.unsqueeze([0, -1]), lambda x: x[None, ..., None], M),
    "transpose": same(lambda x: x.transpose([2, 0, 1]), CUBE),
    "concat": (lambda *xs: paddle.concat(xs, -1), lambda *xs: np.hstack(xs), M, (3, 2)),
    "split evenly": (lambda x: x.split(2, -1), lambda x: np.split(x, 2, -1), CUBE),
    "split, sections": (lambda x: x.split([1, -1, 2], 1), lambda x: np.split(x, [1, 3], 1), M),
    "tril": (lambda x: x.tril(-1), lambda x: np.tril(x, -1), CUBE),
    "triu": (lambda x: x.triu(1), lambda x: np.triu(x, 1), M),
    "zeros_like": (paddle.zeros_like, np.zeros_like, INTS),
    "ones_like": (lambda x: paddle.ones_like(x, "bool"), lambda x: np.ones_like(x, bool), M),
    "full_like": (lambda x: paddle.full_like(x, 2.5), lambda x: np.full_like(x, 2.5), M),
    "zeros": (lambda: paddle.zeros([2, 3], "int32"), lambda: np.zeros((2, 3), "int32")),
    "ones": (lambda: paddle.ones([]), lambda: np.ones(())),
    "full": (lambda: paddle.full([2], 2**40 + 1, "int64"), lambda: np.full(2, 2**40 + 1)),
    "assign an array": (lambda: paddle.assign(INTS), lambda: INTS),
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

ROWS = ELEMENTWISE | OPERATORS | REDUCTIONS | SHAPES | LAYERS | WINDOWS | LOSSES

UNTABULATED = {"uniform_random", "gaussian_random", "truncated_gaussian_random"}
