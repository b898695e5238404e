"""`staticflow profile`: a page and a trace of one update."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
from pathlib import Path

from staticflow import profiler
from staticflow._engine.backends.environment import current_backend
from staticflow._engine.diagnostics.page import caveats, lane_rows
from staticflow._engine.diagnostics.units import duration
from staticflow._engine.formats.plans.files import is_plan, read_plan
from staticflow._engine.runtime import Executor, IPUPlace
from staticflow._engine.runtime.ipu_program import IpuProgram
from staticflow._launcher import get_rank, get_world_size
from staticflow.cli.samples import sample_feed
from staticflow.cli.sources import chosen_model, with_shapes
from staticflow.cli.sparing import spare_inputs
from staticflow.cli.strategies import given_options
from staticflow.cli.text import model_prints_aside, printable, table

_KERNELS_SHOWN = 10


def main(arguments: argparse.Namespace) -> None:
    page = arguments.output
    trace = arguments.trace or f"{page.removesuffix(Path(page).suffix)}.trace.json"
    if os.path.realpath(trace) == os.path.realpath(page):
        raise ValueError(f"the page and the trace cannot both be {page}")
    page, trace = _for_this_rank(page), _for_this_rank(trace)
    compiled = _compiled(arguments, page, trace)
    feed, executor = sample_feed(arguments, compiled), Executor(IPUPlace())
    with model_prints_aside():
        executor.run(compiled, feed)  # The first run pays for threads and for pages of memory.
        with profiler.profile() as report:
            for _ in range(arguments.runs):
                executor.run(compiled, feed)
    report.save_html(page, arguments.source)
    report.save_trace(trace)

    timeline = profiler.latest_timeline(report)
    if arguments.json:
        lanes = [
            {"ipu": x.ipu, "replica": x.replica, "stages": x.stages}
            | {"busy_seconds": x.busy / 1e9, "peak_bytes": x.peak_bytes}
            for x in timeline.lanes
        ]
        facts = {"page": page, "trace": trace, "runs": report.runs}
        facts |= {"seconds": timeline.length / 1e9, "bubble": timeline.bubble, "ipus": lanes}
        facts["kernels"] = [dataclasses.asdict(kernel) for kernel in report.kernels]
        print(json.dumps(facts, indent=2))
        return
    lines = [
        f"{timeline.title}: {duration(timeline.length / 1e9)}, with a bubble of "
        f"{timeline.bubble:.1%}",
        *caveats(timeline),
        *table(lane_rows(timeline), align=">"),
        f"\n{report.table(_KERNELS_SHOWN)}\n",
        f"Wrote {page}, and {trace} for Perfetto",
    ]
    print(printable("\n".join(lines)))


def _compiled(arguments: argparse.Namespace, *outputs: str) -> IpuProgram:
    shapes, backend = dict(arguments.shape), current_backend()
    if not is_plan(arguments.source):
        model, strategy, _ = chosen_model(arguments, *outputs)
        return model.compiled(strategy, shapes, backend, allows_open=True)
    if given_options(arguments) or arguments.checkpoint:
        raise ValueError("a plan has its strategy and its weights; to change them, name its model")
    spare_inputs(list(outputs), [arguments.source, arguments.feed, arguments.strategy])
    return with_shapes(read_plan(arguments.source), shapes, backend)


def _for_this_rank(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return f"{stem}.rank{get_rank()}{suffix}" if get_world_size() > 1 else path
