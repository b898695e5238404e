"""Half partials, the sums of serialized matmuls, and stochastic rounding, against NumPy."""

import itertools

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import static
from tests.support.building import BothPlacesTestCase, parameter
from tests.support.models import environment, strategy

STOCHASTIC = {"enable_stochastic_rounding": True, "random_seed": 1}


def integers(*shape, seed=0):
    """Their products add up exactly in float32, and far beyond what float16 counts."""
    return np.random.default_rng(seed).integers(0, 20, shape).astype("float16")


def half(x):
    return x.astype("float16").astype("float64")


def summed_in_half(a, b, terms, rounds_parts=False):
    total = 0
    for start in range(0, a.shape[-1], terms):
        part = a[..., start : start + terms].astype("float64") @ b[start : start + terms]
        total = half(total + (half(part) if rounds_parts else part))
    return total


class RoundingTestCase(BothPlacesTestCase):
    def on_ipu(self, fetches, feed, runs=1, **options):
        self.initialise()
        compiler = static.IpuCompiledProgram(ipu_strategy=strategy(**options))
        program, executor = (
            compiler.compile(list(feed), fetches),
            static.Executor(paddle.IPUPlace()),
        )
        return [executor.run(program, feed, fetches) for _ in range(runs)][-1]

    def inputs(self, **feed):
        variables = [static.data(name, x.shape, x.dtype) for name, x in feed.items()]
        for variable in variables:
            variable.stop_gradient = False
        return variables


class PartialsTest(RoundingTestCase):
    def test_half_partials_round_after_every_16_terms(self):
        shapes = [(7, 100, 19), (1, 70, 5), (3, 1500, 1), (40, 700, 33)]
        for (m, k, n), backend in itertools.product(shapes, ["native", "reference"]):
            with self.subTest(backend, k=k), self.fresh(), environment(BACKEND=backend):
                a, b = integers(m, k), integers(k, n, seed=1) / 8
                y = paddle.matmul(*self.inputs(a=a, b=b))
                for partials, terms in ("half", 16), ("float", k):
                    (actual,) = self.on_ipu([y], {"a": a, "b": b}, partials_type_matmuls=partials)
                    np.testing.assert_array_equal(actual, summed_in_half(a, b, terms))
                self.assertTrue((actual != summed_in_half(a, b, 16)).any())

    def test_convolutions_and_gradients_follow_their_own_option(self):
        feed = {"a": integers(6, 96), "b": integers(96, 80, seed=1), "c": integers(6, 80, seed=2)}
        (a, b, c), (x, w, seed) = feed.values(), self.inputs(**feed)
        conv = F.conv2d(x.reshape([6, 96, 1, 1]), w.T.reshape([80, 96, 1, 1])).reshape([6, 80])
        fetches = [conv, *static.gradients(x @ w, x, seed)]
        for options, conv_terms, matmul_terms in [
            ({"partials_type_matmuls": "half"}, 96, 16),
            ({"convolution_options": {"partialsType": "half"}}, 16, 80),
            ({"enable_half_partial": True}, 16, 16),
        ]:
            expected = summed_in_half(a, b, conv_terms), summed_in_half(c, b.T, matmul_terms)
            np.testing.assert_equal(self.on_ipu(fetches, feed, **options), list(expected))

    def test_float32_products_are_left_alone(self):
        a, b = integers(4, 64).astype("float32"), integers(64, 4).astype("float32")
        y = paddle.matmul(*self.inputs(a=a, b=b))
        np.testing.assert_equal(
            self.on_ipu([y], {"a": a, "b": b}, enable_half_partial=True), [a @ b]
        )

    def test_keep_precision_adds_the_slices_in_float32(self):
        feed = {"a": integers(64, 64), "b": integers(64, 64, seed=1), "c": integers(64, 64, seed=2)}
        a, b, c = feed.values()
        factors = {"reducing_dim": (a, b), "output_channels": (c, b.T), "input_channels": (a.T, c)}
        for summed_in, keeps in itertools.product(factors, [True, False]):
            with self.subTest(summed_in, keep_precision=keeps), self.fresh():
                x, w, seed = self.inputs(**feed)
                y = static.serialized_matmul(x, w, summed_in, 4, keeps)
                results = self.on_ipu([y, *static.gradients(y, [x, w], seed)], feed)
                for actual, (mode, pair) in zip(results, factors.items(), strict=True):
                    once, often = summed_in_half(*pair, 64), summed_in_half(*pair, 16, True)
                    self.assertTrue((once != often).any())
                    np.testing.assert_equal(actual, once if keeps or mode != summed_in else often)


