"""Train mini DALL-E as a pipeline in float16, and report its time and memory.

    python -m examples.train_mini_dalle

The data is made up: each caption is a few words, and its picture repeats their codes.
"""

from __future__ import annotations

import argparse
import resource
import sys
import time

import numpy as np

import staticflow as paddle
from examples import mini_dalle
from examples.mini_dalle import IMAGE_LENGTH, Config
from staticflow import static

SIZES = {"L16": mini_dalle.L16, "unit_test": mini_dalle.UNIT_TEST}
CAPTION_LENGTH, VOCABULARY = 4, 32


def pipeline(config: Config, accumulation: int, recomputes: bool = True) -> static.IpuStrategy:
    strategy = static.IpuStrategy()
    strategy.set_graph_config(
        num_ipus=len(config.layers_per_ipu),
        micro_batch_size=config.micro_batch_size,
        enable_manual_shard=True,
    )
    strategy.set_pipelining_config(
        True, enable_gradient_accumulation=True, accumulation_factor=accumulation
    )
    strategy.set_options({"loss_scaling": 32768.0, "auto_recomputation": 3 if recomputes else 0})
    return strategy


def batch(config: Config, rows: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    words = random.integers(1, VOCABULARY, (rows, CAPTION_LENGTH))
    return {
        "text": np.pad(words, [(0, 0), (0, config.text_length - CAPTION_LENGTH)]),
        "image": words.repeat(IMAGE_LENGTH // CAPTION_LENGTH, axis=1),
    }


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", choices=SIZES, default="L16")
    parser.add_argument("--dtype", choices=["float16", "bfloat16", "float32"], default="float16")
    parser.add_argument("--accumulation", type=int, default=8, help="micro-batches of an update")
    parser.add_argument("--updates", type=int, default=3)
    parser.add_argument("--no-recomputation", action="store_true")
    arguments = parser.parse_args()
    config = SIZES[arguments.size]

    paddle.seed(42)
    model, loss = mini_dalle.build(config, arguments.dtype)
    executor = static.Executor(paddle.IPUPlace())
    executor.run(static.default_startup_program())
    weights = sum(np.prod(x.shape) for x in model.parameters())

    start = time.perf_counter()
    strategy = pipeline(config, arguments.accumulation, not arguments.no_recomputation)
    program = static.IpuCompiledProgram(ipu_strategy=strategy).compile(["text", "image"], [loss])
    print(f"Compiled {weights:,} weights in {time.perf_counter() - start:.1f} s")

    random, rows = np.random.default_rng(0), arguments.accumulation * config.micro_batch_size
    for update in range(arguments.updates):
        start, used = time.perf_counter(), time.process_time()
        (losses,) = executor.run(program, batch(config, rows, random), [loss])
        times = f"{time.perf_counter() - start:.2f} s, {time.process_time() - used:.2f} s of CPU"
        print(f"Update {update}: loss {losses.mean():.4f}, {times}", flush=True)
    print(f"Peak memory of the process: {peak_bytes() / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
