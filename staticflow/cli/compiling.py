"""`staticflow compile`: a model and a strategy in, a plan file out."""

from __future__ import annotations

import argparse
import json
import os

import staticflow
from staticflow._engine.formats.plans.files import contents_of
from staticflow.cli.sources import source_model
from staticflow.cli.strategies import chosen_strategy
from staticflow.cli.summary import summarize


def main(arguments: argparse.Namespace) -> None:
    staticflow.seed(arguments.seed)
    model = source_model(arguments.source)
    compiled = model.compiled(chosen_strategy(arguments, model.trains), dict(arguments.shape))
    staticflow.save_plan(compiled, arguments.output)
    size = os.path.getsize(arguments.output)
    if arguments.json:
        summary = summarize(contents_of(compiled))
        print(json.dumps({"file": arguments.output, "bytes": size, **summary}, indent=2))
    else:
        print(f"Wrote {arguments.output}, {size:,} bytes")
        print(compiled.describe_schedule())
