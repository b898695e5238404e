"""Set predicted times beside measured ones, at real size: python -m tools.benchmark.predictions."""

from __future__ import annotations

import argparse
import dataclasses
import gc
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from examples import mini_dalle, train_mini_dalle
from staticflow import static
from staticflow._engine.backends.cpu.kernels.cost import call_cycles
from staticflow._engine.backends.cpu.kernels.standalone import OwnLoops
from staticflow._engine.backends.cpu.observers import OBSERVERS
from staticflow._engine.backends.cpu.peak import cycles_a_second
from staticflow._engine.backends.cpu.runner import NativeRunner
from staticflow._engine.backends.environment import current_backend, using_threads
from staticflow._engine.llvm.target import host
from staticflow._engine.loops.loop_ops import Product
from staticflow._engine.loops.nests import Call
from staticflow._engine.runtime.prediction import predict, speedup
from tools.benchmark.real import from_torch
from tools.benchmark.real.workloads import WORKLOADS
from tools.benchmark.strategies import Options, compiled

Step = Callable[[], object]

TOLERANCE = 0.15
DALLE = "dalle"
"""The model of `tools.benchmark.scaling`, with a layer on each stage."""


def stepper(name: str, trains: bool) -> Step:
    if name != DALLE:
        return from_torch.stepper("staticflow", name, trains, current_backend().threads)
    config = dataclasses.replace(mini_dalle.L16, layers_per_ipu=(1, 1, 1, 1))
    feed = train_mini_dalle.batch(config, config.micro_batch_size, np.random.default_rng(0))
    with static.program_guard(static.Program(), static.Program()):
        options: Options = {"num_ipus": 4, "enable_manual_shard": True, "is_training": trains}
        options["micro_batch_size"] = config.micro_batch_size
        return compiled((feed, mini_dalle.build(config, "float16")[1]), options)[1]


def observed(step: Step) -> NativeRunner:
    """Take a step, and return what ran it, which then knows the time of each kernel."""
    runners: list[NativeRunner] = []
    OBSERVERS.append(runners.append)
    try:
        step()
    finally:
        OBSERVERS.pop()
    return runners[-1]


def family_of(call: Call) -> str:
    kind = type(call.ops[0].operation)
    if issubclass(kind, OwnLoops):
        return f"{kind.__module__.rpartition('.')[2]}.{kind.__name__}"
    return "products" if issubclass(kind, Product) else "loops"


def by_family(runner: NativeRunner) -> Iterator[tuple[str, float, float]]:
    """Yield the predicted and the measured seconds of those that take 2% of the step or more."""
    cycles, nanoseconds = Counter[str](), Counter[str]()
    for call, spent, count in runner.timings():
        if isinstance(call, Call):
            cycles[family_of(call)] += round(count * call_cycles(call, host()))
            nanoseconds[family_of(call)] += spent
    rate = cycles_a_second(runner.threads) * speedup(1, runner.threads)
    for family, spent in nanoseconds.most_common():
        if spent >= 0.02 * nanoseconds.total():
            yield family, cycles[family] / rate, spent / 1e9


def print_row(name: str, predicted: float, measured: float) -> None:
    error = predicted / measured - 1
    print(f"{name:32}{1e3 * predicted:14.2f}{1e3 * measured:14.2f}{error:+8.0%}", flush=True)


def compare(name: str, arguments: argparse.Namespace) -> bool:
    """Return whether the prediction is within the tolerance."""
    step = stepper(name, arguments.mode == "train")
    step()
    runner = observed(step)
    families = list(by_family(runner))
    clock, times = time.process_time if arguments.cpu_time else time.perf_counter, []
    while not times or sum(times) < arguments.seconds:
        start = clock()
        step()
        times.append(clock() - start)
    predicted, measured = predict(runner.plan, runner.threads).seconds, statistics.median(times)
    print_row(name, predicted, measured)
    for family, *seconds in families if arguments.kernels else ():
        print_row(f"  {family}", *seconds)
    return abs(predicted / measured - 1) <= TOLERANCE


def main() -> None:
    known = [*WORKLOADS, DALLE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["train", "infer"])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(known)}")
    parser.add_argument("--seconds", type=float, default=2, help="to time each model for")
    parser.add_argument("--kernels", action="store_true", help="also compare each kernel family")
    parser.add_argument(
        "--cpu-time", action="store_true", help="count that of one thread, for a busy machine"
    )
    arguments, missed = parser.parse_args(), []
    if unknown := set(arguments.models) - set(known):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    print(f"{'':32}{'predicted, ms':>14}{'measured, ms':>14}{'error':>8}")
    for name in arguments.models or known:
        with static.scope_guard(static.Scope()), using_threads(1 if arguments.cpu_time else None):
            missed += [] if compare(name, arguments) else [name]
        gc.collect()
    sys.exit(f"Off by more than {TOLERANCE:.0%}: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
