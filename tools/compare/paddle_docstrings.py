"""Run the examples in an installed Paddle's docstrings on both engines, and compare their values.

    python tools/compare/paddle_docstrings.py PYTHON_WITH_PADDLE [--answers FILE] [NAME ...]

Each example runs in a forked process. Random inputs and initial weights are replaced by the same
NumPy draws on both sides. The tensors and numbers that an example leaves behind must then agree,
but for those that differ between two runs on Paddle, where only shapes and dtypes count. Examples
that fail on Paddle itself, or that need a GPU or a download, are not counted.
"""

from __future__ import annotations

import argparse
import doctest
import inspect
import itertools
import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

MODULES = "paddle", "paddle.nn", "paddle.nn.functional", "paddle.optimizer", "paddle.jit"
NEEDED_SHARE, SECONDS, TOLERANCE = 0.9, 60, 2e-4
_NOT_FOR_ONE_HOST = re.compile(r"REQUIRES|\.datasets|pretrained=True|dist\.spawn")
_DRAWS = "rand", "randn", "uniform", "normal", "standard_normal", "randint"
_CONSTANT_WEIGHTS = 0, 0.25, 0.5, 1
_UNINITIALIZED = "paddle.empty ", "paddle.empty_like "

Value = tuple[str, tuple[int, ...], list[Any]]
"""A dtype, a shape and the elements, which any NumPy can unpickle."""
Outcome = dict[str, Value] | str
"""The values by their names, or an error."""


def examples() -> Iterator[tuple[str, str]]:
    for path in MODULES:
        module = sys.modules[path]
        for name in dict.fromkeys(module.__all__):
            owner = getattr(module, name)
            members = vars(owner).items() if inspect.isclass(owner) and name != "Tensor" else ()
            documented = {name: owner} | {f"{name}.{x}": y for x, y in members if x[0] != "_"}
            for label, each in documented.items():
                blocks = re.split(r"\.\. code-block", inspect.getdoc(each) or "")[1:]
                for number, block in enumerate(blocks, 1):
                    if (code := _code_in(block)) and not _NOT_FOR_ONE_HOST.search(block):
                        yield f"{path}.{label} {number}", code


def _code_in(block: str) -> str:
    plain = re.sub(r"#\s*doctest:.*", "", block)
    try:
        return "".join(x.source for x in doctest.DocTestParser().get_examples(plain))
    except ValueError:  # Its indentation is broken.
        return ""


