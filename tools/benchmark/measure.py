"""Times one engine on one model, in a process of its own, and prints the figures as JSON."""

from __future__ import annotations

import importlib
import json
import resource
import sys
import time
from typing import NamedTuple

import numpy as np

from tools.benchmark.models import MODELS

_MODULES = {"staticflow": "on_static", "paddle": "on_static", "torch": "on_torch", "jax": "on_jax"}


class Figures(NamedTuple):
    step_seconds: float
    start_seconds: float
    """From importing the engine to the end of the first step."""
    peak_megabytes: float
    first_losses: list[float]


def measure(engine: str, model: str, sizes: dict[str, int], seconds: float) -> Figures:
    package, _, variant = engine.partition("-")
    workload = MODELS[model](**sizes)
    moments = [time.perf_counter()]
    module = importlib.import_module(f"tools.benchmark.{_MODULES[package]}")
    step, losses = module.trainer(workload, package, variant), []
    # Ranks must take the same number of steps, so they cannot go by their clocks.
    steps, seconds = (40, 0) if variant.endswith("-mpi") else (8, seconds)
    while len(losses) < steps or moments[-1] < moments[3] + seconds:
        losses.append(step())
        moments.append(time.perf_counter())
    return Figures(
        float(np.median(np.diff(moments[3:]))),
        moments[1] - moments[0],
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        losses[:3],
    )


if __name__ == "__main__":
    sys.stdout.write(json.dumps(measure(*json.loads(sys.argv[1]))) + "\n")
