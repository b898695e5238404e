"""One job in a process of its own: export a model, or time or profile one engine on it."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tools.benchmark.real import from_onnx

THREADS = len(os.sched_getaffinity(0))
_LEAST_STEPS, _COMPARED_LOSSES, _COMPARED_SCORES, _KERNELS_SHOWN = 3, 3, 1000, 30


class Job(NamedTuple):
    action: str
    """One of export, time and profile."""
    model: str
    trains: bool
    folder: str
    """Holds the ONNX file."""
    seconds: float
    engine: str = ""


class Figures(NamedTuple):
    step_seconds: float
    peak_bytes: int
    results: list[float]
    """The first losses, or scores from all over the result."""


def _files(job: Job) -> tuple[Path, Path]:
    return Path(job.folder, "model.onnx"), Path(job.folder, "x.npy")


def _stepper(job: Job) -> from_onnx.Step:
    if job.engine in from_onnx.STEPPERS:
        model_file, input_file = _files(job)
        return from_onnx.STEPPERS[job.engine](model_file, np.load(input_file), THREADS)
    from tools.benchmark.real import from_torch

    return from_torch.stepper(job.engine, job.model, job.trains, THREADS)


def _warm_up(step: from_onnx.Step, trains: bool) -> list[float]:
    if trains:
        return [float(step()) for _ in range(_COMPARED_LOSSES)]
    step()
    scores = step()
    places = np.random.default_rng(0).integers(scores.size, size=_COMPARED_SCORES)
    return scores.flat[places].tolist()


def _median_seconds(step: from_onnx.Step, seconds: float) -> float:
    moments = [time.perf_counter()]
    while len(moments) <= _LEAST_STEPS or moments[-1] < moments[0] + seconds:
        step()
        moments.append(time.perf_counter())
    return float(np.median(np.diff(moments)))


def _peak_bytes() -> int:
    """`getrusage` would count the parent's peak too."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def work(job: Job) -> Figures | str | None:
    if job.action == "export":
        from tools.benchmark.real import from_torch

        return from_torch.export(job.model, *_files(job))
    step = _stepper(job)
    results = _warm_up(step, job.trains)
    if job.action == "time":
        return Figures(_median_seconds(step, job.seconds), _peak_bytes(), results)
    from staticflow import profiler

    with profiler.profile() as report:
        _median_seconds(step, job.seconds)
    return report.table(_KERNELS_SHOWN)


if __name__ == "__main__":
    print("\n" + json.dumps(work(Job(*json.loads(sys.argv[1])))))
