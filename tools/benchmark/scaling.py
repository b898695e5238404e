"""Predict mini DALL-E L16 on many ranks of one core each: python -m tools.benchmark.scaling."""

from __future__ import annotations

import argparse
import dataclasses
import math
import os
from typing import NamedTuple

from examples import mini_dalle
from examples.train_mini_dalle import pipeline
from staticflow import static
from staticflow._engine.backends.cpu.backend import CPU
from staticflow._engine.graph import FLOAT32, wide
from staticflow._engine.llvm.target import host
from staticflow._engine.plan.plan import Plan, Task, Work
from staticflow._engine.plan.schedule import schedule
from staticflow._engine.plan.simulator import Transit, length_of, simulate
from staticflow._engine.plan.slots import is_gradient_sum
from staticflow._engine.runtime.ipu_program import compilation_of

MICRO_BATCHES = 8192
"""Of one update, over all replicas."""
_VOTES = 3
"""In a run, all ranks meet, commit, and gather the fetches."""
_LONG_MESSAGES_AT_ONCE = 2
"""A receiver has so many buffers for them."""

Cycles = dict[Task, int]


class Link(NamedTuple):
    """What connects a rank to the others."""

    latency: float
    bandwidth: float
    """In bytes a second, each way."""
    eager_bytes: int = 1 << 16
    """A longer message is announced, and waits for the receiver's answer."""

    def delay(self, nbytes: float) -> float:
        return self.latency * (3 if nbytes > self.eager_bytes else 1)

    def seconds(self, nbytes: float) -> float:
        return self.delay(nbytes) + nbytes / self.bandwidth

    def transit(self, nbytes: int, rate: float) -> Transit:
        """In cycles, of which there are `rate` a second."""
        total, sending = self.seconds(nbytes), nbytes / self.bandwidth
        if nbytes > self.eager_bytes:
            sending = max(sending, total / _LONG_MESSAGES_AT_ONCE)
        return Transit(round(rate * sending), round(rate * (total - sending)))


def sent_bytes(plan: Plan, task: Task) -> int:
    read = {x for other in plan.tasks if other.ipu != task.ipu for x in other.graph.inputs}
    return sum(value.type.nbytes for value in task.kept if value in read)


def reduction_seconds(plan: Plan, replicas: int, link: Link) -> float:
    """Sum the largest stage's gradients and hand out its weights, with no overlap at all."""
    seconds = [0.0]
    for ipu in range(len(plan.actions) if replicas > 1 else 0):
        written = [x for task in plan.tasks if task.ipu == ipu for x in task.destinations if x]
        sums = [slot.type for slot in written if is_gradient_sum(slot)]
        gradients = sum(x.size * wide(x.dtype).itemsize for x in sums)
        share, levels = (replicas - 1) / replicas, math.ceil(math.log2(replicas))
        # At each level of a reduction a rank passes on half of what it has left, then gathers.
        summing = 2 * levels * link.seconds(share * gradients / levels)
        seconds.append(summing + link.seconds(share * sum(x.nbytes for x in sums)))
    return max(seconds)


def update_seconds(plan: Plan, cycles: Cycles, replicas: int, rate: float, link: Link) -> float:
    """Predict a run of one update, with a rank of one core for each IPU of each replica."""
    transit = {x: link.transit(sent_bytes(plan, x), rate) for x in plan.tasks}
    shared = {x: n // (replicas if x.work is Work.UPDATE else 1) for x, n in cycles.items()}
    passes = length_of(simulate(plan, shared.__getitem__, transit.__getitem__)) / rate
    votes = _VOTES * math.ceil(math.log2(replicas * len(plan.actions))) * link.latency
    return passes + votes + reduction_seconds(plan, replicas, link)


def cycles_of(plan: Plan) -> Cycles:
    estimate = CPU.estimate(plan)
    return {task: estimate.cycles(task) for task in plan.tasks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=50, help="in microseconds")
    parser.add_argument("--bandwidth", type=float, default=1, help="of each rank, in Gbit/s")
    parser.add_argument("--peak", type=float, default=100, help="of one core, in GFLOP/s")
    arguments = parser.parse_args()
    link = Link(arguments.latency * 1e-6, arguments.bandwidth * 1e9 / 8)
    rate = arguments.peak * 1e9 / (4 * host().lanes(FLOAT32))

    os.environ["STATICFLOW_BACKEND"] = "reference"  # Nothing runs, so no kernel is needed.
    _, loss = mini_dalle.build(mini_dalle.L16, "float16")
    strategy = pipeline(mini_dalle.L16, accumulation=8)
    strategy.set_options({"virtual_graph_mode": 2})
    program = static.IpuCompiledProgram(ipu_strategy=strategy).compile(["text", "image"], [loss])
    plan, stages = compilation_of(program).executable.plan, range(strategy.num_ipus)
    cycles = cycles_of(plan)
    alone = sum(n * (1 if x.work.is_per_update else MICRO_BATCHES) for x, n in cycles.items())

    print(f"{'workers':>8}{'replicas':>10}{'update, s':>11}{'samples/s':>11}{'efficiency':>12}")
    for workers in (16, 64, 256, 1024):
        replicas = workers // len(stages)
        settings = dataclasses.replace(
            compilation_of(program).settings, accumulation=MICRO_BATCHES // replicas
        )
        scaled = schedule(plan.tasks, stages, settings)
        seconds = update_seconds(scaled, cycles, replicas, rate, link)
        samples = MICRO_BATCHES * mini_dalle.L16.micro_batch_size / seconds
        efficiency = alone / rate / workers / seconds
        print(f"{workers:8}{replicas:10}{seconds:11.0f}{samples:11.1f}{efficiency:12.0%}")


if __name__ == "__main__":
    main()
