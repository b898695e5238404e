"""What the op table cannot say about the functions on tensors: mistakes, ties, dtypes, chance."""

import warnings

import numpy as np

import staticflow as paddle
from staticflow import static
from tests.support.building import ProgramTestCase


class MistakeTest(ProgramTestCase):
    backend = "native"

    def test_mistakes_are_refused_at_the_call(self):
        x, n = static.data("x", [3, 4]), static.data("n", [2], "int64")
        batch, mask, row, turned = static.data("batch", [-1, 4]), n > 0, x[0], x.T
        mistakes = [
            (IndexError, "index 3 is outside axis 0", lambda: x[3]),
            (IndexError, "too many entries", lambda: x[0, 0, 0]),
            (IndexError, "more than one ellipsis", lambda: x[..., 0, ...]),
            (IndexError, "integers or bools", lambda: x[x]),
            (IndexError, "cannot index with 'a'", lambda: x["a"]),
            (IndexError, r"mask of shape \[2\]", lambda: x[mask]),
            (ValueError, "step must not be 0", lambda: x[::0]),
            (RuntimeError, "static.setitem", lambda: x.__setitem__(0, 1)),
            (ValueError, r"broadcast \[2\] to \[4\]", lambda: static.setitem(x, 0, n)),
            (TypeError, "fixed size", lambda: list(batch)),
            (TypeError, "fetch_list", x.numpy),
            (ValueError, "give it `num`", batch.unstack),
            (TypeError, "must be an integer", lambda: x.reshape(row)),
            (ValueError, "one element", lambda: x.topk(n)),
            (ValueError, "size of the axis, 4, not 5", lambda: x.topk(5)),
            (ValueError, "step must not be 0", lambda: paddle.arange(0, 1, 0.5, "int32")),
            (ValueError, "one shape", lambda: paddle.stack([x, turned])),
            (ValueError, r"broadcast \[3, 4\] to \[3, 5\]", lambda: x.expand([3, 5])),
            (ValueError, r"updates must have shape \[2, 4\]", lambda: x.scatter(n, x)),
            (TypeError, "indices must be integers", lambda: x.gather(row)),
            (ValueError, "3 and 3 axes", lambda: paddle.bmm(x, x)),
            (ValueError, "'j' labels sizes 4 and 3", lambda: paddle.einsum("ij,jk", x, x)),
            (ValueError, "no equation for 1 operands", lambda: paddle.einsum("ij,jk", x)),
            (ValueError, "square matrices", x.inverse),
            (TypeError, "not defined for int64", n.sin),
            (ValueError, "not empty", lambda: paddle.randint(3, 3)),
        ]
        before = str(self.main)
        for error, pattern, call in mistakes:
            with self.subTest(pattern):
                with self.assertRaisesRegex(error, pattern) as caught:
                    call()
                self.assertRegex(str(caught.exception), r"test_tensor_functions.py:\d+")
                self.assertEqual(str(self.main), before)

    def test_a_position_out_of_range_fails_the_run(self):
        calls = {
            "gather": lambda x, i: x.gather(i),
            "gather_nd": lambda x, i: x.gather_nd(paddle.stack([i * 0, i], 1)),
            "subscript": lambda x, i: x[i, i],
            "take_along_axis": lambda x, i: x.take_along_axis(i[None], 1),
            "scatter": lambda x, i: x.scatter(i, x[:1]),
            "setitem": lambda x, i: static.setitem(x, i, 0),
        }
        for name, call in calls.items():
            with self.subTest(name), self.fresh():
                result = call(static.data("x", [3, 3]), static.data("i", [1], "int64"))
                for bad in 3, -4:
                    with self.assertRaisesRegex(
                        IndexError, rf"functions.py:\d+.* {bad} .*\[0, 3\)"
                    ):
                        self.fetch(result, x=np.ones((3, 3), "float32"), i=[bad])

    def test_bad_data_fails_the_run(self):
        calls = {
            "index 2 is outside axis 0": lambda x: x[2],
            "Singular": lambda x: x.inverse(),
            "with 2 above 0": lambda x: x.multinomial(2),
            "cannot broadcast": lambda x: x[paddle.ones([3], "bool")],
        }
        for pattern, call in calls.items():
            with self.subTest(pattern), self.fresh():
                result = call(static.data("x", [-1, 2]))
                with self.assertRaisesRegex(ValueError, rf"functions.py:\d+.*{pattern}"):
                    self.fetch(result, x=np.zeros((2, 2), "float32"))


