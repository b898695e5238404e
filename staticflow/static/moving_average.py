"""Averages of the parameters over the course of training."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from staticflow import tensor
from staticflow._engine.graph import FLOAT32, INT64, Array, TensorType
from staticflow._engine.program import (
    Role,
    Scope,
    Variable,
    builder,
    default_main_program,
    global_scope,
    program_guard,
    role_guard,
)
from staticflow._engine.program.scope import lock_of, store_of
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime import Executor
from staticflow.optimizer.state import OptimizerState
from staticflow.tensor.arguments import as_float, as_variable


class ExponentialMovingAverage:
    """Keeps `average = decay * average + (1 - decay) * parameter` for the parameters made so far.

    With `thres_steps`, a variable t, the decay is at most `(1 + t) / (10 + t)`.
    """

    @builder
    def __init__(
        self, decay: float = 0.999, thres_steps: Variable | None = None, name: str | None = None
    ) -> None:
        self._decay = as_float("decay", decay, 0, 1)
        self._thres_steps = None if thres_steps is None else as_variable(thres_steps)
        self._program, state = default_main_program(), OptimizerState()
        self._averages = [
            (x, state.declare(f"{name or ''}{x.name}_ema", type_of(x), 0))
            for x in self._program.all_parameters()
            if type_of(x).is_float and x.do_model_average is not False
        ]
        self._steps = state.declare("ema_step", TensorType((1,), INT64), 0)
        self._rate = state.declare("scheduled_ema_decay_rate", TensorType((1,), FLOAT32), decay)
        self._replaced: dict[Scope, dict[str, Array]] = {}

    @builder
    def update(self) -> None:
        """Append the ops that update the averages in each step. Call it after `minimize`."""
        with program_guard(self._program), role_guard(Role.OPTIMIZE):
            tensor.assign(self._steps + 1, self._steps)
            if self._thres_steps is not None:
                t = self._thres_steps.reshape([1]).astype(FLOAT32)
                tensor.assign(((1 + t) / (10 + t)).clip(max=self._decay), self._rate)
            rate = self._rate.reshape([])
            for parameter, average in self._averages:
                tensor.assign(average * rate + parameter * (1 - rate), average)

    @contextmanager
    def apply(self, executor: Executor, need_restore: bool = True) -> Iterator[None]:
        """Put the averages, divided by `1 - decay ** steps`, in the parameters' place."""
        scope = global_scope()

        def read(variable: Variable) -> Array:
            return np.array(scope.var(variable.name).get_tensor())

        with lock_of(scope):
            steps, rate = read(self._steps).item(), read(self._rate).item()
            weight = 1 - rate**steps if steps else 1
            averaged = {
                x.name: read(average) / x.dtype.type(weight) for x, average in self._averages
            }
            self._replaced[scope] = {x.name: read(x) for x, _ in self._averages}
            store_of(scope).set_all(averaged)
        try:
            yield
        finally:
            if need_restore:
                store_of(scope).set_all(self._replaced.pop(scope, {}))

    def restore(self, executor: Executor) -> None:
        """Bring back the parameters that `apply` replaced."""
        store_of(global_scope()).set_all(self._replaced.pop(global_scope(), {}))
