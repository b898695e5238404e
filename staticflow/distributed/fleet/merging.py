"""Gradient merging as Paddle has it: over several runs, of which only the last updates."""

from __future__ import annotations

from collections.abc import Callable

from staticflow import tensor
from staticflow._engine.program import Operator, Role, Variable, names, role_guard
from staticflow.nn.clip import ParamsGrads
from staticflow.nn.parameters import create_global_var
from staticflow.static.nn import cond
from staticflow.tensor.arguments import as_int
from staticflow.tensor.creation import widened


def apply_merged(
    apply: Callable[[ParamsGrads], list[Operator]], pairs: ParamsGrads, runs: int, averages: bool
) -> list[Operator]:
    """Append what sums the gradients, and in each `runs`-th run passes the sums to `apply`."""
    updates: list[Operator] = []
    with role_guard(Role.OPTIMIZE):
        count = _state(names.generate("gradient_merge_step"), [1], "int32")
        tensor.assign((count + 1) % as_int("k_steps", runs, at_least=1), count)
        sums = []
        for parameter, grad in pairs:
            wide = widened(grad)
            total = _state(f"{grad.name}@GradientMerge", list(parameter.shape), wide.dtype.name)
            sums.append((parameter, tensor.assign(total + wide, total)))

        def update() -> None:
            updates.extend(apply([(p, total / runs if averages else total) for p, total in sums]))
            for _, total in sums:
                tensor.assign(tensor.zeros_like(total), total)

        cond(count == 0, update)
    return updates


def _state(name: str, shape: list[int], dtype: str) -> Variable:
    return create_global_var(shape, 0, dtype, persistable=True, name=name)
