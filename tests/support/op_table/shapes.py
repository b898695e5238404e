"""Rows for the functions that rearrange tensors or select regular parts."""

import numpy as np

import staticflow as paddle
from tests.support.op_table.inputs import (
    CUBE,
    DIVISORS,
    INTS,
    MASK,
    ROW,
    TWO,
    M,
)
from tests.support.op_table.rows import run_time_sizes, same


def batch_of(x):
    return paddle.shape(x)[0]


REARRANGEMENTS = {
    "reshape": (lambda x: x.reshape([0, -1, 2]), lambda x: x.reshape(2, 6, 2), CUBE),
    "flatten": (lambda x: x.flatten(1, 2), lambda x: x.reshape(2, 12, 2), (2, 3, 4, 2)),
    "unflatten": (lambda x: x.unflatten(1, [-1, 2]), lambda x: x.reshape(2, 3, 2, 4), (2, 6, 4)),
    "squeeze": same(lambda x: [x.squeeze(), x.squeeze(-1)], (3, 1, 2, 1)),
    "squeeze a batch of one": same(lambda x: x.squeeze(0), (1, 3)),
    "squeeze a wide axis": (lambda x: x.squeeze(1), np.copy, M),
    "unsqueeze": (lambda x: x.unsqueeze([0, -1]), lambda x: x[None, ..., None], M),
    "atleast": (
        lambda a, b: [paddle.atleast_1d(a), *paddle.atleast_2d(a, b), *paddle.atleast_3d(a, b)],
        lambda a, b: [np.atleast_1d(a), *np.atleast_2d(a, b), *np.atleast_3d(a, b)],
        (),
        ROW,
    ),
    "transpose": same(lambda x: x.transpose([2, 0, 1]), CUBE),
    "t": (paddle.t, np.transpose, M),
    "moveaxis": (
        lambda x: x.moveaxis([0, 1], [-1, 0]),
        lambda x: np.moveaxis(x, [0, 1], [-1, 0]),
        CUBE,
    ),
    "concat": (lambda *xs: paddle.concat(xs, -1), lambda *xs: np.hstack(xs), M, (3, 2)),
    "stack": (lambda *xs: paddle.stack(xs, -2), lambda *xs: np.stack(xs, -2), M, M),
    "stack bools": (lambda *xs: paddle.stack(xs), lambda *xs: np.stack(xs), MASK, ~MASK),
    "split evenly": (lambda x: x.split(2, -1), lambda x: np.split(x, 2, -1), CUBE),
    "split, sections": (lambda x: x.split([1, -1, 2], 1), lambda x: np.split(x, [1, 3], 1), M),
    "chunk": (lambda x: x.chunk(3, 1), lambda x: np.split(x, 3, 1), CUBE),
    "vsplit": (lambda x: x.vsplit(2), lambda x: np.vsplit(x, 2), CUBE),
    "unstack": (lambda x: x.unstack(0, 2), list, CUBE),
    "unbind": (lambda x: x.unbind(-1), lambda x: list(x.T), M),
    "expand": (lambda x: x.expand([2, -1, 4]), lambda x: np.broadcast_to(x, CUBE), (3, 1)),
    "broadcast_to": (lambda x: x.broadcast_to(M), lambda x: np.broadcast_to(x, M), DIVISORS),
    "expand_as": (paddle.expand_as, lambda x, y: np.broadcast_to(x, y.shape), ROW, INTS),
    "broadcast_tensors": (
        lambda *xs: paddle.broadcast_tensors(xs),
        np.broadcast_arrays,
        (3, 1),
        ROW,
    ),
    "tile": (
        lambda x: [x.tile([2]), x.tile([2, 1, 3])],
        lambda x: [np.tile(x, 2), np.tile(x, [2, 1, 3])],
        M,
    ),
    "repeat_interleave": (
        lambda x: [x.repeat_interleave(2), x.repeat_interleave(3, 0)],
        lambda x: [x.repeat(2), x.repeat(3, 0)],
        M,
    ),
    "flip": (
        lambda x: [x.flip([0, -1]), x.reverse(1)],
        lambda x: [x[::-1, :, ::-1], x[:, ::-1]],
        CUBE,
    ),
    "rot90": (
        lambda x: [x.rot90(k) for k in (1, 2, -1)],
        lambda x: [np.rot90(x, k) for k in (1, 2, -1)],
        CUBE,
    ),
    "roll": (
        lambda x: [x.roll(4), x.roll([1, -7], [0, 1])],
        lambda x: [np.roll(x, 4), np.roll(x, [1, -7], [0, 1])],
        M,
    ),
}

