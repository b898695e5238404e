"""Rows for indexing, gathering and scattering."""

import numpy as np

import staticflow as paddle
from staticflow import static
from tests.support.op_table.inputs import (
    CUBE,
    DIVISORS,
    INTS,
    MASK,
    ROW,
    SQUARE,
    TWO,
    M,
)
from tests.support.op_table.rows import fixed_shape, run_time_sizes, same, without_gradients

ROWS_OF_M = np.array([2, 0, 2, 1])
COLUMNS = np.array([[4, 0], [1, 1], [2, 3]])
DISTINCT_COLUMNS = np.array([[4, 0], [1, 3], [2, 3]])
PAIRS = np.array([[[0, 1], [1, 2]], [[1, 2], [0, 0]]], "int32")
EACH_ROW = np.arange(3)[:, None]
ONE = np.array(1)


def written(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def combined(ufunc, x, index, value):
    x = x.copy()
    ufunc.at(x, index, value)
    return x


def setitem(index, *inputs):
    """A row that writes its second input. `index` is a function of the further inputs."""
    return (
        lambda x, value, *rest: static.setitem(x * 1, index(*rest), value),
        lambda x, value, *rest: written(x, index(*rest), value),
        *inputs,
    )


def put_along(reduce, meaning, include_self=True):
    return (
        lambda x, i, v: x.put_along_axis(i, v, 1, reduce, include_self),
        lambda x, i, v: meaning(x, (EACH_ROW, i), v),
        M,
        COLUMNS,
        (3, 2),
    )


GETITEM = {
    "integers": same(lambda x: [x[1], x[-1, 2], x[0, -2, 3], x[..., -1]], CUBE),
    "slices": same(lambda x: [x[1:], x[:, -2:9, :-1], x[:, ::2, ::-1], x[:, 2:0:-1], x[:]], CUBE),
    "an empty slice": without_gradients(same(lambda x: x[:, 2:2], M)),
    "new axes": same(lambda x: [x[None], x[:, None, 1, ..., None], x[0, None, :, None]], CUBE),
    "of a scalar": same(lambda x: [x[None], x[...]], ()),
    "lists": same(lambda x: [x[[1, 0, 1]], x[:, [2, 0]], x[[0, 1], [2, 1]]], CUBE),
    "a tensor": same(lambda x, i: [x[i], x[:, i], x[i, 1:]], M, ROWS_OF_M),
    "a matrix of positions": same(lambda x, i: [x[..., i], x[:, i, None]], (2, 5, 6), COLUMNS),
    "tensors that broadcast": same(lambda x, i, j: x[:, i, j], (2, 3, 5), EACH_ROW, COLUMNS),
    "tensors apart": same(lambda x, i: x[:, i, :, i], (2, 3, 2, 3), ROWS_OF_M),
    "negative positions": same(lambda x, i: [x[i], x[i, i]], M, -ROWS_OF_M),
    "a scalar tensor": same(lambda x, i: [x[i], x[0, i], x[i, :, i - 2]], CUBE, ONE),
    "integers apply first": (lambda x: x[0, :, [1, 2]], lambda x: x[0][:, [1, 2]], CUBE),
    "of bools": same(lambda c, i: [c[i], c[::-1, 1]], MASK, ROWS_OF_M),
    "iteration": fixed_shape((list, list, M)),
    "a mask": run_time_sizes(same(lambda x, c: [x[c], x[c[:, 0]], x[:, c[2]]], M, MASK)),
    "a list of bools": run_time_sizes(same(lambda x: x[:, [True, False, True]], CUBE)),
    "a single bool": run_time_sizes(same(lambda x: x[True], M)),
    "tensor bounds": run_time_sizes(same(lambda x, i: [x[i:, :-1], x[:, : i + 2 : i + 1]], M, ONE)),
}

SETITEM = {
    "set a slice": setitem(lambda: np.s_[1:, ::2], M, (3,)),
    "set backwards": setitem(lambda: np.s_[..., ::-2], M, SQUARE),
    "set an element": setitem(lambda: (1, -1), M, ()),
    "set with a new axis": setitem(lambda: np.s_[None, :, 1], M, (1, 3)),
    "set by a tensor": setitem(lambda i: np.s_[:, i], M, (3, 2), COLUMNS[0]),
    "set by tensors": setitem(lambda i, j: (i, j), M, (3, 2), EACH_ROW, DISTINCT_COLUMNS),
    "set by a scalar tensor": setitem(lambda i: i, M, ROW, ONE),
    "set between tensor bounds": setitem(lambda i: np.s_[:, i : i + 2], M, (2,), ONE),
    "set a mask to one value": fixed_shape(setitem(lambda c: c, M, (), MASK)),
    "set a mask to many": setitem(lambda c: c, M, ROW, MASK),
    "set a number": (lambda x: static.setitem(x + 0, 0, 2.7), lambda x: written(x, 0, 2), INTS),
}

GATHERS = {
    "gather": (
        lambda x, i: [x.gather(i), x.gather(i, 1)],
        lambda x, i: [x[i], x[:, i]],
        M,
        ROWS_OF_M,
    ),
    "gather, scalar and column": (
        lambda x, i, j: [x.gather(i, 1), x.gather(j)],
        lambda x, i, j: [x[:, i], x[j[:, 0]]],
        M,
        ONE,
        EACH_ROW,
    ),
    "gather on a tensor's axis": run_time_sizes(
        (paddle.gather, lambda x, i, n: x[:, :, i], CUBE, ROWS_OF_M, TWO)
    ),
    "gather_nd": (paddle.gather_nd, lambda x, i: x[i[..., 0], i[..., 1]], CUBE, PAIRS),
    "index_select": (lambda x, i: x.index_select(i, -2), lambda x, i: x[:, i], CUBE, ROWS_OF_M),
    "index_sample": (paddle.index_sample, lambda x, i: x[EACH_ROW, i], M, COLUMNS),
    "take": (
        lambda x, i: [x.take(i), x.take(i * 3, "wrap"), x.take(i * 3, "clip")],
        lambda x, i: [x.take(i), x.take(i * 3, mode="wrap"), x.take(i * 3, mode="clip")],
        M,
        INTS,
    ),
    "take_along_axis": (
        lambda x, i: [x.take_along_axis(i, 1), x.take_along_axis(i[:1], -1)],
        lambda x, i: [x[EACH_ROW, i], x[:, i[0]]],
        M,
        COLUMNS,
    ),
    "take_along_axis, a corner": (
        lambda x, i: x.take_along_axis(i, 1, broadcast=False),
        lambda x, i: x[EACH_ROW[:2], i],
        M,
        COLUMNS[:2],
    ),
    "multiplex": (
        lambda a, b, i: paddle.multiplex([a, b], i),
        lambda a, b, i: np.where(i, b, a),
        M,
        M,
        EACH_ROW.astype("int32") % 2,
    ),
    "shard_index": (
        lambda i: i.shard_index(6, 2, 1),
        lambda i: np.where(i >= 3, i - 3, -1),
        COLUMNS[:, :1],
    ),
}

SCATTERS = {
    "scatter": (paddle.scatter, written, M, ROWS_OF_M[:2], (2, 5)),
    "scatter, repeated rows": (paddle.scatter, written, M, ROWS_OF_M, (4, 5)),
    "scatter, summed": (
        lambda x, i, v: x.scatter(i, v, False),
        lambda x, i, v: combined(np.add, written(x, i, 0), i, v),
        M,
        ROWS_OF_M[:3],
        M,
    ),
    "scatter_nd_add": (
        paddle.scatter_nd_add,
        lambda x, i, v: combined(np.add, x, (i[..., 0], i[..., 1]), v),
        CUBE,
        PAIRS,
        (2, 2, 4),
    ),
    "scatter_nd": (
        lambda i, v: paddle.scatter_nd(i, v, [3]),
        lambda i, v: combined(np.add, np.zeros(3, int), i[:, 0], v),
        ROWS_OF_M[:, None],
        DIVISORS[:4],
    ),
    "index_add": (
        lambda x, i, v: x.index_add(i, 1, v),
        lambda x, i, v: combined(np.add, x, np.s_[:, i], v),
        M,
        ROWS_OF_M,
        (3, 4),
    ),
    "index_fill": (
        lambda x, i: x.index_fill(i, 1, 9),
        lambda x, i: written(x, np.s_[:, i], 9),
        M,
        ROWS_OF_M,
    ),
    "index_put, accumulating": (
        lambda x, i, v: x.index_put((i, i), v, True),
        lambda x, i, v: combined(np.add, x, (i, i), v),
        M,
        ROWS_OF_M,
        (4,),
    ),
    "index_put by a mask": (lambda x, c, v: x.index_put((c,), v), written, M, MASK, ROW),
    "put_along_axis": (
        lambda x, i, v: x.put_along_axis(i, v, -1),
        lambda x, i, v: written(x, (EACH_ROW, i), v),
        M,
        DISTINCT_COLUMNS,
        (3, 1),
    ),
    "put_along_axis, add": put_along("add", lambda *xs: combined(np.add, *xs)),
    "put_along_axis, mul": put_along("mul", lambda *xs: combined(np.multiply, *xs)),
    "put_along_axis, amax": put_along("amax", lambda *xs: combined(np.maximum, *xs)),
    "put_along_axis, amin of the values": put_along(
        "amin", lambda x, i, v: combined(np.minimum, written(x, i, np.inf), i, v), False
    ),
    "put_along_axis, mean": put_along(
        "mean", lambda x, i, v: combined(np.add, x, i, v) / combined(np.add, np.ones(M), i, 1)
    ),
}

ROWS = GETITEM | SETITEM | GATHERS | SCATTERS
