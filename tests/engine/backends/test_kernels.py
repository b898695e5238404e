"""Generated kernels against the NumPy oracle, at sizes that leave ragged ends everywhere."""

import itertools
import random

import numpy as np

import staticflow._engine.graph as g
from tests.support.graphs import KernelTestCase, run_native, trace, with_gradients


class ElementwiseTest(KernelTestCase):
    def test_float_functions(self):
        unary = [g.absolute, g.floor, g.sqrt, g.exp, g.log, g.tanh, g.erf, g.sin, g.cos, g.sign]
        unary += [g.relu, g.sigmoid, g.gelu, lambda x: -x]
        for dtype in ("float32", "float64"):
            x = np.append(self.normal(34), [0, np.nan, 50]).astype(dtype)
            self.check(lambda x: [function(x) for function in unary], x)

    def test_binary_functions_broadcast(self):
        def everything(a, b):
            arithmetic = [a + b, a - b, a * b, a / b, g.maximum(a, b), g.minimum(b, a)]
            return [*arithmetic, a < b, a >= b, g.equal(a, b), g.where(g.not_equal(a, b), a, 3)]

        for dtype in ("float32", "float64", "int64", "int32", "int8", "uint8"):
            a = self.rng.integers(-9, 9, (5, 1, 19)).astype(dtype)
            b = self.rng.choice([-4, -1, 1, 2, 7], (3, 1)).astype(dtype)
            self.check(everything, a, b)

    def test_extrema_keep_nan_from_either_side(self):
        a, b = np.float32([1, np.nan, 3]), np.float32([np.nan, 2, 1])
        self.check(lambda a, b: [g.maximum(a, b), g.minimum(a, b), g.reduce_max(a)], a, b)

    def test_casts(self):
        dtypes = ["bool", "uint8", "int16", "int32", "int64", "float32", "float64"]
        for source in dtypes:
            x = np.array([0, 1, 2, 100, -3, 255]).astype(source)
            self.check(lambda x: [g.cast(x, dtype) for dtype in dtypes], x)
        self.check(lambda x: g.cast(x, "int32"), np.float32([np.nan, 1e20, -np.inf, -2.7, 2.7]))

    def test_most_negative_integer_divided_by_minus_one_wraps(self):
        self.check(lambda a, b: a / b, np.int32([-(2**31), 7]), np.int32([-1, -2]))

    def test_bad_data_is_reported_although_only_an_empty_tensor_reads_it(self):
        def unread(a, b):
            return a / b + g.full((0, 1), 0, a.dtype)

        operands = [np.int32([1, 2]), np.int32([1, 0])]
        self.assertRaises(ZeroDivisionError, run_native, trace(unread, operands), operands)

    def test_random_bits_equal_the_oracles(self):
        graph = trace(
            lambda key: g.uniform(g.fold_in(key, 3), (37, 1001), "float32"), [np.uint64(5)]
        )
        (native,), (oracle,) = run_native(graph, [np.uint64(5)]), g.evaluate(graph, [np.uint64(5)])
        np.testing.assert_array_equal(native, oracle)
        self.assertAlmostEqual(native.mean(), 0.5, delta=0.01)
        self.assertLess(abs(np.corrcoef(native[:, 1:].ravel(), native[:, :-1].ravel())[0, 1]), 0.02)


class ReductionTest(KernelTestCase):
    def test_every_choice_of_axes(self):
        choices = [axes for n in (1, 2, 3) for axes in itertools.combinations(range(3), n)]
        for shape in [(3, 5, 7), (67, 33, 45), (1, 2049, 16)]:
            with self.subTest(shape=shape):
                self.check(
                    lambda x: [g.reduce_sum(x, axes) for axes in choices], self.normal(*shape)
                )
                self.check(
                    lambda x: [g.reduce_max(x, axes) for axes in choices], self.normal(*shape)
                )

    def test_integers_and_bools(self):
        x = self.rng.integers(-5, 6, (130, 131))
        self.check(lambda x: [g.reduce_sum(x, 0), g.reduce_min(x, 1), g.reduce_max(x > 4, 1)], x)
        self.check(lambda x: [g.argmax(x, 1), g.argmax(x, 0), g.argmax(x, None)], x)

    def test_empty_tensors(self):
        self.check(lambda x: [x + 1, g.reduce_sum(x, 0), g.matmul(x, x, True)], self.normal(0, 3))

    def test_softmax_and_norms_with_gradients(self):
        for shape, axis in [((7, 13), 1), ((130, 257), 1), ((5, 9, 11), 1), ((1, 20000), 1)]:
            with self.subTest(shape=shape):
                x = self.normal(*shape)
                self.check(with_gradients(lambda x, axis=axis: g.softmax(x, axis)), x)
        cases = [((33, 70), [1], (70,)), ((9, 5, 31, 17), [0, 2, 3], (5, 1, 1))]
        for shape, axes, features in [*cases, ((40, 31, 17, 24), [0, 1, 2], (24,))]:

            def norm(x, scale, bias, axes=axes):
                return g.normalize(x, axes, 1e-5, scale, bias)[0]

            with self.subTest(shape=shape):
                operands = self.normal(*shape), self.normal(*features), self.normal(*features)
                self.check(with_gradients(norm), *operands)

    def test_cross_entropy_with_gradient(self):
        for rows, classes in [(5, 3), (300, 1001)]:
            labels = self.rng.integers(classes, size=(rows, 1))
            self.check(with_gradients(g.softmax_cross_entropy), self.normal(rows, classes), labels)


