"""Programs with very many branches, or very long chains: they build and compile in linear work."""

import sys

import numpy as np

import staticflow as paddle
from staticflow import static
from staticflow.static.nn import case, cond, switch_case
from tests.support.building import BothPlacesTestCase, FilesTestCase
from tests.support.sweeps import sweep


def python_calls(function, *arguments):
    """Count those of Python and C functions, each turn of a generator among them."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return calls


class ManyBranchesTest(BothPlacesTestCase):
    def test_the_first_that_holds_wins_and_each_function_is_called_once_in_order(self):
        i, called = static.data("i", [1], "int32"), []

        def branch(k):
            return lambda: (called.append(k), paddle.full([], k))[1]

        fetches = [
            case([(i <= k, branch(k)) for k in range(13)]),
            case([(i.reshape([]) <= k, branch(k)) for k in range(16)], branch(-1)),
            switch_case(i, {3 * k: branch(k) for k in range(11)}),
            switch_case(i, [branch(k) for k in range(9)], branch(-1)),
        ]
        self.assertEqual(called, [*range(13), *range(16), -1, *range(11), *range(9), -1])
        for index, expected in [
            (-2, [0, 0, 10, -1]),
            (6, [6, 6, 2, 6]),
            (15, [12, 15, 5, -1]),
            (16, [12, -1, 10, -1]),
        ]:
            self.expect(fetches, expected, i=[index])

    def test_branches_of_different_shapes(self):
        i = static.data("i", [], "int64")
        chosen = switch_case(i, [lambda k=k: paddle.arange(k + 1) for k in range(20)])
        self.assertEqual(self.fetch(chosen, i=13)[0].tolist(), list(range(14)))


class GrowthTest(FilesTestCase):
    def through_a_file(self, branches):
        with self.fresh():
            i, x = static.data("i", [1], "int64"), static.data("x", [2])
            x.stop_gradient = False
            y = case([(i == k, lambda k=k: x * x * k) for k in range(branches)])
            feed, k = {"i": [branches - 3], "x": [1, 2]}, branches - 3
            results = self.fetch(y, *static.gradients(y, x), **feed)
            static.save_inference_model(str(self.prefix), [i, x], [y], self.executor)
            loaded, _, fetches = static.load_inference_model(str(self.prefix), self.executor)
            results += self.fetch(*fetches, program=loaded, **feed)
        np.testing.assert_array_equal(results, np.array([[1, 4], [2, 4], [1, 4]]) * k)

    def test_the_deepest_nest_runs_and_is_saved_and_a_deeper_one_is_refused(self):
        x = static.data("x", [1])
        is_positive = x > 0

        def nest(depth):
            return cond(is_positive, lambda: nest(depth - 1) + 1, lambda: x) if depth else x

        with self.assertRaisesRegex(ValueError, "more than 100 deep"):
            nest(100)
        static.save_inference_model(str(self.prefix), [x], [nest(99)], self.executor)
        loaded, _, fetches = static.load_inference_model(str(self.prefix), self.executor)
        self.assertEqual(self.fetch(*fetches, program=loaded, x=[1]), [100])

    @sweep
    def test_eight_times_the_branches(self):
        self.through_a_file(10)  # Imports and caches are not to count.
        few, many = (python_calls(self.through_a_file, n) for n in (16, 128))
        self.assertLess(many, 11 * few)
