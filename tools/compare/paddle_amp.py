"""Train under `static.amp.decorate` here and in real Paddle, and compare the numbers.

    python tools/compare/paddle_amp.py --python paddle-env/bin/python

On a CPU, Paddle 2.6.2 has no float16 products. So the model's ops are on the black list. What is
compared is the scaling: the scale and the weights after each step, some of which overflow.
"""

from __future__ import annotations

import argparse
import importlib
import json
import subprocess
import sys
from typing import Any

import numpy as np

OVERFLOWS = {2, 5, 6, 7, 11}
STEPS = 14
OPTIMIZERS = ["SGD", "Momentum", "Adam", "AdamW", "Lamb", "RMSProp", "Adagrad"]
SCALINGS = {
    "by level": {"level": "O1", "incr_every_n_steps": 2},
    "by default": {"incr_every_n_steps": 3},
    "by switches": {"use_pure_fp16": False, "incr_every_n_steps": 3},
    "near the floor": {"init_loss_scaling": 1.5, "decr_every_n_nan_or_inf": 1},
    "fixed": {"init_loss_scaling": 128.0, "use_dynamic_loss_scaling": False},
}
DIFFERENCES = dict.fromkeys(("Momentum", "RMSProp"), "Paddle takes an overflow for a gradient of 0")


def _train(paddle: Any, name: str, scaling: dict[str, Any]) -> dict[str, list[Any]]:
    static, random = paddle.static, np.random.RandomState(0)
    with static.program_guard(static.Program(), static.Program()):
        start = paddle.nn.initializer.Assign(random.normal(size=(3, 2)).astype("float32"))
        weight = paddle.create_parameter([3, 2], "float32", default_initializer=start)
        loss = paddle.mean(paddle.square(paddle.matmul(static.data("x", [4, 3]), weight)))
        lists = static.amp.CustomOpLists(custom_black_list=["matmul_v2", "square"])
        clip = paddle.nn.ClipGradByGlobalNorm(1.0)
        plain = getattr(paddle.optimizer, name)(0.05, grad_clip=clip)
        optimizer = static.amp.decorate(plain, lists, **scaling)
        optimizer.minimize(loss)
        executor = static.Executor(paddle.CPUPlace())
        executor.run(static.default_startup_program())
        steps = []
        for step in range(STEPS):
            overflows = step in OVERFLOWS and scaling.get("use_dynamic_loss_scaling", True)
            x = random.normal(size=(4, 3)).astype("float32") * (1e25 if overflows else 1)
            fetches = [optimizer.get_loss_scaling(), weight]
            steps.append(executor.run(feed={"x": x.astype("float32")}, fetch_list=fetches))
    return {key: [x[i].tolist() for x in steps] for i, key in enumerate(["scales", "weights"])}


def _record(library: str) -> dict[str, Any]:
    paddle = importlib.import_module(library)
    paddle.enable_static()
    return {
        f"{name}, {title}": _train(paddle, name, scaling)
        for name in OPTIMIZERS
        for title, scaling in SCALINGS.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--python", required=True, help="an interpreter that has Paddle 2.6.2")
    parser.add_argument("--record", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.record:
        print(json.dumps(_record("paddle")))
        return 0
    command = [arguments.python, "-I", __file__, "--python", arguments.python, "--record"]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{arguments.python} could not train:\n{finished.stderr[-2000:]}")
    theirs = json.loads(finished.stdout.splitlines()[-1])
    surprises = 0
    for case, ours in _record("staticflow").items():
        gaps = {key: np.abs(np.subtract(ours[key], theirs[case][key])).max() for key in ours}
        reason = DIFFERENCES.get(case.split(",")[0]) if "fixed" not in case else None
        surprises += not (gaps["scales"] == 0 and (gaps["weights"] < 1e-5) != bool(reason))
        text = ", ".join(f"{key} within {gap:.1e}" for key, gap in gaps.items())
        print(f"{case}: {text}" + f" ({reason})" * bool(reason))
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
