"""Rows for losses and distances. A layer stands for its function too."""

import numpy as np

import staticflow as paddle
from staticflow import nn
from staticflow.nn import functional as F
from tests.support.op_oracles import (
    sigmoid,
    softmax,
    surprises,
)
from tests.support.op_table.nn import layer, softplus

M, ROW = (3, 5), (5,)
LABELS, SIGNS = np.array([4, 0, 2]), np.array([1, -1, -1])
SOFT_LABELS = softmax(np.arange(15.0).reshape(M) % 4)
CLASS_WEIGHTS = np.array([0.5, 1, 2, 3, 4], "float32")
TARGETS = np.arange(15).reshape(M) % 5 / 4  # Exact in float32, with zeros and ones.
MIXTURES = (np.eye(5)[LABELS] + np.eye(5)[1]) / 2
POSITIVE = np.linspace(0.3, 2.5, 15).reshape(M)


def weighted_loss(x, labels, **settings):
    return F.cross_entropy(x, labels, paddle.assign(CLASS_WEIGHTS).astype(x.dtype), **settings)


def constant(array, like):
    return paddle.assign(array.astype("float32")).astype(like.dtype).detach()


def against_targets(loss):
    """Labels that get no gradient cannot be inputs of a row."""
    return lambda x: loss(x, constant(TARGETS, x))


def weights(like):
    return constant(CLASS_WEIGHTS, like)


def binary(p, positive=1):
    return -positive * TARGETS * np.log(p) - (1 - TARGETS) * np.log(1 - p)


def divergences(x):
    return TARGETS * (np.log(np.maximum(TARGETS, 1e-9)) - x)


def smoothed(x, labels):
    return -((np.eye(5)[labels] * 0.75 + 0.05) * np.log(softmax(x))).sum(1)


def focal(x):
    p = sigmoid(x)
    right, share = (a * TARGETS + (1 - a) * (1 - TARGETS) for a in (p, 0.25))
    return (share * (1 - right) ** 2 * binary(p)).sum()


def cosine(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def distance(a, b, p=2):
    return np.linalg.norm(a - b + 1e-6, p, -1)


def hinge(x):
    return np.maximum(x, 0)


def multi_margin(x, labels):
    shortfalls = hinge(0.5 - x[range(3), labels, None] + x) * CLASS_WEIGHTS[labels, None]
    return (shortfalls**2 * (np.arange(5) != labels[:, None])).mean(1)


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
    "cross_entropy, weighted soft labels": (
        lambda x: F.cross_entropy(x, constant(MIXTURES, x), weights(x), soft_label=True),
        lambda x: -np.average((MIXTURES * np.log(softmax(x))).sum(1), 0, MIXTURES @ CLASS_WEIGHTS),
        M,
    ),
    "cross_entropy, smoothed": (
        layer(nn.CrossEntropyLoss, reduction="none", label_smoothing=0.25),
        lambda x, y: smoothed(x, y)[:, None],
        M,
        LABELS,
    ),
    "cross_entropy, smoothed on axis 0 with an ignored class": (
        layer(nn.CrossEntropyLoss, ignore_index=0, axis=0, label_smoothing=0.25),
        lambda x, y: smoothed(x.T, y)[y != 0].mean(),
        (5, 3),
        LABELS,
    ),
    "softmax_with_cross_entropy": (
        lambda x, y: F.softmax_with_cross_entropy(x, y, ignore_index=0, return_softmax=True),
        lambda x, y: [surprises(x, y)[:, None] * (y != 0), softmax(x)],
        M,
        LABELS[:, None],
    ),
    "nll_loss": (
        lambda x, y: nn.NLLLoss(weights(x), 2)(x, y),
        lambda x, y: -np.average(x[range(3), y], weights=CLASS_WEIGHTS[y] * (y != 2)),
        M,
        LABELS,
    ),
    "nll_loss of sequences": (
        lambda x, y: [F.nll_loss(x, y, reduction=kind) for kind in ("none", "sum")],
        lambda x, y: [picked := -np.take_along_axis(x, y[:, None], 1)[:, 0], picked.sum()],
        (2, 5, 3),
        np.stack([LABELS, LABELS[::-1]]),
    ),
    "dice_loss": (
        lambda x, y: F.dice_loss(x, y, 0.5),
        lambda x, y: (1 - 2 * x[range(3), y[:, 0]] / (x.sum(1) + 1.5)).mean(),
        POSITIVE,
        LABELS[:, None],
    ),
}

