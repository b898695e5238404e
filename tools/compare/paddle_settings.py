"""Compare the attributes of every layer, optimizer, clip and scheduler with those of real Paddle.

    python tools/compare/paddle_settings.py --python paddle-env/bin/python

Paddle 2.6.2 says which attributes an object has. Each must exist here with the same value, and
assigning another value to it must have the same effect on the results, be that none. The tool fails
on any difference that paddle_settings_table.py does not explain, and on a class that it lacks.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from tools.compare import paddle_settings_table as table  # noqa: E402

ABSENT, UNCHANGED = "<absent>", "<as made>"
Record = dict[str, Any]
"""A class's "values" by attribute, and its "effects": the results, or an error, by assignment."""


def _described(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_described(x) for x in value]
    if isinstance(value, dict):
        return {str(key): _described(x) for key, x in value.items()}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "shape"):
        return f"a tensor of shape {list(value.shape)}"
    return getattr(value, "__name__", type(value).__name__)


def _flat(results: Any) -> list[Any]:
    is_nested = isinstance(results, list | tuple)
    return [y for x in results for y in _flat(x)] if is_nested else [results]


class Bench:
    """Makes and runs objects of one library, which is Paddle or staticflow."""

    def __init__(self, paddle: Any) -> None:
        self.paddle, self.cases = paddle, table.cases(paddle)
        paddle.enable_static()

    @contextlib.contextmanager
    def made(self, name: str) -> Iterator[Any]:
        static = self.paddle.static
        with (
            static.program_guard(static.Program(), static.Program()),
            static.scope_guard(static.Scope()),
            self.paddle.utils.unique_name.guard(),
        ):
            yield self.cases[name].make()

    def attributes(self, name: str) -> list[str]:
        with self.made(name) as subject:
            common = vars(self.paddle.nn.Layer()) if name.startswith("nn.") else {}
            return [x for x in vars(subject) if x not in common and not table.is_internal(name, x)]

    def record(self, name: str, attributes: list[str]) -> Record:
        with self.made(name) as subject:
            values = {x: _described(getattr(subject, x, ABSENT)) for x in attributes}
        effects = {UNCHANGED: self.effect(name, None, 0)}
        for attribute in attributes:
            for index in range(len(table.alternatives(self.paddle, name, attribute))):
                effects[f"{attribute} {index}"] = self.effect(name, attribute, index)
        return {"values": values, "effects": effects}

    def effect(self, name: str, attribute: str | None, index: int) -> Any:
        try:
            with self.made(name) as subject:
                if attribute is not None:
                    value = table.alternatives(self.paddle, name, attribute)[index]
                    setattr(subject, attribute, value)
                return [np.asarray(x, "float64").tolist() for x in self._use(name, subject)]
        except Exception as error:
            return f"{type(error).__name__}: {' '.join(str(error).split())[-150:]}"

    def _use(self, name: str, subject: Any) -> list[Any]:
        paddle, static = self.paddle, self.paddle.static
        if name.startswith("lr."):
            steps = [[1.0] if name == "lr.ReduceOnPlateau" else []] * 12
            return [[subject.step(*arguments) or subject() for arguments in steps]]
        feed = {f"x{i}": array for i, array in enumerate(self.cases[name].inputs)}
        inputs = [static.data(key, x.shape, x.dtype.name) for key, x in feed.items()]
        if name.startswith("nn."):
            fetches = _flat(subject(*inputs))
        else:
            line = paddle.nn.Linear(inputs[0].shape[1], 2)
            is_optimizer = name.startswith("optimizer.")
            trainer = subject if is_optimizer else paddle.optimizer.SGD(0.1, grad_clip=subject)
            fetches = [line(*inputs).square().mean()]
            trainer.minimize(fetches[0])
        executor = static.Executor(paddle.CPUPlace())
        executor.run(static.default_startup_program())
        parameters = subject.parameters() if name.startswith("nn.") else line.parameters()
        tensors = [static.global_scope().find_var(x.name).get_tensor() for x in parameters]
        random = np.random.RandomState(0)
        for tensor in tensors:
            tensor.set(random.uniform(0.1, 1, tensor.shape()).astype("float32"), paddle.CPUPlace())
        runs = [executor.run(feed=feed, fetch_list=fetches) for _ in range(3)]
        return [*runs[-1], *map(np.array, tensors)]


