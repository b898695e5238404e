"""Rows for products, norms and the functions of square matrices."""

import numpy as np

import staticflow as paddle
from staticflow import linalg
from tests.support.op_table.inputs import (
    CUBE,
    INTS,
    ROW,
    SQUARE,
    UNUSUAL,
    M,
)
from tests.support.op_table.rows import without_gradients

REGULAR = np.array([[3, 1, -1], [0.5, -2, 0.25], [1, 0.75, 4]]) + np.eye(3) * [[[0]], [[-0.5]]]


def einsum(equation, *inputs):
    return lambda *xs: paddle.einsum(equation, *xs), lambda *xs: np.einsum(equation, *xs), *inputs


def norm(x, p, axis=None, keepdims=False):
    return (abs(x) ** p).sum(axis, keepdims=keepdims) ** (1 / p)


def scaled_sum(name, beta, alpha, *inputs):
    return (
        lambda *xs: getattr(paddle, name)(*xs, beta, alpha),
        lambda c, a, b: (
            (beta * c if beta else 0) + alpha * ((a if alpha else np.zeros_like(a)) @ b)
        ),
        *inputs,
    )


PRODUCTS = {
    "matmul, batches": (paddle.matmul, np.matmul, (2, 1, 3, 4), (5, 4, 2)),
    "matmul, vector on the right": (paddle.matmul, np.matmul, M, ROW),
    "matmul, vector on the left": (paddle.matmul, np.matmul, (3,), CUBE),
    "matmul, vectors": (paddle.matmul, np.matmul, ROW, ROW),
    "matmul, transposed": (lambda a, b: a.matmul(b, True, True), lambda a, b: a.T @ b.T, M, (2, 3)),
    "matmul, integers": (paddle.matmul, np.matmul, INTS, INTS.T),
    "mm": (paddle.mm, np.matmul, M, (5, 2)),
    "bmm": (paddle.bmm, np.matmul, CUBE, (2, 4, 5)),
    "mv": (paddle.mv, np.matmul, M, ROW),
    "dot": (paddle.dot, np.dot, ROW, ROW),
    "dot, batches": (paddle.dot, lambda a, b: (a * b).sum(1), M, M),
    "addmm": scaled_sum("addmm", 0.75, 0.5, (3, 1), M, (5, 7)),
    "addmm ignores NaN": without_gradients(scaled_sum("addmm", 0, 2, UNUSUAL, SQUARE, M)),
    "addmv": scaled_sum("addmv", 0.5, 1.5, (3,), M, ROW),
    "addmv ignores NaN": without_gradients(scaled_sum("addmv", 0.5, 0, (1,), UNUSUAL[None], ROW)),
    "baddbmm": scaled_sum("baddbmm", 0.75, 1, (1, 5), CUBE, (2, 4, 5)),
    "inner": (paddle.inner, np.inner, CUBE, (5, 4)),
    "outer": (paddle.outer, np.outer, ROW, (2, 2)),
    "kron": (paddle.kron, np.kron, (2, 3), (2, 1, 2)),
    "cross": (paddle.cross, np.cross, (2, 3), (2, 3)),
    "cross, first axis": (lambda a, b: a.cross(b, 0), lambda a, b: np.cross(a, b, axis=0), M, M),
    "tensordot": (paddle.tensordot, np.tensordot, CUBE, (3, 4, 2)),
    "tensordot, listed axes": (
        lambda a, b: a.tensordot(b, [[0, 2], [2, 1]]),
        lambda a, b: np.tensordot(a, b, [[0, 2], [2, 1]]),
        CUBE,
        (5, 4, 2),
    ),
    "einsum, attention": einsum("bqd,bkd->bqk", CUBE, (2, 5, 4)),
    "einsum, implicit result": einsum("kj, ji", M, (5, 2)),
    "einsum, ellipsis": einsum("...ij,...j->...i", (2, 1, 3, 4), (5, 4)),
    "einsum, one operand": einsum("ijk->ki", CUBE),
    "einsum, diagonal": einsum("iji->j", (3, 2, 3)),
    "einsum, outer": einsum("i,j->ji", ROW, (2,)),
    "einsum, chain": einsum("ab,bc,cd,e->da", M, (5, 2), (2, 4), (2,)),
    "einsum, to a scalar": einsum("ij,ij->", M, M),
    "norm": (
        lambda x: [x.norm(), x.norm("fro", [0, 2], True), x.norm(axis=1)],
        lambda x: [norm(x, 2), norm(x, 2, (0, 2), True), norm(x, 2, 1)],
        CUBE,
    ),
    "norm, orders": (
        lambda x: [x.norm(1), x.norm(3, -1, True), x.norm(1.5, [0, 1])],
        lambda x: [norm(x, 1), norm(x, 3, -1, True), norm(x, 1.5, (0, 1))],
        CUBE,
    ),
    "norm, limits": (
        lambda x: [
            paddle.linalg.norm(x, np.inf, 0),
            x.norm(-np.inf),
            x.norm(np.inf, [0, 1]),
            x.norm(0, 1),
        ],
        lambda x: [abs(x).max(0), abs(x).min(), abs(x).max(), np.full(3, 5.0)],
        M,
    ),
    "dist": (
        lambda a, b: [a.dist(b), a.dist(b, 1)],
        lambda a, b: [norm(a - b, 2), norm(a - b, 1)],
        M,
        ROW,
    ),
    "cdist": (paddle.cdist, lambda a, b: norm(a[:, None] - b, 2, -1), M, (4, 5)),
}

MATRICES = {
    "inverse": (paddle.inverse, np.linalg.inv, REGULAR),
    "det": (linalg.det, np.linalg.det, REGULAR / 3),
    "slogdet": (linalg.slogdet, lambda x: np.stack(np.linalg.slogdet(x)), REGULAR),
    "solve": (linalg.solve, lambda a, b: np.linalg.inv(a) @ b, REGULAR, (2, 3, 5)),
    "solve for a vector": (linalg.solve, np.linalg.solve, REGULAR[0], (3,)),
    "matrix_power": (
        lambda x: [x.matrix_power(n) for n in (0, 5, -2)],
        lambda x: [np.linalg.matrix_power(x, n) for n in (0, 5, -2)],
        REGULAR / 3,
    ),
    "cholesky": (
        lambda x: [(x @ x.T).cholesky(), (x @ x.T).cholesky(True).T],
        lambda x: [np.linalg.cholesky(x @ x.T)] * 2,
        REGULAR[0],
    ),
    "triangular_solve": (
        lambda a, b: [
            linalg.triangular_solve(a, b),
            linalg.triangular_solve(a, b, False, True, True),
        ],
        lambda a, b: [np.linalg.solve(m, b) for m in (np.triu(a), np.tril(a, -1).T + np.eye(3))],
        REGULAR[0],
        M,
    ),
    "cholesky_solve": (
        linalg.cholesky_solve,
        lambda b, a: np.linalg.solve(np.tril(a) @ np.tril(a).T, b),
        M,
        REGULAR[0],
    ),
    "multi_dot": (
        lambda *xs: linalg.multi_dot(list(xs)),
        lambda a, b, c: a @ b @ c,
        M,
        (5, 2),
        (2,),
    ),
}

ROWS = PRODUCTS | MATRICES

UNTABULATED = {"integer_matmul", "integer_conv"}
