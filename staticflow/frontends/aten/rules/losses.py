"""The losses that have a faster or safer op than their decompositions."""

from __future__ import annotations

import functools
from typing import Any

import torch

import staticflow.nn.functional as F
from staticflow import tensor as sf
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.aten.marks import define_op
from staticflow.frontends.aten.rules.shapes import reshaped
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.tensor.building import emit
from staticflow.tensor.creation import widened

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Variable, reduction: int) -> Variable:
    return losses if reduction == _NONE else (sf.mean if reduction == _MEAN else sf.sum)(losses)


@rule("cross_entropy_loss")
def cross_entropy(
    logits: Variable,
    target: Variable,
    weight: Variable | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
) -> Any:
    if type_of(target).is_float or weight is not None or label_smoothing or logits.ndim < 2:
        return NotImplemented
    inputs = {"Logits": logits, "Label": sf.unsqueeze(target, 1)}
    losses = emit("softmax_with_cross_entropy", inputs, {"axis": 1, "ignore_index": ignore_index})
    if reduction == _NONE:
        return reshaped(losses, target.shape)
    total = sf.sum(widened(losses))
    counted = sf.not_equal(sf.cast(target, "int64"), sf.full([], ignore_index, "int64"))
    return total / sf.sum(sf.cast(counted, total.dtype)) if reduction == _MEAN else total


@rule("binary_cross_entropy", "result")
def binary_cross_entropy(
    x: Variable, target: Variable, weight: Variable | None, reduction: int
) -> Any:
    if not target.stop_gradient:
        return NotImplemented
    losses = emit("bce_loss", {"X": x, "Label": target})
    return _reduced(losses if weight is None else losses * weight, reduction)


@rewrite("multilabel_margin_loss")
def multilabel_margin(x: torch.Tensor, labels: torch.Tensor, reduction: int) -> torch.Tensor:
    """PyTorch's own decomposition also counts the places from the first -1 on."""
    x, labels = torch.atleast_1d(x, labels)
    classes = x.shape[-1]
    is_listed = (labels < 0).cumsum(-1) == 0
    is_target = (torch.where(is_listed, labels, -1)[..., None] == torch.arange(classes)).any(-2)
    margins = 1 - x.gather(-1, labels * is_listed)[..., None] + x[..., None, :]
    counts = is_listed[..., None] & ~is_target[..., None, :]
    losses = torch.where(counts, margins.relu(), 0).sum((-2, -1)) / classes
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


_ctc = define_op(
    "ctc(Tensor x, Tensor labels, Tensor lengths, Tensor label_lengths, int blank) -> Tensor",
    lambda x, *_: x.new_empty(x.shape[1]),
)
rule("staticflow::ctc")(functools.partial(F.ctc_loss, reduction="none"))


@rewrite("ctc_loss")
def connectionist_loss(
    x: torch.Tensor, labels: torch.Tensor, lengths: Any, label_lengths: Any, *options: Any
) -> torch.Tensor:
    blank, reduction, zeroes_infinity = options
    lengths, label_lengths = (torch.as_tensor(each).flatten() for each in (lengths, label_lengths))
    if labels.ndim == 1:  # The samples' labels are joined.
        places = (label_lengths.cumsum(0) - label_lengths)[:, None] + torch.arange(len(labels))
        labels = labels[places.clamp(max=len(labels) - 1)]
    losses = _ctc(x if x.ndim == 3 else x[:, None], labels, lengths, label_lengths, blank)
    losses = torch.where(losses.isinf(), 0, losses) if zeroes_infinity else losses
    if reduction == _NONE:
        return losses.view(x.shape[1:-1])
    return (losses / label_lengths.clamp(min=1)).mean() if reduction == _MEAN else losses.sum()
