"""What training scripts take from `paddle.static` beside Programs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from staticflow import metric
from staticflow._engine.program import Variable, builder
from staticflow._engine.runtime import CPUPlace
from staticflow._engine.runtime.build_strategy import (
    BuildStrategy,
    CompiledProgram,
    ExecutionStrategy,
)
from staticflow._engine.runtime.places import as_place
from staticflow.static.input_spec import InputSpec
from staticflow.static.moving_average import ExponentialMovingAverage
from staticflow.tensor.arguments import as_int

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "ExecutionStrategy",
    "ExponentialMovingAverage",
    "InputSpec",
    "accuracy",
    "cpu_places",
    "device_guard",
]


@builder
def accuracy(
    input: Variable,
    label: Variable,
    k: int = 1,
    correct: Variable | None = None,
    total: Variable | None = None,
) -> Variable:
    """Return the share of rows whose label is among the `k` highest scores."""
    return metric.accuracy(input, label, k, correct, total)


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """Return `device_count` places: by default the environment's CPU_NUM, or one."""
    count = int(os.environ.get("CPU_NUM", 1)) if device_count is None else device_count
    return [CPUPlace()] * as_int("device_count", count, at_least=0)


@contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Accept "cpu" or "ipu", and leave the ops as they are: the CPU runs them all."""
    as_place(device)
    yield
