"""Time what a new shape costs in CPU time, beside the first one and beside a shape that is known.

`back_end` needs torch. `piper` needs onnx, onnxruntime and huggingface_hub, and downloads a voice.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import numpy as np

import staticflow as paddle
from staticflow import nn, static

Step = Callable[[int], object]
"""It takes a length."""

LENGTHS = np.random.default_rng(0).permutation(np.arange(20, 120))[:24].tolist()
SETTLING = 4
"""So many of the first shapes are left out of the figures for new ones."""


def transformer() -> Step:
    """A training step of four layers."""
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 256), 4)
    loss = paddle.square(encoder(static.data("x", [-1, -1, 64]))).mean()
    paddle.optimizer.Adam().minimize(loss)
    executor = static.Executor()
    executor.run(static.default_startup_program())
    return lambda length: executor.run(feed={"x": np.ones((4, length, 64), "f4")}, fetch_list=loss)


def back_end() -> Step:
    """The same passes under `torch.compile`."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    model = torch.compile(torch.nn.TransformerEncoder(layer, 4), backend="staticflow")
    return lambda length: model(torch.ones(4, length, 64)).square().mean().backward()


def _voice() -> str:
    from huggingface_hub import hf_hub_download

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return hf_hub_download("rhasspy/piper-voices", name)


def _text(length: int) -> dict[str, np.ndarray]:
    phonemes = np.random.default_rng(length).integers(1, 100, (1, length))
    return {"input": phonemes, "input_lengths": np.array([length]), "scales": np.ones(3, "f4")}


def piper() -> Step:
    program, executor = paddle.onnx.load(_voice()), static.Executor()
    return lambda length: executor.run(program, _text(length), program.fetch_names)


def piper_on_onnxruntime() -> Step:
    import onnxruntime

    session = onnxruntime.InferenceSession(_voice())
    return lambda length: session.run(None, _text(length))


CASES = {x.__name__: x for x in (transformer, back_end, piper, piper_on_onnxruntime)}


def seconds_of(step: Step, length: int) -> float:
    start = time.process_time()
    step(length)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark.new_shapes", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    titles = "first", "new, median", "new, mean", "known", "recompiled"
    print(f"{'Seconds':22}", *[f"{x:>12}" for x in titles])
    for name in parser.parse_args().cases:
        step = CASES[name]()
        first, *_ = [seconds_of(step, x) for x in LENGTHS[:SETTLING]]
        before = paddle.compilation_count()
        new, known = ([seconds_of(step, x) for x in LENGTHS[SETTLING:]] for _ in range(2))
        figures = first, statistics.median(new), statistics.mean(new), statistics.median(known)
        count = paddle.compilation_count() - before
        print(f"{name:22}", *[f"{x:12.3f}" for x in figures], f"{count:12}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["STATICFLOW_CACHE_DIR"] = cache
        main()
