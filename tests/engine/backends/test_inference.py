"""Inference folds batch norm and prepares its weights once, and must never use stale ones."""

import itertools
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow._engine.backends.cpu.observers import OBSERVERS
from tests.support.building import ProgramTestCase, parameter
from tests.support.models import WIDTH, Model, environment, noisy, on, samples, strategy

WIDE = 403
"""Makes a weight large enough to be packed, with a ragged last panel."""


def normed(x, y):
    first, second = nn.Linear(WIDTH, WIDE), nn.Linear(WIDE, 21)
    with on(0):
        x = F.relu(nn.BatchNorm1D(WIDE)(first(x)))
    with on(1):
        return F.cross_entropy(nn.BatchNorm1D(21)(second(x)), y)


def loss_by_numpy(state, feed):
    x = feed["x"].astype("float64")
    for i in range(2):
        x = (np.maximum(x, 0) if i else x) @ state[f"linear_{i}.w_0"] + state[f"linear_{i}.b_0"]
        scale, bias, mean, variance = (
            state[f"batch_norm1d_{i}.{name}"] for name in ("w_0", "b_0", "w_1", "w_2")
        )
        x = (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
    return np.mean(np.log(np.exp(x).sum(1)) - x[np.arange(len(x)), feed["y"]])


class PreparedWeightsTest(unittest.TestCase):
    def setUp(self):
        backend = environment(BACKEND="native")
        backend.start()
        self.addCleanup(backend.stop)
        self.model, self.feed = Model(normed), samples(3)
        self.test = self.model.main.clone(for_test=True)

    def infer(self, feed, scope):
        return self.model.executor.run(self.test, feed, [self.model.loss], scope=scope)[0]

    def check(self, model=None, feed=None):
        model, feed = model or self.model, feed or self.feed
        for _ in range(2):  # The first run may prepare, and the second must not need to.
            actual = self.infer(feed, model.scope)
            np.testing.assert_allclose(actual, loss_by_numpy(model.state(), feed), 1e-5)

    def scale(self, model, name, factor):
        tensor = model.scope.find_var(name).get_tensor()
        tensor.set(np.array(tensor) * np.float32(factor))

    def test_unchanged_weights_are_prepared_once(self):
        prepared = []

        def observe(runner):
            calls = [call for x in runner.routines.preparations for call in x.calls]
            prepared.append(any(call is x for call, _, _ in runner.timings() for x in calls))

        OBSERVERS.append(observe)
        self.addCleanup(OBSERVERS.remove, observe)
        self.check()
        self.check()
        self.scale(self.model, "linear_1.w_0", 2)
        self.check()
        Model(noisy).run(self.feed)  # Another scope's training is none of this one's business.
        self.check()
        self.assertEqual(prepared[:6], [True, False, False, False, True, False])
        self.assertEqual(prepared[-2:], [False, False])

    def test_each_weight_set_through_the_scope_is_seen(self):
        self.model.run(self.feed)
        for name in self.model.state():
            self.check()
            self.scale(self.model, name, 1.5)
        self.check()

    def test_training_and_loading_are_seen(self):
        initial = self.model.state()
        self.check()
        self.model.run(self.feed)
        self.check()
        self.model.compile(strategy(2)).run(self.feed)
        self.model.executor = static.Executor(paddle.CPUPlace())
        self.check()
        with static.scope_guard(self.model.scope):
            static.set_program_state(self.model.main, initial)
        np.testing.assert_equal(self.model.state(), initial)
        self.check()

    def test_a_failed_run_leaves_nothing_stale(self):
        self.check()
        self.scale(self.model, "linear_1.w_0", 3)
        with self.assertRaises(IndexError):
            self.infer(self.feed | {"y": self.feed["y"] + 100}, self.model.scope)
        self.check()

    def test_scopes_models_and_sizes_with_equal_names_take_turns(self):
        other = Model(normed)
        other.run(self.feed)
        own_program = other.main.clone(for_test=True)
        for rows, model in itertools.product([3, 40, 3], [self.model, other]):
            self.check(model, samples(rows))
            actual = other.executor.run(own_program, self.feed, [other.loss], scope=other.scope)
            np.testing.assert_allclose(actual, loss_by_numpy(other.state(), self.feed), 1e-5)

    def test_a_run_sees_whole_weights_while_another_thread_sets_them(self):
        tensor = self.model.scope.find_var("linear_1.w_0").get_tensor()
        versions, losses = [np.array(tensor), np.array(tensor) * 2], set()
        for version in versions:
            tensor.set(version)
            self.check()
            losses.add(float(self.infer(self.feed, self.model.scope)))
        with ThreadPoolExecutor(1) as pool:
            setting = pool.submit(lambda: [tensor.set(x) for x in versions * 300])
            seen = {float(self.infer(self.feed, self.model.scope)) for _ in range(300)}
        setting.result()
        self.assertLessEqual(seen, losses)
        self.check()

    def test_pipelined_replicas_share_the_prepared_weights(self):
        model, feed = Model(normed, optimizer=None), samples(3 * 2 * 2)
        model.main = model.main.clone(for_test=True)
        model.compile(strategy(2, pipelined=True, B=2, R=2, training=False))
        for name in [*model.state(), "linear_0.w_0"]:
            for _ in range(2):
                expected = loss_by_numpy(model.state(), feed)
                np.testing.assert_allclose(model.run(feed).mean(), expected, 1e-5)
            self.scale(model, name, 1.25)


class FoldingTest(ProgramTestCase):
    backend = "native"

    def test_batch_norm_after_each_kind_of_layer(self):
        cases = {
            "convolution": lambda x: nn.Conv2D(24, 24, 3)(x),
            "no bias": lambda x: nn.Conv2D(24, 24, 1, bias_attr=False)(x),
            "depthwise": lambda x: nn.Conv2D(24, 24, 3, groups=24)(x),
            "grouped": lambda x: nn.Conv2D(24, 24, 3, groups=2)(x),
            "transposed": lambda x: nn.Conv2DTranspose(24, 24, 2, 2)(x),
            "along another axis": lambda x: nn.Linear(7, 7)(x),
            "less a weight": lambda x: nn.Conv2D(24, 24, 1)(x) - parameter(np.arange(7)),
            "two norms": lambda x: nn.BatchNorm2D(24, use_global_stats=True)(x),
        }
        rng = np.random.default_rng(0)
        images = rng.standard_normal((2, 24, 6, 7)).astype("float32")
        scale, bias, mean, variance = moments = rng.uniform(0.5, 2, (4, 24, 1, 1))
        for name, layer in cases.items():
            with self.subTest(name), self.fresh():
                x = layer(static.data("x", images.shape))
                y = F.batch_norm(x, *(parameter(moments[i].ravel()) for i in (2, 3, 0, 1)))
                self.initialise()
                with environment(BACKEND="reference"):
                    (before,) = static.Executor().run(self.main.clone(), {"x": images}, [x])
                expected = (before - mean) / np.sqrt(variance + 1e-5) * scale + bias
                np.testing.assert_allclose(self.fetch(y, x=images)[0], expected, 1e-5, 1e-5)
                both = self.fetch(x, y, x=images)
                np.testing.assert_allclose(both, [before, expected], 1e-5, 1e-5)

    def test_packed_products_of_awkward_sizes(self):
        rng = np.random.default_rng(0)
        shapes = [
            ((2, 70), (70, 61)),
            ((9, 1100), (1100, 50)),
            ((3, 5, 40), (3, 40, 45)),
            ((30, 2000), (2000, 3)),
        ]
        for (left, right), transposed in itertools.product(shapes, [False, True]):
            with self.subTest(left=left, right=right, transposed=transposed), self.fresh():
                x, w = rng.standard_normal(left), rng.standard_normal(right)
                stored = parameter(np.swapaxes(w, -1, -2) if transposed else w, "float64")
                y = paddle.matmul(static.data("x", left, "float64"), stored, transpose_y=transposed)
                self.initialise()
                for _ in range(2):
                    np.testing.assert_allclose(self.fetch(y, x=x)[0], x @ w, 1e-10, 1e-10)
