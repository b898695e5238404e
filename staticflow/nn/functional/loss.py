"""Losses of each element against its label. A `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math

from staticflow import tensor
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.nn.functional.activation import log_sigmoid, sigmoid
from staticflow.nn.functional.common import one_hot, size_of
from staticflow.tensor.arguments import as_choice, as_float, as_variable
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "dice_loss",
    "gaussian_nll_loss",
    "kl_div",
    "l1_loss",
    "log_loss",
    "mse_loss",
    "poisson_nll_loss",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "square_error_cost",
]

REDUCTIONS = ("mean", "sum", "none")


def reduced(losses: Variable, reduction: str, name: str | None) -> Variable:
    if as_choice("reduction", reduction, REDUCTIONS) == "none":
        return losses
    return tensor.mean(losses, name=name) if reduction == "mean" else tensor.sum(losses, name=name)


@builder
def square_error_cost(input: Variable, label: Variable) -> Variable:
    """Return the squared difference of each element."""
    return tensor.square(tensor.subtract(input, label))


@builder
def mse_loss(
    input: Variable, label: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    """Return the squared differences, reduced."""
    return reduced(tensor.square(tensor.subtract(input, label), name), reduction, name)


@builder
def l1_loss(
    input: Variable, label: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    """Return the absolute differences, reduced."""
    return reduced(tensor.abs(tensor.subtract(input, label), name), reduction, name)


@builder
def smooth_l1_loss(
    input: Variable,
    label: Variable,
    reduction: str = "mean",
    delta: float = 1.0,
    name: str | None = None,
) -> Variable:
    """Return Huber's loss: half the squared error up to `delta`, and linear beyond."""
    attrs = {"delta": as_float("delta", delta)}
    return reduced(emit("huber_loss", {"X": input, "Y": label}, attrs, name), reduction, name)


@builder
def kl_div(
    input: Variable, label: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    """Return `label * (log(label) - input)`. "batchmean" divides its sum by the batch size."""
    inputs = {"X": input, "Target": converted(as_variable(label), as_variable(input).dtype)}
    if (input.dtype.name, label.dtype.name) == ("float32", "float64"):
        inputs = {"X": tensor.cast(input, label.dtype), "Target": label}
    losses = emit("kldiv_loss", inputs, {"reduction": "none"}, name)
    if as_choice("reduction", reduction, (*REDUCTIONS, "batchmean")) != "batchmean":
        return reduced(losses, reduction, name)
    return tensor.sum(tensor.mean(losses, 0) if losses.ndim else losses, name=name)


@builder
def poisson_nll_loss(
    input: Variable,
    label: Variable,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-08,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """The input is a rate, or its logarithm. `full` adds Stirling's estimate of log(label!)."""
    if as_float("epsilon", epsilon) <= 0:
        raise ValueError(f"epsilon must be positive, not {epsilon}")
    if log_input:
        losses = tensor.exp(input) - input * label
    else:
        losses = input - tensor.log(input + epsilon) * label
    if full:
        n = tensor.clip(label, 1)
        stirling = n * tensor.log(n) - n + tensor.log(n * math.tau) * 0.5
        losses = losses + tensor.where(label > 1, stirling, 0)
    return reduced(losses, reduction, name)


@builder
def gaussian_nll_loss(
    input: Variable,
    label: Variable,
    variance: Variable,
    full: bool = False,
    epsilon: float = 1e-06,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """The variance may be shared along the last axis. `full` adds the constant term."""
    if as_variable(variance).ndim == as_variable(input).ndim - 1:
        variance = tensor.unsqueeze(variance, -1)
    variance = tensor.clip(variance, as_float("epsilon", epsilon))
    losses = (tensor.log(variance) + square_error_cost(input, label) / variance) * 0.5
    return reduced(losses + math.log(math.tau) / 2 if full else losses, reduction, name)


@builder
def binary_cross_entropy(
    input: Variable,
    label: Variable,
    weight: Variable | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """The input holds probabilities. A logarithm below -100 counts as -100."""
    losses = emit("bce_loss", {"X": input, "Label": label}, name=name)
    return reduced(losses if weight is None else tensor.multiply(losses, weight), reduction, name)


@builder
def binary_cross_entropy_with_logits(
    logit: Variable,
    label: Variable,
    weight: Variable | None = None,
    reduction: str = "mean",
    pos_weight: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`pos_weight` multiplies the term of the positive class, and `weight` the whole."""
    attrs = {"ignore_index": -100, "normalize": False}
    losses = emit("sigmoid_cross_entropy_with_logits", {"X": logit, "Label": label}, attrs, name)
    if pos_weight is not None:
        losses = losses - log_sigmoid(logit) * (label * (as_variable(pos_weight) - 1)).detach()
    return reduced(losses if weight is None else tensor.multiply(losses, weight), reduction, name)


@builder
def log_loss(
    input: Variable, label: Variable, epsilon: float = 0.0001, name: str | None = None
) -> Variable:
    """Return the binary cross-entropy of each probability, with `epsilon` in the logarithms."""
    attrs = {"epsilon": as_float("epsilon", epsilon)}
    return emit("log_loss", {"Predicted": input, "Labels": label}, attrs, name)


@builder
def sigmoid_focal_loss(
    logit: Variable,
    label: Variable,
    normalizer: Variable | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Variable:
    """Weigh binary cross-entropy by the error to the power `gamma`, and positives by `alpha`."""
    losses = binary_cross_entropy_with_logits(logit, label, reduction="none")
    p, alpha = sigmoid(logit), as_float("alpha", alpha)
    error = p + label - p * label * 2
    losses = losses * (label * (2 * alpha - 1) + (1 - alpha)) * error ** as_float("gamma", gamma)
    return reduced(losses if normalizer is None else losses / normalizer, reduction, name)


@builder
def dice_loss(
    input: Variable, label: Variable, epsilon: float = 1e-05, name: str | None = None
) -> Variable:
    """Return 1 less the mean overlap of probabilities [N, ..., classes] and labels [N, ..., 1]."""
    if as_variable(label).ndim != as_variable(input).ndim or label.shape[-1:] != (1,):
        raise ValueError(
            f"labels for {type_of(input)} need a last axis of 1, but are {type_of(label)}"
        )
    wide, axes = widened(input), list(range(1, input.ndim))
    truth = converted(one_hot(tensor.squeeze(label, -1), size_of(input, -1)), wide.dtype)
    overlap, total = tensor.sum(wide * truth, axes), tensor.sum(wide + truth, axes)
    return converted(tensor.mean(1 - overlap * 2 / (total + epsilon), name=name), input.dtype)
