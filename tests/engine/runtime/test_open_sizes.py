"""One compilation serves many shapes, and gives the bits of a compilation for each alone."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, profiler, static
from staticflow._engine.runtime import open_executable
from tests.support.building import ProgramTestCase


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def transformer():
    ids = static.data("x", [-1, -1], "int64")
    length = paddle.shape(ids)[1]
    hidden = nn.Embedding(50, 32)(ids) + nn.Embedding(400, 32)(paddle.arange(length))
    future = paddle.triu(paddle.full([length, length], -1e9), 1)
    hidden = nn.TransformerEncoderLayer(32, 2, 512, dropout=0.1)(hidden, future)
    loss = F.cross_entropy(nn.Linear(32, 50)(hidden), ids)
    return loss, lambda *shape: np.random.default_rng(shape).integers(0, 50, shape)


def images():
    network = nn.Sequential(
        nn.Conv2D(3, 32, 3, 2, 1),
        nn.BatchNorm2D(32),
        nn.Conv2D(32, 32, 3, 1, 1),
        nn.Conv2D(32, 32, 3, 2, 1, groups=32),
        nn.MaxPool2D(2),
        nn.Conv2DTranspose(32, 8, 3, 2, 1),
        nn.Upsample(scale_factor=2),
    )
    loss = network(static.data("x", [-1, 3, -1, -1])).square().mean()
    return loss, lambda batch, side: normal(batch, 3, side, side + 5)


def recurrent():
    hidden, _ = nn.LSTM(8, 24)(static.data("x", [-1, -1, 8]))
    return nn.Linear(24, 3)(hidden).mean(), lambda batch, length: normal(batch, length, 8)


class OpenSizesTest(ProgramTestCase):
    backend = "native"

    def compilations_of(self, *variables, **feed):
        before = paddle.compilation_count()
        results = self.fetch(*variables, **feed)
        return paddle.compilation_count() - before, results

    def check_model(self, build, first_shapes, later_shapes):
        loss, example = build()
        fetches = [loss, *[grad for _, grad in static.append_backward(loss)]]

        def run(shape, program=None):
            paddle.seed(1)
            return self.fetch(*[x.name for x in fetches], program=program, x=example(*shape))

        self.initialise()
        for shape in first_shapes:
            run(shape)
        latest = paddle.compilations()[-1]
        results = [run(shape) for shape in later_shapes]
        self.assertEqual(paddle.compilations()[-1].reason, latest.reason)
        np.testing.assert_equal(results[-1], run(later_shapes[-1], self.main.clone()))
        with mock.patch.dict("os.environ", STATICFLOW_BACKEND="reference"):
            for shape, actual in zip(later_shapes, results, strict=True):
                for a, b in zip(actual, run(shape), strict=True):
                    np.testing.assert_allclose(a, b, 1e-3, 1e-5)

    def test_a_transformer_with_a_causal_mask(self):
        """From 257 to 512 tokens, each product keeps its orientation on any processor."""
        self.check_model(transformer, [(4, 70), (8, 48)], [(7, 37), (2, 150), (3, 131)])

    def test_convolutions(self):
        self.check_model(images, [(4, 36), (3, 40)], [(4, 41), (3, 50), (4, 35)])

    def test_a_recurrent_network(self):
        self.check_model(recurrent, [(2, 5), (20, 40)], [(33, 77), (19, 23)])

    def test_sums_keep_their_order_at_every_length(self):
        x = static.data("x", [-1, -1])
        sums = [x.sum(), x.sum(0), x.sum(1), x.T[::2].sum(), x.astype("float16").mean(0)]
        for shape in (2, 3), (5, 7), (3, 16), (40, 17), (2, 47), (1500, 9), (3, 9001):
            fresh = self.fetch(*sums, program=self.main.clone(), x=normal(*shape))
            np.testing.assert_equal(self.fetch(*sums, x=normal(*shape)), fresh)

    def test_sizes_that_depend_on_data_are_asked_for_once_and_compile_nothing(self):
        x = static.data("x", [-1])
        results = x[x > 0] * 2, (x + 1)[x > 0].mean()
        self.assertEqual(self.compilations_of(*results, x=normal(30))[0], 2)
        for size in 50, 31, 200:
            values = normal(size)
            count, (doubled, mean) = self.compilations_of(*results, x=values)
            self.assertEqual(count, 0)
            np.testing.assert_array_equal(doubled, values[values > 0] * 2)
            np.testing.assert_allclose(mean, values[values > 0].mean() + 1, 1e-6)
        self.assertEqual(self.fetch(results[0], x=-np.ones(4, "float32"))[0].shape, (0,))

    def test_a_size_may_follow_from_others_until_it_does_not(self):
        past, mask, flat = static.data("past", [-1, -1]), *[static.data(x, [-1]) for x in "mf"]
        total = (F.pad(past, [0, 0, 0, 1]) * mask).sum() + flat.sum()
        counts = []
        for rows, length, more in (3, 20, 0), (5, 27, 0), (4, 31, 0), (6, 22, 1), (3, 25, 7):
            x, m, f = normal(rows, length), normal(length + 1), normal(rows * length + more)
            count, (actual,) = self.compilations_of(total, past=x, m=m, f=f)
            np.testing.assert_allclose(actual, (x * m[:-1]).sum() + f.sum(), 1e-4)
            counts.append(count)
        self.assertEqual(counts, [1, 1, 0, 1, 0])

    def test_each_compilation_has_its_reason_and_line(self):
        y = static.data("x", [-1, -1]) + 1
        for shape in (4, 3), (4, 5), (4, 6), (2, 6):
            self.fetch(y, x=normal(*shape))
        first, second, third = paddle.compilations()[-3:]
        self.assertEqual(first.reason, "its first run")
        self.assertEqual(second.reason, "the shapes 'x' [4, 5] are new; left open: x.shape[1]")
        self.assertIn("assumed that x.shape[0] is 4", third.reason)
        self.assertEqual(third.number, paddle.compilation_count())
        self.assertRegex(third.source, r"building.py:\d+")

    def test_a_shape_that_keeps_coming_back_is_specialized_to_the_same_bits(self):
        y = F.softmax(static.data("x", [3, -1]))
        self.fetch(y, x=normal(3, 5))
        with mock.patch.object(open_executable, "RUN_TIME_FOR_SPECIALIZING", 0):
            runs = [self.compilations_of(y, x=normal(3, 23)) for _ in range(3)]
        self.assertEqual([count for count, _ in runs], [1, 1, 0])
        self.assertIn("keep coming back", paddle.compilations()[-1].reason)
        np.testing.assert_equal(runs[0][1], runs[2][1])

    def test_errors_give_the_sizes_of_the_run(self):
        table, other = static.data("table", [-1]), static.data("other", [-1])
        y = paddle.gather(table + other, static.data("index", [1], "int64"))
        for size in 9, 8:
            self.fetch(y, table=normal(size), other=normal(size), index=[7])
        with self.assertRaisesRegex(IndexError, r"index 7 is outside the range \[0, 5\)"):
            self.fetch(y, table=normal(5), other=normal(5), index=[7])
        with self.assertRaisesRegex(ValueError, r"shapes \[5\] and \[6\] do not broadcast"):
            self.fetch(y, table=normal(5), other=normal(6), index=[0])
        self.assertEqual(self.compilations_of(y, table=normal(4), other=normal(4), index=[0])[0], 0)

    def test_two_scopes_run_two_shapes_at_once(self):
        both_inside = threading.Barrier(1)

        def meet(x):
            both_inside.wait(60)
            return x

        x = static.data("x", [-1])
        y = self.main.current_block().create_var(shape=[1], dtype="float32")
        z = x + static.py_func(meet, x[:1], y)
        for size in 2, 3, 4, 5:
            self.fetch(z, x=normal(size))
        entered, both_inside = threading.Event(), threading.Barrier(2)
        with mock.patch.object(both_inside, "wait", wraps=both_inside.wait) as wait:
            wait.side_effect = lambda _: entered.set() or mock.DEFAULT

            def run(size):
                return self.executor.run(self.main, {"x": normal(size)}, [z], scope=static.Scope())

            with ThreadPoolExecutor(1) as pool:
                first = pool.submit(run, 4)
                entered.wait(60)
                results = {5: run(5), 4: first.result()}
        for size, (actual,) in results.items():
            np.testing.assert_array_equal(actual, normal(size) + normal(size)[0])

    def test_a_profile_counts_the_work_of_each_shape(self):
        y = static.data("x", [-1, 8]) @ static.data("w", [8, 16])
        for rows in 2, 3:
            self.fetch(y, x=normal(rows, 8), w=normal(8, 16))
        with profiler.profile() as profile:
            for rows in 3, 50:
                self.fetch(y, x=normal(rows, 8), w=normal(8, 16))
        self.assertEqual(sum(x.flops for x in profile.kernels), 2 * 53 * 8 * 16)

    def test_a_program_is_freed_with_its_executables(self):
        with static.program_guard(static.Program()):
            y = static.data("x", [-1]) * 2
            program = weakref.ref(static.default_main_program())
            for size in 2, 3, 4:
                self.fetch(y, program=program(), x=normal(size))
        del y
        gc.collect()
        self.assertIsNone(program())


class LongSumTest(ProgramTestCase):
    backend = "native"

    def test_the_error_does_not_grow_with_the_length_along_any_axis(self):
        count = 2**24 + 77
        tenth = static.data("tenth", [2, 1, 2])
        x = tenth.expand([2, count, 2])
        wide = static.data("wide", [2, 2**21, 2])
        means = [x.mean(1), x[0].mean(0), x[:, :, 0].mean(1), x.mean([0, 1]), x.mean()]
        means += [wide.mean(1), wide.reshape([-1, 2]).mean(0), wide.reshape([2, -1]).mean(1)]
        means.append(x[0].T @ (x[0] * 10) / count)
        feed = {"tenth": np.full(tenth.shape, 0.1), "wide": np.full(wide.shape, 0.1)}
        for mean in self.fetch(*means, **{k: v.astype("float32") for k, v in feed.items()}):
            np.testing.assert_allclose(mean, 0.1, 5e-4)
