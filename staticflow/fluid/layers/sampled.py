"""Losses that look at a few of very many classes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from staticflow import tensor as T
from staticflow._engine.program import Variable, names
from staticflow.fluid._conventions import layer
from staticflow.nn import functional as F
from staticflow.nn.functional.common import size_of
from staticflow.nn.parameters import AttrLike, make_parameter
from staticflow.tensor.arguments import as_choice, as_int, as_variable

__all__ = ["hsigmoid", "nce"]


def _logits(
    x: Variable, rows: Variable, count: int, attrs: Sequence[AttrLike], is_sparse: bool, name: str
) -> Variable:
    """Score each sample against some rows of a new weight and bias, which have `count` rows."""
    weight = make_parameter(name, [count, x.shape[1]], x.dtype, attrs[0])
    logits = T.sum(F.embedding(rows, weight, sparse=is_sparse) * T.unsqueeze(x, 1), -1)
    if attrs[1] is False:
        return logits
    bias = make_parameter(name, [count, 1], x.dtype, attrs[1], is_bias=True)
    return logits + T.squeeze(F.embedding(rows, bias), -1)


@layer
def nce(
    input: Variable,
    label: Variable,
    num_total_classes: int,
    sample_weight: Variable | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Sequence[float] | None = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Variable:
    """Return the loss of telling each sample's labels from classes that are drawn at random."""
    classes, draws = as_int("num_total_classes", num_total_classes, 1), num_neg_samples or 10
    drawn = T.uniform([size_of(input, 0), draws], "float64", 0, 1, seed)
    if as_choice("sampler", sampler, ("uniform", "log_uniform", "custom_dist")) == "uniform":
        shares, noise = np.full(classes, 1 / classes), drawn * classes
    elif sampler == "log_uniform":
        shares = np.diff(np.log1p(np.arange(classes + 1))) / math.log(classes)
        noise = T.exp(drawn * math.log(classes)) - 1
    else:
        shares = np.asarray(custom_dist, "float64").reshape(classes)
        noise = T.searchsorted(T.to_tensor(shares.cumsum() / shares.sum()), drawn, right=True)
    rows = T.concat([label, T.clip(T.cast(noise, label.dtype), max=classes - 1)], 1)
    attrs, name = (param_attr, bias_attr), name or names.generate("nce")
    scores = F.sigmoid(_logits(input, rows, classes, attrs, is_sparse, name))
    expected = T.gather_nd(T.to_tensor(shares * draws, input.dtype), T.unsqueeze(rows, -1))
    right = T.concat([scores[:, : label.shape[1]], expected[:, label.shape[1] :]], 1)
    loss = T.sum(T.log((scores + expected) / right), 1, keepdim=True) / (draws + 1)
    return loss if sample_weight is None else loss * T.reshape(sample_weight, [-1, 1])


@layer
def hsigmoid(
    input: Variable,
    label: Variable,
    num_classes: int,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
    path_table: Variable | None = None,
    path_code: Variable | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Variable:
    """Return the logistic losses on the way to each label, in a complete or a given binary tree.

    As in Paddle, each step by which a way is shorter than the longest adds log 2.
    """
    count = as_int("num_classes", num_classes, 2)
    if (path_table is None or path_code is None) == bool(is_custom):
        raise ValueError("is_custom goes with path_table and path_code")
    if path_table is None or path_code is None:
        powers = T.to_tensor(2 ** np.arange((count - 1).bit_length()), as_variable(label).dtype)
        nodes = T.floor_divide(T.reshape(label + count, [-1, 1]), powers)
        path_table, path_code, count = nodes // 2 - 1, nodes % 2, count - 1
    attrs, name = (param_attr, bias_attr), name or names.generate("hierarchical_sigmoid")
    logits = _logits(input, T.clip(path_table, min=0), count, attrs, is_sparse, name)
    logits = T.where(path_table >= 0, T.clip(logits, -40, 40), 0)
    return T.sum(F.softplus(logits) - logits * T.cast(path_code, input.dtype), 1, keepdim=True)
