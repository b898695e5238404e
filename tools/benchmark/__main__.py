"""Time a training step on staticflow and on whichever peers are installed."""

from __future__ import annotations

import argparse
import inspect
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tools.benchmark.measure import Figures
from tools.benchmark.models import MODELS

DEFAULT_ENGINES = ["staticflow", "staticflow-ipu", "torch", "torch-compile", "jax", "paddle"]
MICRO_BATCHED = ["staticflow-serial", "staticflow-pipeline", "staticflow-replicas"]
MICRO_BATCHED += ["staticflow-pipeline-mpi", "staticflow-replicas-mpi"]
ROOT = Path(__file__).parents[2]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    add, pair = parser.add_argument, lambda text: text.partition("=")[::2]
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--engines", nargs="+", choices=DEFAULT_ENGINES + MICRO_BATCHED, default=DEFAULT_ENGINES)
    add("--sizes", nargs="+", type=pair, default=[], metavar="NAME=N", help="such as batch=1")
    add("--python", nargs="+", type=pair, default=[], metavar="PACKAGE=PATH", help="for a peer")
    add("--rounds", type=int, default=3, help="processes for each engine, which take turns")
    add("--seconds", type=float, default=1.5, help="of timing in each process")
    add("--chart", type=Path, help="an image to write; needs matplotlib")
    arguments = parser.parse_args()
    known = {name for m in arguments.models for name in inspect.signature(MODELS[m]).parameters}
    if not all(name in known and number.isdecimal() for name, number in arguments.sizes):
        parser.error(f"--sizes takes whole numbers for {', '.join(sorted(known))}")
    return arguments


def python_for(engine: str, arguments: argparse.Namespace) -> str:
    return dict(arguments.python).get(engine.partition("-")[0], sys.executable)


def is_installed(engine: str, arguments: argparse.Namespace) -> bool:
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
    command = [python_for(engine, arguments), "-c", probe, engine.partition("-")[0]]
    return subprocess.run(command, cwd=ROOT).returncode == 0


def run(engine: str, model: str, cache: Path, arguments: argparse.Namespace) -> Figures:
    names = inspect.signature(MODELS[model]).parameters
    sizes = {name: int(number) for name, number in arguments.sizes if name in names}
    environment = {
        "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))),  # Paddle would use one.
        **os.environ,
        **dict.fromkeys(["STATICFLOW_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"], str(cache)),
    }
    request = json.dumps([engine, model, sizes, arguments.seconds])
    command = [python_for(engine, arguments), "-m", "tools.benchmark.measure", request]
    command = ["mpiexec", "-n", "2", *command] if engine.endswith("-mpi") else command
    child = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if child.returncode:
        sys.exit(f"{child.stderr}\n{engine} failed on {model}")
    return Figures(*json.loads(child.stdout.splitlines()[-1]))


def compare(model: str, engines: list[str], arguments: argparse.Namespace) -> dict[str, float]:
    """Print a row for each engine, and return its milliseconds. Only the first round is cold."""
    with tempfile.TemporaryDirectory() as caches:
        rounds = [
            [run(engine, model, Path(caches, engine), arguments) for engine in engines]
            for _ in range(arguments.rounds)
        ]
    milliseconds, expected = {}, rounds[0][0].first_losses
    for engine, own in zip(engines, zip(*rounds, strict=True), strict=True):
        if not np.allclose(own[0].first_losses, expected, rtol=2e-3, atol=1e-5):
            sys.exit(f"{engine} has the losses {own[0].first_losses} on {model}, not {expected}")
        milliseconds[engine] = 1e3 * statistics.median(each.step_seconds for each in own)
        print(
            f"{model:10}{engine:24}{milliseconds[engine]:10.3f}{own[0].start_seconds:8.2f}"
            f"{own[-1].start_seconds:8.2f}{own[-1].peak_megabytes:9.0f}",
            flush=True,
        )
    return milliseconds


def main() -> None:
    arguments = parse_arguments()
    engines = [engine for engine in arguments.engines if is_installed(engine, arguments)]
    if absent := [engine for engine in arguments.engines if engine not in engines]:
        print("not installed:", *absent)
    print(f"{'model':10}{'engine':24}{'step, ms':>10}{'cold, s':>8}{'warm, s':>8}{'peak, MB':>9}")
    milliseconds = {model: compare(model, engines, arguments) for model in arguments.models}
    if arguments.chart:
        from tools.benchmark.chart import draw

        draw(milliseconds, arguments.chart)


if __name__ == "__main__":
    main()
