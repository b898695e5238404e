"""Check all-MiniLM-L6-v2, or another text encoder, against onnxruntime, and time both.

    pip install onnxruntime huggingface_hub
    python tools/compare/text_encoder.py [--model FILE.onnx] [--sizes 1x128 8x128]

The two take turns, and each rests before the other starts, since idle threads spin for a while.
"""

import argparse
import os
import statistics
import sys
import time

import numpy as np
import onnxruntime

import staticflow
from staticflow import static

REPOSITORY, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
TOLERANCE = 1e-4
REST = 0.2


def downloaded():
    from huggingface_hub import hf_hub_download

    return hf_hub_download(REPOSITORY, FILE)


def sentences(names, rows, length):
    """Random tokens, of which every row but the first has some as padding."""
    rng = np.random.default_rng(0)
    lengths = np.r_[length, rng.integers(1, length + 1, rows - 1)]
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    arrays = {"input_ids": rng.integers(1000, 30000, mask.shape) * mask, "attention_mask": mask}
    return {name: arrays.get(name, np.zeros_like(mask)) for name in names}


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def medians(functions, rounds, runs=5):
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, own in zip(functions, times, strict=True):
            time.sleep(REST)
            function()
            own += [seconds(function) for _ in range(runs)]
    return [statistics.median(own) for own in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help=f"by default {REPOSITORY}, which is downloaded")
    parser.add_argument("--sizes", nargs="+", default=["1x16", "1x128", "8x128", "32x64"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    path, options = arguments.model or downloaded(), onnxruntime.SessionOptions()
    if threads := os.environ.get("STATICFLOW_NUM_THREADS"):
        options.intra_op_num_threads = int(threads)
    peer, program = onnxruntime.InferenceSession(path, options), staticflow.onnx.load(path)
    executor, worst = static.Executor(), 0.0
    print(f"onnxruntime {onnxruntime.__version__}; medians of {5 * arguments.rounds} runs\n")
    print("| Batch x tokens | Largest difference | First run | staticflow | onnxruntime | Speed |")
    print("|---|---|---|---|---|---|")
    for size in arguments.sizes:
        feed = sentences(program.feed_names, *map(int, size.split("x")))

        def ours(feed=feed):
            return executor.run(program, feed, program.fetch_names)

        def theirs(feed=feed):
            return peer.run(program.fetch_names, feed)

        first = seconds(ours)
        difference = np.max([np.abs(a - b).max() for a, b in zip(ours(), theirs(), strict=True)])
        worst = np.maximum(worst, difference)
        own, other = medians([ours, theirs], arguments.rounds)
        cells = f"{first:.1f} s | {own * 1e3:.1f} ms | {other * 1e3:.1f} ms | {other / own:.2f}x"
        print(f"| {size} | {difference:.1e} | {cells} |", flush=True)
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
