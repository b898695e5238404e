"""Open sizes against Python's own integers."""

import math
import operator
import random
import unittest

import numpy as np

from staticflow._engine.sizes import (
    Recording,
    Unmet,
    decided,
    for_all_shapes,
    per_shape,
    substituted,
)

OPERATIONS = [operator.add, operator.sub, operator.mul] * 2 + [operator.floordiv, operator.mod]
OPERATIONS += [max, min, lambda a, b: a if a == b else math.ceil(a / b), lambda a, b: a * b // b]


def recording_of(*values):
    return Recording([(f"n{i}", value) for i, value in enumerate(values)], lambda: "")


def computed(seed, inputs):
    draw, numbers = random.Random(seed), [*inputs, 1, 2, -3, 8]
    for _ in range(8):
        operation, a, b = draw.choice(OPERATIONS), draw.choice(numbers), draw.choice(numbers)
        numbers.append(operation(a, b) if b else a)
    return tuple(numbers)


class RecordingTest(unittest.TestCase):
    def test_a_replay_gives_what_integers_give_or_declines(self):
        draw, served = random.Random(0), 0
        for seed in range(400):
            recording = recording_of(draw.randint(2, 9), draw.randint(2, 9))
            with recording.active():
                numbers = computed(seed, recording.inputs)
            inputs = [draw.randint(2, 30), draw.randint(2, 30)]
            values = recording.replay(inputs)
            if not isinstance(values, Unmet):
                served += 1
                actual = substituted(numbers, operator.methodcaller("at", values))
                self.assertEqual(actual, computed(seed, inputs))
        self.assertGreater(served, 150)

    def test_equal_polynomials_are_one_object(self):
        recording = recording_of(4, 7)
        with recording.active():
            a, b = recording.inputs
            self.assertIs((a + 2) * b * 6 // (3 * a + 6), b + b)
            self.assertEqual((4 * a + 5) % 2, 1)
        self.assertNotIsInstance(recording.replay([9, 9]), Unmet)

    def test_whatever_reads_a_size_pins_it(self):
        readers = range, int, float, np.zeros, math.sqrt, lambda n: np.array([n, 1])
        for read in (*readers, lambda n: np.ones(1) * n, lambda n: "abcdefg"[n]):
            recording = recording_of(4)
            with recording.active():
                np.testing.assert_equal(read(recording.inputs[0]), read(4))
            self.assertEqual(str(recording.replay([5])), "n0 is 4")

    def test_a_decision_serves_the_shapes_that_decide_alike(self):
        recording = recording_of(10)
        with recording.active():
            self.assertEqual(decided(int.bit_length)(recording.inputs[0]), 4)
            with for_all_shapes():
                self.assertFalse(recording.inputs[0] == 10)
        self.assertNotIsInstance(recording.replay([15]), Unmet)
        self.assertIsInstance(recording.replay([16]), Unmet)

    def test_a_step_cannot_read_a_size_behind_its_back(self):
        recording = recording_of(3, 4)
        with recording.active(), self.assertRaisesRegex(RuntimeError, "not among its arguments"):
            a, b = recording.inputs
            per_shape(lambda n: n + int(b))(a)
