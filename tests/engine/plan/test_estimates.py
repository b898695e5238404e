"""The cost model, against bounds that hold on any processor."""

import unittest
from unittest import mock

import staticflow as paddle
from staticflow import nn
from staticflow._engine.backends.cpu.backend import CPU
from staticflow._engine.graph import FLOAT32
from staticflow._engine.llvm.target import host
from staticflow._engine.runtime.ipu_program import compilation_of
from tests.support.models import WIDTH, Model, environment, samples, strategy

ROWS = 1024


def cycles(forward, optimizer=None):
    with environment(BACKEND="reference"):
        model = Model(forward, optimizer).compile(strategy(training=bool(optimizer), rows=ROWS))
    plan = compilation_of(model.program).executable.plan
    return sum(map(CPU.estimate(plan).cycles, plan.tasks))


class EstimateTest(unittest.TestCase):
    def test_a_large_product_runs_near_the_peak_and_never_above_it(self):
        found = cycles(lambda x, y: nn.Linear(64 * WIDTH, 768)(x.tile([1, 64])))
        at_the_peak = ROWS * 64 * WIDTH * 768 / (2 * host().lanes(FLOAT32))
        self.assertTrue(at_the_peak < found < 1.5 * at_the_peak, found / at_the_peak)

    def test_rows_of_a_table_beyond_the_cache_cost_more(self):
        small, large = (cycles(lambda x, y, n=n: nn.Embedding(n, 16)(y)) for n in (64, 1 << 16))
        self.assertGreater(large, small + 30 * ROWS)

    def test_an_update_of_touched_rows_does_not_grow_with_its_table(self):
        def sgd():
            return paddle.optimizer.SGD(0.1, variable=["weight_decay"])

        small, large = (
            cycles(lambda x, y, n=n: nn.Embedding(n, 16)(y).sum(), sgd) for n in (1 << 16, 1 << 18)
        )
        self.assertEqual(large, small)

    def test_one_ipu_is_compiled_without_the_estimate(self):
        with mock.patch.object(type(CPU), "estimate") as estimate:
            model = Model(lambda x, y: paddle.tanh(nn.Linear(WIDTH, 4)(x)).mean())
            model.compile(strategy(rows=2)).run(samples(2))
        estimate.assert_not_called()
