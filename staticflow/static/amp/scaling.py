"""Loss scaling as ops of the Program, which works on either place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from staticflow import tensor
from staticflow._engine.program import Variable, names
from staticflow.nn.parameters import create_global_var
from staticflow.tensor.arguments import as_float, as_int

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

    def append_update(self, scale: Variable, overflows: Variable) -> None:
        is_time_to_grow = _ends_a_streak("good", ~overflows, self.incr_every_n_steps)
        is_time_to_shrink = _ends_a_streak("bad", overflows, self.decr_every_n_nan_or_inf)
        larger, smaller = scale * self.incr_ratio, tensor.clip(scale * self.decr_ratio, min=1)
        grown = tensor.where(is_time_to_grow & tensor.isfinite(larger), larger, scale)
        tensor.assign(tensor.where(is_time_to_shrink, smaller, grown), scale)


def as_scale(given: float) -> float:
    return as_float("init_loss_scaling", given, low=float(_LIMITS.tiny), high=float(_LIMITS.max))


def scalar_state(stem: str, start: float, dtype: str) -> Variable:
    return create_global_var([1], start, dtype, persistable=True, name=names.generate(stem))


def any_overflows(grads: Sequence[Variable]) -> Variable:
    return ~tensor.all(tensor.stack([tensor.all(tensor.isfinite(grad)) for grad in grads]))


def _ends_a_streak(kind: str, goes_on: Variable, length: int) -> Variable:
    count = scalar_state(f"num_{kind}_steps", 0, "int32")
    longer = tensor.where(goes_on, count + 1, 0)
    ends = longer >= length
    tensor.assign(tensor.where(ends, 0, longer), count)
    return ends
