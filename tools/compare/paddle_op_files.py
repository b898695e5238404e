"""Exchange the whole op table with real Paddle, as inference models, and list what goes wrong.

    python tools/compare/paddle_op_files.py --python PYTHON

PYTHON is an interpreter that has Paddle. Each side saves every row with the results that it gets,
and the other loads and runs it. Paddle 3 only saves, as JSON. A row may be refused with
NotImplementedError; any other error, or another result, fails unless the row is listed in
tests/support/op_table/differences.py.
"""

from __future__ import annotations

import argparse
import collections
import importlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-4
SECONDS_PER_ROW = 30


def save(name: str, folder: Path) -> None:
    try:
        save_model(name, folder, unknown_batch=True)
    except Exception:
        if sys.modules["staticflow"].__name__ != "paddle":
            raise
        save_model(name, folder, unknown_batch=False)  # Many of its checks take -1 for a size.


def save_model(name: str, folder: Path, unknown_batch: bool) -> None:
    import staticflow as paddle
    from tests.support import op_cases, op_table

    with op_cases.fresh_programs():
        case = op_cases.Case(op_table.ROWS[name], "float32", unknown_batch=unknown_batch)
        op_cases.initialise()
        executor = paddle.static.Executor(paddle.CPUPlace())
        paddle.static.save_inference_model(str(folder / "m"), case.inputs, case.results, executor)
        np.savez(folder / "feed.npz", **case.feed)
        if paddle.__version__ >= "3":
            results = run(folder)  # A clone of its Program would have other variables.
        else:
            program = paddle.static.default_main_program().clone(for_test=True)
            results = executor.run(program, case.feed, case.results)
    np.savez(folder / "results.npz", *results)


def run(folder: Path) -> list[np.ndarray]:
    import staticflow as paddle

    executor, feed = paddle.static.Executor(paddle.CPUPlace()), np.load(folder / "feed.npz")
    with paddle.static.scope_guard(paddle.static.Scope()):
        program, names, outputs = paddle.static.load_inference_model(str(folder / "m"), executor)
        return executor.run(program, {name: feed[name] for name in names}, outputs)


def check(name: str, folder: Path) -> None:
    for actual, expected in zip(run(folder), np.load(folder / "results.npz").values(), strict=True):
        np.testing.assert_equal((actual.dtype, actual.shape), (expected.dtype, expected.shape))
        np.testing.assert_allclose(actual, expected, TOLERANCE, TOLERANCE)


def attempt(step: Callable[[str, Path], None], name: str, folder: Path) -> None:
    """Leave any error in a file. Some rows make Paddle crash, so each has a process of its own."""

    def report() -> None:
        warnings.simplefilter("ignore")
        try:
            step(name, folder)
            note.unlink()
        except Exception as error:
            text = " ".join(str(error).split())
            note.write_text(f"{type(error).__name__}: {text[-300:]}")

    note = folder / f"{step.__name__}.txt"
    note.write_text("a crash or a hang")
    process = multiprocessing.get_context("fork").Process(target=report)
    process.start()
    process.join(SECONDS_PER_ROW)
    process.kill()


def take_turn(saves_to: Path | None, checks: Path | None) -> None:
    from tests.support import op_cases, op_table  # noqa: F401  Loaded once for all.

    for index, name in enumerate(op_table.ROWS):
        if saves_to:
            (saves_to / str(index)).mkdir(parents=True)
            attempt(save, name, saves_to / str(index))
        if checks and (checks / str(index) / "results.npz").exists():
            attempt(check, name, checks / str(index))


def take_paddles_turn(work: Path) -> None:
    paddle = importlib.import_module("paddle")
    paddle.enable_static()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "paddle":
            sys.modules["staticflow" + name.removeprefix("paddle")] = module
    take_turn(work / "theirs", work / "ours" if paddle.__version__ < "3" else None)


def summarize(work: Path) -> int:
    from tests.support.op_table import ROWS
    from tests.support.op_table.differences import DIFFERENCES

    counts: collections.Counter[str] = collections.Counter()
    for side, direction in ("ours", "to Paddle"), ("theirs", "from Paddle"):
        for index, name in enumerate(ROWS if (work / side).exists() else ()):
            note = next((work / side / str(index)).glob("*.txt"), None)
            text = note.read_text() if note else ""
            if not note:
                verdict = "agree"
            elif (side, note.stem) == ("theirs", "save"):
                verdict = "cannot be saved by Paddle"
            elif text.startswith("NotImplementedError") and (side, note.stem) != ("ours", "check"):
                verdict = "are refused"
            else:
                verdict = "differ as listed" if name in DIFFERENCES else "FAIL"
            counts[f"{direction}: {{}} rows {verdict}"] += 1
            if verdict in ("are refused", "FAIL"):
                print(f"{direction}, {name}: {text}")
    print(*(line.format(count) for line, count in sorted(counts.items())), sep="\n")
    return int(any(line.endswith("FAIL") for line in counts))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--python", required=True, help="an interpreter that has Paddle")
    parser.add_argument("--rows", help='a regular expression for the rows, named "module/row"')
    parser.add_argument("--keep", type=Path, help="a new folder that keeps the models")
    parser.add_argument("--as-paddle", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sys.path.insert(0, str(ROOT))
    if arguments.rows:
        os.environ["OP_TABLE_ROWS"] = arguments.rows
    if arguments.as_paddle:
        take_paddles_turn(arguments.keep)
        return 0

    os.environ.setdefault("STATICFLOW_BACKEND", "reference")
    importlib.import_module("staticflow._engine.formats.models")
    ask = [arguments.python, "-I", "-c", "import paddle; print(paddle.__version__)"]
    loads_ours = subprocess.check_output(ask, text=True, stderr=subprocess.DEVNULL) < "3"
    with tempfile.TemporaryDirectory() as temporary:
        work = arguments.keep or Path(temporary)
        take_turn(work / "ours" if loads_ours else None, None)
        command = [arguments.python, "-I", __file__, "--python=", "--as-paddle", f"--keep={work}"]
        finished = subprocess.run(command, capture_output=True, text=True)
        if finished.returncode:
            sys.exit(f"{arguments.python} could not run the table:\n{finished.stderr}")
        take_turn(None, work / "theirs")
        return summarize(work)


if __name__ == "__main__":
    sys.exit(main())
