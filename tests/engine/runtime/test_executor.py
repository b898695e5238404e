"""What a run accepts, what it refuses, and that a failure leaves the state as it was."""

import os
import signal
import threading
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow._engine.program import Operator
from staticflow._engine.program.block import add_op
from tests.support.models import (
    CLASSES,
    ROWS,
    WIDTH,
    Model,
    chunks,
    environment,
    noisy,
    on,
    samples,
    strategy,
)
from tests.support.systems import needs_posix, press_ctrl_c


def on_both_places(*definition, rows=ROWS):
    return [Model(*definition), Model(*definition).compile(strategy(3, rows=rows))]


class FeedTest(unittest.TestCase):
    def test_other_forms_of_the_same_data_give_the_same_bits(self):
        feed = samples(ROWS)
        x = feed["x"] = feed["x"].astype("float16").astype("float32")
        unaligned = np.frombuffer(b"-" + x.tobytes(), "float32", offset=1).reshape(x.shape)
        read_only = np.broadcast_to(x, x.shape)
        forms = [x.tolist(), np.asfortranarray(x), x.repeat(2, 1)[:, ::2], x.astype(">f4")]
        expected = Model().run(feed)
        for form in [*forms, unaligned, read_only, x.astype("float16")]:
            for model in on_both_places():
                self.assertEqual(model.run({"x": form, "y": feed["y"].astype("int32")}), expected)

    def test_bad_feeds_change_nothing(self):
        good = samples(ROWS)
        mistakes = [
            ({"X": good["x"], "yy": good["y"], "x": good["x"]}, "input 'y' is not in.*'yy'"),
            (good | {"x": good["x"].astype("float64")}, "'x' expects float32.*float64"),
            (good | {"y": [0.5] * ROWS}, "'y' expects int64.*float64"),
            (good | {"x": [[1.0], [1.0, 2.0]]}, "'x'.*ragged"),
            (good | {"x": good["x"][:, 1:]}, r"'x'.*\[3, 11\]"),
            (good | {"x": good["x"][0]}, r"'x'.*\[12\]"),
            (good | {"y": good["y"][1:]}, r"'y'.*\[2\]"),
            (samples(0), "'x'"),
        ]
        for model in on_both_places():
            model.run(good)
            before = model.state()
            for feed, message in mistakes:
                with self.subTest(message), self.assertRaisesRegex(ValueError, message):
                    model.run(feed)
            np.testing.assert_equal(model.state(), before)

    def test_a_batch_of_another_size_names_every_factor(self):
        model = Model().compile(strategy(B=2, A=4, R=5))
        for rows in (119, 121, 240):
            message = f"'x' needs 120 rows.* 2 x .* 4 x .* 5 x .* 3.*{rows}"
            self.assertRaisesRegex(ValueError, message, model.run, samples(rows))

    def test_an_unknown_key_warns_once(self):
        feed = samples(ROWS) | {"extra": 1}
        for model in on_both_places():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                model.run(feed), model.run(feed)
            self.assertEqual(["'extra'" in str(warning.message) for warning in caught], [True])
        self.assertIn("extra", feed)

    def test_inference_on_an_empty_batch(self):
        model = Model(lambda x, y: F.softmax(nn.Linear(WIDTH, 4)(x)), None)
        self.assertEqual(model.run(samples(0)).shape, (0, 4))

    @mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference")  # It leaves no size open.
    def test_the_first_eviction_of_a_shape_warns(self):
        model = Model(lambda x, y: x + 1, None)
        with self.assertWarnsRegex(UserWarning, "more than 32") as caught:
            for rows in range(1, 36):
                np.testing.assert_array_equal(model.run(samples(rows)), samples(rows)["x"] + 1)
        self.assertEqual(len(caught.warnings), 1)


