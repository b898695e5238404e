"""Positions past 32 bits, and counts past what 16-bit floats hold. No test makes a large tensor."""

from unittest import mock

import numpy as np

import staticflow as paddle
import staticflow._engine.graph as g
import staticflow.nn.functional as F
from staticflow import static
from staticflow._engine.backends import initializers
from staticflow._engine.graph.primitives import indexing, random
from tests.support.building import BothPlacesTestCase, FilesTestCase, ProgramTestCase

HUGE, MANY = 2**32 + 5, 70_000
OPEN = [
    slice(7, None),
    slice(-2, None),
    slice(None, None, -3),
    slice(None, 4, -1),
    slice(1, None, 2),
]


def huge():
    return paddle.zeros([1], "int8").expand([HUGE])


class OpenSliceTest(FilesTestCase):
    def test_declared_sizes(self):
        x = static.data("x", [HUGE], "int8")
        for index in OPEN:
            size = len(range(HUGE)[index])
            self.assertEqual(x[index].shape, (size,))
            static.setitem(x, index, paddle.zeros([size], "int8"))

    def test_sizes_and_steps_that_a_run_decides(self):
        x = paddle.zeros([1], "int8").expand(static.data("n", [1], "int64"))
        sizes = [paddle.shape(x[index])[0] for index in OPEN]
        sizes.append(x[:: paddle.full([], -1, "int64")].numel())
        expected = [len(range(HUGE)[index]) for index in OPEN]
        self.assertEqual(self.fetch(*sizes, n=[HUGE]), [*expected, HUGE])

    def test_a_saved_model_keeps_its_slices_open(self):
        n = static.data("n", [1], "int64")
        sizes = [paddle.zeros([1]).expand(n)[index].numel() for index in OPEN]
        static.save_inference_model(str(self.prefix), [n], sizes, self.executor)
        loaded, _, sizes = static.load_inference_model(str(self.prefix), self.executor)
        expected = [len(range(HUGE)[index]) for index in OPEN]
        self.assertEqual(self.fetch(*sizes, program=loaded, n=[HUGE]), expected)

    def test_a_bound_that_paddles_files_cannot_hold_is_refused(self):
        x = static.data("x", [HUGE])
        with self.assertRaisesRegex(NotImplementedError, "more than 32 bits"):
            static.save_inference_model(str(self.prefix), [x], [x[: 2**32]], self.executor)


class PositionTest(BothPlacesTestCase):
    def test_no_position_is_counted_in_too_few_bits(self):
        x = g.placeholder(g.TensorType((2, HUGE), g.FLOAT32))
        pooled = g.first_max(x, 1)
        results = [g.argmax(x, 1), g.argmax(x, None), g.pick(x, g.full((2, 1), 0, g.INT64))]
        results += g.gradients([pooled], [pooled], [x])
        counters = [y for y in g.ancestors(results) if isinstance(y.primitive, g.Iota)]
        self.assertEqual({y.dtype for y in counters}, {g.INT64})
        image = static.data("image", [1, 1, 2**16, 2**16])
        self.assertEqual(F.max_pool2d(image, 2, return_mask=True)[1].dtype, g.INT64)

    def test_wide_positions_give_the_same_results(self):
        data = np.random.default_rng(0).standard_normal((1, 1, 6, 8)).astype("float32")
        x, rows = static.data("x", data.shape), data[0, 0]
        x.stop_gradient = False
        with mock.patch.object(indexing, "_LARGEST_INT32", 3):
            top, mask = F.max_pool2d(x, [6, 8], return_mask=True)
            loss = F.cross_entropy(x[0, 0], paddle.arange(6))
            fetches = [x.argmin(-1), mask.sum(), *static.gradients(top, x), x.tril(1), loss]
            losses = np.log(np.exp(rows).sum(1)) - rows.diagonal()
            expected = [data.argmin(-1), data.argmax(), data == data.max(), np.tril(data, 1)]
            self.expect(fetches, [*expected, losses.mean()], x=data)

    def test_int32_results_that_would_wrap_are_refused(self):
        for call in [
            lambda: huge().argmax(dtype="int32"),
            lambda: huge().argmin(0, dtype="int32"),
            lambda: huge().cummax(dtype="int32"),
            lambda: huge().unique(return_counts=True, dtype="int32"),
            lambda: paddle.searchsorted(huge(), huge()[:1], out_int32=True),
            lambda: paddle.randperm(HUGE, "int32"),
        ]:
            with self.assertRaisesRegex(ValueError, "ask for int64"):
                call()

    def test_random_numbers_do_not_repeat(self):
        def drawn(size, start):
            graph = g.Graph((), (g.uniform(g.key_from_seed(1), [size], g.FLOAT32),))
            return g.evaluate(initializers._piece_of(graph, 50), [start + np.arange(50)])[0]

        first, later = (drawn(2 * HUGE, start) for start in (0, random.PERIOD))
        np.testing.assert_array_equal(first, drawn(50, 0))
        self.assertFalse((first == later).any())


class HalfCountTest(ProgramTestCase):
    def test_functions_of_many_elements_agree_with_float64(self):
        def global_norm(x):
            ((_, clipped),) = paddle.nn.ClipGradByGlobalNorm(100)([(x, x)])
            return clipped

        labels = paddle.arange(MANY) % 2
        functions = {
            "nanmean": lambda x: x.nanmean(0),
            "mean": lambda x: x.mean(),
            "std": lambda x: x.std(0),
            "dice": lambda x: F.dice_loss(x[None], labels.reshape([1, -1, 1])),
            "ignored labels": lambda x: F.cross_entropy(x, labels, ignore_index=5),
            "weighted labels": lambda x: F.nll_loss(x, labels, x[0]),
            "pool": lambda x: F.avg_pool1d(x.T[None], MANY, padding=1),
            "norm": lambda x: F.instance_norm(x.T[None]),
            "global norm": global_norm,
        }
        data = np.random.default_rng(0).integers(16, 32, (MANY, 2)) / 16
        for dtype in ("float16", "bfloat16"):
            for name, function in functions.items():
                with self.subTest(name, dtype=dtype):
                    x = paddle.to_tensor(data)
                    result = function(x.astype(dtype))
                    self.assertEqual(result.dtype.name, dtype)
                    np.testing.assert_allclose(
                        *self.fetch(result.astype("float64"), function(x)), 0.01, 0.01
                    )


class HalfGradientTest(BothPlacesTestCase):
    def test_a_loops_gradient_adds_up_every_turn(self):
        w = static.data("w", [1], "float16")
        w.stop_gradient = False
        _, y = static.nn.while_loop(
            lambda i, y: i < 5000, lambda i, y: (i + 1, y + w), [paddle.zeros([], "int64"), w * 0]
        )
        self.expect(static.gradients(y, w), [[5000]], w=[0])
