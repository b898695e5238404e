"""Small ONNX models, and ONNX's own evaluator as their oracle. Skips its importer without onnx."""

import importlib.util
import tempfile
import unittest
from pathlib import Path

import numpy as np

if importlib.util.find_spec("onnx") is None:
    raise unittest.SkipTest("onnx is not installed")

import onnx
from onnx.reference import ReferenceEvaluator

from staticflow import popart as popart


def model_of(text, opset=17, **weights):
    """Parse a graph in ONNX's text syntax, which functions may follow."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}, "own": 1]> {text}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


def expected(model, feed):
    return ReferenceEvaluator(model).run(None, feed)


class Case(unittest.TestCase):
    def setUp(self):
        self.rng = np.random.default_rng(0)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def random(self, *shape, dtype="float32"):
        return self.rng.standard_normal(shape).astype(dtype)

    def assert_close(self, actual, wanted, rtol=1e-5, atol=1e-6):
        self.assertEqual(np.shape(actual), np.shape(wanted))
        np.testing.assert_allclose(actual, wanted, rtol, atol, equal_nan=False)