class FetchTest(unittest.TestCase):
    def test_unknown_and_foreign_fetches(self):
        for model in on_both_places():
            with self.assertRaisesRegex(ValueError, "'linear_0.w_9'.*is 'linear_0.w_0' meant"):
                model.run(samples(ROWS), "linear_0.w_9")
            with self.assertRaisesRegex(ValueError, "another Program"):
                model.run(samples(ROWS), Model().loss)

    def test_fetches_are_copies(self):
        feed, name = samples(ROWS), "linear_0.w_0"
        for model in (Model(), Model().compile(strategy(3), [name, "x"])):
            fetched = model.executor.run(model.program, feed, [name, name, "x"], scope=model.scope)
            fetched[0][...] = fetched[2][...] = 0
            np.testing.assert_array_equal(fetched[1], model.state()[name])
            np.testing.assert_array_equal(feed["x"], samples(ROWS)["x"])

    def test_a_feed_that_is_edited_afterwards_leaves_state_and_fetches_alone(self):
        def remember(x, y):
            kept = static.create_global_var([ROWS, WIDTH], 0, "float32", True, name="kept")
            return paddle.assign(x, kept)

        for model in on_both_places(remember, None):
            fetched = model.run(feed := samples(ROWS))
            feed["x"][...] = 0
            np.testing.assert_equal([fetched, model.state()["kept"]], [samples(ROWS)["x"]] * 2)

    def test_every_op_runs_unless_pruned(self):
        model = Model()
        hidden, before = model.main.global_block().ops[0].output_arg_names[0], model.state()

        def run(fetches, **options):
            model.executor.run(model.main, samples(ROWS), fetches, scope=model.scope, **options)
            return model.state()["linear_0.w_0"]

        np.testing.assert_array_equal(run([hidden], use_prune=True), before["linear_0.w_0"])
        trained = run([model.loss], use_prune=True)
        self.assertFalse(np.array_equal(trained, before["linear_0.w_0"]))
        self.assertFalse(np.array_equal(run([]), trained))

    def test_state_variables_can_swap(self):
        def swap(x, y):
            a, b = (
                static.create_global_var([2], v, "float32", True, name=n)
                for v, n in [(1, "a"), (2, "b")]
            )
            old = paddle.assign(a)
            paddle.assign(b, a)
            return paddle.assign(old, b)

        model = Model(swap, None)
        model.run({})
        np.testing.assert_equal(model.state(), {"a": [2, 2], "b": [1, 1]})


