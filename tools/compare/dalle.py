"""Train examples/mini_dalle.py on both places and in PyTorch, and compare losses and weights.

    python -m venv torch-env
    torch-env/bin/pip install torch numpy
    python tools/compare/dalle.py --python torch-env/bin/python

Each case is ten AdamW updates at the unit_test size. IPUPlace and PyTorch accumulate two
micro-batches, and CPUPlace takes them as one batch. It fails on a difference above 1e-3.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

TOOLS = Path(__file__).resolve().parent
TOLERANCE = 1e-3

Arrays = dict[str, np.ndarray]


def _in_torch(
    python: str, config: Any, weights: Arrays, batches: list[Arrays]
) -> tuple[np.ndarray, Arrays]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(dataclasses.asdict(config)))
        np.savez(folder / "first.npz", **weights)
        np.savez(folder / "data.npz", **{key: [x[key] for x in batches] for key in batches[0]})
        subprocess.run([python, "-I", TOOLS / "dalle_in_torch.py", folder], check=True)
        with np.load(folder / "last.npz") as last:
            return np.load(folder / "losses.npy"), dict(last)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--python", required=True, help="an interpreter that has PyTorch")
    parser.add_argument("--record", action="store_true", help="save its losses for the tests")
    arguments = parser.parse_args()
    sys.path.insert(0, str(TOOLS.parents[1]))
    from tests.support import dalle_cases

    warnings.filterwarnings("ignore", "this runs here")
    curves, gaps = {}, []
    print(f"{'case':10} {'place':9} {'first loss':>10} {'last':>8} {'loss gap':>9} weight gap")
    for case, config in dalle_cases.CASES.items():
        runs = {x: dalle_cases.train(config, x == "IPUPlace") for x in ("CPUPlace", "IPUPlace")}
        first, batches = runs["CPUPlace"][0], dalle_cases.batches(config)
        their_losses, their_weights = _in_torch(arguments.python, config, first, batches)
        curves[case] = their_losses.round(6).tolist()
        for place, (_, losses, weights) in runs.items():
            gaps.append(np.abs(losses - their_losses).max())
            gaps.append(np.max([np.abs(x - their_weights[k]).max() for k, x in weights.items()]))
            print(
                f"{case:10} {place:9} {losses[0]:10.4f} {losses[-1]:8.4f} {gaps[-2]:9.1e} "
                f"{gaps[-1]:10.1e}"
            )
    if arguments.record:
        rows = ",\n".join(f"{json.dumps(case)}: {curve}" for case, curve in curves.items())
        dalle_cases.TORCH_LOSSES.write_text(f"{{\n{rows}\n}}\n")
    return int(not np.max(gaps) <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