def _agree(ours: Any, theirs: Any) -> bool:
    return not isinstance(ours, str) and (
        len(ours) == len(theirs)
        and all(
            np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-4, 1e-5, equal_nan=True)
            for a, b in zip(ours, theirs, strict=True)
        )
    )


def _differences(ours: Record, theirs: Record) -> Iterator[tuple[str, str]]:
    for attribute, value in theirs["values"].items():
        if ours["values"][attribute] != value:
            yield attribute, f"is {ours['values'][attribute]!r}, in Paddle {value!r}"
    for assignment, effect in theirs["effects"].items():
        attribute, found = assignment.split()[0], ours["effects"][assignment]
        if isinstance(effect, str):  # A value that Paddle refuses shows nothing.
            if assignment == UNCHANGED:
                yield UNCHANGED, f"Paddle cannot run it: {effect}"
        elif not _agree(found, effect):
            is_ignored = _agree(effect, theirs["effects"][UNCHANGED])
            fault = found if isinstance(found, str) else "gives other results"
            yield attribute, fault + " (Paddle ignores the assignment)" * is_ignored


def _unlisted(paddle: Any, cases: dict[str, Any]) -> list[str]:
    modules = {"nn": paddle.nn, "optimizer": paddle.optimizer, "lr": paddle.optimizer.lr}
    return [
        f"{prefix}.{name}"
        for prefix, module in modules.items()
        for name in module.__all__
        if isinstance(getattr(module, name), type)
        and name not in table.WITHOUT_SETTINGS
        and not {f"{prefix}.{name}", f"clip.{name}"} & cases.keys()
    ]


def _in_paddle(python: str, classes: str) -> dict[str, Record]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "records.json")
        options = ["--python", python, "--classes", classes, "--record", str(path)]
        finished = subprocess.run(
            [python, "-I", __file__, *options], capture_output=True, text=True
        )
        if finished.returncode:
            sys.exit(f"{python} could not run the table:\n{finished.stderr[-2000:]}")
        return json.loads(path.read_text())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--python", required=True, help="an interpreter that has Paddle 2.6.2")
    parser.add_argument("--classes", default="", help='a regular expression, such as "nn.Conv"')
    parser.add_argument("--known", action="store_true", help="show the known differences too")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ.setdefault("STATICFLOW_BACKEND", "reference")
    bench = Bench(importlib.import_module("paddle" if arguments.record else "staticflow"))
    if arguments.record:
        chosen = [name for name in bench.cases if re.search(arguments.classes, name)]
        records = {name: bench.record(name, bench.attributes(name)) for name in chosen}
        arguments.record.write_text(json.dumps(records))
        return 0

    surprises = [f"{name}: is not in the table" for name in _unlisted(bench.paddle, bench.cases)]
    records, known = _in_paddle(arguments.python, arguments.classes), []
    for name, theirs in records.items():
        for attribute, text in _differences(bench.record(name, [*theirs["values"]]), theirs):
            is_known = f"{name}.{attribute}" in table.DIFFERENCES
            (known if is_known else surprises).append(f"{name}.{attribute}: {text}")
    print(*surprises, *known * arguments.known, sep="\n")
    effects = [y for x in records.values() for y in x["effects"].values() if not isinstance(y, str)]
    print(
        f"{len(records)} classes, {sum(len(x['values']) for x in records.values())} attributes, "
        f"{len(effects)} runs: {len(known)} known differences, {len(surprises)} others"
    )
    return int(bool(surprises))


if __name__ == "__main__":
    sys.exit(main())
