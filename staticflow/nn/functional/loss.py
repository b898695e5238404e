"""Losses. Their `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from staticflow import tensor
from staticflow.graph import normalize_axis
from staticflow.program import Variable, builder
from staticflow.tensor.arguments import as_choice, as_int, as_variable, reject_unsupported
from staticflow.tensor.building import emit
from staticflow.tensor.elementwise import converted

REDUCTIONS = ("mean", "sum", "none")


def _reduce(losses: Variable, reduction: str, name: str | None) -> Variable:
    if as_choice("reduction", reduction, REDUCTIONS) == "none":
        return losses
    return tensor.mean(losses, name=name) if reduction == "mean" else tensor.sum(losses, name=name)


@builder
def square_error_cost(input: Variable, label: Variable) -> Variable:
    return tensor.square(tensor.subtract(input, label))


@builder
def mse_loss(
    input: Variable, label: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    return _reduce(tensor.square(tensor.subtract(input, label), name), reduction, name)


@builder
def cross_entropy(
    input: Variable,
    label: Variable,
    weight: Variable | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Variable:
    """Return the cross-entropy of logits against class numbers, or distributions if `soft_label`.

    Labels equal to `ignore_index` add 0. As in Paddle, they still count in the mean's divisor
    if `ignore_index` is negative and there is no `weight`.
    """
    reject_unsupported(label_smoothing=label_smoothing)
    if soft_label and weight is not None:
        raise NotImplementedError("class weights for soft labels are not supported yet")
    if soft_label and ignore_index != -100:
        raise ValueError("ignore_index names a class number, so it excludes soft_label")
    axis = normalize_axis(as_int("axis", axis), as_variable(input).ndim)
    lacks_class_axis = as_variable(label).ndim == input.ndim - 1
    if lacks_class_axis:
        label = tensor.unsqueeze(label, axis)
    attrs = {
        "axis": axis,
        "soft_label": bool(soft_label),
        "use_softmax": bool(use_softmax),
        "ignore_index": as_int("ignore_index", ignore_index),
    }
    losses = emit("softmax_with_cross_entropy", {"Logits": input, "Label": label}, attrs, name)

    if weight is not None or (reduction == "mean" and ignore_index >= 0):
        shares = _label_weights(label, ignore_index, weight, input, axis)
        losses = losses if weight is None else losses * shares
        if reduction == "mean":
            total = tensor.sum(shares)
            is_empty = tensor.equal(total, tensor.zeros_like(total))
            return tensor.divide(tensor.sum(losses), tensor.where(is_empty, 1, total), name)
    if reduction == "none" and lacks_class_axis:
        return tensor.squeeze(losses, axis, name)
    return _reduce(losses, reduction, name)


def _label_weights(
    label: Variable, ignore_index: int, weight: Variable | None, logits: Variable, axis: int
) -> Variable:
    """Return the weight of each label's class, or 1 without weights, and 0 where it is ignored."""
    label = converted(label, "int64")
    kept = tensor.not_equal(label, tensor.full([], ignore_index, label.dtype))
    if weight is None:
        return tensor.cast(kept, logits.dtype)
    if as_variable(weight).shape != (logits.shape[axis],):
        raise ValueError(f"{logits.shape[axis]} classes need as many weights, not {weight._type}")
    table = tensor.unsqueeze(converted(weight, logits.dtype), 1)
    rows = emit("lookup_table_v2", {"Ids": tensor.where(kept, label, 0), "W": table})
    return tensor.where(kept, tensor.squeeze(rows, -1), 0)
