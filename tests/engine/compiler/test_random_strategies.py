"""Random models under random strategies keep the promise that a strategy never changes the answer.

RANDOM_STRATEGIES sets how many are drawn.
"""

import os
import random
import unittest

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from tests.support.models import ROWS, WIDTH, Model, chunks, environment, on, samples, strategy
from tests.support.sweeps import sweep

SEEDS = range(int(os.environ.get("RANDOM_STRATEGIES", 8)))
MODES = "input_channels", "reducing_dim", "output_channels"
SCHEDULES = "1f1b", "gpipe", "interleaved", "zero_bubble"


class Draw:
    """A model with skips across stages, tied weights and checkpoints, and its micro-batching."""

    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.ipus = self.rng.randint(2, 3)
        self.counts = {x: self.rng.randint(1, 5 if x == "A" else 2) for x in "BAR"}
        self.is_noisy = seed % 2 == 0

    def forward(self, x, y):
        rng, earlier, tied = random.Random(self.seed), [x], nn.Linear(WIDTH, WIDTH)
        steps = [
            lambda x: nn.Linear(WIDTH, WIDTH)(x),
            lambda x: F.gelu(nn.Linear(WIDTH, WIDTH)(x)),
            lambda x: paddle.tanh(tied(x)),
            lambda x: x + rng.choice(earlier),
            lambda x: F.softmax(x) * rng.choice(earlier),
            lambda x: F.relu(nn.LayerNorm(WIDTH)(x)),
            lambda x: nn.Conv1D(2, 2, 3, padding=1)(x.reshape([-1, 2, 6])).reshape([-1, WIDTH]),
            lambda x: nn.SimpleRNN(4, 4)(x.reshape([-1, 3, 4]))[0].reshape([-1, WIDTH]),
            lambda x: static.serialized_matmul(x, tied.weight, rng.choice(MODES), 3),
            static.recomputation_checkpoint,
        ]
        if self.is_noisy:
            steps += [lambda x: F.dropout(x, 0.3), lambda x: nn.BatchNorm1D(WIDTH)(x)] * 2
        stages = rng.randint(self.ipus, 2 * self.ipus)
        for stage in range(stages):
            with on(stage % self.ipus, stage):
                for step in rng.choices(steps, k=rng.randint(1, 3)):
                    earlier.append(step(earlier[-1]))
                if stage == stages - 1:
                    return F.cross_entropy(tied(earlier[-1]), y)

    def optimizer(self):
        clip = nn.ClipGradByGlobalNorm(0.5) if self.seed % 3 else None
        return paddle.optimizer.Momentum(0.05, grad_clip=clip)

    def feed(self):
        return samples(np.prod([*self.counts.values(), ROWS]), self.seed)

    def train(self, threads=2, dtype=None, **options):
        with environment(NUM_THREADS=threads):
            model = Model(self.forward, self.optimizer)
            model = model.in_16_bits(dtype) if dtype else model
            model.compile(strategy(self.ipus, **self.counts, **options))
            return [model.run(self.feed()) for _ in range(2)], model.state()

    def options(self):
        if self.rng.random() < 0.3:
            return {"auto_recomputation": self.rng.choice([1, 2, 4])}
        return {
            "pipelined": True,
            "pipeline_schedule": self.rng.choice(SCHEDULES),
            "auto_recomputation": self.rng.choice([0, 3]),
        }


def assert_close(actual, expected):
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, 1e-4, 1e-5, err_msg=name)


class RandomStrategyTest(unittest.TestCase):
    @sweep
    def test_the_answer_never_changes(self):
        for draw in map(Draw, SEEDS):
            losses, state = expected = draw.train(threads=1)
            for options in (draw.options(), draw.options()):
                with self.subTest("the same bits", seed=draw.seed, **options):
                    np.testing.assert_equal(draw.train(draw.rng.randint(1, 4), **options), expected)
            with self.subTest("another placement", seed=draw.seed):
                placed = draw.train(virtual_graph_mode=2, **draw.options())
                np.testing.assert_allclose(placed[0], losses, 1e-4, 1e-5)
                assert_close(placed[1], state)
            with self.subTest("in slices", seed=draw.seed):
                sliced = {"batch_serialization_settings.factor": ROWS, **draw.options()}
                assert_close(draw.train(**sliced)[1], state)
            with self.subTest("the oracle", seed=draw.seed), environment(BACKEND="reference"):
                if draw.is_noisy:
                    assert_close(state, draw.train()[1])
                else:
                    serial = Model(draw.forward, draw.optimizer)
                    for batch in chunks(draw.feed(), draw.counts["B"]) * 2:
                        serial.run(batch)
                    assert_close(state, serial.state())
