"""`predict` gives what the Program gives on any number of rows, or says why it cannot."""

import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow.cli import runs
from tests.support.models import WIDTH, Model, environment, on, samples, strategy


def convolution(x, y):
    images = nn.BatchNorm2D(2, use_global_stats=True)(
        nn.Conv2D(1, 2, 3, padding=1)(x.reshape([-1, 1, 3, 4]))
    )
    return F.softmax(nn.Linear(12, 5)(F.max_pool2d(images, 2, 1).flatten(1)))


def transformer(x, y):
    tokens = x.reshape([-1, 3, 4]) + nn.Embedding(5, 4)(y).unsqueeze(1)
    return nn.TransformerEncoderLayer(4, 2, 8, dropout=0)(tokens)[:, 0]


def loop(x, y):
    start = [paddle.zeros([], "int64"), x]
    return static.nn.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x.tanh()), start)[1]


def loop_that_mixes_late(x, y):
    def turn(i, total, x):
        return i + 1, x.sum(), x + total

    start = [paddle.zeros([], "int64"), paddle.zeros([]), x]
    return static.nn.while_loop(lambda i, *_: i < 2, turn, start)[2]


def stages(x, y):
    with on(0):
        x = nn.Linear(WIDTH, 4)(x)
    with on(1):
        return nn.LayerNorm(4)(x)


def rows_of(x):
    return paddle.shape(x)[0]


INDEPENDENT = {
    "convolution": convolution,
    "transformer": transformer,
    "loop": loop,
    "lstm": lambda x, y: nn.LSTM(4, 3)(x.reshape([-1, 3, 4]))[0],
    "argmax": lambda x, y: x.argmax(1),
    "topk": lambda x, y: x.topk(2)[0],
    "losses": lambda x, y: F.cross_entropy(x, y, reduction="none"),
    "columns": lambda x, y: paddle.index_select(x, paddle.assign(np.array([3, 1])), 1),
    "more rows": lambda x, y: paddle.concat([x, x], 1).reshape([-1, 4]),
}
MIXING = {
    "mean": lambda x, y: x.mean(),
    "centred": lambda x, y: x - x.mean(0),
    "softmax": lambda x, y: F.softmax(x, 0),
    "similarity": lambda x, y: x @ x.T,
    "flipped": lambda x, y: x.flip(0),
    "sorted": lambda x, y: x.sort(0),
    "transposed": lambda x, y: x.T,
    "running sum": lambda x, y: x.cumsum(0),
    "position": lambda x, y: y + paddle.arange(rows_of(x), dtype="int64"),
    "other rows": lambda x, y: x[y % 2],
    "branch": lambda x, y: static.nn.cond(x.sum() > 0, lambda: x, lambda: -x),
    "late": loop_that_mixes_late,
    "mask": lambda x, y: x[y > 1],
}


class RowsTest(unittest.TestCase):
    def setUp(self):
        folder, backend = tempfile.TemporaryDirectory(), environment(BACKEND="reference")
        self.addCleanup(folder.cleanup)
        self.addCleanup(backend.stop)
        backend.start()
        self.path = Path(folder.name, "model.sfplan")

    def plan(self, forward, open_batch=False, optimizer=None, **options):
        self.model = Model(forward, optimizer)
        self.model.compile(strategy(training=bool(optimizer), **{"rows": 4} | options))
        paddle.save_plan(self.model.program, self.path, open_batch=open_batch)
        return compilation_of(paddle.load_plan(self.path))

    def assert_like_the_program(self, plan, rows):
        model, feed = self.model, samples(rows)
        (expected,) = static.Executor().run(model.main, feed, [model.loss], scope=model.scope)
        (actual,) = runs.run_on_rows(plan, feed).values()
        self.assertEqual(actual.shape, expected.shape)
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)

    def test_a_fixed_plan_takes_any_number_of_independent_rows(self):
        for name, forward in INDEPENDENT.items():
            with self.subTest(name):
                plan = self.plan(forward)
                for rows in (1, 10):
                    self.assert_like_the_program(plan, rows)

    def test_micro_batches_and_stages(self):
        for open_batch in (False, True):
            plan = self.plan(stages, open_batch, ipus=2, pipelined=True, B=2, R=2)
            for rows in (1, 4, 16, 19):
                self.assert_like_the_program(plan, rows)

    def test_rows_that_mix_need_an_open_batch(self):
        for name, forward in MIXING.items():
            with self.subTest(name):
                with self.assertRaisesRegex(ValueError, "7 row.*multiple of 4.*--shape .=-1"):
                    runs.run_on_rows(self.plan(forward), samples(7))
                self.assert_like_the_program(self.plan(forward, open_batch=True), 7)

    def test_whole_micro_batches_need_no_independence(self):
        feed = samples(12)
        (means,) = runs.run_on_rows(self.plan(MIXING["mean"], B=2), feed).values()
        np.testing.assert_allclose(means, feed["x"].reshape(3, -1).mean(1), 1e-5)

    def test_training_never_sees_an_added_row(self):
        plan = self.plan(lambda x, y: stages(x, y).mean(), optimizer=paddle.optimizer.SGD, A=2)
        with self.assertRaisesRegex(ValueError, "no multiple of 8.*trains"):
            runs.run_on_rows(plan, samples(12))

    def test_the_short_input_is_blamed(self):
        plan = self.plan(INDEPENDENT["losses"])
        for short, long in ("xy", "yx"):
            for few, many in [(4, 8), (3, 4), (0, 4), (8, 9)]:
                feed = {short: samples(few)[short], long: samples(many)[long]}
                message = f"'{short}' has {few} row.*short.*'{long}' has {many} row"
                with self.assertRaisesRegex(ValueError, message):
                    runs.run_on_rows(plan, feed)

    def test_a_large_open_batch_is_cut_only_if_that_keeps_the_answer(self):
        for forward, is_cut in [
            (convolution, True),
            (transformer, True),
            (INDEPENDENT["lstm"], True),
            (MIXING["centred"], False),
            (lambda x, y: x / rows_of(x).astype("float32"), False),
            (lambda x, y: x + paddle.ones([rows_of(x)]).sum(), False),
            (lambda x, y: x[:, : rows_of(x)].sum(1), False),
        ]:
            plan = self.plan(forward, open_batch=True)
            counting = mock.patch.object(plan, "run_on", wraps=plan.run_on)
            limit = mock.patch.object(runs, "LARGEST_TENSOR_BYTES", 1500 if is_cut else 300)
            with self.subTest(forward), limit, counting as run_on:
                self.assert_like_the_program(plan, 41 if is_cut else 11)
                self.assertEqual(run_on.call_count > 1, is_cut)
