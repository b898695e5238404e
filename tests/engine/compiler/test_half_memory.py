"""16 bits save memory, and what else saves it still does under automatic loss scaling."""

import unittest

from staticflow._engine.runtime.ipu_program import compilation_of
from tests.engine.compiler.test_loss_scaling import automatic
from tests.engine.compiler.test_memory import ROWS, deep, projection
from tests.support.models import Model, environment, strategy


def peak(forward, dtype="float16", **options):
    model = Model(forward).in_16_bits(dtype) if dtype else Model(forward)
    with environment(BACKEND="native"):
        model.compile(strategy(rows=ROWS, **options))
    return max(compilation_of(model.program).executable.runner.routines.ipu_bytes)


class HalfMemoryTest(unittest.TestCase):
    def test_16_bits_and_recomputation_each_lower_the_peak(self):
        scaled = peak(deep(depth=6), **automatic())
        self.assertLess(scaled, 0.55 * peak(deep(depth=6), None))
        self.assertLess(peak(deep(depth=6), auto_recomputation=1, **automatic()), 0.5 * scaled)

    def test_slices_lower_the_peak(self):
        whole = peak(projection("none", 0), **automatic())
        slices = {"batch_serialization_settings.factor": 4}
        self.assertLess(peak(projection("none", 0), **slices, **automatic()), 0.5 * whole)
        self.assertLess(peak(projection("reducing_dim", 4), **automatic()), 0.7 * whole)

    def test_no_gradient_is_kept_only_to_be_counted(self):
        options = {"ipus": 2, "pipelined": True, "A": 4, "pipeline_schedule": "zero_bubble"}
        plain = peak(deep(depth=6), **options)
        self.assertLess(peak(deep(depth=6), **options, **automatic()), 1.1 * plain)
