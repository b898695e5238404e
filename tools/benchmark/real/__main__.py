"""Time models of real size on staticflow and its peers, in float32, and print a Markdown table.

Each engine runs in its own process, on all the cores, and must give the first engine's results.
The speed-up is over the fastest peer. The share of the processor's peak counts operations by the
textbook, so an engine that multiplies less can pass 100%. Memory is the process's peak.

Needs Linux and torch; inference also needs onnx, onnxscript, onnxruntime and openvino.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from staticflow._engine.backends.cpu.peak import peak_flops
from tools.benchmark.real import from_onnx, report
from tools.benchmark.real.worker import THREADS, Figures, Job
from tools.benchmark.real.workloads import WORKLOADS, flops

ROOT = Path(__file__).parents[3]
ENGINES = {
    "train": ["torch", "torch-compile", "staticflow", "staticflow-backend"],
    "infer": ["torch", "onnxruntime", "openvino", "staticflow", "staticflow-onnx"],
}


class JobError(Exception):
    pass


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tools.benchmark.real",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, engines = parser.add_argument, sorted({x for each in ENGINES.values() for x in each})
    add("mode", choices=ENGINES)
    add("models", nargs="*", help=f"by default all: {', '.join(WORKLOADS)}")
    add("--engines", nargs="+", choices=engines)
    add("--rounds", type=int, default=2, help="processes for each engine, which take turns")
    add("--seconds", type=float, default=2, help="of timing in each process")
    add("--profile", action="store_true", help="print the times of staticflow's kernels instead")
    arguments = parser.parse_args()
    arguments.models = arguments.models or list(WORKLOADS)
    arguments.engines = arguments.engines or ENGINES[arguments.mode]
    if arguments.profile:
        arguments.engines = [x for x in arguments.engines if x in report.OURS]
    if strays := [x for x in arguments.models if x not in WORKLOADS]:
        parser.error(f"there is no model '{strays[0]}', only {', '.join(WORKLOADS)}")
    if arguments.mode == "train" and not set(arguments.engines) <= set(ENGINES["train"]):
        parser.error(f"the engines that train are {', '.join(ENGINES['train'])}")
    if not arguments.engines:
        parser.error("--profile needs one of staticflow's engines")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def run(job: Job) -> Any:
    command = [sys.executable, "-m", "tools.benchmark.real.worker", json.dumps(job)]
    child = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if child.returncode:
        raise JobError(f"status {child.returncode}\n{child.stderr[-1500:]}")
    return json.loads(child.stdout.splitlines()[-1])


def compare(job: Job, engines: list[str], rounds: int) -> dict[str, Figures]:
    """Leave out an engine that fails or disagrees. Memory is the last round's, with warm caches."""
    runs: dict[str, list[Figures]] = {engine: [] for engine in engines}
    expected = None
    for engine in engines * rounds:
        if engine not in runs:
            continue
        try:
            figures = Figures(*run(job._replace(engine=engine)))
            expected = expected or figures.results
            if not report.agree(figures.results, expected):
                raise JobError(f"its results start {figures.results[:3]}, not {expected[:3]}")
        except JobError as error:
            print(f"{job.model} failed on {engine}: {error}", file=sys.stderr)
            del runs[engine]
            continue
        runs[engine].append(figures)
        milliseconds, megabytes = 1e3 * figures.step_seconds, figures.peak_bytes / 1e6
        print(
            f"{job.model:12}{engine:16}{milliseconds:10.2f} ms{megabytes:7.0f} MB", file=sys.stderr
        )
    return {
        engine: own[-1]._replace(step_seconds=statistics.median(x.step_seconds for x in own))
        for engine, own in runs.items()
    }


def main() -> int:
    arguments, rows, peak = parse_arguments(), {}, 0.0
    trains, engines = arguments.mode == "train", arguments.engines
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            job = Job("time", model, trains, folder, arguments.seconds)
            if any(engine in from_onnx.STEPPERS for engine in engines):
                run(job._replace(action="export"))
            if arguments.profile:
                for engine in engines:
                    profile = run(job._replace(action="profile", engine=engine))
                    print(f"{model} on {engine}\n{profile}\n", flush=True)
            else:
                figures = compare(job, engines, arguments.rounds)
                rows[model] = report.Row(flops(WORKLOADS[model], trains), figures)
                peak_flops.cache_clear()  # A busy moment would lower one measurement.
                peak = max(peak, peak_flops(THREADS))
    if rows:
        print(f"{THREADS} cores, with a peak of {peak / 1e9:.0f} GFLOP/s.\n")
        print(report.table(rows, engines, peak))
    return int(any(len(row.figures) < len(set(engines)) for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
