"""Every row of the op table, against NumPy and finite differences, on both places."""

import os
import tempfile
import unittest
import warnings
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import static
from staticflow._engine import ops
from tests.support.building import ProgramTestCase
from tests.support.op_cases import Case, fresh_programs, initialise, is_float, run
from tests.support.op_table import ALL_ROWS, ROWS, UNTABULATED
from tests.support.sweeps import sweep

ROWS_PER_PROGRAM = 40
STEP = 1e-6
TOLERANCES = {"float32": 1e-5, "float64": 1e-12}
ASK_FOR_DATA = {
    "indexing/set between tensor bounds",
    "indexing/set a mask to many",
    "indexing/index_put by a mask",
}
CPU, IPU = paddle.CPUPlace(), paddle.IPUPlace()


def backend(name):
    return mock.patch.dict(os.environ, STATICFLOW_BACKEND=name)


def assert_close(actual, desired, rtol, atol, what):
    if (actual.shape, is_float(actual)) != (desired.shape, is_float(desired)):
        raise AssertionError(f"{what}: {actual!r} should be {desired!r}")
    if is_float(desired):
        np.testing.assert_allclose(actual, desired, rtol, atol, err_msg=what)
    else:
        np.testing.assert_array_equal(actual, desired, err_msg=what)


def assert_runs_agree(actual, desired, rtol, atol):
    kinds = "result", "gradient", "curvature"
    for kind, *groups in zip(kinds, actual, desired, strict=True):
        for position, pair in enumerate(zip(*groups, strict=True)):
            assert_close(*pair, rtol, atol, f"{kind} {position}")


class OpTableTest(unittest.TestCase):
    def check_rows(self, check, dtype, names=tuple(ROWS), **settings):
        """Check many rows in one Program. If that fails, find out which rows are to blame."""

        def check_together(names):
            with fresh_programs(), backend("reference"), warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # Rows use the quirks that warn.
                cases = [Case(ROWS[name], dtype, **settings) for name in names]
                initialise()
                check(cases)

        for start in range(0, len(names), ROWS_PER_PROGRAM):
            batch = names[start : start + ROWS_PER_PROGRAM]
            try:
                check_together(batch)
            except Exception:
                culprits = set(batch)
            else:
                continue
            for name in batch:
                with self.subTest(name):
                    check_together([name])
                    culprits.remove(name)
            if not culprits:
                with self.subTest(f"{batch[0]} to {batch[-1]} in one Program"):
                    check_together(batch)

    def assert_meaning(self, case, results):
        rows = zip(case.results, results, case.expected, case.dtypes, strict=True)
        for position, (variable, actual, desired, dtype) in enumerate(rows):
            what, tolerance = f"result {position}", TOLERANCES.get(dtype.name, 0)
            self.assertEqual((variable.dtype, actual.dtype), (dtype, dtype), what)
            assert_close(actual, desired, tolerance, tolerance, what)
            may_be_unknown = case.unknown_batch or case.row.has_run_time_sizes
            for declared, size in zip(variable.shape, actual.shape, strict=True):
                self.assertIn(declared, (size, -1) if may_be_unknown else (size,), what)

    def check_values(self, cases):
        for case, (results, _, _) in zip(cases, run(cases, CPU), strict=True):
            self.assert_meaning(case, results)

    def check_derivatives(self, cases):
        """Gradients against differences of the meaning; curvatures against those of gradients."""
        runs = (run(cases, CPU, step) for step in (0, STEP, -STEP))
        for case, here, above, below in zip(cases, *runs, strict=True):
            results, gradients, curvatures = here
            self.assert_meaning(case, results)
            for i, gradient, direction in zip(
                case.floats, gradients, case.directions, strict=False
            ):
                self.assertEqual(gradient.shape, direction.shape)
                rise = case.objective(case.moved(STEP, i)) - case.objective(case.moved(-STEP, i))
                slope = np.sum(gradient * direction)
                assert_close(slope, np.float64(rise / (2 * STEP)), 1e-6, 1e-6, f"gradient {i}")
            for i, curvature, a, b in zip(
                case.floats, curvatures, above[1], below[1], strict=False
            ):
                assert_close(curvature, (a - b) / (2 * STEP), 1e-6, 1e-6, f"curvature {i}")

    def check_machine_code(self, cases):
        oracle = run(cases, CPU)
        with backend("native"):
            runs = run(cases, CPU), run(cases, IPU)
        for case, desired, on_cpu, on_ipu in zip(cases, oracle, *runs, strict=True):
            self.assert_meaning(case, on_cpu[0])
            tolerance = 10 * max(TOLERANCES.get(dtype.name, 0) for dtype in case.dtypes)
            assert_runs_agree(on_cpu, desired, tolerance, tolerance)
            assert_runs_agree(on_ipu, on_cpu, 1e-6, 0)

    def check_plan_file(self, cases):
        def reloaded(program):
            with tempfile.TemporaryDirectory() as folder:
                paddle.save_plan(program, f"{folder}/rows.sfplan")
                return paddle.load_plan(f"{folder}/rows.sfplan")

        np.testing.assert_equal(run(cases, IPU, through=reloaded), run(cases, IPU))

    @sweep
    def test_rows_of_fixed_sizes_come_back_from_a_plan_file(self):
        names = [x for x, row in ROWS.items() if not (row.has_run_time_sizes or x in ASK_FOR_DATA)]
        self.check_rows(self.check_plan_file, "float32", names, order=1)

    def test_float32_with_an_unknown_batch_size(self):
        self.check_rows(self.check_values, "float32", order=1, unknown_batch=True)

    def test_float64_values_and_two_orders_of_derivatives(self):
        self.check_rows(self.check_derivatives, "float64", order=2)

    def test_float32_machine_code_and_its_gradients_on_both_places(self):
        self.check_rows(self.check_machine_code, "float32", order=1)

    @sweep
    def test_float64_machine_code_on_both_places(self):
        self.check_rows(self.check_machine_code, "float64")


class OpDefinitionTest(ProgramTestCase):
    def test_the_table_uses_every_op(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            for row in ALL_ROWS.values():
                Case(row, "float32")
        used = {op.type for block in self.main.blocks for op in block.ops}
        self.assertEqual(set(ops.op_types()) - used - UNTABULATED, set())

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
        with self.assertWarnsRegex(UserWarning, "lose information"):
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

    def test_squeeze_takes_a_named_axis_of_unknown_size_to_be_one(self):
        first = static.data("x", [-1, -1, 2])[:, :1].squeeze(1)
        (result,) = self.fetch(first, x=np.ones((3, 4, 2), "float32"))
        self.assertEqual((first.shape, result.shape), ((-1, 2), (3, 2)))

    def test_ties_in_max_share_the_gradient_but_not_in_pooling(self):
        x = static.data("x", [1, 1, 2, 2])
        x.stop_gradient = False
        pooled = paddle.nn.functional.max_pool2d(x, 2)
        grads = [static.gradients(target, x)[0] for target in (x.max(), pooled)]
        by_max, by_pool = self.fetch(*grads, x=np.ones((1, 1, 2, 2), "float32"))
        self.assertEqual(by_max.ravel().tolist(), [1, 1, 1, 1])
        self.assertEqual(by_pool.ravel().tolist(), [1, 0, 0, 0])
