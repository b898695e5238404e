"""Show how the time of a training step depends on the rows of an embedding's table."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow.optimizer import SGD, Adagrad, Adam, Optimizer

STEPS = 50


class Case(NamedTuple):
    optimizer: Callable[[], Optimizer]
    micro_batches: int = 1
    replicas: int = 1


CASES = {
    "sgd": Case(lambda: SGD(0.1)),
    "adagrad": Case(lambda: Adagrad(0.1)),
    "lazy-adam": Case(lambda: Adam(lazy_mode=True)),
    "clipped": Case(lambda: SGD(0.1, grad_clip=nn.ClipGradByGlobalNorm(1.0))),
    "accumulated": Case(lambda: SGD(0.1), micro_batches=8),
    "replicated": Case(lambda: SGD(0.1), replicas=2),
    "adam": Case(Adam),
}


def _strategy(case: Case, batch: int) -> static.IpuStrategy:
    strategy, (_, count, replicas) = static.IpuStrategy(), case
    strategy.set_graph_config(replicas, True, batch // (count * replicas))
    strategy.set_pipelining_config(False, 1, count > 1, count)
    strategy.set_options(
        {"enable_replicated_graphs": replicas > 1, "replicated_graph_count": replicas}
    )
    return strategy


def step_milliseconds(case: Case, rows: int, width: int, batch: int) -> float:
    """Return the median. Each step looks up other rows, which a cache is unlikely to hold."""
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup), static.scope_guard(static.Scope()):
        vectors = nn.Embedding(rows, width, sparse=True)(static.data("ids", [-1], "int64"))
        loss = nn.Linear(width, 1)(vectors).square().mean()
        case.optimizer().minimize(loss)
        executor = static.Executor(paddle.IPUPlace())
        executor.run(startup)
        compiler = static.IpuCompiledProgram(main, ipu_strategy=_strategy(case, batch))
        program, seconds = compiler.compile(["ids"], [loss.name]), []
        for ids in np.random.default_rng(0).integers(rows, size=(STEPS, batch)):
            start = time.perf_counter()
            executor.run(program, {"ids": ids}, [loss])
            seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark.tables", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rows", nargs="+", type=int, default=[50_000, 500_000, 5_000_000])
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--batch", type=int, default=1024, help="the lookups in a step")
    arguments = parser.parse_args()
    print(f"{'ms for a step':14}", *[f"{rows:12,}" for rows in arguments.rows])
    for name in arguments.cases:
        sizes = [(rows, arguments.width, arguments.batch) for rows in arguments.rows]
        times = [step_milliseconds(CASES[name], *size) for size in sizes]
        print(f"{name:14}", *[f"{x:12.3f}" for x in times], flush=True)


if __name__ == "__main__":
    main()