ELEMENTWISE = {
    "l1_loss": (layer(nn.L1Loss, "sum"), lambda a, b: abs(a - b).sum(), M, ROW),
    "smooth_l1_loss": (
        layer(nn.SmoothL1Loss, "none", 0.5),
        lambda a, b: np.where(abs(a - b) < 0.5, (a - b) ** 2 / 2, abs(a - b) / 2 - 0.125),
        M,
        M,
    ),
    "kl_div": (
        against_targets(lambda *xs: [nn.KLDivLoss(kind)(*xs) for kind in ("none", "batchmean")]),
        lambda x: [divergences(x), divergences(x).sum() / 3],
        M,
    ),
    "binary_cross_entropy": (
        against_targets(lambda p, y: nn.BCELoss(weights(p))(p, y)),
        lambda p: (binary(p) * CLASS_WEIGHTS).mean(),
        SOFT_LABELS,
    ),
    "binary_cross_entropy_with_logits": (
        against_targets(lambda x, y: nn.BCEWithLogitsLoss(weights(x), "none")(x, y)),
        lambda x: binary(sigmoid(x)) * CLASS_WEIGHTS,
        POSITIVE - POSITIVE[1, 2],
    ),
    "binary_cross_entropy_with_logits, pos_weight": (
        against_targets(lambda x, y: nn.BCEWithLogitsLoss(pos_weight=weights(x))(x, y)),
        lambda x: binary(sigmoid(x), CLASS_WEIGHTS).mean(),
        M,
    ),
    "log_loss": (
        lambda p: F.log_loss(p, constant(TARGETS[0, :, None], p), 0.125),
        lambda p: -TARGETS[:1].T * np.log(p + 0.125) - (1 - TARGETS[:1].T) * np.log(1.125 - p),
        SOFT_LABELS[:1].T,
    ),
    "sigmoid_focal_loss": (against_targets(F.sigmoid_focal_loss), focal, M),
    "poisson_nll_loss": (
        lambda x, y: [
            nn.PoissonNLLLoss()(x, y),
            F.poisson_nll_loss(x, y, False, True, 0.5, "none"),
        ],
        lambda x, y: [
            (np.exp(x) - x * y).mean(),
            x - y * np.log(x + 0.5) + (y > 1) * (y * np.log(y) - y + np.log(2 * np.pi * y) / 2),
        ],
        POSITIVE,
        POSITIVE[::-1],
    ),
    "gaussian_nll_loss": (
        layer(nn.GaussianNLLLoss, True, 0.5),
        lambda x, y, v: np.mean(np.log(2 * np.pi * v.clip(0.5)) + (x - y).T ** 2 / v.clip(0.5)) / 2,
        M,
        M,
        POSITIVE[:, 0],
    ),
}

MARGINS = {
    "cosine_similarity": (layer(nn.CosineSimilarity), cosine, M, (1, 5)),
    "pairwise_distance": (layer(nn.PairwiseDistance, 3.0), lambda a, b: distance(a, b, 3), M, M),
    "margin_ranking_loss": (
        layer(nn.MarginRankingLoss, 0.5),
        lambda a, b, y: hinge(0.5 - y * (a - b)).mean(),
        M,
        M,
        M,
    ),
    "hinge_embedding_loss": (
        lambda x, y: nn.HingeEmbeddingLoss(0.5, "none")(x, y.astype(x.dtype)),
        lambda x, y: np.where(y > 0, x, hinge(0.5 - x)),
        (3,),
        SIGNS,
    ),
    "cosine_embedding_loss": (
        layer(nn.CosineEmbeddingLoss, -0.5, "none"),
        lambda a, b, y: np.where(y > 0, 1 - cosine(a, b), hinge(cosine(a, b) + 0.5)),
        POSITIVE * 9,
        POSITIVE.T.reshape(M) * 9 - 12,
        SIGNS,
    ),
    "soft_margin_loss": (
        layer(nn.SoftMarginLoss),
        lambda x, y: softplus(-x * y).mean(),
        (3,),
        SIGNS,
    ),
    "multi_label_soft_margin_loss": (
        against_targets(lambda x, y: nn.MultiLabelSoftMarginLoss(weights(x), "none")(x, y)),
        lambda x: (binary(sigmoid(x)) * CLASS_WEIGHTS).mean(1),
        M,
    ),
    "multi_margin_loss": (
        lambda x, y: nn.MultiMarginLoss(2, 0.5, weights(x), "none")(x, y),
        multi_margin,
        M,
        LABELS,
    ),
    "triplet_margin_loss": (
        layer(nn.TripletMarginLoss, 2.0, 1.0, swap=True),
        lambda a, p, n: hinge(
            2 + distance(a, p, 1) - np.minimum(distance(a, n, 1), distance(p, n, 1))
        ).mean(),
        M,
        M,
        M,
    ),
    "triplet_margin_with_distance_loss": (
        layer(nn.TripletMarginWithDistanceLoss, reduction="none"),
        lambda a, p, n: hinge(1 + distance(a, p) - distance(a, n)),
        M,
        M,
        M,
    ),
}

ROWS = LOSSES | ELEMENTWISE | MARGINS
