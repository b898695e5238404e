"""A test case in dynamic mode, and scripts that run with the mode still open."""

import contextlib
import subprocess
import sys
import textwrap
import unittest
from pathlib import Path

import numpy as np

import staticflow as paddle
from staticflow._engine.program.mode import MODE


class DynamicTestCase(unittest.TestCase):
    def setUp(self):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        stack.enter_context(MODE.dynamic())
        stack.enter_context(paddle.utils.unique_name.guard())
        stack.enter_context(paddle.static.scope_guard(paddle.static.Scope()))
        paddle.seed(0)
        self.rng = np.random.default_rng(0)

    def normal(self, *shape, dtype="float32"):
        return self.rng.standard_normal(shape).astype(dtype)

    def leaf(self, *shape, dtype="float32"):
        return paddle.to_tensor(self.normal(*shape, dtype=dtype), stop_gradient=False)

    def assert_close(self, actual, expected, tolerance=1e-5):
        self.assertEqual(np.shape(actual), np.shape(expected))
        np.testing.assert_allclose(np.array(actual), np.array(expected), tolerance, tolerance)

    @contextlib.contextmanager
    def compiling_at_most(self, count):
        before = paddle.compilation_count()
        yield
        made = paddle.compilation_count() - before
        self.assertLessEqual(made, count, [x.reason for x in paddle.compilations()[-made:]])


def run_script(source):
    """Return what a new process prints, with `np`, `paddle`, `nn` and `static` imported."""
    imports = "import numpy as np, staticflow as paddle; from staticflow import nn, static\n"
    command = [sys.executable, "-c", imports + textwrap.dedent(source)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
