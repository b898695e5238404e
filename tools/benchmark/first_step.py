"""Time the first step of large models, with an empty cache of kernels and with a full one."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import tempfile
import time
import warnings
from collections.abc import Callable

import numpy as np

Step = Callable[[], object]


def transformer() -> Step:
    """Paddle's encoder of 48 layers, with dropout and Adam."""
    import staticflow as paddle
    from staticflow import nn, static

    x = np.random.default_rng(0).standard_normal((2, 32, 64), "float32")
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 256), 48)
    loss = paddle.square(encoder(static.data("x", x.shape))).mean()
    paddle.optimizer.Adam().minimize(loss)
    executor = static.Executor()
    executor.run(static.default_startup_program())
    return lambda: executor.run(feed={"x": x}, fetch_list=[loss])


def half_pipeline() -> Step:
    """A GPT in float16 through PopTorch, a layer on each of 4 IPUs, with stochastic rounding."""
    import torch

    from staticflow import poptorch
    from tools.benchmark.real.from_torch import WithLoss
    from tools.benchmark.real.text import gpt

    layers = gpt(vocabulary=1024, length=128, width=64, depth=4).half()
    for ipu in range(4):
        first = 2 * ipu + 1 if ipu else 0
        layers[first] = poptorch.BeginBlock(layers[first], ipu_id=ipu)
    options = poptorch.Options()
    options.Training.gradientAccumulation(8)
    options.Precision.enableStochasticRounding(True)
    optimizer = poptorch.optim.AdamW(layers.parameters())
    model = poptorch.trainingModel(WithLoss(layers), options, optimizer)
    tokens = torch.randint(1024, (8, 128))
    return lambda: model(tokens, tokens.flatten())


def resnet50() -> Step:
    from tools.benchmark.real.from_torch import stepper

    return stepper("staticflow", "resnet50", trains=True, threads=1)


CASES = {case.__name__: case for case in (transformer, half_pipeline, resnet50)}


def measure(name: str) -> list[float]:
    """Return the CPU time and the wall time of the first step, and then those of the second."""
    warnings.filterwarnings("ignore", "this runs here")
    step, moments = CASES[name](), []
    for _ in range(2):
        moments.append((time.process_time(), time.perf_counter()))
        step()
    moments.append((time.process_time(), time.perf_counter()))
    return np.diff(moments, axis=0).ravel().tolist()


def _in_a_fresh_process(name: str) -> list[float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (name,))


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark.first_step", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    names = parser.parse_args().cases
    print(f"{'CPU and wall, s':16}", *[f"{x:>14}" for x in ("cold", "warm", "next step")])
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["STATICFLOW_CACHE_DIR"] = cache
            cold, warm = _in_a_fresh_process(name), _in_a_fresh_process(name)
        cells = [f"{cpu:7.2f}{wall:7.2f}" for cpu, wall in (cold[:2], warm[:2], warm[2:])]
        print(f"{name:16}", *cells, flush=True)


if __name__ == "__main__":
    main()
