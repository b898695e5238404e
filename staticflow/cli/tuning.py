"""`staticflow tune`: the fastest layout of a batch, as a strategy file."""

from __future__ import annotations

import argparse
import functools
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.diagnostics.layouts import Layout, annotated_ipus, layouts
from staticflow._engine.diagnostics.trials import Trials
from staticflow._engine.diagnostics.tuning import Estimate, Tuner, contenders, search
from staticflow._engine.diagnostics.units import counted, duration, scaled
from staticflow._engine.graph import Shape, known
from staticflow._engine.runtime.feeds import names_of
from staticflow._engine.strategy.data import options_of
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow.cli.samples import sample_feed
from staticflow.cli.sources import Model, chosen_model
from staticflow.cli.strategies import write_options
from staticflow.cli.text import model_prints_aside, printable, status, table

_ROWS_SHOWN = 12
_FIELDS = {"stages": ("ipus", "cut"), "micro-batch": ("rows",)}
"""Of a Layout, for the values of --keep that are not named after one."""


def main(arguments: argparse.Namespace) -> None:
    if current_backend() is REFERENCE:
        raise RuntimeError("tune times native kernels; unset STATICFLOW_BACKEND")
    (model, strategy, _), shapes = chosen_model(arguments, arguments.output), dict(arguments.shape)
    fixed_rows = _fixed_rows(model, shapes)
    given = Layout.of(strategy, fixed_rows or strategy.get_option("micro_batch_size"))
    space = _space(arguments, model, strategy, given, bool(fixed_rows))
    fetches = names_of(model.fetches, model.program, "fetch")
    tuner = Tuner(Trials(model.program, model.scope, shapes), strategy, fetches)

    ranking = _ranked(tuner, space, given, arguments.simulate)
    chosen = contenders(ranking, arguments.measure)
    chosen += [x for x in ranking if x.layout == given and x.fits and x not in chosen]
    with model_prints_aside(), status(f"Measuring {len(chosen)}"):
        seconds = tuner.measure(chosen, functools.partial(sample_feed, arguments), arguments.runs)
    ranking.sort(key=lambda x: seconds.get(x.layout, math.inf))
    best = ranking[0].layout
    options = options_of(best.applied_to(strategy))
    write_options(Path(arguments.output), options)

    if arguments.json:
        facts = {"file": arguments.output, "strategy": options, "batch_size": best.batch}
        facts |= {"layouts": len(space), "refused": len(tuner.refusals)}
        print(json.dumps(facts | {"ranking": [_facts(x, seconds) for x in ranking]}, indent=2))
        return
    lines = [
        f"{counted(best.batch, 'row')} {'an update' if strategy.is_training else 'a run'}, on "
        f"{counted(current_backend().threads, 'thread')}: simulated {len(ranking)} of "
        f"{counted(len(space), 'layout')}, and measured {len(seconds)}",
        *table(_rows(ranking[: max(_ROWS_SHOWN, len(seconds))], seconds, given), align=">"),
        *_remarks(best, given, tuner.refusals),
        f"Wrote the first to {arguments.output}, for --strategy",
    ]
    print(printable("\n".join(lines)))


def _fixed_rows(model: Model, shapes: Mapping[str, Shape]) -> int | None:
    """Return the rows of a micro-batch, if no input leaves them to the strategy."""
    firsts = [x for shape in {**model.input_shapes, **shapes}.values() for x in shape[:1]]
    return (firsts or [1])[0] if known(*firsts) else None


def _space(
    arguments: argparse.Namespace,
    model: Model,
    strategy: IpuStrategy,
    given: Layout,
    has_fixed_rows: bool,
) -> list[Layout]:
    batch = arguments.batch_size or given.batch
    most = arguments.max_ipus or max(current_backend().threads, given.ipus * given.replicas)
    kept = {*arguments.keep, *["micro-batch"] * has_fixed_rows}
    if "micro-batch" in kept and batch % given.rows:
        raise ValueError(f"a batch of {batch} is no multiple of the micro-batch of {given.rows}")
    fields = [field for axis in kept for field in _FIELDS.get(axis, (axis,))]
    space = [given] * (given.batch == batch and given.ipus * given.replicas <= most)
    space += [
        layout
        for layout in layouts(batch, most, annotated_ipus(model.program), strategy.is_training)
        if layout != given and all(getattr(layout, x) == getattr(given, x) for x in fields)
    ]
    if not space:
        raise ValueError(
            f"no layout of {counted(batch, 'row')} on at most {counted(most, 'IPU')} keeps the "
            f"strategy's {' and '.join(sorted(kept))}"
        )
    return space


def _ranked(tuner: Tuner, space: Sequence[Layout], given: Layout, budget: int) -> list[Estimate]:
    """Return the estimates from the best down, or raise unless one of them can run."""
    numbers = itertools.count(1)

    def estimate(layout: Layout) -> Estimate | None:
        with status(f"Simulating {next(numbers)} of {min(budget, len(space))}"):
            return tuner.estimate(layout)

    ranking = search(space, given, estimate, budget)
    if not ranking:
        raise next(iter(tuner.refusals.values()))
    if not ranking[0].fits:
        raise MemoryError(
            f"no layout fits in device_memory_limit and in half of this machine's memory; the "
            f"nearest needs {max(ranking[0].prediction.ipu_bytes):,} bytes on its fullest IPU. "
            "Raise the limit, --max-ipus or --simulate"
        )
    return ranking


def _facts(estimate: Estimate, seconds: Mapping[Layout, float]) -> dict[str, object]:
    layout, prediction, _ = estimate
    return {
        "ipus": layout.ipus,
        "cut": layout.cut.value or None,
        "replicas": layout.replicas,
        "micro_batch_size": layout.rows,
        "micro_batches": layout.micro_batches,
        "schedule": layout.schedule and layout.schedule.value,
        "recomputation": layout.recomputation.value,
        "peak_bytes": max(prediction.ipu_bytes),
        "fits": estimate.fits,
        "predicted_seconds": prediction.seconds,
        "measured_seconds": seconds.get(layout),
    }


def _rows(
    estimates: Sequence[Estimate], seconds: Mapping[Layout, float], given: Layout
) -> list[list[str]]:
    choices = ["IPUs", "replicas", "micro-batches", "schedule", "recompute"]
    rows = [[*choices, "memory", "predicted", "measured", ""]]
    for estimate in estimates:
        layout, prediction, _ = estimate
        measured = duration(seconds[layout]) if layout in seconds else ""
        row = [
            f"{layout.ipus} {layout.cut.value}".strip(),
            str(layout.replicas),
            f"{layout.micro_batches} of {layout.rows}",
            layout.schedule.value if layout.schedule else "",
            layout.recomputation.name.lower() if layout.recomputation else "",
            scaled(max(prediction.ipu_bytes), "B"),
            duration(prediction.seconds),
            measured if estimate.fits else "too large",
            "given" if layout == given else "",
        ]
        rows.append(row)
    return rows


def _remarks(best: Layout, given: Layout, refusals: Mapping[Layout, Exception]) -> Iterator[str]:
    if refusals:
        yield f"{len(refusals)} did not compile; the first: {next(iter(refusals.values()))}"
    if best.batch == 1:
        yield "One row leaves little to choose; give the size of your batch as --batch-size."
    if best.rows != given.rows:
        yield (
            f"A micro-batch has {counted(best.rows, 'row')} now, not {given.rows}. That changes "
            "batch norm and some losses:\n`staticflow verify` says if yours, and "
            "--keep micro-batch prevents it."
        )
