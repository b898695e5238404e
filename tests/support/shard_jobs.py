"""What test_shards_on_ranks.py starts: `python -m tests.support.shard_jobs FOLDER JOB`."""

import os
import pickle
import resource
import signal
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import distributed, nn, static
from staticflow._engine.formats.shard_files import Shards
from tests.support.models import ROWS, WIDTH, Model, on, samples, strategy

SPREAD = {"enable_distribution": True}
STAGES = {"ipus": 2, "pipelined": True, "A": 4} | SPREAD
REPLICAS = {"A": 2, "R": 2} | SPREAD


def two_large_layers(x, y):
    with on(0):
        x = F.dropout(paddle.tanh(nn.Linear(WIDTH, 1500)(x)), 0.2)
    with on(1):
        return F.cross_entropy(nn.Linear(1500, 16)(x), y)


def scheduled_adam():
    return paddle.optimizer.Adam(paddle.optimizer.lr.ExponentialDecay(0.01, 0.5), epsilon=1e-3)


def fresh(**options):
    return Model(two_large_layers, scheduled_adam).compile(strategy(**options))


def train(model, *steps):
    for step in steps:
        model.run(samples(4 * ROWS, step))
        model.main.lr_scheduler.step()
    return model


def attempt(call, *arguments):
    try:
        call(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def resumes(folder):
    """The test has saved `one`, and `damaged`, after step 0."""
    rank, found = distributed.get_rank(), {}
    with mock.patch.object(Shards, "tensor", autospec=True, side_effect=Shards.tensor) as reads:
        model = fresh(**STAGES)
        distributed.load_checkpoint(model.program, folder / "one")
        train(model, 1)
    found["read"] = {call.args[1] for call in reads.call_args_list}
    distributed.save_checkpoint(model.program, folder / "stages", {"rank": rank})
    found["stages"] = train(model, 2).state()

    other = fresh(**REPLICAS)
    found["extra"] = distributed.load_checkpoint(other.program, folder / "stages")
    for _ in range(2):  # The second save reads what the first has put in the loaded one's place.
        distributed.save_checkpoint(other.program, folder / "stages", {"rank": rank})
    distributed.save_checkpoint(train(other, 2).program, folder / "replicas")
    found["replicas"] = other.state()

    found["damaged"] = attempt(distributed.load_checkpoint, other.program, folder / "damaged")
    found["paths"] = attempt(distributed.save_checkpoint, other.program, folder / f"own {rank}")
    with mock.patch("os.fsync", side_effect=OSError(28, "No space") if rank else None):
        found["full"] = attempt(distributed.save_checkpoint, model.program, folder / "replicas")
    found["afterwards"] = other.state()

    if rank:
        other.scope.var("linear_0.b_0").get_tensor().set(np.ones(1500, "float32"))
    distributed.save_checkpoint(other.program, folder / "edited")
    with distributed.StopSignal() as stop:
        found["stops"] = [stop.received()]
        if rank:
            os.kill(os.getpid(), signal.SIGTERM)
        found["stops"].append(stop.received())
    return found


def capped(folder):
    """The state takes 288 MiB, and a rank may take 256 for its half and the gradients."""

    def layers(x, y):
        x = x.tile([1, 86])[:, :1024]
        for level in range(24):
            with on(level // 12):
                start = nn.initializer.Constant(1 / 1024)
                x = paddle.tanh(nn.Linear(1024, 1024, start, False)(x))
        return x.mean()

    train(fresh(**STAGES), 0)  # Loads LLVM and MPI, and starts their threads.
    used = int(Path("/proc/self/status").read_text().partition("VmData:")[2].split()[0]) << 10
    resource.setrlimit(resource.RLIMIT_DATA, (used + (256 << 20),) * 2)
    model, path = Model(layers, scheduled_adam).compile(strategy(**STAGES)), folder / "capped"
    if distributed.has_checkpoint(path):
        distributed.load_checkpoint(model.program, path)
        return model.run(samples(4 * ROWS, 1)), None
    distributed.save_checkpoint(train(model, 0).program, path)
    return model.run(samples(4 * ROWS, 1)), attempt(static.save, model.program, folder / "whole")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    result = globals()[sys.argv[2]](folder)
    (folder / f"rank {distributed.get_rank()}").write_bytes(pickle.dumps(result))