class FaultTest(unittest.TestCase):
    def test_startup_not_run(self):
        for model in on_both_places():
            model.scope = static.Scope()
            with self.assertRaisesRegex(RuntimeError, "linear_0.w_0.*startup program"):
                model.run(samples(ROWS))

    def test_unsupported_ops_are_listed_together(self):
        model = Model(optimizer=None)
        block = model.main.global_block()
        for name in ("warp_drive", "tractor_beam"):
            add_op(block, Operator(block, name, {}, {}, {}, "model.py:3"))
        message = r"tractor_beam \(model.py:3\), warp_drive"
        for attempt in (lambda: model.run(samples(ROWS)), lambda: model.compile(strategy(3))):
            with self.assertRaisesRegex(NotImplementedError, message):
                attempt()

    def test_a_bad_label_keeps_the_updates_before_it_and_the_random_stream(self):
        good, options = samples(3 * 8 * ROWS), {"ipus": 2, "pipelined": True, "A": 4, "R": 2}
        for backend, label in [("native", -1), ("native", CLASSES + WIDTH), ("reference", -1)]:
            with self.subTest(backend=backend), environment(BACKEND=backend):
                clean = Model(noisy).compile(strategy(**options))
                expected = [(clean.run(batch), clean.state()) for batch in chunks(good, 3) * 2]
                model = Model(noisy).compile(strategy(B=3, **options))
                bad = good | {"y": good["y"].copy()}
                bad["y"][(2 * 8 + 3) * ROWS] = label
                message = rf"models.py:\d+\): index {label} .*\[0, 12\).*stage 1, replica 1, "
                with self.assertRaisesRegex(
                    IndexError, message + "micro-batch 9.*2 of this run's 3"
                ):
                    model.run(bad)
                np.testing.assert_equal(model.state(), expected[1][1])
                model.run({name: np.roll(array, 8 * ROWS, 0) for name, array in good.items()})
                np.testing.assert_equal(model.state(), expected[4][1])

    def test_a_failing_worker_stops_one_that_would_never_end(self):
        def endless(x, y):
            (last,) = static.nn.while_loop(lambda n: n == 1, lambda n: [n * 1], [y.max()])
            return 6 // last

        model = Model(endless, None).compile(strategy(R=2, training=False))
        with self.assertRaisesRegex(ZeroDivisionError, "stage 0, replica 1, micro-batch"):
            model.run({"y": [1] * ROWS + [0] * ROWS})
        self.assertEqual(model.run({"y": [2] * ROWS + [3] * ROWS}).ravel().tolist(), [3, 2])

    def test_a_bad_embedding_index(self):
        for model in on_both_places(lambda x, y: paddle.mean(nn.Embedding(CLASSES, 4)(y))):
            before = model.state()
            for index in (5, -1):
                with self.assertRaisesRegex(IndexError, rf"table_v2 .*index {index} .*\[0, 5\)"):
                    model.run({"y": [1, index, 0]})
            np.testing.assert_equal(model.state(), before)

    def test_an_ignored_label_is_exempt(self):
        def loss(x, y):
            return F.cross_entropy(x, y, ignore_index=-1, reduction="none")

        for model in on_both_places(loss, None):
            self.assertEqual(model.run(samples(ROWS) | {"y": [0, -1, 2]})[1], 0)
            with self.assertRaisesRegex(IndexError, r"index -2 .*\[0, 12\)"):
                model.run(samples(ROWS) | {"y": [0, -2, 2]})

    def test_integer_division_by_zero(self):
        for operator, name in [(paddle.floor_divide, "floordiv"), (paddle.remainder, "mod")]:
            for model in on_both_places(lambda x, y, f=operator: f(y + 1, y), None):
                with self.assertRaisesRegex(ZeroDivisionError, rf"_{name} \(test_executor.py"):
                    model.run({"y": [1, 0, 2]})

    def test_nan_and_infinity_propagate(self):
        x = np.resize(np.float32([-1, 0, np.inf, np.nan]), (ROWS, WIDTH))
        for model in on_both_places(lambda x, y: paddle.log(x) * 2, None):
            np.testing.assert_equal(model.run({"x": x})[0, :4], [np.nan, -np.inf, np.inf, np.nan])

    def test_floating_point_checks_name_the_first_op(self):
        def roots(x, y):
            with on(0):
                root = paddle.sqrt(x * paddle.create_parameter([1], "float32").abs())
            with on(1):
                pooled = F.max_pool2d(paddle.exp(root).reshape([-1, 1, 3, 4]), 2, padding=1)
                return paddle.mean(pooled)

        good = abs(samples(4 * ROWS)["x"])
        options = {"ipus": 2, "pipelined": True, "A": 4}
        faults = [(-1, "sqrt .*its result"), (1e30, "exp .*its result"), (0, "sqrt .*its gradient")]
        for backend in ("native", "reference"):
            with self.subTest(backend), environment(BACKEND=backend):
                plain = Model(roots).compile(strategy(**options))
                model = Model(roots).compile(strategy(**options, enable_floating_point_checks=True))
                for number, message in faults:
                    bad = good.copy()
                    bad[ROWS, 0] = number
                    with self.assertRaisesRegex(FloatingPointError, f"^{message}.*micro-batch 1"):
                        model.run({"x": bad})
                np.testing.assert_equal(model.run({"x": good}), plain.run({"x": good}))
                np.testing.assert_equal(model.state(), plain.state())

    def test_a_failure_after_the_optimizer_undoes_nothing_because_nothing_was_written(self):
        model = Model()
        with static.program_guard(model.main):
            late = paddle.cast(paddle.sum(model.main.all_parameters()[0]), "int64")
            quotient = paddle.divide(late, late * 0)
        before = model.state()
        with self.assertRaisesRegex(ZeroDivisionError, "elementwise_div .*test_executor.py"):
            model.run(samples(ROWS), quotient)
        np.testing.assert_equal(model.state(), before)

    def test_refused_memory_names_the_largest_tensor(self):
        def huge(x, y):
            outer = paddle.exp(
                paddle.reshape(x, [-1, 1, 1]) * paddle.reshape(x, [-1, 1]) * paddle.reshape(x, [-1])
            )
            return paddle.sum(paddle.matmul(outer, outer))

        model, message = Model(huge, None), r"\d+ bytes.*120000, 120000, 120000.*stage 0"
        with self.assertRaisesRegex(MemoryError, message):
            model.run(samples(10_000))
        with self.assertRaisesRegex(MemoryError, message):
            model.compile(strategy(rows=10_000))

    def test_a_fetch_or_a_parameter_too_large_to_allocate(self):
        with self.assertRaisesRegex(MemoryError, r"\d+ bytes for 'w'.*test_executor.py.*stage 0"):
            Model(lambda x, y: paddle.create_parameter([2**25, 2**25], "float32", "w"), None)

        def huge(x, y):
            return x.reshape([-1, 1, 1]) * x.reshape([-1, 1]) * x.reshape([-1])

        for model in on_both_places(huge, None, rows=10_000):
            with self.assertRaisesRegex(MemoryError, r"\d+ bytes.*120000, 120000, 120000.*stage 0"):
                model.run(samples(10_000))

    def test_bad_environment_variables(self):
        for variables in ({"BACKEND": "gpu"}, {"NUM_THREADS": "0"}, {"NUM_THREADS": "two"}):
            with (
                environment(**variables),
                self.assertRaisesRegex(ValueError, next(iter(variables))),
            ):
                Model()


