"""`staticflow inspect`: what a plan or a saved model holds, and what running it costs."""

from __future__ import annotations

import argparse
import json
import textwrap
from collections.abc import Iterator, Mapping

from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.diagnostics.units import scaled
from staticflow._engine.formats.plans.files import is_plan, read_plan
from staticflow._engine.formats.plans.manifest import Contents
from staticflow._engine.graph import Shape, known
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime.feeds import names_of
from staticflow._engine.strategy.data import strategy_from
from staticflow.cli.sources import Model, saved_model, with_shapes
from staticflow.cli.summary import (
    Summary,
    counted,
    described,
    summarize,
    summarize_plan,
)
from staticflow.cli.text import printable, table

_WIDTH = 100


def main(arguments: argparse.Namespace) -> None:
    shapes = dict(arguments.shape)
    if not is_plan(arguments.file):
        summary = _model_summary(saved_model(arguments.file, shapes), shapes)
    elif isinstance(contents := read_plan(arguments.file), Contents) and not shapes:
        summary = summarize_plan(contents)
    else:
        summary = summarize(with_shapes(contents, shapes, REFERENCE))
    if arguments.json:
        print(json.dumps(summary, indent=2))
    else:
        print("\n".join(map(printable, _lines(summary))))


def _model_summary(model: Model, shapes: Mapping[str, Shape]) -> Summary:
    """Describe the model as it is declared, and its costs if its sizes are known."""
    block, fetches = model.program.global_block(), names_of(model.fetches, model.program, "fetch")
    inputs = {name: type_of(block.var(name)) for name in model.feeds}
    summary = {
        "inputs": described(inputs),
        "outputs": described({name: type_of(block.var(name)) for name in fetches}),
        "parameters": sum(type_of(x).size for x in block.vars.values() if x.persistable),
        "ops": counted(op.type for block in model.program.blocks for op in block.ops),
    }
    if not shapes and not all(known(*type.shape[1:]) for type in inputs.values()):
        return summary
    costs = summarize(
        model.compiled(strategy_from({"is_training": False}), shapes, allows_open=True)
    )
    if "stages" not in costs:
        return summary
    return (costs | summary) | {key: costs[key] for key in ("inputs", "outputs") if shapes}


def _lines(summary: Summary) -> Iterator[str]:
    for title in ("inputs", "outputs"):
        yield title.capitalize()
        yield from table([[x["name"], f"{x['dtype']}{x['shape']}"] for x in summary[title]])
    if (count := summary.get("micro_batches_per_run", 1)) > 1:
        yield f"These are one micro-batch; a run takes {count}."
    if is_open := any(-1 in x["shape"] for x in summary["inputs"]):
        yield "A size of -1 is open: each feed decides it."
    ops = [f"{op}\0x{count}" for op, count in summary["ops"].items()]
    yield f"\nOps ({sum(summary['ops'].values())}), with {summary['parameters']:,} parameters"
    for line in textwrap.wrap(", ".join(ops), _WIDTH, initial_indent="  ", subsequent_indent="  "):
        yield line.replace("\0", " ")
    if "stages" not in summary:
        cause = "sizes that are not known; --shape binds those of an input"
        yield "\nThe costs depend on " + (cause if is_open else "the data") + "."
        return

    calls = [[x["op"], x["source"], f"stage {x['stage']}"] for x in summary["host_calls"]]
    yield "Host calls" if calls else "Host calls: none"
    yield from table(calls)
    rows = summary.get("costed_rows")
    yield "\nStages" + (f", for {rows} row(s) in a micro-batch" if rows else "")
    header = ["stage", "IPU", "parameters", "FLOPs a micro-batch", "peak memory"]
    yield from table([header, *map(_stage_cells, summary["stages"])], align=">")
    yield "\nSchedule"
    yield textwrap.indent(summary["schedule"], "  ")
    yield f"  Predicted bubble: {summary['bubble']:.1%} of the IPUs' time, going by FLOPs"


def _stage_cells(stage: Summary) -> list[str]:
    counts = [f"{stage[key]:,}" for key in ("stage", "ipu", "parameters")]
    return [*counts, scaled(stage["flops"], ""), scaled(stage["peak_bytes"], "B")]
