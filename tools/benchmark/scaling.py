"""Predict mini DALL-E L16 on many ranks of one core each: python -m tools.benchmark.scaling."""

from __future__ import annotations

import argparse
import dataclasses
import math
import os

from examples import mini_dalle
from examples.train_mini_dalle import pipeline
from staticflow import static
from staticflow._engine.backends.cpu.backend import CPU
from staticflow._engine.graph import FLOAT32, wide
from staticflow._engine.llvm.target import host
from staticflow._engine.plan.plan import Plan, Task
from staticflow._engine.plan.schedule import schedule
from staticflow._engine.plan.simulator import length_of, simulate
from staticflow._engine.plan.slots import is_gradient_sum
from staticflow._engine.runtime.ipu_program import compilation_of

MICRO_BATCHES = 8192
"""Of one update, over all replicas."""


def sent_bytes(plan: Plan, task: Task) -> int:
    read = {x for other in plan.tasks if other.ipu != task.ipu for x in other.graph.inputs}
    return sum(value.type.nbytes for value in task.kept if value in read)


def reduction_seconds(plan: Plan, replicas: int, latency: float, bandwidth: float) -> float:
    """Sum the largest stage's gradients and hand out its weights, with no overlap at all."""
    seconds = []
    for ipu in range(len(plan.actions)):
        written = [x for task in plan.tasks if task.ipu == ipu for x in task.destinations if x]
        sums = [slot.type for slot in written if is_gradient_sum(slot)]
        nbytes = sum(2 * x.size * wide(x.dtype).itemsize + x.nbytes for x in sums)
        seconds.append(nbytes / bandwidth + len(sums) * (2 * math.log2(replicas) + 1) * latency)
    return max(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=50, help="in microseconds")
    parser.add_argument("--bandwidth", type=float, default=1, help="of each rank, in Gbit/s")
    parser.add_argument("--peak", type=float, default=100, help="of one core, in GFLOP/s")
    arguments = parser.parse_args()
    latency, bandwidth = arguments.latency * 1e-6, arguments.bandwidth * 1e9 / 8
    rate = arguments.peak * 1e9 / (4 * host().lanes(FLOAT32))

    os.environ["STATICFLOW_BACKEND"] = "reference"  # Nothing runs, so no kernel is needed.
    _, loss = mini_dalle.build(mini_dalle.L16, "float16")
    strategy = pipeline(mini_dalle.L16, accumulation=8)
    strategy.set_options({"virtual_graph_mode": 2})
    program = static.IpuCompiledProgram(ipu_strategy=strategy).compile(["text", "image"], [loss])
    plan, stages = compilation_of(program).executable.plan, range(strategy.num_ipus)
    estimate = CPU.estimate(plan)
    cycles = {task: estimate.cycles(task) for task in plan.tasks}
    transit = {x: round(rate * (latency + sent_bytes(plan, x) / bandwidth)) for x in plan.tasks}
    alone = sum(n * (1 if x.work.is_per_update else MICRO_BATCHES) for x, n in cycles.items())

    print(f"{'workers':>8}{'replicas':>10}{'update, s':>11}{'samples/s':>11}{'efficiency':>12}")
    for workers in (16, 64, 256, 1024):
        replicas = workers // len(stages)
        settings = dataclasses.replace(
            compilation_of(program).settings, accumulation=MICRO_BATCHES // replicas
        )
        scaled = schedule(plan.tasks, stages, settings)
        seconds = length_of(simulate(scaled, cycles.__getitem__, transit.__getitem__)) / rate
        seconds += reduction_seconds(plan, replicas, latency, bandwidth)
        samples = MICRO_BATCHES * mini_dalle.L16.micro_batch_size / seconds
        efficiency = alone / rate / workers / seconds
        print(f"{workers:8}{replicas:10}{seconds:11.0f}{samples:11.1f}{efficiency:12.0%}")


if __name__ == "__main__":
    main()
