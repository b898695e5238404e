"""`staticflow predict`: arrays in, arrays out."""

from __future__ import annotations

import argparse
import json
import warnings
from collections.abc import Mapping

import numpy as np

from staticflow import load_plan
from staticflow._engine.formats.npz import read_npz, write_npz
from staticflow._engine.formats.plans.files import is_plan
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.runtime import CPUPlace, Executor, IPUPlace
from staticflow._engine.runtime.feeds import names_of
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of
from staticflow.cli.sources import saved_model
from staticflow.cli.summary import described


def main(arguments: argparse.Namespace) -> None:
    if is_plan(arguments.file):
        results = _run_plan(load_plan(arguments.file), read_npz(arguments.feed))
    else:
        program, _, fetches, scope = saved_model(arguments.file)
        arrays = Executor(CPUPlace()).run(program, read_npz(arguments.feed), fetches, scope=scope)
        results = dict(zip(names_of(fetches, program, "fetch"), arrays, strict=True))
    write_npz(arguments.output, results)
    types = {name: TensorType(array.shape, array.dtype) for name, array in results.items()}
    if arguments.json:
        print(json.dumps({"file": arguments.output, "outputs": described(types)}, indent=2))
    else:
        print(f"Wrote {arguments.output}:", ", ".join(f"{k!r} {v}" for k, v in types.items()))


def _run_plan(program: IpuProgram, feed: Mapping[str, Array]) -> dict[str, Array]:
    """Return results whose rows follow the feed's, with no axes for runs or micro-batches."""
    if compilation_of(program).executable.plan.writes_state:
        warnings.warn(
            "this plan updates its state as it runs, as training does, and the file keeps the old "
            "state; for predictions, compile with --inference",
            stacklevel=1,
        )
    runs = _whole_runs(program, feed)
    parts = {
        name: x.reshape(runs, -1) if runs > 1 else [x]
        for name, x in feed.items()
        if name in program.feed_names
    }
    executor, names = Executor(IPUPlace()), program.fetch_names
    fetched = [
        executor.run(program, {**feed, **{name: x[i] for name, x in parts.items()}}, names)
        for i in range(runs)
    ]
    results = {}
    for name, arrays in zip(names, zip(*fetched, strict=True), strict=True):
        shape, count = (
            arrays[0].shape[len(compilation_of(program).leading_axes) :],
            runs * compilation_of(program).count,
        )
        micro_batches = np.reshape(arrays, (count, *shape))
        joined = np.concatenate(micro_batches) if shape else micro_batches
        results[name] = micro_batches[0] if count == 1 else joined
    return results


def _whole_runs(program: IpuProgram, feed: Mapping[str, Array]) -> int:
    """Count the runs that the feed fills. If it fills none, the one run says what is wrong."""
    counts = set()
    for name, type in compilation_of(program).types.items():
        if name in feed and type.size:
            row = type.shape[1:]
            if row and feed[name].shape[-len(row) :] != row:
                raise ValueError(
                    f"input '{name}' takes rows of shape {list(row)}, "
                    f"but was fed shape {list(feed[name].shape)}"
                )
            counts.add(divmod(feed[name].size, compilation_of(program).count * type.size))
    (runs, rest), *others = counts or [(1, 0)]
    return 1 if rest or others else max(runs, 1)
