"""Rows for reductions, statistics, sorting and counting."""

import numpy as np

import staticflow as paddle
from tests.support.op_table.inputs import (
    CUBE,
    INT32S,
    INTS,
    MASK,
    ROW,
    TWO,
    UNIT,
    UNUSUAL,
    M,
)
from tests.support.op_table.rows import own_dtypes, run_time_sizes, same, without_gradients

WITH_NAN = np.where(MASK, np.nan, UNIT[::-1, ::-1] ** 3)
TIES = np.array([[3, 1, 3, 1, 2], [0, 4, 4, 4, 0]])


def over_axes(function, meaning, *inputs):
    """Reduce everything, one axis, and several that are kept."""
    return (
        lambda x: [function(x), function(x, axis=1), function(x, axis=[0, -1], keepdim=True)],
        lambda x: [meaning(x), meaning(x, axis=1), meaning(x, axis=(0, -1), keepdims=True)],
        *inputs,
    )


def first_of_order(x, k, axis, sign=-1):
    index = np.argsort(sign * x, axis, kind="stable").take(range(k), axis)
    return [np.take_along_axis(x, index, axis), index]


def running_extremum(x, extremum):
    best = extremum.accumulate(x, 1)
    return [best, np.maximum.accumulate((x == best) * np.arange(x.shape[1]), 1)]


REDUCTIONS = {
    "sum": over_axes(paddle.sum, np.sum, CUBE),
    "mean": over_axes(paddle.mean, np.mean, CUBE),
    "max": over_axes(paddle.max, np.max, CUBE),
    "min": over_axes(paddle.min, np.min, CUBE),
    "amax": over_axes(paddle.amax, np.max, CUBE),
    "amin": over_axes(paddle.amin, np.min, CUBE),
    "prod": over_axes(paddle.prod, np.prod, M),
    "all": over_axes(paddle.all, np.all, ~MASK),
    "any": over_axes(paddle.any, np.any, MASK),
    "logsumexp": over_axes(paddle.logsumexp, lambda x, **over: np.log(np.exp(x).sum(**over)), CUBE),
    "count_nonzero": over_axes(paddle.count_nonzero, np.count_nonzero, INTS),
    "var": over_axes(paddle.var, lambda x, **over: x.var(ddof=1, **over), CUBE),
    "nansum": over_axes(paddle.nansum, np.nansum, WITH_NAN),
    "nanmean": over_axes(paddle.nanmean, np.nanmean, WITH_NAN),
    "nanmedian": over_axes(paddle.nanmedian, np.nanmedian, WITH_NAN),
    "std, biased": (lambda x: x.std(0, False), lambda x: x.std(0), M),
    "integers": same(lambda x: [x.max(1), x.min(), x.prod(0), x.sum(1), x.cumsum(1)], INTS),
    "sum of bools": same(lambda x: x.sum(1), MASK),
    "sum of int32": same(lambda x: x.sum(), INT32S),
    "sum in a dtype": own_dtypes(same(lambda x: x.sum(0, "float64"), INTS)),
    "of a scalar": (
        lambda x: [x.sum(-1), x.max(0), x.prod(), x.mean(), x.cumsum(0)],
        lambda x: [x] * 5,
        (),
    ),
    "of no elements": without_gradients(same(lambda x: [x[:0].sum(0), x[:0].prod(0)], M)),
    "prod with zeros": same(lambda x: x.prod(1), np.array([[2.0, 0, 3], [0, 4, 0]])),
    "sum over a tensor's axis": run_time_sizes(
        (lambda x, n: x.sum(n), lambda x, n: x.sum(2), CUBE, TWO)
    ),
    "cumsum": same(lambda x: [x.cumsum(), x.cumsum(0), x.cumsum(-1)], CUBE),
    "a long axis": (
        lambda n: [n.cumsum(0), n.cummax(0)[0]],
        lambda n: [n.cumsum(0), np.maximum.accumulate(n)],
        np.arange(10_002).reshape(-1, 2) ** 2 % 9973,
    ),
    "cumprod": same(lambda x: [x.cumprod(0), x.cumprod(-1)], M),
    "logcumsumexp": (lambda x: x.logcumsumexp(1), lambda x: np.logaddexp.accumulate(x, 1), M),
    "cummax": (lambda x: x.cummax(1), lambda x: running_extremum(x, np.maximum), M),
    "cummin": (lambda x: x.cummin(-1), lambda x: running_extremum(x, np.minimum), TIES),
    "median": (
        lambda x: [x.median(), x.median(1), x.median(-1, keepdim=True)],
        lambda x: [np.median(x), np.median(x, 1), np.median(x, -1, keepdims=True)],
        CUBE,
    ),
    "median of NaN": without_gradients(
        (lambda x: x.median(1), lambda x: np.median(x, 1), WITH_NAN)
    ),
    "quantile": own_dtypes(
        (
            lambda x: [
                x.quantile(0.25),
                x.quantile([0.5, 0.875], [0, 2], True),
                x.nanquantile(0.5, 1),
            ],
            lambda x: [
                np.quantile(x, 0.25),
                np.quantile(x, [0.5, 0.875], (0, 2), keepdims=True),
                np.median(x, 1),
            ],
            np.arange(24).reshape(CUBE) ** 2 % 29,
        )
    ),
    "diff": (
        lambda x, y: [x.diff(), x.diff(axis=0, prepend=y, append=y)],
        lambda x, y: [np.diff(x), np.diff(x, axis=0, prepend=y, append=y)],
        M,
        (1, 5),
    ),
}

