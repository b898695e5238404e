"""`staticflow profile`: a page and a trace of one update."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
from pathlib import Path

import staticflow
from staticflow import profiler
from staticflow._engine.backends.environment import current_backend
from staticflow._engine.diagnostics.page import caveats, lane_rows
from staticflow._engine.diagnostics.units import duration
from staticflow._engine.runtime import Executor, IPUPlace
from staticflow._launcher import get_rank, get_world_size
from staticflow.cli.samples import sample_feed
from staticflow.cli.sources import source_model
from staticflow.cli.strategies import chosen_strategy
from staticflow.cli.text import model_prints_aside, printable, table

_KERNELS_SHOWN = 10


def main(arguments: argparse.Namespace) -> None:
    page = arguments.output
    trace = arguments.trace or f"{page.removesuffix(Path(page).suffix)}.trace.json"
    if os.path.realpath(trace) == os.path.realpath(page):
        raise ValueError(f"the page and the trace cannot both be {page}")
    page, trace = _for_this_rank(page), _for_this_rank(trace)
    staticflow.seed(arguments.seed)
    model = source_model(arguments.source)
    strategy = chosen_strategy(arguments, model.trains)
    compiled = model.compiled(strategy, dict(arguments.shape), current_backend())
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


def _for_this_rank(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return f"{stem}.rank{get_rank()}{suffix}" if get_world_size() > 1 else path
