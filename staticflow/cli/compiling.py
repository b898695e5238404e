"""`staticflow compile`: a model and a strategy in, a plan file out."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Mapping

import staticflow
from staticflow._engine.graph import Shape, known
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow._engine.strategy.settings import Distribution, Settings
from staticflow.cli.runs import treats_rows_alone
from staticflow.cli.sources import Choice, chosen_model
from staticflow.cli.summary import has_one_plan, summarize
from staticflow.cli.text import printable


def main(arguments: argparse.Namespace) -> None:
    model, strategy, _ = choice = chosen_model(arguments, arguments.output)
    shapes = dict(arguments.shape)
    is_asked_for = any(not known(*shape[:1]) for shape in shapes.values())
    is_open = is_asked_for or _leaves_rows_unsaid(choice, shapes)
    compiled = model.compiled(
        strategy, (model.input_shapes if is_open else {}) | shapes, allows_open=True
    )
    # Unless it is asked for, an open batch must give what the default micro-batch of one row does.
    is_optional = is_open and not is_asked_for and has_one_plan(compiled)
    if is_optional and not treats_rows_alone(compilation_of(compiled)):
        compiled = model.compiled(strategy, shapes, allows_open=True)
    has_schedule = has_one_plan(compiled)  # Planning finds mistakes, so it comes before saving.
    staticflow.save_plan(compiled, arguments.output)
    size = os.path.getsize(arguments.output)
    if arguments.json:
        print(
            json.dumps({"file": arguments.output, "bytes": size, **summarize(compiled)}, indent=2)
        )
        return
    print(f"Wrote {arguments.output}, {size:,} bytes")
    for name, type in compilation_of(compiled).types.items():
        if not known(*type.shape):
            print(printable(f"Input '{name}' is {type}: each feed decides a size of -1"))
    if has_schedule:
        print(compiled.describe_schedule())


def _leaves_rows_unsaid(choice: Choice, shapes: Mapping[str, Shape]) -> bool:
    """Whether it is plain inference, and nothing gives the size of a batch."""
    settings = Settings.of(choice.strategy)
    return not (
        settings.training
        or settings.batches * settings.replicas > 1
        or settings.distribution is not Distribution.OFF
        or choice.strategy.get_option("synthetic_data_mode")
        or "micro_batch_size" in choice.given_options
        or shapes
    )
