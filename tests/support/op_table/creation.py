"""Rows for the functions that make tensors."""

import numpy as np

import staticflow as paddle
from tests.support.op_table.inputs import (
    CUBE,
    DIVISORS,
    INTS,
    POSITIVE,
    ROW,
    TWO,
    M,
)
from tests.support.op_table.rows import fixed_shape, own_dtypes, run_time_sizes

ROWS = {
    "zeros": (lambda: paddle.zeros([2, 3], "int32"), lambda: np.zeros((2, 3), "int32")),
    "ones": (lambda: paddle.ones([]), lambda: np.ones(())),
    "full": (lambda: paddle.full([2], 2**40 + 1, "int64"), lambda: np.full(2, 2**40 + 1)),
    "full from tensors": run_time_sizes(
        (
            lambda x, n: paddle.full([paddle.shape(x)[0], 3], n),
            lambda x, n: np.full((2, 3), 2.0),
            INTS,
            TWO,
        )
    ),
    "fill_constant": (
        lambda: paddle.tensor.fill_constant([2], "bool", True, out=paddle.zeros([2], "bool")),
        lambda: np.ones(2, bool),
    ),
    "empty": (
        lambda x: [paddle.shape(paddle.empty([2, 3])), paddle.shape(paddle.empty_like(x))],
        lambda x: list(np.int32([[2, 3], M])),
        M,
    ),
    "zeros_like": (paddle.zeros_like, np.zeros_like, INTS),
    "ones_like": (lambda x: paddle.ones_like(x, "bool"), lambda x: np.ones_like(x, bool), M),
    "full_like": (lambda x: paddle.full_like(x, 2.5), lambda x: np.full_like(x, 2.5), M),
    "assign": (paddle.assign, np.copy, M),
    "recomputation_checkpoint": (lambda x: paddle.static.recomputation_checkpoint(x), np.copy, M),
    "assign data": (
        lambda: [paddle.assign(INTS), paddle.assign(1.5), paddle.assign([True, False])],
        lambda: [INTS, [1.5], [True, False]],
    ),
    "assign a list of tensors": fixed_shape(
        (lambda n: paddle.assign([n, n]), lambda n: np.tile(n, 2), TWO)
    ),
    "to_tensor": own_dtypes(
        (
            lambda: [paddle.to_tensor(x) for x in (3, [[1.5]], POSITIVE, [True])],
            lambda: [3, np.float32([[1.5]]), POSITIVE, [True]],
        )
    ),
    "to_tensor of tensors": (
        lambda n: [paddle.to_tensor([n, n]), paddle.to_tensor(n, "int32")],
        lambda n: [[n, n], n.astype("int32")],
        DIVISORS,
    ),
    "arange": (
        lambda: [paddle.arange(5), paddle.arange(7, -2, -3, "int32"), paddle.arange(0, 1, 0.25)],
        lambda: [np.arange(5), np.int32([7, 4, 1]), np.arange(0, 1, 0.25)],
    ),
    "arange over a size": run_time_sizes(
        (lambda x: paddle.arange(1, paddle.shape(x)[0]), lambda x: np.arange(1, len(x)), M)
    ),
    "arange over data": run_time_sizes(
        (lambda n: paddle.arange(n, 9, n), lambda n: np.arange(2, 9, 2), TWO)
    ),
    "linspace": (
        lambda: [
            paddle.linspace(-1, 2, 7),
            paddle.linspace(0, 7, 3, "int32"),
            paddle.linspace(4, 5, 1),
        ],
        lambda: [np.linspace(-1, 2, 7), np.int32([0, 3, 7]), [4.0]],
    ),
    "linspace, a tensor's count": run_time_sizes(
        (lambda n: paddle.linspace(0, 1, n), lambda n: np.arange(2.0), TWO)
    ),
    "logspace": (lambda: paddle.logspace(0, 3, 4, 2), lambda: np.logspace(0, 3, 4, base=2)),
    "eye": (
        lambda: [paddle.eye(3), paddle.eye(2, 4, "int64")],
        lambda: [np.eye(3), np.eye(2, 4, dtype=int)],
    ),
    "meshgrid": (paddle.meshgrid, lambda *xs: np.meshgrid(*xs, indexing="ij"), ROW, (2,), (3,)),
    "triangle indices": (
        lambda: [paddle.tril_indices(3, 4, 1), paddle.triu_indices(3)],
        lambda: [np.stack(np.tril_indices(3, 1, 4)), np.stack(np.triu_indices(3))],
    ),
    "attributes": (
        lambda x: [
            paddle.shape(x),
            x.numel(),
            x.size() if callable(x.size) else x.numel(),
            x.rank(),
            x.is_empty(),
        ],
        lambda x: [np.int32(x.shape), x.size, x.size, np.int32(x.ndim), False],
        CUBE,
    ),
}

UNTABULATED = {
    "bernoulli",
    "gaussian_random",
    "multinomial",
    "randint",
    "randperm",
    "truncated_gaussian_random",
    "uniform_random",
}
