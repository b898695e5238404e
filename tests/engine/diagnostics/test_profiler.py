"""The profiler's counts and attributions. Its times are only checked for being there."""

import inspect
import unittest

import staticflow as paddle
from staticflow import nn, profiler
from tests.support.models import ROWS, WIDTH, Model, environment, samples, strategy


class ProfilerTest(unittest.TestCase):
    def test_a_product_is_counted_and_traced_to_its_line(self):
        lines = []

        def forward(x, y):
            lines.append(inspect.currentframe().f_lineno + 1)
            return nn.Linear(WIDTH, 40)(x)

        model = Model(forward, None)
        with profiler.profile() as report:
            model.run(samples(30)), model.run(samples(30))
        model.run(samples(30))
        (kernel,) = report.kernels
        self.assertEqual((report.runs, kernel.calls, kernel.phase), (2, 2, "forward"))
        self.assertEqual(kernel.ops, ("matmul_v2", "elementwise_add"))
        self.assertEqual(kernel.flops, 2 * (2 * 30 * WIDTH * 40 + 30 * 40))
        self.assertEqual(kernel.bytes, 2 * 4 * (30 * WIDTH + WIDTH * 40 + 40 + 30 * 40))
        self.assertGreater(kernel.seconds, 0)
        self.assertRegex(
            str(report), rf"product 30x40 of 12 +test_profiler.py:{lines[0]} matmul_v2"
        )

    def test_stages_phases_and_replicas(self):
        model = Model(optimizer=paddle.optimizer.Adam).compile(strategy(3, True, B=2, A=5, R=2))
        with profiler.profile() as report:
            model.run(samples(20 * ROWS))
        seen = {(kernel.phase, kernel.stage, kernel.calls) for kernel in report.kernels}
        passes = {(phase, stage, 20) for phase in ("forward", "backward") for stage in range(3)}
        self.assertEqual(seen, passes | {("update", 0, 2), ("update", 2, 2)})
        self.assertEqual(len(report.table(limit=3).splitlines()), 2 + 3 + 1)

    def test_it_needs_native_kernels(self):
        with profiler.profile() as report:
            self.assertEqual(str(report), "No native kernel ran.")
        with environment(BACKEND="reference"), self.assertRaisesRegex(RuntimeError, "BACKEND"):
            profiler.profile().__enter__()