class ProductTest(KernelTestCase):
    def test_matmul_in_all_transposes(self):
        sizes = [(1, 1, 1), (1, 300, 70), (70, 300, 1), (9, 1, 9), (2, 3, 5), (13, 7, 17)]
        sizes += [(131, 517, 133), (300, 1100, 270), (64, 128, 256), (7, 1500, 192)]
        for (m, k, n), flips in itertools.product(sizes, itertools.product([0, 1], repeat=2)):
            with self.subTest(size=(m, k, n), flips=flips):
                a = self.normal(*((k, m) if flips[0] else (m, k)))
                b = self.normal(*((n, k) if flips[1] else (k, n)))
                self.check(lambda a, b, flips=flips: g.matmul(a, b, *flips), a, b)

    def test_batches_broadcast_and_vectors(self):
        pairs = [((3, 1, 7, 5), (4, 5, 9)), ((2, 3, 7, 5), (2, 3, 5, 18)), ((5,), (2, 5, 3))]
        for (left, right), dtype in itertools.product(pairs, ("float32", "float64")):
            operands = self.normal(*left, dtype=dtype), self.normal(*right, dtype=dtype)
            self.check(with_gradients(g.matmul), *operands)
        self.check(g.matmul, self.rng.integers(-9, 9, (6, 40)), self.rng.integers(-9, 9, (40, 5)))

    def test_epilogues(self):
        def layer(x, w, bias, skip):
            return g.reshape(
                g.transpose(g.gelu(g.matmul(x, w) + bias) + skip, (1, 0, 2)), (11, 6 * 37)
            )

        operands = [self.normal(*shape) for shape in [(6, 11, 20), (20, 37), (37,), (6, 11, 37)]]
        self.check(with_gradients(layer), *operands)

    def test_convolutions_with_gradients(self):
        cases = [  # channels, filters, size, taps, strides, padding, dilations, groups
            (3, 5, (9, 8), (3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 1),
            (16, 33, (11, 10), (3, 3), (2, 2), ((1, 1), (1, 1)), (1, 1), 1),
            (8, 16, (8, 9), (1, 1), (2, 2), ((0, 0), (0, 0)), (1, 1), 1),
            (6, 4, (12, 13), (2, 3), (3, 2), ((0, 2), (3, 1)), (2, 2), 2),
            (10, 10, (7, 7), (3, 3), (1, 2), ((1, 1), (1, 1)), (1, 1), 10),
            (1, 1, (20, 20), (7, 7), (1, 1), ((0, 0), (0, 0)), (1, 1), 1),
            (130, 20, (16, 17), (3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 1),
            (72, 60, (9, 9), (3, 3), (2, 1), ((1, 1), (1, 1)), (1, 1), 1),
            (4, 7, (30,), (5,), (2,), ((2, 2),), (1,), 1),
        ]
        for channels, filters, size, taps, *options in cases:
            with self.subTest(channels=channels, options=options):
                x, w = (
                    self.normal(3, channels, *size),
                    self.normal(filters, channels // options[-1], *taps),
                )
                self.check(
                    with_gradients(lambda x, w, options=options: g.conv(x, w, *options)), x, w
                )


class MovementTest(KernelTestCase):
    def test_padding_joining_and_slicing(self):
        def shuffle(x, y):
            backwards = g.slice_axes(x, {1: g.Span(6, 3, -2)})
            joined = g.concat([backwards, g.transpose(y, (1, 0, 2)), x], 1)
            return g.pad(joined, [(1, 1), (-1, 2), (0, 3)], 2.5)

        self.check(with_gradients(shuffle), self.normal(4, 7, 19), self.normal(2, 4, 19))

    def test_large_transposes_are_blocked(self):
        for shape in [(128, 2, 96), (97, 3, 67), (9, 80, 48)]:
            for order in [(2, 1, 0), (1, 2, 0), (0, 2, 1)]:
                x, y = self.normal(*shape), self.normal(*[shape[axis] for axis in order])

                def mixed(x, y, order=order):
                    return y * 2 - g.transpose(x, order) + g.cast(g.iota(y.shape), "float32") / 4096

                self.check(mixed, x, y)

    def test_overlapping_pooling_with_ties(self):
        for axes, stride in itertools.product([(1, 2), (2, 3)], (1, 2, 3)):

            def pool(x, axes=axes, stride=stride):
                return g.first_max(
                    g.unfold(x, [g.Window(axis, 3, stride) for axis in axes]), (4, 5)
                )

            self.check(with_gradients(pool), self.normal(20, 17, 18, 19).round())

    def test_lookup_with_repeated_rows(self):
        for table in [(11,), (11, 1), (11, 37), (11, 3, 4)]:
            self.check(
                with_gradients(g.take), self.normal(*table), self.rng.integers(11, size=(9, 50))
            )


def random_graph(chooser, x):
    """Apply a random sequence of the primitives that fusion has to reason about."""
    values = [x]
    for _ in range(chooser.randint(4, 14)):
        a = chooser.choice(values[-3:])
        axes = [axis for axis in range(a.ndim) if chooser.random() < 0.4]
        peers = [v for v in values if v.type.size == a.type.size]
        axis = chooser.randrange(a.ndim)
        half = g.Span(chooser.randrange(2) % a.shape[axis], max(1, a.shape[axis] // 2))
        options = [
            lambda a=a: g.tanh(a),
            lambda a=a, peers=peers: a * g.reshape(chooser.choice(peers), a.shape),
            lambda a=a, peers=peers: g.reshape(chooser.choice(peers), a.shape) + a,
            lambda a=a, axes=axes: a - g.reduce_mean(a, axes, keepdim=True) * 0.5,
            lambda a=a, axes=axes: a * g.tanh(g.reduce_mean(a * a, axes, keepdim=True)),
            lambda a=a, axis=axis: g.reduce_mean(a, axis, keepdim=True),
            lambda a=a: g.transpose(a, chooser.sample(range(a.ndim), a.ndim)),
            lambda a=a: g.reshape(a, chooser.sample(a.shape, a.ndim)),
            lambda a=a, axis=axis, half=half: g.slice_axes(a, {axis: half}),
            lambda a=a, axis=axis: g.concat([a, -a], axis) if a.type.size < 50_000 else a,
            lambda a=a, axis=axis: g.softmax(a, axis),
            lambda a=a: g.matmul(a, g.matmul(a, a, True) / a.type.size) if a.shape[-1] < 99 else a,
        ]
        values.append(chooser.choice(options)())
    return values


class FusionPropertyTest(KernelTestCase):
    SEEDS = range(40)

    def test_random_graphs_match_the_oracle_however_they_are_fused(self):
        for seed in self.SEEDS:
            chooser = random.Random(seed)
            shape = [chooser.choice([1, 2, 3, 6, 16, 33, 64]) for _ in range(chooser.randint(2, 3))]
            x = self.normal(*shape, dtype="float64" if seed % 2 else "float32")
            whole = trace(with_gradients(lambda x, c=chooser: random_graph(c, x)[-1]), [x])
            with self.subTest(seed=seed):
                results = run_native(whole, [x], threads=3)
                for actual, expected in zip(results, g.evaluate(whole, [x]), strict=True):
                    tolerance = 1e-10 if seed % 2 else 1e-4
                    np.testing.assert_allclose(
                        actual, expected, 0, tolerance * np.abs(expected).max(initial=1)
                    )
                # Fetching more changes what is fused, and one thread changes how tasks are cut.
                extra = tuple(chooser.sample(whole.nodes, len(whole.nodes) // 4))
                other = run_native(g.Graph(whole.inputs, whole.outputs + extra), [x], threads=1)
                for actual, expected in zip(other, results, strict=False):
                    np.testing.assert_array_equal(actual, expected)