PARTS = {
    "slice": (lambda x: x.slice([0, 2], [1, -3], [9, -1]), lambda x: x[1:, :, -3:-1], CUBE),
    "strided_slice": (
        lambda x: x.strided_slice([1, 2], [0, 3], [3, 0], [2, -1]),
        lambda x: x[:, ::2, 3:0:-1],
        CUBE,
    ),
    "strided_slice, back to -1": (
        lambda x: x.strided_slice([0], [3], [-1], [-1]),
        lambda x: x[3::-1],
        ROW,
    ),
    "crop": (lambda x: paddle.crop(x, [2, -1], [1, 2]), lambda x: x[1:, 2:], M),
    "tril": (lambda x: x.tril(-1), lambda x: np.tril(x, -1), CUBE),
    "triu": (lambda x: x.triu(1), lambda x: np.triu(x, 1), M),
    "diagonal": same(lambda x: [x.diagonal(), x.diagonal(1, 1, 2), x.diagonal(-1, -1, 0)], CUBE),
    "trace": same(lambda x: [x.trace(), x.trace(1, -2, -1)], CUBE),
    "diag of a matrix": (lambda x: x.diag(-1), lambda x: np.diag(x, -1), M),
    "diag of a vector": (lambda x: x.diag(1, 7), lambda x: np.diag(x - 7, 1) + 7, ROW),
    "diagflat": (lambda x: x.diagflat(-1), lambda x: np.diagflat(x, -1), (2, 2)),
    "diag_embed": (
        lambda x: x.diag_embed(1, 2, 0),
        lambda x: np.stack([np.diag(r, 1) for r in x]).transpose(2, 0, 1),
        M,
    ),
}

SIZED_BY_TENSORS = {
    "reshape by a batch size": (
        lambda x: x.reshape([batch_of(x), -1, 2]),
        lambda x: x.reshape(2, 6, 2),
        CUBE,
    ),
    "reshape to a shape": (
        lambda x, y: x.reshape(paddle.shape(y)),
        lambda x, y: x.reshape(5, 2),
        (10,),
        INTS.T,
    ),
    "reshape by data": (lambda x, n: x.reshape([n, -1]), lambda x, n: x.reshape(2, -1), CUBE, TWO),
    "expand by a batch size": (
        lambda x, y: y.expand([batch_of(x) * 2, -1]),
        lambda x, y: np.tile(y, [4, 1]),
        INTS,
        ROW,
    ),
    "tile by a tensor": (lambda x, n: x.tile([n, 1]), lambda x, n: np.tile(x, [2, 1]), M, TWO),
    "slice by tensors": (lambda x, n: x.slice([1], n, [n + 2]), lambda x, n: x[:, 2:4], M, TWO),
    "split by tensors": (
        lambda x, n: x.split([n, -1], 1),
        lambda x, n: np.split(x, [2], 1),
        M,
        TWO,
    ),
    "roll by a tensor": (lambda x, n: x.roll(n, 1), lambda x, n: np.roll(x, 2, 1), M, TWO),
    "concat on a tensor's axis": (
        lambda x, n: paddle.concat([x, x], n),
        lambda x, n: np.dstack([x, x]),
        CUBE,
        TWO,
    ),
    "unsqueeze a tensor's axis": (paddle.unsqueeze, lambda x, n: x[:, :, None], CUBE, TWO),
    "squeeze a tensor's axis": (paddle.squeeze, lambda x, n: x[:, :, 0], (2, 1, 1), TWO),
    "repeat_interleave by a tensor": (
        lambda x, n: x.repeat_interleave(n, 0),
        lambda x, n: x.repeat(n, 0),
        M,
        np.array([2, 0, 1]),
    ),
}

ROWS = REARRANGEMENTS | PARTS | {name: run_time_sizes(x) for name, x in SIZED_BY_TENSORS.items()}
