"""In 16 bits too, with any scaling and rounding, a strategy never changes the answer."""

import unittest

import numpy as np

from tests.engine.compiler.test_random_strategies import SEEDS, Draw
from tests.support.models import ROWS, environment
from tests.support.sweeps import sweep


def precision(draw):
    options = {
        "dtype": "bfloat16" if draw.seed % 4 == 3 else "float16",
        "loss_scaling": draw.rng.choice([100.0, 1024.0]),
        "enable_stochastic_rounding": draw.seed % 3 != 1,
        "enable_half_partial": draw.rng.random() < 0.3,
    }
    is_automatic = options["dtype"] == "float16" and draw.rng.random() < 0.8
    switches = {"automatic_loss_scaling_settings.enabled": is_automatic}
    return options | switches | {"enable_gradient_accumulation": True}


def assert_close(actual, expected, dtype):
    tolerance = 2**-8 if dtype == "float16" else 2**-5
    for name, array in expected.items():
        if "velocity" not in name:
            pair = (x.astype("float64") for x in (actual[name], array))
            np.testing.assert_allclose(*pair, tolerance, tolerance, err_msg=name)


class RandomPrecisionTest(unittest.TestCase):
    @sweep
    def test_the_answer_never_changes(self):
        for draw in map(Draw, SEEDS[1 : len(SEEDS) // 2]):
            chosen, options = precision(draw), draw.options()
            expected = draw.train(threads=1, **chosen)
            with self.subTest("the same bits", seed=draw.seed, **chosen, **options):
                np.testing.assert_equal(draw.train(3, **chosen, **options), expected)
            with self.subTest("by cost, in slices", seed=draw.seed, **chosen, **options):
                sliced = {"batch_serialization_settings.factor": ROWS, "virtual_graph_mode": 2}
                actual = draw.train(**chosen, **options, **sliced)
                assert_close(actual[1], expected[1], chosen["dtype"])
            with self.subTest("the oracle", seed=draw.seed), environment(BACKEND="reference"):
                assert_close(expected[1], draw.train(**chosen)[1], chosen["dtype"])
