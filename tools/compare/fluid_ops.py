"""Call fluid's functions on staticflow and on Paddle 1.8.5, and list the rows that differ.

    micromamba create -y -p fluid-env -c conda-forge python=3.7 pip
    fluid-env/bin/python -m pip install paddlepaddle==1.8.5 "protobuf<3.21"
    python tools/compare/fluid_ops.py --python fluid-env/bin/python

It compares signatures, and for each row of tests/fluid/table.py the names and shapes of the state,
and the dtypes, shapes, LoD and values of results and gradients. With --files, each side instead
runs the models that the other has saved. It fails if a row differs and the table does not say why.
"""

import argparse
import functools
import inspect
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RECORDED = ROOT / "tests/golden/fluid.json"
MODULES = ("layers", "nets", "io", "optimizer", "initializer", "regularizer", "clip", "metrics")
MODELS = ROOT / "tests/golden/fluid"
KEPT_MODELS = (
    "elementwise/operators of integers",
    "reductions/mean",
    "sequences/rows keep their sequences",
    "sequences/dynamic_lstm",
    "sequences/ctc_greedy_decoder",
    "detection/detection_output",
    "control_flow/StaticRNN",
)
REFUSALS = "here NotImplementedError", "here UserWarning"


def folder_for(name):
    return re.sub(r"\W+", "_", name)


def attempt(function):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error" if sys.modules.get("staticflow") else "ignore")
            return function()
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[-220:]}"


def signatures(fluid):
    """Return each function's parameters, with those defaults that are plain data."""

    def described(parameter):
        default = list(parameter.default) if type(parameter.default) is tuple else parameter.default
        return [parameter.name, default if isinstance(default, (int, float, str, list)) else None]

    found = {}
    for module in MODULES:
        for name in getattr(fluid, module).__all__:
            thing = getattr(getattr(fluid, module), name)
            if callable(thing) and name != "ComposeNotAligned":
                parameters = inspect.signature(thing).parameters.values()
                plain = [x for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]
                found[f"{module}.{name}"] = list(map(described, plain))
    return found


def outcomes(fluid, pattern, folder, other_folder, log):
    """With folders, save a model of each row in one, and run any that is in the other."""
    from tests.fluid import harness, table

    found = {"signatures": signatures(fluid)}
    for name, row in table.rows_for(fluid).items():
        if re.search(pattern, name) and (not folder or (row.runs == 1 and row.inputs)):
            print(name, file=log, flush=True)
            own = folder and f"{folder}/{folder_for(name)}"
            found[name] = attempt(functools.partial(harness.outcome, fluid, row, own))
            if folder and os.path.exists(f"{other_folder}/{folder_for(name)}"):
                load = functools.partial(
                    harness.reloaded, fluid, row, f"{other_folder}/{folder_for(name)}"
                )
                found[f"{name}, from the other"] = attempt(load)
    return found


def in_paddle(python, pattern, folder, *folders):
    path = Path(folder, "outcomes.json")
    command = [python, "-I", __file__, "--python", python, "--rows", pattern, "--answer", str(path)]
    finished = subprocess.run([*command, *folders], capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{python} could not run the table:\n{finished.stderr[-3000:]}")
    return json.loads(path.read_text())


def pairs_to_compare(arguments):
    """Return both sides' signatures, and by row what staticflow and Paddle gave."""
    from staticflow import fluid

    with tempfile.TemporaryDirectory() as folder:
        here, there = (f"{folder}/{x}" if arguments.files else "" for x in ("ours", "theirs"))
        ours = outcomes(fluid, arguments.rows, here, there, io.StringIO())
        theirs = in_paddle(arguments.python, arguments.rows, folder, there, here)
        ours = (
            outcomes(fluid, arguments.rows, here, there, io.StringIO()) if arguments.files else ours
        )
        for name in KEPT_MODELS if arguments.files and arguments.record else ():
            shutil.copytree(
                f"{there}/{folder_for(name)}", MODELS / folder_for(name), dirs_exist_ok=True
            )
    both = ours.pop("signatures"), theirs.pop("signatures")
    names = [name for name in theirs if not name.endswith(", from the other")]
    if not arguments.files:
        return both, {name: (ours[name], theirs[name]) for name in names}
    pairs = {}
    for name in (x for x in names if not isinstance(theirs[x], str)):
        other = f"{name}, from the other"
        pairs[f"{name}, saved by Paddle"] = ours[other], theirs[name]
        saved_here = ours[name] if isinstance(ours[name], str) else theirs[other]
        pairs[f"{name}, saved here"] = saved_here, theirs[name]
    return both, pairs


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--python", required=True, help="an interpreter that has Paddle 1.8.5")
    parser.add_argument("--rows", default="", help='a regular expression for rows, "group/row"')
    parser.add_argument("--files", action="store_true", help="exchange saved models")
    parser.add_argument("--record", action="store_true", help="keep Paddle's values for the tests")
    parser.add_argument("--answer", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sys.path.insert(0, str(ROOT))
    if arguments.answer:
        from paddle import fluid

        path, *folders = arguments.answer
        Path(path).write_text(json.dumps(outcomes(fluid, arguments.rows, *folders, sys.stderr)))
        return 0

    from tests.fluid import harness, table

    os.environ.setdefault("STATICFLOW_BACKEND", "reference")
    (ours, theirs), pairs = pairs_to_compare(arguments)
    shared = [name for name in theirs if name in ours]
    surprises = [x for x in shared if ours[x][: len(theirs[x])] != theirs[x]]
    surprises = [x for x in surprises if x not in table.DIFFERENCES]
    for name in surprises:
        print(f"{name}: here {ours[name]}, in Paddle {theirs[name]}")
    print(f"Not offered: {' '.join(name for name in theirs if name not in ours)}")
    differing, refused = 0, []
    for name, pair in pairs.items():
        errors = [f"{side} {x}" for side, x in zip(("here", "in Paddle"), pair) if type(x) is str]  # noqa: B905
        found = errors[0] if errors else harness.difference(*pair)
        if arguments.files and found and found.startswith(REFUSALS):
            refused.append(name)
            continue
        differing += bool(found)
        is_listed = name in table.DIFFERENCES
        if bool(found) != is_listed:
            surprises.append(name)
            print(f"{name}: {found or 'listed as different, but agrees'}")
    if refused:
        print(f"{len(refused)} models are refused, or warned of: {'; '.join(refused)}")
    print(
        f"{len(shared)} of {len(theirs)} names and {len(pairs)} rows: "
        f"{differing} rows differ, {len(surprises)} not as listed"
    )
    if arguments.record and not arguments.files:
        kept = {name: pair[1] for name, pair in pairs.items() if name not in table.DIFFERENCES}
        lines = [f"{json.dumps(x)}: {json.dumps(harness.abridged(y))}" for x, y in kept.items()]
        RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return int(bool(surprises))


if __name__ == "__main__":
    sys.exit(main())
