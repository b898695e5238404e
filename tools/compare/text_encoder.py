"""Check all-MiniLM-L6-v2, or another text encoder, against onnxruntime, and time both.

    pip install onnxruntime huggingface_hub
    python tools/compare/text_encoder.py [--quantized] [--model FILE.onnx] [--sizes 1x128 8x128]

The two take turns, and each rests before the other starts, since idle threads spin for a while.

A model that quantizes its activations turns a last bit into a whole step now and then, and later
layers spread that. So the table also has how far onnxruntime is from itself without its graph
optimizations, and with `--quantized` only the direction of each sentence's mean vector must agree.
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

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-4
MIN_COSINE = 0.99
REST = 0.2


def downloaded(is_quantized):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(REPOSITORY, f"onnx/model{'_quantized' * is_quantized}.onnx")


def sentences(names, rows, length):
    """Random tokens, of which every row but the first has some as padding."""
    rng = np.random.default_rng(0)
    lengths = np.r_[length, rng.integers(1, length + 1, rows - 1)]
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    arrays = {"input_ids": rng.integers(1000, 30000, mask.shape) * mask, "attention_mask": mask}
    return {name: arrays.get(name, np.zeros_like(mask)) for name in names}


def largest_difference(results, others):
    return np.max([np.abs(a - b).max() for a, b in zip(results, others, strict=True)])


def smallest_cosine(results, others):
    def cosines(a, b):
        a, b = (x.mean(1) if x.ndim == 3 else x for x in (a, b))
        return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)

    return np.min([cosines(a, b).min() for a, b in zip(results, others, strict=True)])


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
    parser.add_argument("--quantized", action="store_true", help="the model is of int8")
    arguments = parser.parse_args()
    path, options = arguments.model or downloaded(arguments.quantized), onnxruntime.SessionOptions()
    if threads := os.environ.get("STATICFLOW_NUM_THREADS"):
        options.intra_op_num_threads = int(threads)
    peer, program = onnxruntime.InferenceSession(path, options), staticflow.onnx.load(path)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    plain_peer = onnxruntime.InferenceSession(path, options)
    executor, agrees = static.Executor(), True
    print(f"onnxruntime {onnxruntime.__version__}; medians of {5 * arguments.rounds} runs\n")
    differences = "Largest difference | onnxruntime's own | Smallest cosine"
    print(f"| Batch x tokens | {differences} | First run | staticflow | onnxruntime | Speed |")
    print("|---" * 8 + "|")
    for size in arguments.sizes:
        feed = sentences(program.feed_names, *map(int, size.split("x")))

        def ours(feed=feed):
            return executor.run(program, feed, program.fetch_names)

        def theirs(feed=feed):
            return peer.run(program.fetch_names, feed)

        first = seconds(ours)
        results, wanted = ours(), theirs()
        difference, cosine = largest_difference(results, wanted), smallest_cosine(results, wanted)
        spread = largest_difference(plain_peer.run(program.fetch_names, feed), wanted)
        agrees &= cosine >= MIN_COSINE if arguments.quantized else difference <= TOLERANCE
        own, other = medians([ours, theirs], arguments.rounds)
        cells = f"{first:.1f} s | {own * 1e3:.1f} ms | {other * 1e3:.1f} ms | {other / own:.2f}x"
        print(f"| {size} | {difference:.1e} | {spread:.1e} | {cosine:.4f} | {cells} |", flush=True)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
