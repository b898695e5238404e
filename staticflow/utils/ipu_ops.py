"""The custom ops of Paddle's models for IPUs, which stand for ops of PopART."""

from __future__ import annotations

import math
from collections.abc import Callable

from staticflow import tensor
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.incubate import identity_loss
from staticflow.tensor.arguments import as_variable
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened

_SUM, _MEAN, _NONE = range(3)
_LEAST_PROBABILITY = 1e-7


@builder
def detach(x: Variable) -> Variable:
    result: Variable = as_variable(x).detach()
    return result


@builder
def checkpointoutput(x: Variable) -> Variable:
    return emit("checkpointoutput", {"X": as_variable(x)})


@builder
def custom_nll_loss(
    x: Variable,
    label: Variable,
    reduction: int = _MEAN,
    ignore_index: str = "None",
    input_is_log: bool = False,
) -> Variable:
    """Return minus the log of each label's probability. A mean leaves ignored labels out."""
    if reduction not in (_SUM, _MEAN, _NONE):
        raise ValueError(f"reduction must be 0 (sum), 1 (mean) or 2 (none), not {reduction!r}")
    sizes = as_variable(x).shape[:-1], as_variable(label).shape
    if -1 not in (*sizes[0], *sizes[1]) and math.prod(sizes[0]) != math.prod(sizes[1]):
        raise ValueError(f"{type_of(x)} needs a label for each row, not {type_of(label)}")
    labels = tensor.reshape(tensor.cast(label, "int64"), [-1, 1])
    is_ignoring = str(ignore_index) not in ("None", "")
    counts = labels != int(ignore_index) if is_ignoring else tensor.ones_like(labels, "bool")
    rows = tensor.flatten(x, 0, -2) if x.ndim > 1 else tensor.unsqueeze(x, 0)
    picked = tensor.index_sample(rows, tensor.where(counts, labels, 0))
    logs = widened(picked)
    logs = logs if input_is_log else tensor.log(tensor.clip(logs, min=_LEAST_PROBABILITY))
    losses = tensor.where(counts, -logs, 0)
    if reduction == _NONE:
        shape = tensor.shape(label) if label.shape.count(-1) > 1 else label.shape
        return converted(tensor.reshape(losses, shape), x.dtype)
    count = tensor.clip(tensor.cast(counts, losses.dtype).sum(), min=1) if reduction else 1
    return converted(tensor.reshape(losses.sum() / count, [1]), x.dtype)


BUILT_IN: dict[str, Callable[..., Variable]] = {
    function.__name__: function
    for function in (detach, checkpointoutput, custom_nll_loss, identity_loss)
}
