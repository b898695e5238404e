"""Keys, random bits and stochastic rounding, bit for bit against Python's own numbers."""

import math
import struct

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph.primitives.random import bits
from tests.support.graphs import KernelTestCase, run_native


def derived(key, number):
    x = (key + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        x = (x ^ x >> shift) * factor % 2**64
    return x


def scrambled(x):
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        x = (x ^ x >> shift) * factor % 2**32
    return x


def drawn(key, position):
    return scrambled((scrambled(position ^ key % 2**32) + (key >> 32)) % 2**32)


def rounded(x, random, dropped):
    noise = random >> 32 - dropped
    if dropped == 13 and abs(x) < 2**-14:
        return math.floor(np.float32(x * 2**24 + noise / 2**dropped)) / 2**24
    (word,) = struct.unpack("I", struct.pack("f", x))
    return struct.unpack("f", struct.pack("I", word + noise >> dropped << dropped))[0]


class RandomKernelTest(KernelTestCase):
    def test_every_bit_of_a_stochastic_rounding(self):
        key, number = 2**64 - 5, 3 << 34
        sizes = self.rng.standard_normal(333) * 2.0 ** self.rng.integers(-28, 14, 333)
        x = np.append(sizes, [0, 1, np.inf, -np.inf]).astype("float32")
        for dtype, dropped in (g.FLOAT16, 13), (g.bfloat16(), 16):
            inputs = g.placeholder(g.TensorType(x.shape, x.dtype)), g.placeholder(g.KEY)
            random = bits(g.fold_in(inputs[1], number), x.shape)
            graph = g.Graph(inputs, (g.StochasticCast(dtype)(inputs[0], random),))
            draws = [drawn(derived(key, number), i) for i in range(x.size)]
            expected = [rounded(*pair, dropped) for pair in zip(x.tolist(), draws, strict=True)]
            for run in g.evaluate, run_native:
                with self.subTest(run.__name__, dtype=dtype):
                    (actual,) = run(graph, [x, np.array(key, "uint64")])
                    self.assertEqual(actual.astype("float64").tolist(), expected)
