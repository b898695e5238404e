"""A step costs what it touches of a table, and gives what a pass over the whole table would."""

import itertools
import random
import tempfile
import unittest
from functools import partial
from unittest import mock

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, profiler, static
from staticflow._engine.compiler.passes.sparsity import rows
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow.optimizer import SGD, Adagrad, Adam, AdamW, Lamb, Momentum, RMSProp
from tests.support.models import (
    ROWS,
    WIDTH,
    Model,
    assert_close_state,
    chunks,
    environment,
    on,
    strategy,
)

TABLE, COLUMNS, RATE, PADDING = 2000, 19, 0.1, 7
PIPELINE = {"ipus": 2, "pipelined": True, "A": 3}
SCALING = {"automatic_loss_scaling_settings.enabled": True}
ROUNDING = {"enable_stochastic_rounding": True, "random_seed": 3}
RUNNING_MEAN = {"mean_accumulation_and_replication_reduction_strategy": 0}


def embedded(size=TABLE, sparse=True, twice=True, tied=False, dtype="float32"):
    """The table is looked up by `y`, and again by the first two columns of `x`."""

    def forward(x, y):
        weight = paddle.create_parameter([size, COLUMNS], dtype, "table")
        table = partial(F.embedding, weight=weight, padding_idx=PADDING, sparse=sparse)
        with on(0):
            hidden = table(y)
        with on(1):
            if twice:
                hidden = hidden + table(paddle.cast(x[:, :2], "int64")).sum(1)
            if tied:
                hidden = paddle.matmul(hidden, weight, transpose_y=True)
            return ((paddle.cast(hidden, "float32") - x[:, 2:3]) ** 2).mean()

    return forward


HALF = embedded(dtype="float16")


def batch(step, B=1, A=1, R=1, **_):
    """Indices repeat within and between micro-batches, and take in both ends of the table."""
    rng, count = np.random.default_rng(step), B * A * R * ROWS
    ids = rng.choice([0, PADDING, TABLE - 1, *rng.integers(TABLE, size=count)], (count, 3))
    x = rng.standard_normal((count, WIDTH))
    x[:, :2] = ids[:, 1:]
    return {"x": x.astype("float32"), "y": ids[:, 0]}


def gradient(table, feed):
    ids = np.column_stack([feed["y"], feed["x"][:, :2].astype(int)])
    counts = (ids[..., None] == np.arange(len(table))).sum(1)
    counts[:, PADDING] = 0
    error = counts @ table - feed["x"][:, 2:3]
    return counts.T @ (2 * error / error.size)


def descent(w, g, s, t, decay=0.0):
    return w - RATE * (g + decay * w)


def adagrad(w, g, s, t):
    s["v"] = s["v"] + g**2
    return w - RATE * g / (np.sqrt(s["v"]) + 0.01)


def momentum(w, g, s, t):
    s["m"] = 0.9 * s["m"] + g
    return w - RATE * s["m"]


def adam(w, g, s, t, is_lazy=False):
    moves = g.any(1, keepdims=True) | (not is_lazy)
    s["m"] = np.where(moves, 0.9 * s["m"] + 0.1 * g, s["m"])
    s["v"] = np.where(moves, 0.999 * s["v"] + 0.001 * g**2, s["v"])
    m, v = s["m"] / (1 - 0.9 ** (t + 1)), s["v"] / (1 - 0.999 ** (t + 1))
    return w - moves * RATE * m / (np.sqrt(v) + 0.01)


STILL_RULES = {
    "sgd": (lambda **own: SGD(RATE, **own), descent),
    "variable": (
        lambda **own: SGD(RATE, weight_decay=0.0, variable=["weight_decay"], **own),
        descent,
    ),
    "adagrad": (lambda **own: Adagrad(RATE, 0.01, **own), adagrad),
    "lazy": (
        lambda **own: Adam(RATE, epsilon=0.01, lazy_mode=True, **own),
        lambda *x: adam(*x, True),
    ),
}
RULES = STILL_RULES | {
    "decay": (lambda **own: SGD(RATE, weight_decay=0.5, **own), lambda *x: descent(*x, 0.5)),
    "momentum": (lambda **own: Momentum(RATE, **own), momentum),
    "adam": (lambda **own: Adam(RATE, epsilon=0.01, **own), adam),
}
CLIPS = {
    "none": (None, lambda g: g),
    "value": (nn.ClipGradByValue(0.01), lambda g: g.clip(-0.01, 0.01)),
    "norm": (nn.ClipGradByNorm(0.05), lambda g: g * min(1, 0.05 / np.linalg.norm(g))),
    "global": (nn.ClipGradByGlobalNorm(0.05), lambda g: g * min(1, 0.05 / np.linalg.norm(g))),
}
STRATEGIES = [
    None,
    {"B": 2},
    {"A": 4, "loss_scaling": 64.0},
    {"R": 3},
    {"A": 2, "R": 2, "B": 2, **RUNNING_MEAN},
    {"A": 60},  # These touch too many rows to collect them.
    {"A": 30, "R": 2, **RUNNING_MEAN},
    PIPELINE,
    PIPELINE | {"R": 2, "pipeline_schedule": "zero_bubble"},
    PIPELINE | {"pipeline_schedule": "gpipe", "auto_recomputation": 3},
]


