"""Small constant powers are cheap, and mean what the C library's `pow` does."""

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine import ops
from staticflow._engine.graph.primitives.elementwise import CHEAP_POWERS
from tests.support.graphs import KernelTestCase, run_native, trace


def with_slope(exponent):
    def both(x):
        (y,) = ops.lookup("pow").apply({"X": [x]}, {"factor": exponent})["Out"]
        return [y, *g.gradients([y], [g.full_like(y, 1)], [x])]

    return both


class CheapPowerTest(KernelTestCase):
    def test_values_and_gradients_need_no_general_power(self):
        x = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1, -1, *self.normal(50) * 30])
        wide, ordinary = x.astype("float64"), slice(5, None)
        for exponent in CHEAP_POWERS:
            with self.subTest(exponent), np.errstate(all="ignore"):
                graph = trace(with_slope(exponent), [x])
                self.assertFalse([n for n in graph.nodes if isinstance(n.primitive, g.Pow | g.Log)])
                y, slope = run_native(graph, [x])
                expected = np.power(wide, np.full_like(wide, exponent))
                np.testing.assert_allclose(y, expected, 3e-7)
                zeros = expected == 0
                np.testing.assert_array_equal(np.signbit(y[zeros]), np.signbit(expected[zeros]))
                slopes = exponent * np.power(wide, np.full_like(wide, exponent - 1))
                np.testing.assert_allclose(slope[ordinary], slopes[ordinary], 1e-6)
                self.assertEqual(slope[0], slopes[0])
