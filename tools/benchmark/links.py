"""Check the model of `scaling` on two hosts with a delayed link: python -m tools.benchmark.links.

The hosts are network namespaces, so it needs what `tools/release/network.py` lists. The link is
measured with plain messages, and the steps are predicted from that alone.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Callable

import numpy as np

import staticflow as paddle
from staticflow import distributed, static
from staticflow._engine.backends.cpu.peak import cycles_a_second
from staticflow._engine.runtime.ipu_program import compilation_of
from tools.benchmark.models import gpt
from tools.benchmark.on_static import MICRO_BATCHES, build
from tools.benchmark.scaling import Link, cycles_of, update_seconds
from tools.benchmark.strategies import PIPELINE, Options, compiled, seconds_of
from tools.release.network import hosts

LAYOUTS: dict[str, Options] = {
    "1f1b": PIPELINE,
    "gpipe": PIPELINE | {"pipeline_schedule": "gpipe"},
    "replicas": {
        "num_ipus": 2,
        "enable_replicated_graphs": True,
        "replicated_graph_count": 2,
        "enable_gradient_accumulation": True,
        "accumulation_factor": MICRO_BATCHES // 2,
    },
}
_LONG_MESSAGE = 1 << 20


def median_seconds(step: Callable[[], object], count: int) -> float:
    for _ in range(3):  # TCP starts slowly.
        step()
    return statistics.median(seconds_of(step) for _ in range(count))


def measured_link() -> Link:
    from mpi4py import MPI

    def one_way(nbytes: int) -> float:
        message, world = np.zeros(nbytes, np.uint8), MPI.COMM_WORLD
        calls = [world.Send, world.Recv][:: -1 if world.rank else 1]
        return median_seconds(lambda: [call(message, 1 - world.rank) for call in calls], 5) / 2

    latency, long = one_way(8), one_way(_LONG_MESSAGE)
    return Link(latency, _LONG_MESSAGE / max(long - 3 * latency, long / 100))


def job(steps: int) -> None:
    rate = cycles_a_second(1)
    distributed.barrier()
    link = measured_link()
    lines = [f"latency {1e3 * link.latency:.2f} ms, {link.bandwidth / 1e6:.0f} MB/s"]
    for name, options in LAYOUTS.items():
        with static.program_guard(static.Program(), static.Program()):
            stages = 2 if options.get("enable_pipelining") else 1
            model = build(gpt(batch=64), paddle, stages, MICRO_BATCHES)
            program, step = compiled(model, options | {"enable_distribution": True})
        measured, plan = median_seconds(step, steps), compilation_of(program).executable.plan
        predicted = update_seconds(plan, cycles_of(plan), plan.replicas, rate, link)
        error = predicted / measured - 1
        lines.append(f"  {name:12}{1e3 * predicted:14.1f}{1e3 * measured:14.1f}{error:+8.0%}")
    if distributed.get_rank() == 0:
        print("\n".join(lines), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delays", type=float, nargs="+", default=[0, 2, 10], help="in ms")
    parser.add_argument("--steps", type=int, default=7, help="to time of each layout")
    parser.add_argument("--mpiexec", default="mpiexec", help="MPICH's or Open MPI's")
    arguments = parser.parse_args()
    if distributed.get_world_size() > 1:
        return job(arguments.steps)
    print(f"{'':14}{'predicted, ms':>14}{'measured, ms':>14}{'error':>8}", flush=True)
    script = [sys.executable, "-m", "tools.benchmark.links", "--steps", str(arguments.steps)]
    variables = os.environ | {"STATICFLOW_NUM_THREADS": "1"}
    for delay in arguments.delays:
        with hosts(2, delay) as network:
            command = [*network.mpiexec(arguments.mpiexec), *script]
            subprocess.run(command, stdin=subprocess.DEVNULL, env=variables, check=True)


if __name__ == "__main__":
    main()
