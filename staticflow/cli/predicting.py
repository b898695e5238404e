"""`staticflow predict`: arrays in, arrays out."""

from __future__ import annotations

import argparse
import json
import warnings

from staticflow import load_plan
from staticflow._engine.formats.npz import read_npz, write_npz
from staticflow._engine.formats.plans.files import is_plan
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program.scope import lock_of
from staticflow._engine.runtime import CPUPlace, Executor
from staticflow._engine.runtime.feeds import names_of
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow.cli.runs import run_on_rows
from staticflow.cli.sources import saved_model
from staticflow.cli.sparing import spare_inputs
from staticflow.cli.summary import described


def main(arguments: argparse.Namespace) -> None:
    spare_inputs([arguments.output], [arguments.file, arguments.feed])
    results = (_run_plan if is_plan(arguments.file) else _run_model)(arguments)
    write_npz(arguments.output, results)
    types = {name: TensorType(array.shape, array.dtype) for name, array in results.items()}
    if arguments.json:
        print(json.dumps({"file": arguments.output, "outputs": described(types)}, indent=2))
    else:
        print(f"Wrote {arguments.output}:", ", ".join(f"{k!r} {v}" for k, v in types.items()))


def _run_plan(arguments: argparse.Namespace) -> dict[str, Array]:
    compilation = compilation_of(load_plan(arguments.file))
    ledger = lock_of(compilation.scope)
    changes_before = ledger.changes
    results = run_on_rows(compilation, read_npz(arguments.feed))
    if ledger.changes != changes_before:
        warnings.warn(
            "this plan updates its state as it runs, as training does, and the file keeps the old "
            "state; for predictions, compile with --inference",
            stacklevel=1,
        )
    return results


def _run_model(arguments: argparse.Namespace) -> dict[str, Array]:
    feed = read_npz(arguments.feed)
    shapes = {name: array.shape for name, array in feed.items()}
    program, _, fetches, scope = saved_model(arguments.file, shapes)
    spare_inputs([arguments.output], [])
    arrays = Executor(CPUPlace()).run(program, feed, fetches, scope=scope)
    return dict(zip(names_of(fetches, program, "fetch"), arrays, strict=True))
