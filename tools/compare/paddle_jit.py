"""Check that Paddle runs and fine-tunes the models of `jit.save`, and the reverse.

    python tools/compare/paddle_jit.py PYTHON_WITH_PADDLE [--record]

Each side saves the functions of tests/support/converted.py that it can convert. The other loads
them, and compares with what plain Python gives. `--record` renews tests/golden/jit.
"""

import argparse
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]


def take_turn(engine: str, task: str, folder: Path) -> None:
    paddle = sys.modules["staticflow"] = __import__(engine)
    from tests.support.converted import FUNCTIONS, INPUTS, Model, fine_tuned, first_and_last

    def results(function) -> list[np.ndarray]:
        flat = paddle.utils.flatten([function(paddle.to_tensor(x)) for x in INPUTS])
        return list(map(np.asarray, flat))

    def save(name: str, function) -> None:
        spec = [paddle.static.InputSpec([None, 3], "float32", "x")]
        paddle.jit.save(paddle.jit.to_static(function, spec, full_graph=True), str(folder / name))

    def compare(name: str, actual, expected) -> bool:
        pairs = zip(actual, expected, strict=True)
        agrees = all(np.allclose(a, b, 1e-4, 1e-4) for a, b in pairs)
        print(f"{engine} {'agrees' if agrees else 'DISAGREES'} on {name}", flush=True)
        return agrees

    if task == "load":
        verdicts = []
        for path in sorted(folder.glob("*.pdmodel")):
            expected = list(np.load(path.with_suffix(".npz")).values())
            try:
                actual = results(paddle.jit.load(str(path.with_suffix(""))))
                verdicts.append(compare(path.stem, actual, expected))
            except Exception as error:
                print(f"{engine} FAILS on {path.stem}: {error}", flush=True)
                verdicts.append(False)
        tuned = fine_tuned(paddle.jit.load(str(folder / "model")))
        verdicts.append(compare("fine-tuning", tuned, np.load(folder / "expected.npz")["tuned"]))
        sys.exit(not all(verdicts))

    traceback.extract_stack = lambda *_, **__: []  # Or ops would hold the paths of the sources.
    save("model", Model())
    (model := Model()).eval()
    expected = {f"y{i}": y for i, y in enumerate(results(model))}
    np.savez(folder / "expected.npz", **expected, tuned=fine_tuned(model))
    if task == "record":
        save("listing", first_and_last)
        return
    np.savez(folder / "model.npz", **expected)
    for name, function in list(FUNCTIONS.items()):
        try:
            save(name, function)
            # Where Paddle's conversion changes the meaning, its file is what counts.
            oracle = paddle.jit.load(str(folder / name)) if engine == "paddle" else function
            np.savez(folder / f"{name}.npz", *results(oracle))
        except Exception:
            if engine != "paddle":
                raise
            (folder / f"{name}.pdmodel").unlink(missing_ok=True)
            print(f"paddle cannot convert {name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    pythons = {"paddle": arguments.python, "staticflow": sys.executable}

    def turn(engine: str, task: str, folder: object) -> int:
        return subprocess.run(
            [pythons[engine], __file__, "turn", engine, task, str(folder)]
        ).returncode

    if arguments.record:
        sys.exit(turn("paddle", "record", ROOT / "tests" / "golden" / "jit"))
    failures = 0
    for writer, reader in (("staticflow", "paddle"), ("paddle", "staticflow")):
        with tempfile.TemporaryDirectory() as folder:
            failures += bool(turn(writer, "save", folder) or turn(reader, "load", folder))
    sys.exit(failures)


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))
    if sys.argv[1:2] == ["turn"]:
        take_turn(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
    else:
        main()
