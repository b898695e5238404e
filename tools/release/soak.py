"""Train a pipelined, replicated model for minutes, and fail if the process grows. Linux only."""

from __future__ import annotations

import argparse
import gc
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow.datasets import load_digits

ROWS, ACCUMULATION, REPLICAS = 8, 4, 2
STEPS_PER_EPOCH = 200
REPORTS = 10
MEMORY_SLACK_KILOBYTES = 1024


class Usage(NamedTuple):
    kilobytes: int
    objects: int
    mappings: int
    threads: int
    files: int

    @staticmethod
    def now() -> Usage:
        gc.collect()
        own = Path("/proc/self")
        pages = int((own / "statm").read_text().split()[1])
        return Usage(
            pages * os.sysconf("SC_PAGE_SIZE") // 1024,
            sys.getallocatedblocks(),
            len((own / "maps").read_text().splitlines()),
            *[len(os.listdir(own / folder)) for folder in ("task", "fd")],
        )


def trainer(checkpoint: Path, pause: float) -> Callable[[], float]:
    """Return an epoch of all that a long job repeats: steps, an evaluation, a save and a load."""
    x, y = static.data("x", [-1, 1, 8, 8]), static.data("y", [-1], "int64")
    with static.ipu_shard_guard(0, 0):
        hidden = F.relu(nn.BatchNorm2D(8)(nn.Conv2D(1, 8, 3)(x))).flatten(1)
    with static.ipu_shard_guard(1, 1):
        loss = F.cross_entropy(nn.Linear(288, 10)(F.dropout(hidden, 0.2)), y)
    main = static.default_main_program()
    evaluation = main.clone(for_test=True)
    rate = paddle.optimizer.lr.InverseTimeDecay(0.003, 0.001)
    paddle.optimizer.Adam(rate).minimize(loss)
    executor = static.Executor(paddle.IPUPlace())
    executor.run(static.default_startup_program())
    strategy = static.IpuStrategy()
    strategy.set_graph_config(2 * REPLICAS, True, ROWS, enable_manual_shard=True)
    strategy.set_pipelining_config(True, 1, True, ACCUMULATION)
    strategy.set_options({"enable_replicated_graphs": True, "replicated_graph_count": REPLICAS})
    program = static.IpuCompiledProgram(main, None, strategy).compile(["x", "y"], [loss])
    (images, labels), numbers = load_digits(), np.random.default_rng(0)

    def epoch() -> float:
        for _ in range(STEPS_PER_EPOCH):
            rows = numbers.integers(len(images), size=ROWS * ACCUMULATION * REPLICAS)
            executor.run(program, {"x": images[rows], "y": labels[rows]}, [loss])
            rate.step()
            time.sleep(pause)
        static.save(main, checkpoint)
        static.load(main, checkpoint)
        return executor.run(evaluation, {"x": images, "y": labels}, [loss])[0].item()

    return epoch


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.release.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--pause", type=float, default=0, help="seconds of rest after each step")
    arguments = parser.parse_args()
    print(*[f"{title:>10}" for title in ("seconds", "steps", "loss", *Usage._fields)])
    with tempfile.TemporaryDirectory() as folder:
        epoch, usages, steps = trainer(Path(folder, "digits"), arguments.pause), [], 0
        start = time.monotonic()
        for report in range(1, REPORTS + 1):
            while True:
                loss, steps = epoch(), steps + STEPS_PER_EPOCH
                if (
                    seconds := time.monotonic() - start
                ) >= 60 * arguments.minutes * report / REPORTS:
                    break
            usages.append(Usage.now())
            print(
                *[f"{x:>10}" for x in (round(seconds), steps, f"{loss:.5f}", *usages[-1])],
                flush=True,
            )
    first, last = usages[0], usages[-1]
    has_grown = last.kilobytes > first.kilobytes + MEMORY_SLACK_KILOBYTES
    if has_grown or last.threads > first.threads or last.files > first.files:
        sys.exit(f"the process grew from {first} to {last}")


if __name__ == "__main__":
    main()
