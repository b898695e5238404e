"""`staticflow verify`: a strategy beside the serial reference."""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys

from staticflow._engine.diagnostics.verification import verify_with_shapes
from staticflow.cli.samples import sample_feed
from staticflow.cli.sources import chosen_model
from staticflow.cli.text import model_prints_aside, printable


def main(arguments: argparse.Namespace) -> None:
    (model, strategy, _), shapes = chosen_model(arguments), dict(arguments.shape)
    feed = sample_feed(arguments, model.compiled(strategy, shapes))
    with model_prints_aside():
        result = verify_with_shapes(
            model.program, strategy, feed, model.fetches, model.scope, arguments.tolerance, shapes
        )
    if arguments.json:
        facts = json.dumps({"agrees": bool(result), **dataclasses.asdict(result)})
        print(json.dumps(json.loads(facts, parse_constant=str), indent=2))  # JSON has no NaN.
    else:
        print(printable(str(result)))
    if not result:
        sys.stdout.flush()
        sys.exit(1)
