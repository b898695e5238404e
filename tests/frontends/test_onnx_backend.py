"""ONNX's backend interface, and a sample of its node tests. A tool runs them all."""

import os
import unittest
from unittest import mock

import numpy as np

from tests.support.onnx_models import Case, model_of, onnx

from staticflow.onnx import backend  # isort: skip
from tools.compare import onnx_nodes as nodes  # isort: skip


class InterfaceTest(Case):
    def test_inputs_and_outputs_go_by_position_or_by_name(self):
        text = (
            "net (float[2] x, float[2] w) => (float[2] y, float[2] z) { y = Mul(x, w) z = Neg(x) }"
        )
        x, w = self.random(2), self.random(2)
        prepared = backend.prepare(model_of(text, w=w))
        for inputs in [x], x, {"x": x}:
            self.assert_close(prepared.run(inputs)["y"], x * w)
        self.assert_close(prepared.run({"x": x, "w": x}).y, x * x)
        with self.assertRaisesRegex(ValueError, r"takes the inputs \['x'\]"):
            prepared.run([x, w])

    def test_a_feed_may_decide_the_axes(self):
        text = """net (float[2, 3] x, int64[1] axes) => (float[] y) {
            y = ReduceSum<keepdims = 0>(x, axes)
        }"""
        prepared, x = backend.prepare(model_of(text)), self.random(2, 3)
        for axis in 0, 1, 0:
            self.assert_close(prepared.run([x, np.array([axis])])[0], x.sum(axis))

    def test_one_node_runs_in_the_opset_that_is_asked_for(self):
        node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), "float32")
        self.assertEqual(backend.run_node(node, [x])[0].max(), 1 / 4)
        self.assertEqual(backend.run_node(node, [x], opset_version=11)[0].max(), 1 / 8)

    def test_it_says_what_it_supports(self):
        self.assertEqual([*map(backend.supports_device, ["CPU", "CUDA"])], [True, False])
        models = [
            model_of(f"net ({x}[2] x) => ({x}[2] y) {{ y = Abs(x) }}") for x in ("int8", "uint64")
        ]
        self.assertEqual([*map(backend.is_compatible, models)], [True, False])


@unittest.skipIf(
    tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24),
    "older releases expect values that ONNX has since changed",
)
class NodeTest(Case):
    """After adding an op, pin its cases with `python tools/compare/onnx_nodes.py --pin`."""

    @classmethod
    def setUpClass(cls):
        cls.cases = {case.name: case for case in nodes.node_tests()}
        cls.pinned = [line.split() for line in nodes.PINNED.read_text().splitlines()]

    def check(self, pinned, open_sizes):
        for name, expected in pinned:
            with self.subTest(name):
                verdict, reason = nodes.outcome(self.cases[name], open_sizes)
                allowed = {expected, nodes.PASSED} if expected == nodes.REFUSED else {expected}
                self.assertIn(verdict, allowed, reason)

    def test_a_sample_in_machine_code(self):
        self.check([x for x in self.pinned if x[1] != nodes.REFUSED][::5], open_sizes=False)

    def test_a_larger_one_with_open_sizes_in_the_interpreter(self):
        with mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference"):
            self.check(self.pinned, open_sizes=True)