SEARCHES = {
    "argmax": same(lambda x: [x.argmax(), x.argmax(1)], CUBE),
    "argmin": same(lambda x: [x.argmin(), x.argmin(-1)], CUBE),
    "argmin, ties": (
        lambda x: x.argmin(1, True, "int32"),
        lambda x: x.argmin(1, keepdims=True).astype("int32"),
        TIES,
    ),
    "sort": (lambda x: [x.sort(), x.sort(0, True)], lambda x: [np.sort(x), -np.sort(-x, 0)], CUBE),
    "sort NaN": without_gradients(
        (
            lambda x: [x.sort(), x.topk(3)[0], x.topk(4, largest=False)[0]],
            lambda x: [np.sort(x), np.sort(x)[:1:-1], np.sort(x)[:4]],
            UNUSUAL,
        )
    ),
    "argsort, ties": (
        lambda x: [x.argsort(), x.argsort(descending=True)],
        lambda x: [np.argsort(x, kind="stable"), np.argsort(-x, kind="stable")],
        TIES,
    ),
    "topk": (lambda x: x.topk(2), lambda x: first_of_order(x, 2, -1), CUBE),
    "topk, smallest": (lambda x: x.topk(2, 0, False), lambda x: first_of_order(x, 2, 0, 1), INTS),
    "topk, many": (lambda x: x.topk(12), lambda x: first_of_order(x, 12, 1), (2, 20)),
    "topk, a tensor's k": run_time_sizes(
        (paddle.topk, lambda x, k: first_of_order(x, 2, 1), M, TWO)
    ),
    "kthvalue": (lambda x: x.kthvalue(2, 1), lambda x: [np.sort(x)[:, 1], x.argsort()[:, 1]], M),
    "mode": (lambda x: x.mode(), lambda x: [[1, 4], [3, 3]], TIES),
    "searchsorted": (
        lambda rows, x: [paddle.searchsorted(rows, x), x.bucketize(rows[0], True, True)],
        lambda rows, x: [
            list(map(np.searchsorted, rows, x)),
            rows[0].searchsorted(x, "right").astype("int32"),
        ],
        np.sort(TIES),
        TIES,
    ),
    "histogram": (
        lambda x: [x.histogram(4), x.histogram(3, 0, 6)],
        lambda x: [np.histogram(x, 4)[0], np.histogram(x, 3, (0, 6))[0]],
        INTS,
    ),
}

SIZED_BY_DATA = {
    "nonzero": (paddle.nonzero, np.argwhere, INTS),
    "nonzero, none": (paddle.nonzero, np.argwhere, MASK[1]),
    "where with one argument": (paddle.where, lambda c: [i[:, None] for i in np.where(c)], MASK),
    "masked_select": (paddle.masked_select, lambda x, mask: x[mask], M, MASK),
    "unique": (
        lambda x: x.unique(True, True, True),
        lambda x: np.unique(x.ravel(), True, True, True),
        TIES,
    ),
    "unique columns": (lambda x: x.unique(axis=1), lambda x: np.unique(x, axis=1), TIES),
    "unique_consecutive": (
        lambda x: x.unique_consecutive(True, True),
        lambda x: [[0, 4, 0], [0, 1, 1, 1, 2], [1, 3, 1]],
        TIES[1],
    ),
    "bincount": (
        lambda n, w: [n.bincount(), n.bincount(w, 6)],
        lambda n, w: [np.bincount(n), np.bincount(n, w, 6)],
        TIES[0],
        ROW,
    ),
}

ROWS = REDUCTIONS | SEARCHES | {name: run_time_sizes(row) for name, row in SIZED_BY_DATA.items()}
