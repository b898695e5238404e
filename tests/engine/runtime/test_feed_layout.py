"""A compiled program takes any shape with the right element count, but not always in silence."""

import warnings

import numpy as np

from staticflow import static
from tests.support.building import ProgramTestCase
from tests.support.models import environment, strategy


class TransposedFeedTest(ProgramTestCase):
    def warnings_for(self, row, fed):
        """A run takes two micro-batches of three rows."""
        with static.program_guard(static.Program()), environment(BACKEND="reference"):
            result = -static.data("x", [-1, *row])
            compiler = static.IpuCompiledProgram(ipu_strategy=strategy(B=2, training=False))
            program = compiler.compile(["x"], [result])
        x = np.arange(np.prod(fed), dtype="float32")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for shape in (fed, (6, *row), fed):
                (negated,) = static.Executor().run(program, {"x": x.reshape(shape)}, [result])
                np.testing.assert_array_equal(negated.ravel(), -x)
        return caught

    def test_it_is_pointed_out_once_at_the_line_of_the_run(self):
        for row, fed in [
            ((4,), (4, 6)),
            ((4,), (2, 4, 3)),
            ((3, 8, 8), (6, 8, 8, 3)),
            ((5, 4), (5, 6, 4)),
            ((1, 5, 4), (6, 4, 5)),
        ]:
            with self.subTest(row=row, fed=fed):
                (warning,) = self.warnings_for(row, fed)
                self.assertRegex(str(warning.message), "input 'x'.*looks transposed")
                self.assertEqual(warning.filename, __file__)

    def test_merged_and_split_axes_pass(self):
        for row, fed in [
            ((4,), (24,)),
            ((4,), (2, 3, 4)),
            ((4,), (3, 2, 4)),
            ((1,), (1, 6)),
            ((), (2, 3)),
            ((1, 5, 4), (6, 20)),
            ((1, 5, 4), (6, 5, 4, 1)),
        ]:
            with self.subTest(row=row, fed=fed):
                self.assertEqual(self.warnings_for(row, fed), [])
