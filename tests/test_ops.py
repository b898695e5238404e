"""Every row of the op table, against NumPy and finite differences."""

import numpy as np

import staticflow as paddle
from staticflow import ops, static
from tests.building import ProgramTestCase
from tests.op_table import ROWS, UNTABULATED


def arrays_for(inputs, float_dtype):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=x) if isinstance(x, tuple) else x for x in inputs]
    return [np.array(x, float_dtype if x.dtype.kind == "f" else None, order="C") for x in arrays]


def declare(arrays, unknown_batch=False):
    variables = []
    for position, array in enumerate(arrays):
        shape = list(array.shape)
        if unknown_batch and position == 0 and shape:
            shape[0] = -1
        variables.append(static.data(f"x{position}", shape, array.dtype.name))
        variables[-1].stop_gradient = array.dtype.kind != "f"
    return variables


def feed_of(arrays):
    return {f"x{position}": array for position, array in enumerate(arrays)}


def as_list(results):
    return results if isinstance(results, list) else [results]


def numeric_gradient(function, array, step=1e-6):
    """Differentiate `function`, which reads `array`, by central differences."""
    gradient = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        original = array[index]
        array[index] = original + step
        above = function()
        array[index] = original - step
        gradient[index] = (above - function()) / (2 * step)
        array[index] = original
    return gradient


class OpTableTest(ProgramTestCase):
    def check_rows(self, check, *arguments):
        for name, (call, meaning, *inputs) in ROWS.items():
            with self.subTest(name), self.fresh():
                check(call, meaning, inputs, *arguments)

    def check_values(self, call, meaning, inputs, dtype, tolerance, unknown_batch):
        arrays = arrays_for(inputs, dtype)
        results = as_list(call(*declare(arrays, unknown_batch)))
        fetched = self.fetch(*results, **feed_of(arrays))
        expected = map(np.asarray, as_list(meaning(*arrays)))
        for variable, actual, desired in zip(results, fetched, expected, strict=True):
            float_dtype = dtype if inputs else "float32"
            self.assertEqual(
                actual.dtype, float_dtype if desired.dtype.kind == "f" else desired.dtype
            )
            self.assertEqual(actual.shape, desired.shape)
            if desired.dtype.kind == "f":
                np.testing.assert_allclose(actual, desired, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(actual, desired)
            self.assertEqual(variable.dtype, actual.dtype)
            for declared, size in zip(variable.shape, actual.shape, strict=True):
                self.assertIn(declared, (size, -1) if unknown_batch else (size,))

    def check_gradients(self, call, meaning, inputs):
        arrays = arrays_for(inputs, "float64")
        variables = declare(arrays)
        results = as_list(call(*variables))
        if not arrays or any(result.dtype != paddle.float64 for result in results):
            return
        weights = [np.random.default_rng(1).integers(1, 9, x.shape) for x in results]
        seeds = [paddle.assign(np.array(weight)).astype("float64") for weight in weights]

        def objective():
            outputs = as_list(meaning(*arrays))
            return sum((x * weight).sum() for x, weight in zip(outputs, weights, strict=True))

        grads = static.gradients(results, variables, seeds) or [None]
        found = [grad for grad in grads if grad is not None]
        fetched = iter(self.fetch(*found, **feed_of(arrays)))
        for array, grad in zip(arrays, grads, strict=True):
            if array.dtype.kind == "f":
                actual = 0 if grad is None else next(fetched)
                np.testing.assert_allclose(actual, numeric_gradient(objective, array), 1e-6, 1e-6)

    def test_float32_values_with_an_unknown_batch_size(self):
        self.check_rows(self.check_values, "float32", 1e-5, True)

    def test_float64_values(self):
        self.check_rows(self.check_values, "float64", 1e-12, False)

    def test_gradients(self):
        self.check_rows(self.check_gradients)


class NativeOpTableTest(OpTableTest):
    backend = "native"


class OpDefinitionTest(ProgramTestCase):
    def test_the_table_uses_every_op(self):
        used = set()
        for call, _, *inputs in ROWS.values():
            with self.fresh():
                call(*declare(arrays_for(inputs, "float32")))
                used.update(self.op_types())
        self.assertEqual(set(ops.op_types()) - used, UNTABULATED)

    def test_only_ops_that_draw_fresh_numbers_need_a_key(self):
        dropout = ops.lookup("dropout")
        self.assertTrue(dropout.is_random({"dropout_prob": 0.5}))
        for attrs in {"dropout_prob": 0.0}, {"is_test": True}, {"seed": 3}:
            self.assertFalse(dropout.is_random({"dropout_prob": 0.5} | attrs))
        self.assertFalse(ops.lookup("relu").is_random({}))
        self.assertIsNone(ops.lookup("no_such_op"))

    def test_operators_promote_as_paddle_does(self):
        f32, f64, i32, i64 = (
            static.data(name, [2], name) for name in ("float32", "float64", "int32", "int64")
        )
        expected = {
            paddle.float64: [f32 + f64, f64 * f32, f64 - i32],
            paddle.float32: [f32 * i64, i64 * 0.5, i64 / 2, i32 / i64, np.float64(2) * f32],
            paddle.int64: [i64 * f32, i64 + 1],
            paddle.int32: [i32 + i64, i32 // 2],
        }
        for dtype, results in expected.items():
            self.assertEqual([result.dtype for result in results], [dtype] * len(results))
        with self.assertRaisesRegex(TypeError, "float32.*float64"):
            paddle.add(f32, f64)

    def test_squeeze_keeps_a_batch_of_one(self):
        x = static.data("x", [-1, 1])
        (result,) = self.fetch(x.squeeze(), x=np.ones((1, 1), "float32"))
        self.assertEqual(result.shape, (1,))

    def test_ties_in_max_share_the_gradient_but_not_in_pooling(self):
        x = static.data("x", [1, 1, 2, 2])
        x.stop_gradient = False
        pooled = paddle.nn.functional.max_pool2d(x, 2)
        grads = [static.gradients(target, x)[0] for target in (x.max(), pooled)]
        by_max, by_pool = self.fetch(*grads, x=np.ones((1, 1, 2, 2), "float32"))
        self.assertEqual(by_max.ravel().tolist(), [1, 1, 1, 1])
        self.assertEqual(by_pool.ravel().tolist(), [1, 0, 0, 0])
