"""Small models, built and run in Programs and Scopes of their own."""

import os
import warnings
from unittest import mock

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static

ROWS, WIDTH, CLASSES = 3, 12, 5


def environment(**variables):
    return mock.patch.dict(os.environ, {f"STATICFLOW_{k}": str(v) for k, v in variables.items()})


def on(index, stage=None):
    return static.ipu_shard_guard(index=index, stage=index if stage is None else stage)


def samples(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, WIDTH)).astype("float32")
    return {"x": x, "y": rng.integers(CLASSES, size=count)}


def three_stages(x, y):
    """The middle stage has no weights, and one tensor skips it."""
    with on(0):
        first = F.gelu(nn.Linear(WIDTH, 20)(x))
    with on(1):
        second = paddle.tanh(first)
    with on(2):
        return F.cross_entropy(nn.Linear(20, CLASSES)(nn.LayerNorm(20)(first + second)), y)


def tied(ipus):
    """One layer serves the first and the last of three stages, which are on these IPUs."""

    def model(x, y):
        shared = nn.Linear(WIDTH, WIDTH)
        for stage, layer in enumerate([shared, nn.Linear(WIDTH, WIDTH), shared]):
            with on(ipus[stage], stage):
                x = paddle.tanh(layer(x))
        with on(ipus[2], 2):
            return F.cross_entropy(x, y)

    return model


def noisy(x, y):
    """Has dropout and batch norm on both stages."""
    for stage in range(2):
        with on(stage):
            x = F.dropout(F.relu(nn.BatchNorm1D(WIDTH)(nn.Linear(WIDTH, WIDTH)(x))), 0.3)
    with on(1):
        return F.cross_entropy(x, y)


def strategy(ipus=1, pipelined=False, B=1, A=1, R=1, training=True, rows=ROWS, **options):
    result = static.IpuStrategy()
    result.set_graph_config(ipus * R, training, rows, enable_manual_shard=ipus > 1)
    result.set_pipelining_config(pipelined, B, A > 1, A)
    result.set_options({"enable_replicated_graphs": R > 1, "replicated_graph_count": R, **options})
    return result


class Model:
    def __init__(self, forward=three_stages, optimizer=lambda: paddle.optimizer.SGD(0.1)):
        self.main, self.startup, self.scope = static.Program(), static.Program(), static.Scope()
        with static.program_guard(self.main, self.startup), paddle.utils.unique_name.guard():
            inputs = static.data("x", [-1, WIDTH], "float32"), static.data("y", [-1], "int64")
            self.loss = forward(*inputs)
            if optimizer:
                optimizer().minimize(self.loss)
        self.program, self.executor = self.main, static.Executor(paddle.CPUPlace())
        paddle.seed(7)
        self.executor.run(self.startup, scope=self.scope)

    def in_16_bits(self, dtype="float16"):
        names = static.amp.cast_model_to_fp16(self.main, None, False, dtype)
        static.amp.cast_parameters_to_fp16(None, self.main, self.scope, names, dtype)
        return self

    def compile(self, ipu_strategy, fetches=(), quiet=True):
        compiler = static.IpuCompiledProgram(self.main, self.scope, ipu_strategy)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore" if quiet else "always")
            self.program = compiler.compile(["x", "y"], [self.loss.name, *fetches])
        self.executor = static.Executor(paddle.IPUPlace())
        return self

    def run(self, feed, fetch=None):
        return self.executor.run(
            self.program, feed, [self.loss if fetch is None else fetch], scope=self.scope
        )[0]

    def state(self):
        names = self.scope.local_var_names()
        return {name: np.array(self.scope.find_var(name).get_tensor()) for name in names}


def chunks(feed, count):
    parts = {name: np.split(array, count) for name, array in feed.items()}
    return [{name: parts[name][i] for name in feed} for i in range(count)]


def assert_close_state(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], 1e-5, 1e-6, err_msg=name)


def chain(stages, ipus=None):
    """A layer on each stage. The stages go round the IPUs."""

    def model(x, y):
        for stage in range(stages):
            with on(stage % (ipus or stages), stage):
                x = paddle.tanh(nn.Linear(WIDTH, WIDTH)(x))
                if stage == stages - 1:
                    return F.cross_entropy(x, y)

    return model
