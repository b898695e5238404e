"""Show how compile time, step time and memory grow with a model, in CPU time on one thread."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tools.benchmark import models
from tools.benchmark.models import Ops, Tensor, Workload


class Case(NamedTuple):
    workload: Callable[[int], Workload]
    """Takes the factor."""
    variant: str = ""
    micro_batches: Callable[[int], int] | None = None


class Figures(NamedTuple):
    compile_seconds: float
    """Building, initializing and compiling with an empty cache."""
    step_milliseconds: float
    megabytes: float
    """The peak, beyond that of a process which has trained a tiny model."""


def chain(length: int) -> Workload:
    def loss(ops: Ops, x: Tensor, _: Tensor) -> Tensor:
        x = x * ops.weight("scale", [16])
        for _ in range(length // 2):
            x = x.tanh() * 1.01
        return ops.mean(x, (0, 1))

    return Workload(loss, np.ones((8, 16), "float32"), np.zeros(8, "int64"), "sgd")


CASES = {
    "chain-depth": Case(lambda n: chain(1000 * n)),
    "gpt-depth": Case(lambda n: models.gpt(depth=4 * n)),
    "pipeline-depth": Case(lambda n: models.gpt(depth=4 * n), "pipeline"),
    "mlp-width": Case(lambda n: models.mlp(width=512 * n)),
    "resnet-width": Case(lambda n: models.resnet(width=16 * n)),
    "gpt-width": Case(lambda n: models.gpt(width=128 * n)),
    "pipeline-count": Case(lambda n: models.gpt(batch=16 * n), "pipeline", lambda n: 8 * n),
    "replicas-count": Case(lambda n: models.gpt(batch=16 * n), "replicas", lambda n: 8 * n),
}


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(name: str, factor: int) -> Figures:
    from staticflow import static
    from tools.benchmark.on_static import trainer

    with static.program_guard(static.Program(), static.Program()):
        trainer(models.tiny(), "staticflow", "")()
    case, idle, start = CASES[name], _peak_megabytes(), time.process_time()
    count = case.micro_batches and case.micro_batches(factor)
    step = trainer(case.workload(factor), "staticflow", case.variant, count)
    step()
    first, steps = time.process_time() - start, [_seconds(step)]
    while sum(steps) < 1 and len(steps) < 20:
        steps.append(_seconds(step))
    return Figures(first - min(steps), 1e3 * min(steps), _peak_megabytes() - idle)


def _in_a_fresh_process(name: str, factor: int) -> Figures:
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(STATICFLOW_CACHE_DIR=cache, STATICFLOW_NUM_THREADS="1")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(measure, (name, factor))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark.growth", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--factors", nargs=2, type=int, default=[1, 10])
    arguments = parser.parse_args()
    print(f"{'':16}", *[f"{title:>28}" for title in ("compile, s", "step, ms", "memory, MB")])
    for name in arguments.cases:
        small, large = (_in_a_fresh_process(name, factor) for factor in arguments.factors)
        cells = [f"{a:10.1f}{b:10.1f}{b / a:7.1f}x" for a, b in zip(small, large, strict=True)]
        print(f"{name:16}", *cells, flush=True)


if __name__ == "__main__":
    main()
