"""Shared by the tests of the golden files and the tool that has real Paddle write them."""

from pathlib import Path

import numpy as np

import staticflow as paddle

GOLDEN = Path(__file__).parents[1] / "golden" / "paddle"
TOLERANCE = 1e-4


def check_model(path, expected):
    """Load a model, and compare its outputs with those that Paddle recorded in an npz file."""
    for i in range(2):  # Each size loads anew, as Paddle's tensor arrays never shrink between runs.
        executor = paddle.static.Executor(paddle.CPUPlace())
        with paddle.static.scope_guard(paddle.static.Scope()), np.load(expected) as arrays:
            program, (name,), outputs = paddle.static.load_inference_model(str(path), executor)
            results = executor.run(program, {name: arrays[f"x{i}"]}, outputs)
            wanted = [array for key, array in arrays.items() if key.startswith(f"y{i}")]
            for actual, array in zip(results, wanted, strict=True):
                np.testing.assert_equal((actual.dtype, actual.shape), (array.dtype, array.shape))
                np.testing.assert_allclose(actual, array, TOLERANCE, TOLERANCE)


def save_again(path, prefix):
    with paddle.static.scope_guard(paddle.static.Scope()):
        program, names, outputs = paddle.static.load_inference_model(path, None)
        inputs = list(map(program.global_block().var, names))
        paddle.static.save_inference_model(prefix, inputs, outputs, None, program=program)


class Trainer:
    """A model with parameters, statistics and optimizer state, in the current scope."""

    def __init__(self):
        self.main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(self.main, startup), paddle.utils.unique_name.guard():
            layers = paddle.nn.Linear(4, 3, bias_attr=False), paddle.nn.BatchNorm1D(3)
            y = paddle.nn.Sequential(*layers)(paddle.static.data("x", [5, 4], "float32"))
            self.loss = paddle.mean(paddle.exp(y))
            paddle.optimizer.Adam(0.05).minimize(self.loss)
        self.executor = paddle.static.Executor(paddle.CPUPlace())
        self.executor.run(startup)

    def train(self, steps):
        feed = {"x": np.sin(np.arange(20, dtype="float32") ** 2).reshape(5, 4)}
        return [self.executor.run(self.main, feed, [self.loss])[0] for _ in range(steps)]


def save_checkpoint(folder):
    trainer = Trainer()
    trainer.train(2)
    paddle.static.save(trainer.main, str(folder / "checkpoint"))
    for suffix in ".pdmodel", ".json":  # Loading a checkpoint does not read its program.
        (folder / f"checkpoint{suffix}").unlink(missing_ok=True)
    np.save(folder / "later_losses.npy", trainer.train(3))


def check_checkpoint(folder):
    trainer = Trainer()
    paddle.static.load(trainer.main, str(folder / "checkpoint"))
    np.testing.assert_allclose(trainer.train(3), np.load(folder / "later_losses.npy"), 1e-5)
    state = paddle.load(str(folder / "checkpoint.pdparams"), return_numpy=True)
    np.testing.assert_equal(sorted(state), sorted(x.name for x in trainer.main.all_parameters()))