def _replace_randomness(paddle: Any, seed: int) -> None:
    calls, weights = itertools.count(), {}

    def redraw_weight(x: Any) -> None:
        is_new = isinstance(x, paddle.Tensor) and hasattr(x, "trainable") and id(x) not in weights
        if is_new and paddle.in_dynamic_mode():
            weights[id(x)], given = x, x.numpy()
            if given.flat[0] not in _CONSTANT_WEIGHTS:
                numbers = np.random.default_rng(given.shape).uniform(-0.3, 0.3, given.shape)
                x.set_value(numbers.astype(given.dtype))

    def drawing(function: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            x = function(*args, **kwargs)
            if sys._getframe(1).f_globals["__name__"] == "example" and paddle.in_dynamic_mode():
                numbers, given = np.random.default_rng(next(calls)), x.numpy()
                if given.dtype.kind == "i":
                    bounds = inspect.signature(function).bind(*args, **kwargs).arguments
                    new = numbers.integers(bounds.get("low", 0), bounds.get("high"), given.shape)
                else:
                    new = numbers.uniform(0.05, 0.95, given.shape)
                x.set_value(np.asarray(new, given.dtype))
            return x

        return call

    def keeping(method: Any) -> Any:
        def call(layer: Any, name: str, parameter: Any) -> Any:
            redraw_weight(parameter)
            return method(layer, name, parameter)

        return call

    paddle.seed(seed)
    paddle.seed = lambda _: None
    np.random.seed(0)
    for name in _DRAWS:
        setattr(paddle, name, drawing(getattr(paddle, name)))
    for name in "__setattr__", "add_parameter":
        setattr(paddle.nn.Layer, name, keeping(getattr(paddle.nn.Layer, name)))


def _values_in(paddle: Any, name: str, x: Any) -> Iterator[tuple[str, Value]]:
    if isinstance(x, list | tuple):
        for i, item in enumerate(x[:16]):
            yield from _values_in(paddle, f"{name}[{i}]", item)
    elif isinstance(x, paddle.nn.Layer):
        for key, weight in x.state_dict().items():
            yield from _values_in(paddle, f"{name}.{key}", weight)
    elif isinstance(x, paddle.Tensor | np.ndarray | np.number | int | float):
        if isinstance(x, paddle.static.Variable) and not paddle.in_dynamic_mode():
            return
        array = np.asarray(x.numpy() if isinstance(x, paddle.Tensor) else x)
        if array.dtype.kind in "biufc":
            yield name, (array.dtype.name, array.shape, array.ravel()[:4096].tolist())


def _run(code: str, seed: int) -> Outcome:
    import paddle

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("example.py").write_text(code)  # `to_static` reads the source.
        names: dict[str, Any] = {"__name__": "example"}
        try:
            _replace_randomness(paddle, seed)
            exec(compile(code, os.path.abspath("example.py"), "exec"), names)
            return dict(x for name, y in names.items() for x in _values_in(paddle, name, y))
        except Exception as error:
            return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


def _in_a_fork(code: str, seed: int) -> Outcome:
    reader, writer = multiprocessing.Pipe(duplex=False)
    if not (child := os.fork()):
        signal.alarm(SECONDS)
        writer.send(_run(code, seed))
        os._exit(0)
    writer.close()
    try:
        return reader.recv()
    except EOFError:
        return "it crashed, or took too long"
    finally:
        os.waitpid(child, 0)


def work(role: str, given: str, answers: str) -> None:
    """Under Paddle, find and run the examples. Under staticflow, run those in the file `given`."""
    import paddle  # noqa: F401  (Once, before the forks.)

    if role == "oracle":
        found: dict[str, Any] = {
            name: (code, _in_a_fork(code, 1), _in_a_fork(code, 2)) for name, code in examples()
        }
    else:
        codes = pickle.loads(Path(given).read_bytes())
        found = {name: _in_a_fork(code, 1) for name, code in codes.items()}
    Path(answers).write_bytes(pickle.dumps(found))


def difference(actual: Outcome, expected: dict[str, Value], again: Outcome) -> str:
    if isinstance(actual, str):
        return actual
    for name, (dtype, shape, elements) in expected.items():
        if name not in actual:
            return f"{name} is missing"
        is_random = isinstance(again, str) or repr(again.get(name)) != repr(expected[name])
        has_random_shape = not isinstance(again, str) and again.get(name, [0, 0])[1] != shape
        if actual[name][0] != dtype or (actual[name][1] != shape and not has_random_shape):
            return f"{name} is {actual[name][:2]}, not {dtype, shape}"
        tolerance = 1e-2 if dtype == "float16" else TOLERANCE
        ours = actual[name][2]
        if not (is_random or np.allclose(ours, elements, tolerance, tolerance, equal_nan=True)):
            return f"{name} starts {ours[:4]}, not {elements[:4]}"
    return ""


def _answers_of(python: list[str], role: str, given: Path, answers: Path) -> Any:
    command = [*python, __file__, "--work", role, str(given), str(answers)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return pickle.loads(answers.read_bytes())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="an interpreter that has Paddle 2.6.2")
    parser.add_argument("names", nargs="*", help="run only the examples whose names contain one")
    parser.add_argument("--answers", type=Path, help="keeps Paddle's results between runs")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        codes, kept = Path(folder, "codes"), options.answers or Path(folder, "theirs")
        if kept.exists():
            oracle = pickle.loads(kept.read_bytes())
        else:
            oracle = _answers_of([options.python], "oracle", codes, kept)
        chosen = {
            name: runs
            for name, runs in oracle.items()
            if not isinstance(runs[1], str) and any(x in name for x in options.names or [""])
        }
        codes.write_bytes(pickle.dumps({name: runs[0] for name, runs in chosen.items()}))
        launcher = [sys.executable, "-m", "staticflow", "run"]
        ours = _answers_of(launcher, "ours", codes, Path(folder, "ours"))
    counts, agreed = Counter[str](), Counter[str]()
    for name, (_, expected, again) in chosen.items():
        module = max((x for x in MODULES if name.startswith(f"{x}.")), key=len)
        again = "undefined" if name.startswith(_UNINITIALIZED) else again
        if fault := difference(ours[name], expected, again):
            print(f"{name}: {fault}")
        counts[module] += 1
        agreed[module] += not fault
    print(", ".join(f"{x} {agreed[x]} of {count}" for x, count in counts.items()))
    share = agreed.total() / counts.total()
    print(f"{agreed.total()} of {counts.total()} examples agree: {share:.1%}")
    return int(share < NEEDED_SHARE)


if __name__ == "__main__":
    sys.exit(work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main())
