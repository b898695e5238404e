"""The losses of classification."""

from __future__ import annotations

from staticflow import tensor
from staticflow._engine.graph import INT64
from staticflow._engine.program import Variable
from staticflow.frontends.onnx.registry import rule
from staticflow.frontends.onnx.rules.indexing import gather
from staticflow.frontends.onnx.rules.reductions import log_softmax
from staticflow.tensor.arguments import as_choice
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened

NO_LABEL = -(2**62)


@rule("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Variable,
    labels: Variable,
    weight: Variable | None = None,
    *,
    ignore_index: int = NO_LABEL,
    reduction: str = "mean",
) -> Variable:
    attrs = {"ignore_index": ignore_index, "reduction": "none"}
    losses = emit("nll_loss", {"X": x, "Label": labels}, attrs)
    counts = converted(labels, INT64) != ignore_index
    shares = converted(counts, losses.dtype)
    if weight is not None:
        shares = shares * gather(weight, tensor.where(counts, labels, 0))
        losses = losses * shares
    if as_choice("reduction", reduction, ("none", "sum", "mean")) == "none":
        return losses
    whole = tensor.sum(widened(losses))
    return converted(
        whole if reduction == "sum" else whole / tensor.sum(widened(shares)), losses.dtype
    )


@rule("SoftmaxCrossEntropyLoss")
def cross_entropy(
    scores: Variable,
    labels: Variable,
    weight: Variable | None = None,
    *,
    ignore_index: int = NO_LABEL,
    reduction: str = "mean",
) -> tuple[Variable, ...]:
    logs = log_softmax(scores, 1)
    loss = negative_log_likelihood(
        logs, labels, weight, ignore_index=ignore_index, reduction=reduction
    )
    return loss, logs