class LossyQuirkTest(ProgramTestCase):
    def warnings_of(self, call):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            for _ in range(2):
                call()
        return caught

    def test_a_conversion_that_loses_information_warns_once_at_the_users_line(self):
        n, x = static.data("n", [2], "int64"), static.data("x", [2])
        for call in lambda: n * x, lambda: n < x, lambda: n.scale(0.5), lambda: n.equal(1.5):
            (warning,) = self.warnings_of(call)
            self.assertEqual(warning.filename, __file__)
            self.assertIn("cast", str(warning.message))

    def test_other_conversions_are_silent(self):
        n, x = static.data("n", [2], "int64"), static.data("x", [2])
        self.assertEqual(self.warnings_of(lambda: [x * n, n * 0.5, n / n, n * (x > 0), -n]), [])


class BehaviourTest(ProgramTestCase):
    backend = "native"

    def test_how_ties_and_zeros_take_gradients(self):
        x = static.data("x", [4])
        x.stop_gradient = False
        expected = [
            (x.amax(), [0.5, 0, 0.5, 0]),
            (x.topk(1)[0], [1, 0, 0, 0]),
            (x.cummax()[0], [2, 0, 2, 0]),
            (x.clip(1, 3), [0, 0, 0, 0]),
            (x.dist(x.detach()), [0, 0, 0, 0]),
        ]
        for target, gradient in expected:
            (actual,) = self.fetch(*static.gradients(target, x), x=[3, 1, 3, 1])
            self.assertEqual(actual.tolist(), gradient)

    def test_the_gradient_of_a_long_running_sum(self):
        x = static.data("x", [-1])
        x.stop_gradient = False
        (gradient,) = self.fetch(*static.gradients(x.cumsum(), x), x=np.ones(5000, "float32"))
        np.testing.assert_array_equal(gradient, np.arange(5000, 0, -1))

    def test_narrow_dtypes(self):
        values = np.array([[3, 0, 7], [1, 7, 2]])
        for dtype in "bool", "uint8", "int8", "int16":
            with self.subTest(dtype), self.fresh():
                x, array = static.data("x", [-1, 3], dtype), values.astype(dtype)
                pairs = [
                    (x[:, [2, 0]], array[:, [2, 0]]),
                    (x.roll(1, 1).tril(), np.tril(np.roll(array, 1, 1))),
                    (x.argmin(1), array.argmin(1)),
                    (x.topk(2, largest=False)[0], np.sort(array)[:, :2]),
                    (static.setitem(x, [1], x[0]), array[[0, 0]]),
                    (~x, ~array),
                ]
                fetched = self.fetch(*[ours for ours, _ in pairs], x=array)
                for actual, (_, desired) in zip(fetched, pairs, strict=True):
                    np.testing.assert_array_equal(actual, desired, strict=True)

    def test_an_empty_batch(self):
        x, i = static.data("x", [-1, 3]), static.data("i", [-1], "int64")
        results = [x[i], x[:, 1:], x.flip(0), x.roll(1, 0), x.cumsum(0), x.topk(2)[0], x[x > 0]]
        results += [x.scatter(i, x), x.sort(0), x.unique(), x.reshape([paddle.shape(x)[0], -1])]
        fetched = self.fetch(*results, x=np.ones((0, 3), "float32"), i=np.ones(0, "int64"))
        columns = [(3,), (2,), (3,), (3,), (3,), (2,), (), (3,), (3,), (), (3,)]
        self.assertEqual([array.shape for array in fetched], [(0, *rest) for rest in columns])

    def test_sizes_follow_each_feed(self):
        x, k = static.data("x", [-1, 4]), static.data("k", [], "int64")
        results = x[:k, :-1], x[x > 5], paddle.ones([k, 2])
        self.assertEqual([result.shape for result in results], [(-1, 3), (-1,), (-1, 2)])
        for rows, count in (2, 1), (3, 1), (3, 2), (2, 1):
            array = np.arange(rows * 4, dtype="float32").reshape(rows, 4) * count
            desired = array[:count, :-1], array[array > 5], np.ones((count, 2))
            for pair in zip(self.fetch(*results, x=array, k=count), desired, strict=True):
                np.testing.assert_array_equal(*pair)

    def test_indexing_by_a_loop_counter(self):
        x = static.data("x", [4, 2])

        def step(i, sums):
            return i + 1, static.setitem(sums, i, x[i] + x[i : i + 1][0])

        start = paddle.zeros([], "int64"), paddle.zeros([4, 2])
        _, sums = static.nn.while_loop(lambda i, _: i < 4, step, start)
        array = np.arange(8, dtype="float32").reshape(4, 2)
        np.testing.assert_array_equal(self.fetch(sums, x=array)[0], array * 2)

    def test_increment_and_out_write_in_place(self):
        count, flag = static.create_global_var([1], 5, "int64", True), paddle.zeros([1], "bool")
        self.assertIs(paddle.increment(count, 2), count)
        self.assertIs(paddle.logical_not(count < 8, out=flag), flag)
        self.initialise()
        runs = [[x.item() for x in self.fetch(count, flag)] for _ in range(2)]
        self.assertEqual(runs, [[7, False], [9, True]])

    def test_a_variable_reaches_its_value_in_the_scope(self):
        weight = paddle.create_parameter([2], "float32")
        self.initialise()
        weight.set_value(np.float32([1, 2]))
        self.assertEqual(self.fetch(weight * 2)[0].tolist(), [2, 4])
        with self.assertRaisesRegex(ValueError, r"float32\[2\].*float64\[2\]"):
            weight.set_value(np.ones(2))
        self.assertEqual(np.array(weight.get_value()).tolist(), [1, 2])

    def test_the_default_dtype(self):
        self.addCleanup(paddle.set_default_dtype, "float32")
        paddle.set_default_dtype("float64")
        made = [static.data("x", [1]), paddle.ones([1]), paddle.rand([1]), paddle.to_tensor(0.5)]
        made += [paddle.arange(2.0), paddle.nn.Linear(1, 1).weight]
        self.assertEqual({x.dtype.name for x in made}, {paddle.get_default_dtype()})
        self.assertRaises(TypeError, paddle.set_default_dtype, "int32")

    def test_limits_and_shapes_in_python(self):
        self.assertEqual(paddle.finfo(paddle.float32).eps, 2**-23)
        self.assertEqual(paddle.iinfo("int16").min, -(2**15))
        self.assertEqual(paddle.broadcast_shape([-1, 1, 3], [2, 1]), [-1, 2, 3])


