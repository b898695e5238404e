"""Activations and dropout. Where PyTorch's slope at a kink is not Paddle's, it is spelled out."""

from __future__ import annotations

import torch

import staticflow.nn.functional as F
from staticflow import tensor as sf
from staticflow._engine.graph import TensorType
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.tensor.creation import converted

for _name in "silu", "mish", "hardswish", "log_sigmoid", "softplus", "softshrink", "hardshrink":
    rule(_name)(getattr(F, _name))

rule("relu")(lambda x: F.relu(x) if type_of(x).is_float else sf.clip(x, 0))
rule("hardtanh")(
    lambda x, low, high: (F.hardtanh if type_of(x).is_float else sf.clip)(x, low, high)
)
rule("hardsigmoid")(lambda x: F.hardsigmoid(x, slope=1 / 6))
rule("leaky_relu")(lambda x, slope: sf.where(x > 0, x, x * slope))
rule("gelu")(lambda x, approximate="none": F.gelu(x, approximate == "tanh"))
rule("celu")(F.celu)


@rule("elu")
def elu(x: Variable, alpha: float, scale: float, input_scale: float) -> Variable:
    return sf.where(x > 0, x, F.elu(x * input_scale, alpha)) * scale


@rule("softmax _softmax")
def softmax(x: Variable, axis: int, _: object, *, out: TensorType) -> Variable:
    x = converted(x, out.dtype)
    return F.softmax(x, axis) if x.ndim else sf.reshape(F.softmax(sf.flatten(x)), [])


@rule("log_softmax _log_softmax")
def log_softmax(x: Variable, axis: int, _: object, *, out: TensorType) -> Variable:
    x = converted(x, out.dtype)
    return F.log_softmax(x, axis) if x.ndim else x - x


@rewrite("_safe_softmax")
def softmax_or_zeros(x: torch.Tensor, axis: int, dtype: torch.dtype | None) -> torch.Tensor:
    """PyTorch's decomposition has a gradient of NaN where a whole row is masked."""
    is_blind = x.isneginf().all(axis, keepdim=True)
    return x.masked_fill(is_blind, 0).softmax(axis, dtype).masked_fill(is_blind, 0)


@rewrite("dropout")
def idle_dropout(x: torch.Tensor, p: float, is_training: bool) -> torch.Tensor:
    return x if p == 0 or not is_training else NotImplemented


rule("dropout")(lambda x, p, is_training: F.dropout(x, p))


@rewrite("rrelu")
def rrelu(x: torch.Tensor, low: float, high: float, is_training: bool, _: object) -> torch.Tensor:
    slope = torch.rand_like(x) * (high - low) + low if is_training else (low + high) / 2
    return torch.where(x > 0, x, x * slope)
