"""What training scripts take from `paddle.static` beside Programs."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from staticflow import metric
from staticflow.program import Program, Variable, builder, global_scope
from staticflow.program.scaling_state import types_among
from staticflow.program.scope import fitted_arrays
from staticflow.runtime import CPUPlace
from staticflow.runtime.build_strategy import BuildStrategy, CompiledProgram, ExecutionStrategy
from staticflow.runtime.places import as_place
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
    "set_program_state",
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


@builder
def set_program_state(program: Program | CompiledProgram, state_dict: Mapping[str, Any]) -> None:
    """Give the program's state the values in `state_dict`, in the global scope.

    State that is not named keeps its value. If a value does not fit, none is set.
    """
    program = program._program if isinstance(program, CompiledProgram) else program
    if not isinstance(program, Program) or not isinstance(state_dict, Mapping):
        raise TypeError("expected a Program and a dict of arrays by name")
    types = {x.name: x._type for x in program.list_vars() if x.persistable and x.name in state_dict}
    types |= types_among(state_dict, program.global_block().vars)
    arrays = fitted_arrays(types, state_dict)
    if unused := [name for name in state_dict if name not in types]:
        warnings.warn(f"the Program has no state named {unused}; ignoring it", stacklevel=3)
    global_scope()._store(arrays)
