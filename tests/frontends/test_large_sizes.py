"""ONNX and PyTorch at sizes past 32 bits, at counts past 16 bits, and over many turns."""

import numpy as np

from staticflow import profiler
from tests.frontends.test_onnx import OnnxCase
from tests.support.aten import Captured, torch
from tests.support.building import ProgramTestCase
from tests.support.onnx_models import model_of

F = torch.nn.functional
HUGE, MANY = 2**32 + 5, 70_000

RUNNING_SUMS = """
net (float[T, 8] x, int64 n) => (float[T, 8] table, float[T, 1, 8] stack) {
    one = Constant<value_ints = [1]>()
    first = Constant<value_ints = [0]>()
    zeros = Sub(x, x)
    start = Slice(zeros, first, one)
    total, table, stack = Loop(n, "", start, zeros) <body = turn (
        int64 i, bool again, float[1, 8] before, float[T, 8] old
    ) => (bool goes_on, float[1, 8] after, float[T, 8] new, float[1, 8] row) {
        at = Unsqueeze(i, first)
        end = Add(at, one)
        read = Slice(x, at, end, first)
        after = Add(before, read)
        where = Unsqueeze(at, first)
        new = ScatterND(old, where, after)
        row = Identity(after)
        goes_on = Identity(again)
    }>
}"""


class OnnxTest(OnnxCase):
    def test_an_open_slice(self):
        text = """net (int8[1] x, int64[1] size) => (int64[1] n) {
            wide = Expand(x, size)
            y = Slice(wide, start, end)
            n = Shape(y)
        }"""
        bounds = {"start": np.array([2**31 + 1]), "end": np.array([2**63 - 1])}
        feed = {"x": np.zeros(1, "int8"), "size": [HUGE]}
        (size,) = self.run_program(self.load(model_of(text, **bounds)), feed)
        self.assertEqual(size, HUGE - 2**31 - 1)

    def test_reductions_of_many_elements(self):
        for type, dtype, node, number, expected in [
            ("float16", "float16", "GlobalLpPool(x)", 2, 2 * MANY**0.5),
            ("float16", "float16", f"LpPool<kernel_shape = [{MANY}]>(x)", 2, 2 * MANY**0.5),
            ("int32", "int32", "ReduceMean(x)", 10**6, 10**6),
        ]:
            with self.subTest(node):
                model = model_of(f"net ({type}[1, 1, {MANY}] x) => ({type}[] y) {{ y = {node} }}")
                feed = {"x": np.full((1, 1, MANY), number, dtype)}
                np.testing.assert_allclose(self.run_program(self.load(model), feed), expected, 1e-3)

    def test_a_loop_over_rows_takes_linear_work(self):
        program = self.load(model_of(RUNNING_SUMS))

        def work(turns):
            x = self.random(turns, 8)
            with profiler.profile() as profile:
                table, stack = self.run_program(program, {"x": x, "n": np.array(turns)})
            np.testing.assert_allclose([table, stack[:, 0]], [x.cumsum(0)] * 2, 1e-5, 1e-5)
            return profile.runs, sum(kernel.bytes for kernel in profile.kernels)

        (runs, few), (later_runs, many) = work(50), work(500)
        self.assertEqual(later_runs, runs)
        self.assertLess(many, 11 * few)


class TorchTest(ProgramTestCase):
    def test_an_open_slice(self):
        captured = Captured(lambda x: x.expand(HUGE)[2**31 + 1 :][-3:], torch.ones(1))
        self.assertIn((HUGE - 2**31 - 1,), [x.shape for x in captured.program.list_vars()])

    def test_functions_of_many_halves_agree_with_float64(self):
        x = torch.tensor(np.random.default_rng(0).integers(16, 32, (MANY, 2)) / 16)
        labels = torch.arange(MANY) % 2
        for name, function in {
            "nanmean": lambda x: x.nanmean(0),
            "cov": lambda x: torch.cov(x.T * 8),
            "nll_loss": lambda x: F.nll_loss(x, labels),
            "weighted labels": lambda x: F.cross_entropy(x, labels, x[0]),
            "smoothed labels": lambda x: F.cross_entropy(x, labels, label_smoothing=0.1),
            "soft labels": lambda x: F.cross_entropy(x, x),
            "cosine": lambda x: F.cosine_embedding_loss(x.T, x.T - 1, torch.ones(2)),
            "pool": lambda x: F.avg_pool2d(x.T[None], (1, MANY), divisor_override=MANY),
            "bag": lambda x: F.embedding_bag(labels, x, labels[:1], mode="mean"),
        }.items():
            with self.subTest(name):
                captured = Captured(function, x.half())
                (result,) = captured.run([captured.capture.outputs])
                self.assertEqual(result.dtype, np.float16)
                np.testing.assert_allclose(result, function(x), 0.01, 0.01)
