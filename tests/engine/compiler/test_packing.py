"""Blocks that are alive together never overlap, and little memory is wasted around them."""

import itertools
import unittest
from unittest import mock

import numpy as np

import staticflow as sf
from staticflow._engine.loops import packing
from staticflow._engine.loops.packing import Lifetime, extent, offsets_for
from staticflow._engine.runtime.ipu_program import compilation_of

MB = 1 << 20


class PackingTest(unittest.TestCase):
    def test_blocks_alive_together_are_apart(self):
        rng = np.random.default_rng(0)
        for unit, most in itertools.product([64, MB], [10, 2048]):
            with mock.patch.object(packing, "_MOST_PLACED_BY_SIZE", most):
                for _ in range(10):
                    spans = np.sort(rng.integers(40, size=(60, 2))).tolist()
                    blocks = [Lifetime(int(rng.integers(9)) * unit, *span) for span in spans]
                    placed = zip(blocks, offsets_for(blocks), strict=True)
                    for (a, x), (b, y) in itertools.combinations(placed, 2):
                        if a.first <= b.last and b.first <= a.last:
                            self.assertLessEqual(min(x + a.nbytes, y + b.nbytes), max(x, y))

    def test_a_small_block_leaves_no_hole_below_a_large_one(self):
        blocks = [Lifetime(4 * MB, 0, 1), Lifetime(MB, 1, 3), Lifetime(5 * MB, 2, 3)]
        self.assertEqual(extent(blocks, offsets_for(blocks)), 6 * MB)

    def test_gradients_take_the_place_of_activations(self):
        layers, width, program = 12, 128, sf.static.Program()
        with sf.static.program_guard(program, sf.static.Program()):
            x = sf.static.data("x", [width, width], "float32")
            for _ in range(layers):
                x = sf.tanh(sf.nn.Linear(width, width, bias_attr=False)(x))
            loss = x.mean()
            sf.optimizer.SGD(0.1).minimize(loss)
        compiled = sf.static.IpuCompiledProgram(program).compile(["x"], [loss])
        (nbytes,) = compilation_of(compiled).executable.runner.routines.ipu_bytes
        # Each layer has an activation and a gradient of one size.
        self.assertLess(nbytes, (layers + 4) * width * width * 4)
