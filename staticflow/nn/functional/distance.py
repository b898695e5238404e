"""Distances between vectors, and the losses that ask for a margin."""

from __future__ import annotations

from collections.abc import Callable

from staticflow import tensor
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.nn.functional.activation import log_sigmoid, relu
from staticflow.nn.functional.common import one_hot, size_of
from staticflow.nn.functional.loss import binary_cross_entropy_with_logits, reduced
from staticflow.tensor.arguments import as_float, as_variable
from staticflow.tensor.creation import converted, widened

__all__ = [
    "cosine_embedding_loss",
    "cosine_similarity",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "multi_label_soft_margin_loss",
    "multi_margin_loss",
    "pairwise_distance",
    "soft_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]

Distance = Callable[[Variable, Variable], Variable]


@builder
def cosine_similarity(x1: Variable, x2: Variable, axis: int = 1, eps: float = 1e-08) -> Variable:
    """Return the cosine along `axis`. The product of the lengths counts as at least `eps`."""
    a, b = widened(x1), widened(x2)
    pairs = (a, b), (a, a), (b, b)
    product, first, second = (tensor.sum(tensor.multiply(*pair), axis) for pair in pairs)
    lengths = tensor.sqrt(tensor.clip(first * second, as_float("eps", eps) ** 2))
    return converted(product / lengths, x1.dtype)


@builder
def pairwise_distance(
    x: Variable,
    y: Variable,
    p: float = 2.0,
    epsilon: float = 1e-06,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    """Return the p-norm of `x - y + epsilon` along the last axis."""
    difference = tensor.subtract(x, y) + as_float("epsilon", epsilon)
    return tensor.norm(difference, as_float("p", p), -1, keepdim, name)


@builder
def margin_ranking_loss(
    input: Variable,
    other: Variable,
    label: Variable,
    margin: float = 0.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """Ask `input` to exceed `other` by the margin where the label is 1, and the reverse for -1."""
    shortfall = tensor.multiply(tensor.subtract(other, input), label) + as_float("margin", margin)
    return reduced(relu(shortfall, name), reduction, name)


def _by_sign(label: Variable, if_positive: Variable, if_negative: Variable) -> Variable:
    positive, negative = (tensor.equal(label, tensor.full([], n, label.dtype)) for n in (1, -1))
    return tensor.where(positive, if_positive, tensor.where(negative, if_negative, 0))


@builder
def hinge_embedding_loss(
    input: Variable,
    label: Variable,
    margin: float = 1.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """Ask a distance to be 0 where the label is 1, and at least the margin where it is -1."""
    shortfall = relu(as_float("margin", margin) - as_variable(input))
    return reduced(_by_sign(as_variable(label), input, shortfall), reduction, name)


@builder
def cosine_embedding_loss(
    input1: Variable,
    input2: Variable,
    label: Variable,
    margin: float = 0,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """Ask the cosine to be 1 where the label is 1, and at most the margin where it is -1."""
    a, b = widened(input1), widened(input2)
    first, second = (tensor.sum(tensor.square(x), -1) + 1e-11 for x in (a, b))
    cosine = tensor.sum(tensor.multiply(a, b), -1) / tensor.sqrt(first * second)
    cosine = converted(cosine, input1.dtype)
    excess = relu(cosine - as_float("margin", margin))
    return reduced(_by_sign(as_variable(label), 1 - cosine, excess), reduction, name)


@builder
def soft_margin_loss(
    input: Variable, label: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    """Return `log(1 + exp(-label * input))`, for labels of 1 and -1."""
    agreement = tensor.multiply(input, converted(as_variable(label), as_variable(input).dtype))
    return reduced(-log_sigmoid(agreement), reduction, name)


@builder
def multi_label_soft_margin_loss(
    input: Variable,
    label: Variable,
    weight: Variable | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """Return each sample's mean binary cross-entropy over the classes."""
    label = converted(as_variable(label), as_variable(input).dtype)
    losses = binary_cross_entropy_with_logits(input, label, weight, "none")
    return reduced(tensor.mean(losses, -1), reduction, name)


@builder
def multi_margin_loss(
    input: Variable,
    label: Variable,
    p: int = 1,
    margin: float = 1.0,
    weight: Variable | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """Ask the label's score to exceed each other score by the margin."""
    if as_variable(input).ndim != 2:
        raise ValueError(f"the scores must be [batch, classes], but are {type_of(input)}")
    truth = converted(one_hot(tensor.flatten(label), size_of(input, 1)), input.dtype)
    shortfall = relu(
        input - tensor.sum(input * truth, 1, keepdim=True) + as_float("margin", margin)
    )
    if weight is not None:
        shortfall = shortfall * tensor.sum(truth * tensor.flatten(weight), 1, keepdim=True)
    return reduced(tensor.mean((shortfall * (1 - truth)) ** p, 1), reduction, name)


@builder
def triplet_margin_with_distance_loss(
    input: Variable,
    positive: Variable,
    negative: Variable,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """Ask `negative` to be further than `positive` by the margin; with `swap`, from both others."""
    distance = distance_function or pairwise_distance
    near, far = distance(input, positive), distance(input, negative)
    if swap:
        far = tensor.minimum(far, distance(positive, negative))
    return reduced(relu(near - far + as_float("margin", margin, low=0)), reduction, name)


@builder
def triplet_margin_loss(
    input: Variable,
    positive: Variable,
    negative: Variable,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-06,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """`triplet_margin_with_distance_loss` for the distance of the p-norm."""

    def distance(x: Variable, y: Variable) -> Variable:
        return pairwise_distance(x, y, p, epsilon)

    settings = distance, margin, swap, reduction, name
    return triplet_margin_with_distance_loss(input, positive, negative, *settings)
