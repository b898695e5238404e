"""Set the compiler's predictions beside measurements: python -m tools.benchmark.strategies."""

from __future__ import annotations

import argparse
import dataclasses
import multiprocessing
import statistics
import time
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import staticflow as paddle
from examples import mini_dalle
from staticflow import static
from staticflow._engine.backends.environment import current_backend
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow._engine.runtime.prediction import predict
from tools.benchmark.models import Tensor, gpt
from tools.benchmark.on_static import MICRO_BATCHES, build

Options = dict[str, Any]
Model = tuple[dict[str, np.ndarray], Tensor]

PIPELINE: Options = {
    "num_ipus": 2,
    "enable_manual_shard": True,
    "enable_pipelining": True,
    "enable_gradient_accumulation": True,
    "accumulation_factor": MICRO_BATCHES,
}
AUTOMATIC: Options = {"virtual_graph_mode": 2}
STRATEGIES: dict[str, Options] = {
    "one IPU": {},
    "one IPU, recomputation 1": {"auto_recomputation": 1},
    "one IPU, recomputation 2": {"auto_recomputation": 2},
    "one IPU, 4 batch slices": {"batch_serialization_settings.factor": 4},
    "1f1b": PIPELINE,
    "1f1b, recomputation 3": PIPELINE | {"auto_recomputation": 3},
    "1f1b, automatic": PIPELINE | AUTOMATIC,
    "gpipe": PIPELINE | {"pipeline_schedule": "gpipe"},
    "gpipe, recomputation 3": PIPELINE | {"pipeline_schedule": "gpipe", "auto_recomputation": 3},
    "zero_bubble": PIPELINE | {"pipeline_schedule": "zero_bubble"},
    "interleaved, automatic": PIPELINE | AUTOMATIC | {"pipeline_schedule": "interleaved"},
}


def compiled(model: Model, options: Options) -> tuple[Any, Callable[[], object]]:
    (feed, loss), strategy = model, static.IpuStrategy()
    strategy.set_options(options)
    executor = static.Executor(paddle.IPUPlace())
    executor.run(static.default_startup_program())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # What a chip would refuse.
        program = static.IpuCompiledProgram(ipu_strategy=strategy).compile(list(feed), [loss])
    return program, lambda: executor.run(program, feed, [loss])


def resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("RssAnon:")[2].split()[0])


def seconds_of(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def time_and_memory(options: Options) -> str:
    """The memory is the state, and the pages that the first steps make resident."""
    model = build(gpt(), paddle, 2, options.get("accumulation_factor", 1))
    program, step = compiled(model, options)
    before = resident_bytes()
    seconds = statistics.median(seconds_of(step) for _ in range(60))
    touched = resident_bytes() - before
    state = sum(np.array(x).nbytes for x in program.state_dict().values())
    expected = predict(
        compilation_of(program).executable.plan,
        current_backend().threads,
        compilation_of(program).settings,
    )
    return (
        f"{1e3 * expected.seconds:14.1f}{1e3 * seconds:14.1f}"
        f"{sum(expected.ipu_bytes) / 1e6:14.1f}{(state + touched) / 1e6:14.1f}"
    )


def dalle(layers: tuple[int, ...]) -> Model:
    config = dataclasses.replace(mini_dalle.L16, layers_per_ipu=layers, micro_batch_size=1)
    lengths = {"text": config.text_length, "image": mini_dalle.IMAGE_LENGTH}
    feed = {name: np.ones((1, length), "int64") for name, length in lengths.items()}
    return feed, mini_dalle.build(config)[1]


def stage_shares(layers: tuple[int, ...], options: Options) -> str:
    """Without pipelining, all threads serve one stage at a time, so the times compare."""
    is_gpt = len(layers) == 2
    model = build(gpt(batch=2, cut=layers[0]), paddle, 2, 1) if is_gpt else dalle(layers)
    _, step = compiled(model, {"num_ipus": len(layers), "enable_manual_shard": True} | options)
    step()
    with paddle.profiler.profile() as report:
        for _ in range(200 if is_gpt else 4):
            step()
    seconds: Counter[int] = Counter()
    for kernel in report.kernels:
        seconds[kernel.stage] += kernel.seconds * (kernel.phase != "update")
    return "".join(f"{x / seconds.total():8.1%}" for _, x in sorted(seconds.items()))


def print_row(name: str, function: Callable[..., str], *arguments: object) -> None:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(f"{name:28}{pool.apply(function, arguments)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--placements", action="store_true", help="compare cuts instead")
    if not parser.parse_args().placements:
        titles = "predicted, ms", "measured, ms", "predicted, MB", "measured, MB"
        print(f"{'gpt':28}" + "".join(f"{title:>14}" for title in titles))
        for name, options in STRATEGIES.items():
            print_row(name, time_and_memory, options)
        return
    by_hand = {"gpt": [(2, 2), (3, 1)], "L16": [(0, 6, 6, 4), (4, 4, 4, 4), (5, 4, 4, 3)]}
    print(f"{'layers on each stage':28}share of the passes' time")
    for name, placements in by_hand.items():
        for layers in placements:
            print_row(f"{name} {layers}", stage_shares, layers, {})
        print_row(f"{name} automatic", stage_shares, placements[0], AUTOMATIC)


if __name__ == "__main__":
    main()
