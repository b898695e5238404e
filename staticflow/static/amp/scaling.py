"""Loss scaling as ops of the Program, which works on either place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from staticflow import tensor
from staticflow._engine.program import Variable, names
from staticflow.nn.parameters import create_global_var
from staticflow.tensor.arguments import as_float, as_int
from staticflow.tensor.building import emit

_LIMITS = np.finfo(np.float32)


@dataclass(frozen=True)
class DynamicScaling:
    """The scale grows after so many good updates in a row, and shrinks after so many bad ones."""

    incr_every_n_steps: int
    decr_every_n_nan_or_inf: int
    incr_ratio: float
    decr_ratio: float

    def __post_init__(self) -> None:
        as_int("incr_every_n_steps", self.incr_every_n_steps, at_least=1)
        as_int("decr_every_n_nan_or_inf", self.decr_every_n_nan_or_inf, at_least=1)
        as_float("incr_ratio", self.incr_ratio, low=1)
        as_float("decr_ratio", self.decr_ratio, low=0, high=1)

    def append_update(self, scale: Variable, finite: Variable, gradients: Sequence[str]) -> None:
        """`finite` has a flag for each of the named `gradients`."""
        overflows = ~tensor.all(finite)
        good, bad = (scalar_state(f"num_{kind}_steps", 0, "int32") for kind in ("good", "bad"))
        goods, bads = tensor.where(overflows, 0, good + 1), tensor.where(overflows, bad + 1, 0)
        larger, smaller = scale * self.incr_ratio, tensor.clip(scale * self.decr_ratio, min=1)
        is_time_to_grow = goods >= self.incr_every_n_steps
        # At the lowest scale the count of bad steps goes on, until the run fails.
        is_lowest = smaller == scale
        shrinks = (bads >= self.decr_every_n_nan_or_inf) & ~is_lowest
        inputs = {
            "Skips": tensor.where(is_lowest, bads, 0),
            "Culprit": tensor.argmin(tensor.cast(finite, "int32")),
        }
        skips = emit("check_progress", inputs, {"gradients": list(gradients)})
        grown = tensor.where(is_time_to_grow & tensor.isfinite(larger), larger, scale)
        tensor.assign(tensor.where(is_time_to_grow, 0, goods), good)
        tensor.assign(tensor.where(is_lowest | shrinks, skips, bads), bad)
        tensor.assign(tensor.where(shrinks, smaller, grown), scale)


def as_scale(given: float) -> float:
    return as_float("init_loss_scaling", given, low=float(_LIMITS.tiny), high=float(_LIMITS.max))


def scalar_state(stem: str, start: float, dtype: str) -> Variable:
    return create_global_var([1], start, dtype, persistable=True, name=names.generate(stem))


def finite_flags(grads: Sequence[Variable]) -> Variable:
    return tensor.stack([tensor.all(tensor.isfinite(grad)) for grad in grads])
