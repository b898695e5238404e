"""Normalization, with PyTorch's running statistics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import staticflow.nn.functional as F
from staticflow import tensor as sf
from staticflow._engine.graph import wide
from staticflow._engine.program import Variable
from staticflow.frontends.aten.marks import define_op
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.nn.functional.normalization import group_norm
from staticflow.tensor.building import emit_all


@rule("layer_norm")
def layer_norm(
    x: Variable, shape: Sequence[int], weight: Any, bias: Any, epsilon: float, _: bool
) -> Variable:
    return F.layer_norm(x, shape, weight, bias, epsilon)


@rule("group_norm")
def by_groups(x: Variable, groups: int, weight: Any, bias: Any, epsilon: float, _: bool) -> Any:
    return group_norm(x, groups, weight, bias, epsilon, "NCHW", None)


def _by_batch_in_torch(x: torch.Tensor, weight: Any, bias: Any, epsilon: float) -> Any:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    variance, mean = torch.var_mean(wide, [0, *range(2, x.ndim)], correction=0, keepdim=True)
    y = (wide - mean) * torch.rsqrt(variance + epsilon)
    y = y if weight is None else y * weight.view(mean.shape)
    y = y if bias is None else y + bias.view(mean.shape)
    return y.to(x.dtype), mean.flatten(), variance.flatten()


_by_batch = define_op(
    "by_batch(Tensor x, Tensor? weight, Tensor? bias, float epsilon) -> (Tensor, Tensor, Tensor)",
    _by_batch_in_torch,
)


@rule("staticflow::by_batch")
def by_batch(x: Variable, weight: Any, bias: Any, epsilon: float) -> list[Variable]:
    """With no momentum, the op's running statistics are the batch's mean and biased variance."""
    zeros = sf.zeros(x.shape[1:2], wide(x.dtype))
    inputs = {"X": x, "Scale": weight, "Bias": bias, "Mean": zeros, "Variance": zeros}
    return emit_all("batch_norm", inputs, {"momentum": 0.0, "epsilon": epsilon})


@rewrite("batch_norm")
def batch_norm_in_training(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    running_mean: torch.Tensor | None,
    running_variance: torch.Tensor | None,
    is_training: bool,
    momentum: float,
    epsilon: float,
    _: bool,
) -> Any:
    if not is_training:
        return NotImplemented
    y, mean, variance = _by_batch(x, weight, bias, epsilon)
    count = x.numel() // x.shape[1]
    for running, batch in (running_mean, mean), (running_variance, variance * count / (count - 1)):
        if running is not None and count:
            running.copy_(running * (1 - momentum) + batch.detach() * momentum)
    return y


@rule("batch_norm")
def batch_norm_in_inference(
    x: Variable, weight: Any, bias: Any, mean: Variable, variance: Variable, *options: Any
) -> Variable:
    _, _, epsilon, _ = options
    inputs = {"X": x, "Scale": weight, "Bias": bias, "Mean": mean, "Variance": variance}
    attrs = {"epsilon": epsilon, "is_test": True, "use_global_stats": True}
    return emit_all("batch_norm", inputs, attrs)[0]
