"""What training scripts take from `paddle.static` beside Programs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from staticflow import metric
from staticflow._engine.program import Variable, builder, ipu_shard_guard
from staticflow._engine.runtime import CPUPlace
from staticflow._engine.runtime.build_strategy import (
    BuildStrategy,
    CompiledProgram,
    ExecutionStrategy,
)
from staticflow._engine.runtime.places import default_count
from staticflow.static.input_spec import InputSpec
from staticflow.static.moving_average import ExponentialMovingAverage
from staticflow.tensor.arguments import as_int
from staticflow.utils.namespaces import refused

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "ExecutionStrategy",
    "ExponentialMovingAverage",
    "InputSpec",
    "WeightNormParamAttr",
    "accuracy",
    "cpu_places",
    "cuda_places",
    "device_guard",
    "xpu_places",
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
    count = default_count() if device_count is None else device_count
    return [CPUPlace()] * as_int("device_count", count, at_least=0)


@contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Put the ops made inside in the pipeline stage that follows the colon, as in "gpu:1".

    That counts only under a strategy. The kind of device never does: the CPU runs them all.
    """
    found = re.fullmatch(r"(?:cpu|gpu|ipu|npu|xpu)(?::(\d+|all))?|", str(device or "").lower())
    if found is None:
        raise ValueError(f"expected a device such as 'cpu', 'ipu' or 'gpu:1', not {device!r}")
    stage = -1 if found[1] in (None, "all") else int(found[1])
    with ipu_shard_guard(stage, stage) if found[1] else nullcontext():
        yield


cuda_places, xpu_places = (
    refused(f"{kind}_places", "there are no such devices; use cpu_places")
    for kind in ("cuda", "xpu")
)
WeightNormParamAttr = refused(
    "WeightNormParamAttr", "make a direction and a length with create_parameter, and multiply them"
)
