"""Metrics that a Program accumulates over its runs, in state that a script may set to zero."""

from __future__ import annotations

from staticflow import tensor
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.nn.functional import sigmoid
from staticflow.nn.parameters import create_global_var
from staticflow.tensor.arguments import as_choice, as_int, as_variable
from staticflow.tensor.creation import widened

__all__ = ["auc", "ctr_metric_bundle"]


@builder
def auc(
    input: Variable,
    label: Variable,
    curve: str = "ROC",
    num_thresholds: int = 2**12 - 1,
    topk: int = 1,
    slide_steps: int = 1,
    ins_tag_weight: Variable | None = None,
) -> tuple[Variable, Variable, list[Variable]]:
    """Return the area under the ROC curve of all runs, and of the last `slide_steps`.

    The last column of `input` is the probability of a positive label. The third result lists the
    state: the counts of positives and negatives of the last runs, and then those of all runs.
    """
    if as_choice("curve", curve, ["ROC", "PR"]) == "PR" or topk != 1 or ins_tag_weight is not None:
        raise NotImplementedError(
            "only the ROC curve is offered, without topk or ins_tag_weight, as in Paddle"
        )
    size = as_int("num_thresholds", num_thresholds, at_least=1) + 1
    steps = as_int("slide_steps", slide_steps, at_least=0)
    counts = _histograms(as_variable(input), as_variable(label), size)
    windows = [_counter([(steps + 1) * size + 1], "int64") for _ in counts]
    totals = [_counter([1, size], "int64") for _ in counts]
    recent = [_slide(window, new, steps) for window, new in zip(windows, counts, strict=True)]
    overall = [_accumulate(total, new)[0] for total, new in zip(totals, counts, strict=True)]
    return _area(*overall), _area(*recent), [*windows, *totals]


@builder
def ctr_metric_bundle(
    input: Variable, label: Variable, ins_tag_weight: Variable | None = None
) -> tuple[Variable, ...]:
    """Return six running sums over the rows of all runs, for click-through models.

    They are of the squared error, the absolute error, `input`, its sigmoid, `label`, and 1. The
    first entry of `ins_tag_weight` multiplies a run's terms of the fourth and the last.
    """
    if as_variable(input).shape != as_variable(label).shape:
        raise ValueError(f"the input is {type_of(input)}, but the label {type_of(label)}")
    scores, clicks = (tensor.cast(x.detach(), "float32") for x in (input, label))
    weight = 1 if ins_tag_weight is None else tensor.cast(ins_tag_weight, "float32").flatten()[0]
    absolute, squared, *others = (_counter([1], "float32") for _ in range(6))
    errors, rows = scores - clicks, tensor.cast(tensor.shape(scores)[0], "float32")
    terms = errors.square(), errors.abs(), scores, sigmoid(scores) * weight, clicks, rows * weight
    sums = squared, absolute, *others
    for total, term in zip(sums, terms, strict=True):
        _accumulate(total, term.sum())
    return sums


def _counter(shape: list[int], dtype: str) -> Variable:
    return create_global_var(shape, 0, dtype, persistable=True)


def _accumulate(total: Variable, new: Variable) -> Variable:
    tensor.assign(result := total + new, total)
    return result


def _histograms(scores: Variable, label: Variable, size: int) -> list[Variable]:
    """Count the positive and the negative rows in each of `size` ranges of probability."""
    if scores.ndim != 2 or not type_of(scores).is_float:
        raise ValueError(f"the input must be floats of [rows, classes], not {type_of(scores)}")
    if label.dtype.kind != "i" or label.shape[1:] not in ((), (1,)):
        raise ValueError(f"the label must be integers of [rows, 1], not {type_of(label)}")
    bins = tensor.cast(tensor.floor(widened(scores.detach())[:, -1] * (size - 1)), "int64")
    empty, flat = tensor.zeros([size], "int64"), tensor.reshape(label, [-1])
    chosen = (tensor.cast(x, "int64") for x in (flat > 0, flat == 0))
    return [tensor.index_add(empty, bins, 0, ones) for ones in chosen]


def _slide(window: Variable, new: Variable, steps: int) -> Variable:
    """Return the counts of the last runs. The state is a ring of them, their sum and a counter."""
    size = new.shape[0]
    ring, total, count = window[: steps * size], window[steps * size : -1], window[-1:]
    if steps:
        rows = tensor.reshape(ring, [steps, size])
        is_oldest = tensor.unsqueeze(tensor.arange(steps) == count % steps, 1)
        rows = tensor.where(is_oldest, tensor.unsqueeze(new, 0), rows)
        parts = [rows.flatten(), total := rows.sum(0), count + 1]
    else:
        parts = [total := total + new, count]
    tensor.assign(tensor.concat(parts), window)
    return total


def _area(positives: Variable, negatives: Variable) -> Variable:
    """Return the chance that a positive row outranks a negative one, where a tie counts half."""
    positives, negatives = (tensor.cast(x, "float64") for x in (positives, negatives))
    pairs = positives.sum() * negatives.sum()
    wins = (positives * (tensor.cumsum(negatives) - negatives / 2)).sum()
    return tensor.divide(wins, tensor.clip(pairs, min=1))