class ConcurrencyTest(unittest.TestCase):
    def test_threads_that_share_an_executor_take_turns(self):
        serial, feed = Model(), samples(ROWS)
        expected = [serial.run(feed) for _ in range(40)]
        for shared in on_both_places():
            with ThreadPoolExecutor(4) as pool:
                self.assertEqual(sorted(pool.map(shared.run, [feed] * 40)), sorted(expected))

    @needs_posix
    def test_a_forked_child_continues_like_its_parent(self):
        for model in (Model(noisy), Model(noisy).compile(strategy(2, True, A=4))):
            self.check_fork(model, samples(4 * ROWS))

    def check_fork(self, model, feed):
        model.run(feed)
        reader, writer = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if not child:
            try:
                signal.alarm(60)
                os.write(writer, model.run(feed).tobytes())
            finally:
                os._exit(0)
        os.close(writer)
        with os.fdopen(reader, "rb") as pipe:
            self.assertEqual(pipe.read(), model.run(feed).tobytes())
        os.waitpid(child, 0)

    def test_ctrl_c_in_a_compilation_loses_nothing(self):
        def interrupt(*_):
            raise KeyboardInterrupt

        feed = samples(ROWS)
        expected, model = Model(noisy).run(feed), Model(noisy)
        with mock.patch("staticflow._engine.backends.cpu.runner.NativeRunner._load", interrupt):
            self.assertRaises(KeyboardInterrupt, model.run, feed)
            self.assertRaises(KeyboardInterrupt, model.compile, strategy(2))
        self.assertEqual(model.run(feed), expected)

    def test_ctrl_c_stops_a_long_run_between_updates(self):
        def slow(x, y):
            return noisy(
                nn.Linear(4000, WIDTH)(nn.Linear(4000, 4000)(nn.Linear(WIDTH, 4000)(x))), y
            )

        def counted():
            return paddle.optimizer.Adam(beta1=0.999)

        model, feed = (
            Model(slow, counted).compile(strategy(2, True, B=20_000, A=2)),
            samples(40_000 * ROWS),
        )
        timer = threading.Timer(0.3, press_ctrl_c)
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, previous)
        with self.assertRaisesRegex(KeyboardInterrupt, "of this run's 20000 updates") as caught:
            timer.start()
            model.run(feed)
        committed = int(str(caught.exception).split()[0])
        powers = [array.item() for name, array in model.state().items() if "beta1_pow" in name]
        np.testing.assert_allclose(powers, 0.999 ** (committed + 1), 1e-4)
        self.assertTrue(np.isfinite(Model(noisy).compile(strategy(2, True)).run(samples(ROWS))))