class RandomTest(ProgramTestCase):
    backend = "native"
    COUNT = 20_000

    def assert_frequencies(self, draws, probabilities):
        frequencies = np.bincount(draws.astype(int).ravel(), minlength=len(probabilities))
        np.testing.assert_allclose(frequencies / draws.size, probabilities, 5 / draws.size**0.5 * 2)

    def test_continuous_distributions(self):
        shape, two = [self.COUNT], paddle.full([self.COUNT], 2.0)
        moments = [
            (paddle.rand(shape), 0.5, 12**-0.5),
            (paddle.uniform(shape, "float64", two[0], 8), 5, 3**0.5),
            (paddle.randn(paddle.shape(two)), 0, 1),
            (paddle.normal(1, 3, shape), 1, 3),
            (paddle.normal(two, 0.5), 2, 0.5),
        ]
        for draws, (_, mean, std) in zip(
            self.fetch(*[x for x, *_ in moments]), moments, strict=True
        ):
            np.testing.assert_allclose([draws.mean(), draws.std()], [mean, std], 0, 0.03 * std)

    def test_discrete_distributions(self):
        weights = paddle.to_tensor([2.0, 0, 5, 3])
        integers, coins, repeated, pairs = self.fetch(
            paddle.randint(-1, 2, [self.COUNT], "int32"),
            paddle.bernoulli(paddle.full([self.COUNT], 0.3)),
            weights.multinomial(self.COUNT, replacement=True),
            weights.expand([self.COUNT, 4]).multinomial(2),
        )
        self.assert_frequencies(integers + 1, [1 / 3] * 3)
        self.assert_frequencies(coins, [0.7, 0.3])
        self.assert_frequencies(repeated, [0.2, 0, 0.5, 0.3])
        self.assert_frequencies(pairs[:, 0], [0.2, 0, 0.5, 0.3])
        self.assertTrue(np.all(pairs[:, 0] != pairs[:, 1]))

    def test_draws_change_with_each_run_and_repeat_with_the_seed(self):
        draws = paddle.randperm(50), paddle.randint(0, 2**62, [9]), paddle.uniform([9], seed=3)
        first, second = self.fetch(*draws), self.fetch(*draws)
        paddle.seed(0)
        np.testing.assert_equal(self.fetch(*draws), first)
        self.assertEqual(sorted(first[0]), list(range(50)))
        self.assertEqual(list(map(np.array_equal, first, second)), [False, False, True])
