"""Rows for the functions on tensors."""

import numpy as np

import staticflow as paddle
from tests.op_table.rows import same

M, ROW, CUBE, IMAGE = (3, 5), (5,), (2, 3, 4), (2, 4, 5, 6)
POSITIVE = np.linspace(0.3, 2.5, 15).reshape(M)
INTS = np.array([[7, -7, 6, -6, 0], [1, 9, -9, 5, 2]])
DIVISORS = np.array([2, 2, -4, -4, 3])
MASK = np.array([[True, False, True, False, False]] * 3)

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

ROWS = ELEMENTWISE | OPERATORS | REDUCTIONS | SHAPES

UNTABULATED = {"uniform_random", "gaussian_random", "truncated_gaussian_random"}
