"""Computing activations again changes no bit, and holds less."""

import random
import unittest
from unittest import mock

import numpy as np

import staticflow.nn.functional as F
from staticflow import nn
from staticflow._engine.compiler.passes import activations
from staticflow._engine.runtime.ipu_program import compilation_of
from tests.engine.compiler.test_random_strategies import SEEDS, Draw
from tests.support.models import WIDTH, Model, on, samples, strategy

STRATEGIES = [
    {},
    {"auto_recomputation": 4},
    {"pipelined": True, "auto_recomputation": 3},
    {"pipelined": True, "pipeline_schedule": "zero_bubble"},
]


def at_any_size():
    return mock.patch.multiple(activations, MIN_BYTES=16, CACHED_BYTES=0)


def convolutional(seed, functions=(F.relu6, F.relu, F.silu, F.gelu, F.hardswish)):
    def forward(x, y):
        rng = random.Random(seed)
        with on(0):
            x = nn.Linear(WIDTH, 8 * 36)(x).reshape([-1, 8, 6, 6])
        for stage in 0, 0, 1, 1:
            with on(stage):
                inner = nn.Conv2D(8, 8, 3, padding=1, groups=rng.choice([1, 8]))(x)
                inner = rng.choice(functions)(nn.BatchNorm2D(8)(inner))
                x = inner + x if rng.random() < 0.3 else inner
        with on(1):
            return F.cross_entropy(x.mean([2, 3]), y)

    return forward


def trained(forward, dtype=None, **options):
    model = Model(forward).in_16_bits(dtype) if dtype else Model(forward)
    model.compile(strategy(2, A=3, **options)).run(samples(9))
    return model


class ActivationTest(unittest.TestCase):
    def test_convolutional_models_keep_their_bits(self):
        for seed, dtype in enumerate([None, "float16"]):
            expected = trained(convolutional(seed), dtype).state()
            for options in STRATEGIES:
                with self.subTest(dtype=dtype, **options), at_any_size():
                    actual = trained(convolutional(seed), dtype, **options).state()
                    np.testing.assert_equal(actual, expected)

    def test_random_models_keep_their_bits(self):
        for draw in map(Draw, SEEDS[::2]):
            dtype, options = draw.rng.choice([None, None, "bfloat16"]), draw.options()
            expected = draw.train(dtype=dtype)
            with self.subTest(seed=draw.seed, dtype=dtype, **options), at_any_size():
                np.testing.assert_equal(draw.train(dtype=dtype, **options), expected)

    def test_less_is_held(self):
        def held():
            model = Model(convolutional(0, [F.relu6])).compile(strategy(2, rows=32))
            return sum(compilation_of(model.program).executable.runner.routines.ipu_bytes)

        kept = held()
        with at_any_size():
            self.assertLess(held(), 0.9 * kept)
