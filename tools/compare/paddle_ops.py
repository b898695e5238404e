"""Run the op table on staticflow and on real Paddle, and list the rows that differ.

    python -m venv paddle-env
    paddle-env/bin/pip install paddlepaddle==2.6.2 "numpy<2" setuptools
    python tools/compare/paddle_ops.py --python paddle-env/bin/python

It compares the dtypes, shapes and values of results, and their gradients. It fails if a row differs
and tests/support/op_table/differences.py does not say why, or if that lists a row which agrees.
"""

from __future__ import annotations

import argparse
import importlib
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
DTYPES = ("float32", "float64")
TOLERANCES = {"float32": 1e-4, "float64": 1e-6}  # Paddle rounds float attributes to float32.
SECONDS_PER_ROW = 20

Outcome = dict[str, Any]
"""The "results" and "gradients" of a row. Each is a list of (dtype, shape, values), or an error."""


def _evaluate(name: str, dtype: str, order: int) -> list[Any]:
    import staticflow
    from tests.support import op_cases, op_table

    with op_cases.fresh_programs(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        case = op_cases.Case(op_table.ROWS[name], dtype, order=order)
        op_cases.initialise()
        (fetched,) = op_cases.run([case], staticflow.CPUPlace())
    return [(x.dtype.name, list(x.shape), x.ravel().tolist()) for x in fetched[order]]


def _report(name: str, dtype: str, connection: Connection) -> None:
    for order in (0, 1):
        try:
            connection.send(_evaluate(name, dtype, order))
        except Exception as error:
            connection.send(f"{type(error).__name__}: {' '.join(str(error).split())[-150:]}")


def _outcome(name: str, dtype: str) -> Outcome:
    """Run a row in a process of its own, because some make Paddle crash or hang."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=_report, args=(name, dtype, sender)
    )
    process.start()
    sender.close()
    outcome: Outcome = {}
    for part in "results", "gradients":
        try:
            outcome[part] = receiver.recv() if receiver.poll(SECONDS_PER_ROW) else "a hang"
        except EOFError:
            outcome[part] = "a crash"
    process.kill()
    process.join()
    return outcome


def _outcomes() -> dict[str, list[Outcome]]:
    from tests.support import op_cases, op_table  # noqa: F401  Loaded once for all.

    return {name: [_outcome(name, dtype) for dtype in DTYPES] for name in op_table.ROWS}


def _let_paddle_stand_for_staticflow() -> None:
    importlib.import_module("paddle").enable_static()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "paddle":
            sys.modules["staticflow" + name.removeprefix("paddle")] = module


def _difference(ours: Outcome, theirs: Outcome, tolerance: float) -> str | None:
    for part in "results", "gradients":
        a, b = ours[part], theirs[part]
        if isinstance(a, str) or isinstance(b, str):
            return f"{part}: " + (f"here {a}" if isinstance(a, str) else f"in Paddle {b}")
        types, their_types = ([list(x[:2]) for x in side] for side in (a, b))
        if types != their_types:
            return f"{part}: here {types}, in Paddle {their_types}"
        for position, ((dtype, _, x), (_, _, y)) in enumerate(zip(a, b, strict=True)):
            is_float = np.dtype(dtype).kind == "f"
            agree = np.isclose(x, y, tolerance, tolerance, True) if is_float else np.equal(x, y)
            if not agree.all():
                i = int(agree.argmin())
                return f"{part}[{position}], element {i}: here {x[i]:.6g}, in Paddle {y[i]:.6g}"
    return None


def _in_paddle(python: str) -> dict[str, list[Outcome]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outcomes.json")
        command = [python, "-I", __file__, "--python", python, "--record", str(path)]
        finished = subprocess.run(command, capture_output=True, text=True)
        if finished.returncode:
            sys.exit(f"{python} could not run the table:\n{finished.stderr}")
        return json.loads(path.read_text())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--python", required=True, help="an interpreter that has Paddle 2.6.2")
    parser.add_argument("--rows", help='a regular expression for the rows, named "module/row"')
    parser.add_argument("--known", action="store_true", help="show the known differences too")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sys.path.insert(0, str(ROOT))
    if arguments.rows:
        os.environ["OP_TABLE_ROWS"] = arguments.rows
    if arguments.record:
        _let_paddle_stand_for_staticflow()
        arguments.record.write_text(json.dumps(_outcomes()))
        return 0

    from tests.support.op_table.differences import DIFFERENCES

    os.environ.setdefault("STATICFLOW_BACKEND", "reference")
    ours, theirs = _outcomes(), _in_paddle(arguments.python)
    differing, surprises = 0, 0
    for name in ours:
        runs = zip(DTYPES, ours[name], theirs[name], strict=True)
        found = [f"{t} {text}" for t, a, b in runs if (text := _difference(a, b, TOLERANCES[t]))]
        is_surprise = bool(found) != (name in DIFFERENCES)
        differing, surprises = differing + bool(found), surprises + is_surprise
        if is_surprise or (found and arguments.known):
            print(f"{name}: {found[0] if found else 'listed as different, but agrees'}")
    print(f"{len(ours)} rows: {differing} differ, {surprises} not as listed")
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
