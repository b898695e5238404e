"""`verify` finds planted faults, takes rounding for what it is, and explains micro-batching."""

import inspect
import json
import unittest
from pathlib import Path
from unittest import mock

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow._engine.diagnostics.replay import Replay
from staticflow._engine.graph.primitives.neural import Gelu, Softmax
from staticflow._engine.loops import plan_memory as routines
from staticflow._engine.loops.nests import Call
from tests.cli.test_commands import PlanCommandTestCase
from tests.support.models import CLASSES, ROWS, WIDTH, Model, noisy, on, samples, strategy

Adam = paddle.optimizer.Adam


def verified(model, ipu_strategy, feed=None, **settings):
    counts = "batches_per_step", "accumulation_factor", "replicated_graph_count", "micro_batch_size"
    feed = feed or samples(np.prod([ipu_strategy.get_option(name) for name in counts]))
    return paddle.verify(model.main, ipu_strategy, feed, model.loss, scope=model.scope, **settings)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    (number,) = (first + i for i, line in enumerate(lines) if text in line)
    return f"{Path(inspect.getsourcefile(function)).name}:{number}"


def too_large(primitive, factor):
    """Only native code goes through `expand`."""
    right = primitive.expand
    return mock.patch.object(primitive, "expand", lambda self, x: right(self, x) * factor)


def classifier(x, y, **settings):
    return F.cross_entropy(nn.Linear(WIDTH, CLASSES)(x), y, **settings)


def late_gelu(x, y):
    with on(0):
        x = paddle.tanh(nn.Linear(WIDTH, WIDTH)(x))
    with on(1):
        return classifier(F.gelu(x), y)


class AgreementTest(unittest.TestCase):
    def test_rounding_that_adam_blows_up_is_no_difference(self):
        """A bias before batch norm has a gradient of pure rounding, and Adam divides by that."""
        options = strategy(2, True, B=2, A=3, R=2, auto_recomputation=3)
        with mock.patch.object(Replay, "attach", autospec=True, side_effect=Replay.attach) as spy:
            result = verified(Model(noisy, Adam), options)
        self.assertTrue(spy.called)
        self.assertTrue(result, result)

    def test_options_that_one_ipu_or_one_big_batch_could_not_have(self):
        def half(x, y):
            for stage in range(2):
                with on(stage):
                    weight = static.create_parameter([WIDTH, WIDTH], "float16")
                    x = paddle.tanh(x.astype("float16") @ weight)
            return F.cross_entropy(x.astype("float32"), y)

        for options in [
            {"pipeline_schedule": "zero_bubble"},
            {"pipeline_schedule": "interleaved", "virtual_graph_mode": 2},
            {"device_memory_limit": 5000},
            {"batch_serialization_settings.factor": 3},
            {"loss_scaling": 64, "automatic_loss_scaling_settings.enabled": True},
            {"enable_stochastic_rounding": True},
        ]:
            with self.subTest(options):
                result = verified(Model(half, Adam), strategy(2, True, B=2, A=3, **options))
                self.assertEqual((result.difference, result.causes), (None, ()))
                self.assertLess(result.big_batch_gap, result.tolerance)

    def test_options_for_several_ranks_change_nothing(self):
        options = strategy(R=2, enable_distributed_replicated_graphs=True)
        self.assertTrue(verified(Model(classifier), options))

    def test_the_state_and_the_random_stream_are_left_alone(self):
        runs = []
        for verifies in (False, True):
            model = Model(noisy, Adam)
            if verifies:
                self.assertTrue(verified(model, strategy(2, True, A=3)))
            runs.append((model.state(), model.run(samples(ROWS)), model.state()))
        np.testing.assert_equal(*runs)

    def test_a_size_that_depends_on_data(self):
        model = Model(lambda x, y: paddle.masked_select(nn.Linear(WIDTH, WIDTH)(x), x > 0).mean())
        self.assertTrue(verified(model, strategy()))

    def test_nan_on_both_sides_is_pointed_out(self):
        feed = samples(2 * ROWS)
        feed["x"][0, 0] = np.nan
        model = Model(classifier)
        result = verified(model, strategy(A=2), feed)
        self.assertEqual((bool(result), result.not_finite[0]), (True, model.loss.name))
        self.assertRegex(str(result), "NaN or infinity is in .* and 2 more.\n.*cannot be compared")

    def test_mistakes(self):
        model, feed = Model(classifier, None), samples(ROWS)
        with self.assertRaisesRegex(ValueError, "needs 6 rows"):
            verified(model, strategy(B=2), feed)
        with self.assertRaisesRegex(ValueError, "between 0 and 1"):
            verified(model, strategy(), tolerance=0)
        with self.assertRaisesRegex(ValueError, "nothing to verify"):
            paddle.verify(model.main, strategy(), feed, [], scope=model.scope)
        with self.assertRaisesRegex(RuntimeError, "run the startup program"):
            paddle.verify(model.main, strategy(), feed, [model.loss], scope=static.Scope())
        with self.assertRaisesRegex(TypeError, "before compile"):
            paddle.verify(model.compile(strategy()).program, strategy(), feed, [model.loss])


