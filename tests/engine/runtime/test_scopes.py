"""Runs in different scopes do not wait for each other, and do not disturb each other."""

import copy
import pickle
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import staticflow as paddle
from staticflow import static
from tests.support.models import ROWS, WIDTH, Model, samples, strategy, three_stages

PATIENCE = 60
"""Seconds after which a test calls it a deadlock."""


def calling(function):
    def forward(x, y):
        out = x.block.create_var(shape=[-1, WIDTH], dtype="float32", stop_gradient=True)
        return three_stages(static.py_func(lambda x: (function(), x)[1], x, out), y)

    return forward


class ScopesTest(unittest.TestCase):
    def test_two_models_are_inside_a_run_at_once(self):
        meeting, feed = threading.Barrier(2, timeout=PATIENCE), samples(ROWS)
        models, alone = [Model(calling(meeting.wait)) for _ in range(2)], Model(calling(int))
        with ThreadPoolExecutor(2) as pool:
            losses = list(pool.map(lambda model: model.run(feed), models))
        self.assertEqual(losses, [alone.run(feed)] * 2)

    def test_one_program_is_inside_a_run_in_two_scopes_at_once(self):
        meeting, feed = threading.Barrier(2, timeout=PATIENCE), samples(ROWS)
        first, second, alone = Model(calling(meeting.wait)), Model(), Model(calling(int))
        second.program, second.loss = first.program, first.loss
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda model: model.run(feed), [first, second]))
        alone.run(feed)
        for model in (first, second):
            np.testing.assert_equal(model.state(), alone.state())

    def test_a_function_in_a_run_may_wait_for_a_loader(self):
        def load():
            return [np.array(x) for (x,) in paddle.io.DataLoader([(np.ones(2, "float32"),)])]

        loaded = []
        with ThreadPoolExecutor(1) as pool:
            Model(calling(lambda: loaded.extend(pool.submit(load).result(PATIENCE)))).run(
                samples(ROWS)
            )
        np.testing.assert_equal(loaded, [np.ones((1, 2))])

    def test_training_side_by_side_gives_the_bits_of_training_alone(self):
        def train(model):
            for step in range(100):
                model.run(samples(5 * ROWS, step))
            return model.state()

        def models():
            return [Model(), Model(), Model().compile(strategy(3, pipelined=True, A=5))]

        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(train, models()))
        np.testing.assert_equal(together, list(map(train, models())))

    def test_a_scope_can_be_copied_and_pickled_despite_its_lock(self):
        model = Model()
        expected = model.state()
        for scope in (copy.deepcopy(model.scope), pickle.loads(pickle.dumps(model.scope))):
            model.scope = scope
            np.testing.assert_equal(model.state(), expected)