class StochasticRoundingTest(RoundingTestCase):
    def test_a_number_goes_to_a_neighbour_with_the_odds_that_keep_its_mean(self):
        count = 20000
        for dtype, lower, step in [
            ("float16", 1, 2**-10),
            ("float16", -3000, -2),
            ("float16", 3 * 2**-24, 2**-24),
            ("float16", 0, -(2**-24)),
            ("bfloat16", 1, 2**-7),
            ("bfloat16", -(2**40), -(2**33)),
        ]:
            with self.subTest(dtype, lower=lower), self.fresh():
                odds = np.array([0, 0.125, 0.5, 0.75])
                x = np.float32(lower + step * odds).repeat(count).reshape(4, count)
                (y,) = self.on_ipu([self.inputs(x=x)[0].astype(dtype)], {"x": x}, **STOCHASTIC)
                steps = (y.astype("float64") - lower) / step
                self.assertEqual(set(steps.flat), {0, 1})
                four_sigmas = 4 * np.sqrt(odds * (1 - odds) / count)
                self.assertTrue(np.all(abs(steps.mean(1) - odds) <= four_sigmas), steps.mean(1))

    def test_what_is_not_finite_stays_so(self):
        x = np.float32([np.nan, np.inf, -np.inf, 1e6, 65504])
        (y,) = self.on_ipu([self.inputs(x=x)[0].astype("float16")], {"x": x}, **STOCHASTIC)
        np.testing.assert_equal(y, [np.nan, np.inf, -np.inf, np.inf, 65504])

    def test_replicas_round_alike_and_ops_and_micro_batches_do_not(self):
        x = np.full(200, 1 + 2**-11, "float32")
        (given,) = self.inputs(x=x)
        fetches = [given.astype("float16"), given.astype("float16")]
        results = self.on_ipu(fetches, {"x": np.tile(x, 4)}, B=2, R=2, **STOCHASTIC)
        first, second = (y.reshape(2, 2, -1) for y in results)
        np.testing.assert_equal(first[:, 0], first[:, 1])
        for other in first[1, 0], second[0, 0]:
            self.assertAlmostEqual(np.mean(first[0, 0] == other), 0.5, delta=0.15)

    def test_updates_too_small_for_float16_add_up(self):
        w, rate = parameter(np.ones(2000), "float16"), 2**-14
        paddle.optimizer.SGD(rate).minimize(w.sum())
        self.on_ipu([], {}, B=200)
        np.testing.assert_equal(self.state(w.name), 1)
        self.on_ipu([], {}, B=200, **STOCHASTIC)
        self.assertAlmostEqual(self.state(w.name).mean(dtype="float64"), 1 - 200 * rate, delta=2e-4)

    def test_terms_too_small_for_a_sum_of_gradients_add_up(self):
        w, x = parameter(np.zeros(2000), "float16"), np.full((65, 2000), 2**-12, "float16")
        x[0] = 1
        paddle.optimizer.SGD(1.0).minimize((w * static.data("x", [2000], "float16")).sum())
        summing = {"accumulation_and_replication_reduction_type": 0, "A": 65}
        for options, expected in ({}, 1), (STOCHASTIC, 1 + 2**-6):
            self.on_ipu([], {"x": x}, **summing, **options)
            self.assertAlmostEqual(-self.state(w.name).mean(dtype="float64"), expected, delta=3e-4)

    def test_float16_optimizer_state_is_rounded_so_too(self):
        w = parameter(np.zeros(2000))
        paddle.optimizer.Adam(0.0, beta1=0.9999).minimize(w.sum())
        self.initialise()
        self.on_ipu([], {}, B=20000, accl1_type="FLOAT16", **STOCHASTIC)
        moment = self.state(f"{w.name}_moment1_0")
        self.assertAlmostEqual(moment.mean(), 1 - 0.9999**20000, delta=3e-3)

    def test_the_turns_of_a_loop_are_rounded_so_too(self):
        def turn(i, x):
            return i + 1, static.nn.cond(i % 2 == 0, lambda: x * (1 + 2**-12), lambda: x)

        x = np.ones(2000, "float16")
        start = [paddle.zeros([], "int64"), *self.inputs(x=x)]
        _, y = static.nn.while_loop(lambda i, x: i < 128, turn, start)
        for actual in self.on_ipu([y, *static.gradients(y, start[1])], {"x": x}, **STOCHASTIC):
            self.assertAlmostEqual(actual.mean(dtype="float64"), (1 + 2**-12) ** 64, delta=3e-4)
            self.assertLess(actual.std(dtype="float64"), 0.005)  # Equal bits would give 0.027.