def built(optimizer, options, forward=None):
    model = Model(forward or embedded(), optimizer)
    return model if options is None else model.compile(strategy(**options))


def trained(optimizer, options, forward=None):
    model = built(optimizer, options, forward)
    for step in range(3):
        model.run(batch(step, **options or {}))
    return model.state()


def densely():
    return mock.patch.object(rows, "_MIN_TABLE_SIZE", 1 << 60)


def cost(model, feed):
    """Return the bytes that the kernels of a run touch."""
    with profiler.profile() as report:
        model.run(feed)
    return sum(kernel.bytes for kernel in report.kernels)


class ResultTest(unittest.TestCase):
    def test_rules_clips_and_strategies_agree_with_numpy(self):
        draw = random.Random(0)
        for options, rule in zip(STRATEGIES * 3, draw.sample([*RULES] * 5, 30), strict=True):
            clip = draw.choice([*CLIPS])
            with self.subTest(rule=rule, clip=clip, options=options):
                (make, move), (clipping, clipped) = RULES[rule], CLIPS[clip]
                model = built(partial(make, grad_clip=clipping), options)
                table, state = model.state()["table"].astype("float64"), {"m": 0, "v": 0}
                updates = (options or {}).get("B", 1)
                for step in range(3):
                    feed = batch(step, **options or {})
                    model.run(feed)
                    for t, part in enumerate(chunks(feed, updates), 1 + step * updates):
                        table = move(table, clipped(gradient(table, part)), state, t)
                np.testing.assert_allclose(model.state()["table"], table, 1e-4, 1e-6)

    def test_the_bits_are_those_of_a_pass_over_the_table(self):
        others = [
            lambda: AdamW(RATE, lazy_mode=True),
            lambda: Lamb(RATE),
            lambda: RMSProp(RATE, centered=True),
            lambda: SGD(RATE, grad_clip=nn.ClipGradByValue(0.02, 0.01)),
        ]
        optimizers = [*[make for make, _ in RULES.values()], *others]
        exact = [x for x in STRATEGIES if not x or x.get("A") != 2]
        for i, optimizer in enumerate(optimizers):
            options, forward = exact[i % len(exact)], embedded(sparse=i % 4 < 3, twice=i % 3 > 0)
            with self.subTest(optimizer=i, options=options):
                with densely():
                    expected = trained(optimizer, options, forward)
                np.testing.assert_equal(trained(optimizer, options, forward), expected)

    def test_a_tied_head_moves_every_row(self):
        with densely():
            expected = trained(lambda: SGD(RATE), {"A": 2}, embedded(tied=True))
        np.testing.assert_equal(trained(lambda: SGD(RATE), {"A": 2}, embedded(tied=True)), expected)

    def test_16_bit_tables_keep_their_bits(self):
        choices = [(True, SCALING), (False, {}), (False, ROUNDING)]
        for kind, (has_master, options) in itertools.product([SGD, Momentum], choices):
            with self.subTest(kind.__name__, has_master=has_master, options=options):
                case = partial(kind, RATE, multi_precision=has_master), options, HALF
                with densely():
                    expected = trained(*case)
                np.testing.assert_equal(trained(*case), expected)

    def test_threads_schedules_and_backends(self):
        def optimizer():
            return Adagrad(RATE, grad_clip=nn.ClipGradByGlobalNorm(0.05))

        expected = trained(optimizer, PIPELINE | {"R": 2})
        for threads, schedule in [(1, "gpipe"), (5, "zero_bubble")]:
            with environment(NUM_THREADS=threads):
                options = PIPELINE | {"R": 2, "pipeline_schedule": schedule}
                np.testing.assert_equal(trained(optimizer, options), expected)
        with environment(BACKEND="reference"):
            assert_close_state(trained(optimizer, PIPELINE | {"R": 2}), expected)

    def test_threads_share_the_columns_of_wide_rows(self):
        def wide(x, y):
            return (nn.Embedding(TABLE, 531)(y) * x[:, 2:3]).square().mean()

        with densely():
            expected = trained(lambda: SGD(RATE), {"A": 70}, wide)
        with environment(NUM_THREADS=3):
            np.testing.assert_equal(trained(lambda: SGD(RATE), {"A": 70}, wide), expected)

    def test_an_overflow_or_a_bad_index_changes_no_row(self):
        options = {"A": 2, "R": 2, **SCALING}
        model = built(lambda: Momentum(RATE, multi_precision=True), options, HALF)
        before, feed = model.state(), batch(0, **options)
        with self.assertRaisesRegex(IndexError, f"index {TABLE} "):
            model.run(feed | {"y": np.append(feed["y"][1:], TABLE)})
        feed["x"][:, 2] = np.inf
        model.run(feed)
        self.assertEqual(model.program.skipped_updates, 1)
        for name in filter(lambda name: name.startswith("table"), before):
            np.testing.assert_equal(model.state()[name], before[name])

    def test_a_decay_that_is_set_later_reaches_every_row(self):
        optimizer = STILL_RULES["variable"][0]()
        model = built(lambda: optimizer, None)
        table = model.state()["table"]
        for step, decay in enumerate([0.0, 0.5, 0.0]):
            optimizer.set_hyperparameters(weight_decay=decay)
            self.assertEqual(cost(model, batch(step)) > table.nbytes, decay > 0)
            table = descent(table, gradient(table, batch(step)), {}, step, decay)
            np.testing.assert_allclose(model.state()["table"], table, 1e-5, 1e-6)

    def test_an_average_follows_the_updated_table(self):
        class Averaged(Momentum):
            def minimize(self, loss):
                super().minimize(loss)
                static.ExponentialMovingAverage(0.5).update()

        with densely():
            expected = trained(lambda: Averaged(RATE), None)
        np.testing.assert_equal(trained(lambda: Averaged(RATE), None), expected)

    def test_the_table_and_its_gradient_can_be_fetched(self):
        model = built(lambda: SGD(RATE), None)
        before = model.state()["table"]
        grad = model.run(batch(0), "table@GRAD")
        np.testing.assert_allclose(grad, gradient(before, batch(0)), 1e-5, 1e-7)
        np.testing.assert_equal(model.state()["table"], before - grad * np.float32(RATE))
        np.testing.assert_equal(model.run(batch(1), "table"), model.state()["table"])

    def test_a_saved_plan_trains_alike(self):
        options = {"A": 2, "R": 2}
        model = built(lambda: Momentum(RATE, multi_precision=True), options, HALF)
        with tempfile.TemporaryDirectory() as folder:
            paddle.save_plan(model.program, f"{folder}/sparse.sfplan")
            loaded = paddle.load_plan(f"{folder}/sparse.sfplan")
        for step in (0, 0, 1):
            feed = batch(step, **options)
            (loss,) = model.executor.run(loaded, feed, loaded.fetch_names)
            np.testing.assert_equal(loss, model.run(feed))


