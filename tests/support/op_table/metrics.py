"""Rows for the ops that measure or mark a result."""

import numpy as np

import staticflow as paddle
from tests.support.op_table.rows import own_dtypes

SCORES, LABELS = (6, 3), np.array([[0], [2], [1], [1], [0], [2]])


def top_k_share(k):
    return lambda x, y: (np.argsort(-x)[:, :k] == y).any(axis=1).mean(dtype="float32")


ROWS = {
    "accuracy": own_dtypes((paddle.metric.accuracy, top_k_share(1), SCORES, LABELS)),
    "accuracy of two": own_dtypes(
        (lambda x, y: paddle.metric.accuracy(x, y, 2), top_k_share(2), SCORES, LABELS)
    ),
    "identity_loss": (paddle.incubate.identity_loss, lambda x: x, SCORES),
    "identity_loss sum": (lambda x: paddle.incubate.identity_loss(x, 0), np.sum, SCORES),
    "identity_loss mean": (lambda x: paddle.incubate.identity_loss(x, "mean"), np.mean, SCORES),
}
