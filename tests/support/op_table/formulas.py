"""Rows for the formulas that are a few ops each."""

import itertools

import numpy as np
import scipy.integrate
import scipy.special

import staticflow as paddle
from tests.support.op_table.inputs import CUBE, POSITIVE, ROW, M
from tests.support.op_table.rows import fixed_shape


def replaced(x, index, values):
    x = x.copy()
    x[index] = values
    return x


ROWS = {
    "trapezoid": (
        lambda y, x: [y.trapezoid(), paddle.trapezoid(y, x), y.trapezoid(dx=0.5, axis=0)],
        lambda y, x: [
            scipy.integrate.trapezoid(y, **how) for how in ({}, {"x": x}, {"dx": 0.5, "axis": 0})
        ],
        M,
        ROW,
    ),
    "cumulative_trapezoid": (
        lambda y, x: y.cumulative_trapezoid(x, axis=1),
        lambda y, x: scipy.integrate.cumulative_trapezoid(y, x, axis=1),
        CUBE,
        CUBE,
    ),
    "vander": (
        lambda x: [x.vander(3), x.vander(4, True)],
        lambda x: [np.vander(x, 3), np.vander(x, 4, True)],
        ROW,
    ),
    "renorm": (
        lambda x: x.renorm(2, 0, 3),
        lambda x: x * np.minimum(1, 3 / np.linalg.norm(x, axis=1, keepdims=True)),
        POSITIVE,
    ),
    "multigammaln": (
        lambda x: x.multigammaln(3),
        lambda x: scipy.special.multigammaln(x, 3),
        POSITIVE + 1,
    ),
    "select_scatter": (
        lambda x, y: x.select_scatter(y, 1, -2),
        lambda x, y: replaced(x, np.s_[:, -2], y),
        CUBE,
        (2, 4),
    ),
    "diagonal_scatter": (
        lambda x, y: x.diagonal_scatter(y, 2, 1, 2),
        lambda x, y: replaced(x, np.s_[:, [0, 1], [2, 3]], y),
        CUBE,
        (2, 2),
    ),
    "combinations": fixed_shape(
        (
            lambda x: [x.combinations(3), x.combinations(2, True)],
            lambda x: [
                np.array(list(itertools.combinations(x, 3))),
                np.array(list(itertools.combinations_with_replacement(x, 2))),
            ],
            ROW,
        )
    ),
}
