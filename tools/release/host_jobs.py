"""What the ranks of `hosts.py` run: python -m tools.release.host_jobs JOB FOLDER TIMEOUT."""

from __future__ import annotations

import os
import pickle
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import staticflow as paddle
from staticflow import distributed, nn, static

STEPS, LOOKUP_STEPS = 6, 200
_ROWS, _WIDTH, _MICRO_BATCHES = 16, 256, 4
WEIGHT_BYTES = 4 * _WIDTH * _WIDTH
TABLE_BYTES = 4 * _WIDTH * 20_000
_MOST_SECONDS = 60
"""Of a job that waits for its cut."""
_LAYOUTS = {"stages": (2, 1), "replicas": (1, 2)}


class Model:
    """An embedding and two layers. Every layout trains on the same batches."""

    def __init__(self, layout: str, words: int = 64) -> None:
        stages, replicas = _LAYOUTS[layout]
        self._main, startup, self._scope = static.Program(), static.Program(), static.Scope()
        with static.program_guard(self._main, startup), paddle.utils.unique_name.guard():
            with static.ipu_shard_guard(index=0, stage=0):
                x = nn.Embedding(words, _WIDTH)(static.data("x", [_ROWS], "int64"))
                x = paddle.tanh(nn.Linear(_WIDTH, _WIDTH)(x)) if words < _WIDTH else x
            with static.ipu_shard_guard(index=stages - 1, stage=stages - 1):
                x = nn.Linear(_WIDTH, _WIDTH)(x) if words < _WIDTH else x
                self._loss = (x - 1).square().mean()
            paddle.optimizer.Momentum(0.1).minimize(self._loss)
        paddle.seed(0)
        self._executor, self._words = static.Executor(paddle.IPUPlace()), words
        self._executor.run(startup, scope=self._scope)
        strategy = static.IpuStrategy()
        strategy.set_graph_config(2, True, _ROWS, enable_manual_shard=stages > 1)
        strategy.set_pipelining_config(stages > 1, 1, True, _MICRO_BATCHES // replicas)
        options = {"enable_replicated_graphs": replicas > 1, "replicated_graph_count": replicas}
        strategy.set_options(options | {"enable_distribution": True})
        compiler = static.IpuCompiledProgram(self._main, self._scope, strategy)
        self._program = compiler.compile(["x"], [self._loss])
        self.seconds: list[float] = []

    def trained(self, steps: int) -> Model:
        for _ in range(steps):
            random, start = np.random.default_rng(len(self.seconds)), time.perf_counter()
            feed = {"x": random.integers(self._words, size=_ROWS * _MICRO_BATCHES)}
            self._executor.run(self._program, feed, [self._loss], scope=self._scope)
            self.seconds.append(time.perf_counter() - start)
        return self

    def state(self) -> dict[str, np.ndarray]:
        names = self._scope.local_var_names()
        return {name: np.array(self._scope.var(name).get_tensor()) for name in names}

    def save(self, folder: Path) -> None:
        distributed.save_checkpoint(self._program, folder / "checkpoint", len(self.seconds))

    def load(self, folder: Path) -> int:
        """Return the number of steps that the checkpoint has had."""
        return int(distributed.load_checkpoint(self._program, folder / "checkpoint"))


def layouts(folder: Path) -> None:
    models = {layout: Model(layout).trained(STEPS) for layout in _LAYOUTS}
    if distributed.get_rank() == 0:
        results = {k: (x.state(), statistics.median(x.seconds)) for k, x in models.items()}
        (folder / "results").write_bytes(pickle.dumps(results))


def lookups(_: Path) -> None:
    Model("replicas", TABLE_BYTES // 4 // _WIDTH).trained(LOOKUP_STEPS)


def exits_at_once(_: Path) -> None:
    if distributed.get_rank() == 1:
        print("exiting")
        sys.exit()
    distributed.barrier()


def _saved_once(folder: Path) -> tuple[Model, float]:
    model = Model("stages").trained(2)
    model.save(folder)
    model.trained(1)
    os.environ["STATICFLOW_MPI_TIMEOUT"] = sys.argv[3]
    print("ready for the cut")
    return model, time.monotonic() + _MOST_SECONDS


def keeps_training(folder: Path) -> None:
    model, end = _saved_once(folder)
    while time.monotonic() < end:
        model.trained(1)


def keeps_saving(folder: Path) -> None:
    model, end = _saved_once(folder)
    while time.monotonic() < end:
        model.save(folder)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