class CostTest(unittest.TestCase):
    def check(self, optimizer, options, **table):
        costs = []
        for size in (TABLE, 20 * TABLE):
            model = built(optimizer, options, embedded(size, **table))
            costs.append([cost(model, batch(0, **options or {}))])
            if options is not None:
                costs[-1] += compilation_of(model.program).executable.runner.routines.ipu_bytes
        self.assertEqual(*costs)

    def test_work_and_memory_do_not_grow_with_the_table(self):
        strategies = [None, {"A": 4, "loss_scaling": 64.0}, {"R": 2}, PIPELINE | {"R": 2}]
        for i, (rule, (make, _)) in enumerate(STILL_RULES.items()):
            for shift in range(2):
                options, clip = strategies[(i + shift) % 4], [*CLIPS][(i + 2 * shift) % 4]
                with self.subTest(rule=rule, clip=clip, options=options):
                    optimizer = partial(make, grad_clip=CLIPS[clip][0])
                    self.check(optimizer, options, sparse=rule == "lazy")

    def test_nor_with_master_weights_and_loss_scaling(self):
        for make, _ in (STILL_RULES["sgd"], STILL_RULES["lazy"]):
            self.check(partial(make, multi_precision=True), {"A": 2, **SCALING}, dtype="float16")

    def test_nor_with_stochastic_rounding(self):
        self.check(partial(SGD, multi_precision=True), {"A": 2, **ROUNDING}, dtype="float16")

    def test_nor_with_the_loss_scaling_of_amp(self):
        self.check(lambda: static.amp.decorate(Adagrad(RATE), level="O1"), None)

    def test_nor_with_checks_of_floats(self):
        self.check(lambda: SGD(RATE), {"enable_floating_point_checks": True})

    def test_a_rule_that_moves_every_row_needs_no_table_of_gradients(self):
        model = built(lambda: AdamW(RATE), {"A": 2})
        (nbytes,) = compilation_of(model.program).executable.runner.routines.ipu_bytes
        self.assertLess(nbytes, model.state()["table"].nbytes / 10)
