"""What works around an optimizer: recomputation, slow weights and averaged weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from staticflow import tensor as T
from staticflow._engine.graph import INT64, Array, TensorType
from staticflow._engine.program import (
    Operator,
    Program,
    Role,
    Variable,
    append_backward,
    builder,
    default_main_program,
    default_startup_program,
    global_scope,
    program_guard,
    role_guard,
)
from staticflow._engine.program.backward import Named
from staticflow._engine.program.scope import store_of
from staticflow._engine.program.variable import type_of
from staticflow.nn.clip import ParamsGrads
from staticflow.nn.parameters import create_global_var
from staticflow.optimizer import Optimizer
from staticflow.optimizer.state import OptimizerState
from staticflow.tensor.arguments import as_float, as_int, reject_unsupported


class RecomputeOptimizer:
    """Has the backward pass recompute the values between those given to `_set_checkpoints`."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._checkpoints: Sequence[Variable | str] | None = None

    def _set_checkpoints(self, checkpoints: Sequence[Variable | str]) -> None:
        self._checkpoints = checkpoints

    def __getattr__(self, name: str) -> Any:
        return getattr(self._optimizer, name)

    @builder
    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Named | None = None,
        no_grad_set: Named | None = None,
        callbacks: None = None,
    ) -> ParamsGrads:
        """Return each parameter with its gradient."""
        if self._checkpoints is None:
            raise ValueError("call _set_checkpoints first")
        return append_backward(loss, parameter_list, no_grad_set, callbacks, self._checkpoints)

    @builder
    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Named | None = None,
        no_grad_set: Named | None = None,
    ) -> tuple[list[Operator], ParamsGrads]:
        """Make each run of the loss's program a training step."""
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        return self._optimizer.apply_optimize(loss, startup_program, pairs), pairs


class LookaheadOptimizer:
    """Every `k` steps, slow weights go a share `alpha` of the way, and the weights join them."""

    @builder
    def __init__(self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5) -> None:
        self.inner_optimizer = inner_optimizer
        self.alpha, self.k = as_float("alpha", alpha, 0, 1), as_int("k", k, at_least=1)

    @builder
    def minimize(
        self, loss: Variable, startup_program: Program | None = None
    ) -> tuple[list[Operator], ParamsGrads]:
        """Make each run of the loss's program a training step."""
        results = self.inner_optimizer.minimize(loss, startup_program)
        with program_guard(loss.block.program, startup_program), role_guard(Role.OPTIMIZE):
            step = create_global_var([1], 0, "int32", True, name="lookahead_step")
            k = create_global_var([1], self.k, "int32", True, name="lookahead_k")
            alpha = create_global_var([1], self.alpha, "float32", True, name="lookahead_alpha")
            is_due = T.increment(step) % k == 0
            for fast in default_main_program().all_parameters():
                slow = create_global_var(fast.shape, 0, fast.dtype, True, name=f"{fast.name}@SLOW")
                with program_guard(startup := default_startup_program()):
                    T.assign(*map(startup.global_block().var, (fast.name, slow.name)))
                T.assign(T.where(is_due, slow + (fast - slow) * alpha, slow), slow)
                T.assign(T.where(is_due, slow, fast), fast)
        return results


class ModelAverage:
    """Sums the parameters after each step, over the last window and the one that is filling.

    A window closes at `average_window_rate` times all steps so far, within the two bounds.
    """

    @builder
    def __init__(
        self,
        average_window_rate: float,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        regularization: None = None,
        name: str | None = None,
    ) -> None:
        reject_unsupported(regularization=regularization)
        state, self._replaced = OptimizerState(), dict[str, Array]()
        steps, *self._counts = (
            state.declare(f"{name or 'average'}_{x}", TensorType((), INT64), 0)
            for x in ("steps", "open_count", "closed_count")
        )
        self._sums = {
            x: [state.declare(f"{x.name}_{part}", type_of(x), 0) for part in ("sum_1", "sum_3")]
            for x in default_main_program().all_parameters()
            if x.do_model_average is not False
        }
        with role_guard(Role.OPTIMIZE):
            wanted = T.increment(steps).astype("float32") * average_window_rate
            limit = T.clip(T.clip(wanted, max=max_average_window), min=min_average_window)
            closes = self._counts[0] + 1 >= limit.astype(INT64)
            for term, (filling, closed) in [(T.ones([], INT64), self._counts), *self._sums.items()]:
                total = filling + term
                T.assign(T.where(closes, total, closed), closed)
                T.assign(T.where(closes, 0, total), filling)

    @contextmanager
    def apply(self, executor: object, need_restore: bool = True) -> Iterator[None]:
        """Put the averages in the parameters' place."""

        def total(parts: Sequence[Variable]) -> Any:
            return np.sum([np.array(x.get_value()) for x in parts], 0)

        count = int(total(self._counts))
        self._replaced = {x.name: np.array(x.get_value()) for x in self._sums}
        if count:
            store_of(global_scope()).set_all(
                {x.name: total(s) / count for x, s in self._sums.items()}
            )
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: object) -> None:
        """Bring back the parameters that `apply` replaced."""
        store_of(global_scope()).set_all(self._replaced)