class FaultTest(unittest.TestCase):
    def assert_blames(self, result, op, source, phase, stage):
        self.assertFalse(result)
        found = result.difference
        self.assertEqual(
            (found.op, found.source, found.phase, found.stage), (op, source, phase, stage)
        )
        self.assertIn(f"{op} ({source}) on stage {stage}", str(result))

    def test_a_wrong_kernel(self):
        model, options = Model(late_gelu, Adam), strategy(2, True, A=3)
        with too_large(Gelu, 1.001):
            result = verified(model, options)
            self.assertTrue(verified(model, options, tolerance=0.01))
        self.assert_blames(result, "gelu", line_of(late_gelu, "F.gelu"), "forward", 1)
        self.assertAlmostEqual(result.difference.actual / result.difference.expected, 1.001, 5)

    def test_a_mask_hides_no_fault(self):
        def masked(x, y):
            hide = static.custom_op(lambda x: paddle.where(x > 0, F.softmax(x), -1e9))
            return F.relu(hide(nn.Linear(WIDTH, WIDTH)(x))).mean()

        with too_large(Softmax, 1.01):
            result = verified(Model(masked), strategy())
        self.assertEqual((result.difference.phase, result.difference.stage), ("forward", 0))
        self.assertGreater(result.difference.expected, 0)

    def test_a_host_function_that_a_pipeline_calls_in_another_order(self):
        saved = {}

        def square(x):
            saved["x"] = x.copy()
            return x * x

        def forgetful(x, y):
            with on(0):
                x = nn.Linear(WIDTH, WIDTH)(x)
                out = x.block.create_var(shape=x.shape, dtype=x.dtype)
                static.py_func(square, x, out, lambda x, out, grad: 2 * saved["x"] * grad)
            with on(1):
                return classifier(out, y)

        model = Model(forgetful, lambda: paddle.optimizer.SGD(1e-4))
        self.assertTrue(verified(model, strategy(2, False, A=3)))
        result = verified(model, strategy(2, True, A=3))
        self.assert_blames(result, "py_func", line_of(forgetful, "py_func"), "backward", 0)
        self.assertEqual((result.difference.micro_batch, result.difference.replica), (0, 0))

    def test_a_replica_that_is_left_out_of_the_sum(self):
        only_first = mock.Mock(reduce=lambda _, terms: terms[0] + 0 * terms[1])
        with mock.patch.object(routines, "functools", only_first):
            result = verified(Model(classifier), strategy(B=2, R=2))
        found = result.difference
        self.assertEqual((found.op, found.phase, found.update), ("sgd", "update", 0))

    def test_a_fault_that_hides_when_everything_is_fetched(self):
        def crossed(x, y):
            square = nn.Linear(WIDTH, 64)(x)
            square = paddle.tanh(square.T @ square[::-1])
            return paddle.sin(square + square.T) @ paddle.ones([64, 2])

        with mock.patch.object(Call, "may_overwrite", lambda *_: True):
            model = Model(crossed, None)
            result = verified(model, strategy(training=False))
        self.assertEqual(result.difference.variable, model.loss.name)


