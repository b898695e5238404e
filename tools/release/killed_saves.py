"""Kill a rank at random points of a save, and check what is left: killed_saves.py --kills 30.

Each step adds 1 to every weight, so a checkpoint is whole if all of them equal its step's number.
"""

from __future__ import annotations

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import staticflow as paddle
from staticflow import distributed, nn, static

_WEIGHTS, _ELEMENTS = 8, 1 << 18


def build() -> tuple[Any, Any]:
    total = static.data("start", [1])
    for index in range(_WEIGHTS):
        stage = 2 * index // _WEIGHTS
        with static.ipu_shard_guard(index=stage, stage=stage):
            zeros = nn.initializer.Constant(0)
            weight = static.create_parameter([_ELEMENTS], "float32", default_initializer=zeros)
            total = total - weight.sum()
    paddle.optimizer.SGD(1.0).minimize(total)
    return static.default_main_program(), total


def train_and_save_for_ever(folder: str) -> None:
    main, loss = build()
    executor, strategy = static.Executor(paddle.IPUPlace()), static.IpuStrategy()
    executor.run(static.default_startup_program())
    strategy.set_graph_config(num_ipus=2, enable_manual_shard=True)
    strategy.set_options({"enable_distribution": True})
    program = static.IpuCompiledProgram(main, ipu_strategy=strategy).compile(["start"], [loss])
    step = distributed.load_checkpoint(program, folder) if distributed.has_checkpoint(folder) else 0
    while True:
        executor.run(program, {"start": np.zeros(1, "float32")}, [loss])
        start, step = time.perf_counter(), step + 1
        distributed.save_checkpoint(program, folder, step)
        os.write(1, f"{os.getpid()} {step} {time.perf_counter() - start}\n".encode())


def kill_a_job(folder: str, rng: random.Random) -> int:
    """Return a step that the job has saved."""
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    command = [mpiexec, "-n", "2", sys.executable, __file__, "--job", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
        assert job.stdout
        lines = [job.stdout.readline() for _ in range(2)]
        if not all(line[:1].isdigit() for line in lines):
            sys.exit(b"".join([*lines, job.stdout.read()]).decode())
        pid, step, seconds = rng.choice(lines).split()
        time.sleep(rng.uniform(0, 2 * float(seconds)))
        os.kill(int(pid), signal.SIGKILL)
        job.stdout.read()
    return int(step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        return train_and_save_for_ever(arguments.job)
    (program, _), rng, unfinished = build(), random.Random(arguments.seed), 0
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(arguments.kills):
            least = kill_a_job(folder, rng)
            step = distributed.load_checkpoint(program, folder)
            values = np.unique([np.array(x) for x in program.state_dict("param").values()])
            saves = len(list(Path(folder).glob("save-*")))
            if step < least or values.tolist() != [step] or saves > 2:
                sys.exit(f"after step {least}: {saves} saves, step {step}, and weights {values}")
            unfinished += saves > 1
    print(
        f"{arguments.kills} kills, {unfinished} amid a save's files: each left a whole checkpoint"
    )


if __name__ == "__main__":
    main()