class BatchingTest(unittest.TestCase):
    def causes(self, forward, options=None, feed=None):
        result = verified(Model(forward), options or strategy(A=2, R=2), feed)
        self.assertTrue(result, result)
        self.gap, self.text = result.big_batch_gap, str(result)
        return [(cause.kind, cause.op) for cause in result.causes]

    def test_a_mean_loss_adds_up(self):
        self.assertEqual(self.causes(classifier), [])
        self.assertLess(self.gap, 1e-6)
        self.assertIn("Its 4 micro-batches add up to one big batch", self.text)

    def test_batch_norm_and_dropout(self):
        for options in strategy(2, True, A=3), strategy(B=3, training=False):
            causes = self.causes(noisy, options)
            self.assertEqual(causes, [("batch_norm", "batch_norm"), ("random", "dropout")])
            self.assertIn(f"batch_norm ({line_of(noisy, 'BatchNorm')}): batch norm", self.text)

    def test_a_token_count_matters_only_if_it_varies(self):
        def padded(x, y):
            return classifier(x, y, ignore_index=0)

        feed = samples(4 * ROWS) | {"y": np.array([0, 1, 2] * 4)}
        self.assertEqual(self.causes(padded, feed=feed), [])
        feed["y"][:2] = 3, 4
        self.assertEqual(self.causes(padded, feed=feed), [("token_count", "elementwise_div")])
        self.assertIn("token count, from 2 to 3 here", self.text)

    def test_the_gap_is_that_of_the_gradients(self):
        self.causes(lambda x, y: classifier(x, y, reduction="sum"))
        self.assertAlmostEqual(self.gap, 3 / 4, 5)
        self.assertRegex(self.text, "a sum over rows.* factor of 4.* to 0")
        sums = strategy(A=2, accumulation_and_replication_reduction_type=0)
        self.assertEqual(self.causes(classifier, sums), [("reduction", "reduce_mean")])

    def test_any_other_op_that_mixes_rows(self):
        causes = self.causes(lambda x, y: classifier(paddle.cumsum(paddle.tanh(x), 0), y))
        self.assertEqual(causes, [("rows_mixed", "cumsum")])

    def test_a_fixed_batch_size_is_explained_without_a_big_batch(self):
        def fixed(x, y):
            return classifier(nn.BatchNorm1D(WIDTH)(x.reshape([ROWS, WIDTH])), y)

        self.assertEqual((self.causes(fixed), self.gap), ([("batch_norm", "batch_norm")], None))


class CommandTest(PlanCommandTestCase):
    def test_agreement(self):
        flags = "--num-ipus 2 --pipeline --batches-per-step 2 --micro-batch-size 3"
        printed = self.succeed(f"verify model.py:scores {flags} --feed in.npz")
        self.assertRegex(printed, "agrees with the serial reference.*\nIts 2 micro-batches add up")
        self.assert_fails("verify model.py:scores --batches-per-step 13 --feed in.npz", "13 rows")

    def test_a_difference_sets_the_exit_status(self):
        script = """
            import itertools, paddle
            def build(factors=itertools.cycle([float("nan"), 1, 1])):
                x = paddle.static.data("x", [2])
                out = x.block.create_var(shape=[2], dtype="float32")
                return paddle.static.py_func(lambda x: x * next(factors), x, out)
        """
        self.write("moody.py", script)
        status, printed, errors = self.staticflow("verify", "moody.py:build", "--json")
        self.assertEqual((status, errors), (1, ""))
        found = json.loads(printed, parse_constant=self.fail)["difference"]
        self.assertEqual((found["op"], found["source"]), ("py_func", "moody.py:6"))
