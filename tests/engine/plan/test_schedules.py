"""A strategy never changes the answer. Every sample is distinct, so a wrong split shows."""

import dataclasses
import itertools
import unittest

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow._engine.plan.checks import verify_plan
from staticflow._engine.plan.plan import AllReduce
from staticflow._engine.plan.timetable import results_in_flight
from staticflow._engine.runtime.ipu_program import compilation_of
from tests.support.models import (
    ROWS,
    WIDTH,
    Model,
    assert_close_state,
    chunks,
    environment,
    noisy,
    on,
    samples,
    strategy,
    three_stages,
    tied,
)

MERGED = {"replicated_collectives_settings": {"merge_all_reduce_collectives": True}}
RUNNING = {"mean_accumulation_and_replication_reduction_strategy": 0}


def clipped_momentum():
    return paddle.optimizer.Momentum(0.1, grad_clip=nn.ClipGradByGlobalNorm(0.05))


class AgainstOneBigBatchTest(unittest.TestCase):
    def check(self, forward=three_stages, optimizer=clipped_momentum, **options):
        B, A, R = (options.get(name, 1) for name in "BAR")
        feed = samples(B * A * R * ROWS)
        with environment(BACKEND="reference"):
            serial = Model(forward, optimizer)
            expected = [serial.run(batch) for batch in chunks(feed, B) * 2]
        for backend in ("native", "reference"):
            with self.subTest(backend=backend, **options), environment(BACKEND=backend):
                model = Model(forward, optimizer).compile(strategy(**options))
                losses = np.reshape([model.run(feed), model.run(feed)], (2 * B, A * R))
                np.testing.assert_allclose(losses.mean(axis=1), expected, 1e-5)
                assert_close_state(model.state(), serial.state())

    def test_every_combination(self):
        placements = [{}, {"ipus": 3}, {"ipus": 3, "pipelined": True}]
        for placement, B, A, R in itertools.product(placements, (1, 2), (1, 2, 7), (1, 3)):
            self.check(B=B, A=A, R=R, **placement)

    def test_options_of_the_reduction(self):
        for options in (MERGED, RUNNING, {"auto_recomputation": 3}):
            self.check(ipus=3, pipelined=True, B=2, A=5, R=2, **options)

    def test_adam_and_lamb_step_once_for_each_update(self):
        for kind in (paddle.optimizer.Adam, paddle.optimizer.Lamb):
            self.check(
                optimizer=lambda k=kind: k(0.01, epsilon=1e-3),
                ipus=3,
                pipelined=True,
                B=2,
                A=3,
                R=2,
            )

    def test_weights_shared_between_stages(self):
        for ipus, pipelined in itertools.product([(0, 1, 0), (0, 1, 2), (2, 0, 0)], (False, True)):
            self.check(tied(ipus), ipus=3, pipelined=pipelined, B=2, A=4)

    def test_a_weight_reused_in_one_stage(self):
        def twice(x, y):
            layer = nn.Linear(WIDTH, WIDTH)
            with on(0):
                x = layer(paddle.tanh(layer(x)))
            with on(1):
                return F.cross_entropy(x, y)

        self.check(twice, ipus=2, pipelined=True, A=4, R=2)

    def test_even_sharding_overrides_annotations(self):
        self.check(ipus=4, pipelined=True, A=3, need_avg_shard=True)

    def test_sum_reduction_equals_a_larger_learning_rate(self):
        feed, serial = samples(6 * ROWS), Model(optimizer=lambda: paddle.optimizer.SGD(0.6))
        model = Model().compile(strategy(A=3, R=2, accumulation_and_replication_reduction_type=0))
        serial.run(feed), model.run(feed)
        weights = {name: array for name, array in serial.state().items() if "rate" not in name}
        assert_close_state({name: model.state()[name] for name in weights}, weights)


class BitIdenticalTest(unittest.TestCase):
    def test_schedule_recomputation_and_threads(self):
        def train(threads, **options):
            with environment(NUM_THREADS=threads):
                model = Model(noisy, paddle.optimizer.Adam)
                model.compile(strategy(ipus=2, B=2, A=4, R=2, rows=1500, **options))
                return [model.run(samples(16 * 1500, seed)) for seed in range(2)], model.state()

        expected = train(1)
        for threads in (2, 5):
            np.testing.assert_equal(train(threads, pipelined=True), expected)
            np.testing.assert_equal(
                train(threads, pipelined=True, auto_recomputation=3, **MERGED), expected
            )


class MicroBatchTest(unittest.TestCase):
    def test_fetches_list_axes_in_reverse_but_keep_the_feeds_order(self):
        feed, frozen = samples(2 * 3 * 4 * ROWS), lambda: paddle.optimizer.SGD(0.0)
        serial = Model(optimizer=frozen)
        model = Model(optimizer=frozen).compile(strategy(3, True, B=2, A=3, R=4), ["x"])
        losses = model.run(feed)
        self.assertEqual(losses.shape, (4, 3, 2))
        np.testing.assert_allclose(losses.ravel(), list(map(serial.run, chunks(feed, 24))), 1e-6)
        np.testing.assert_array_equal(model.run(feed, "x"), feed["x"].reshape(4, 3, 2, ROWS, WIDTH))

    def test_inference_skips_the_update(self):
        feed, serial = samples(9 * 2 * ROWS), Model(optimizer=None)
        model = Model().compile(strategy(3, True, B=9, R=2, training=False))
        before = model.state()
        np.testing.assert_allclose(
            model.run(feed).ravel(), list(map(serial.run, chunks(feed, 18))), 1e-6
        )
        np.testing.assert_equal(model.state(), before)

    def test_dropout_and_running_statistics_follow_the_serial_run(self):
        feed, frozen = samples(2 * 3 * ROWS), lambda: paddle.optimizer.SGD(0.0)
        serial = Model(noisy, frozen)
        expected = [serial.run(batch) for batch in chunks(feed, 6)]
        model = Model(noisy, frozen).compile(strategy(2, True, B=2, A=3, auto_recomputation=3))
        np.testing.assert_allclose(model.run(feed).ravel(), expected, 1e-5)
        assert_close_state(model.state(), serial.state())

    def test_masks_differ_everywhere_and_repeat_under_random_seed(self):
        def masks(seed):
            model = Model(lambda x, y: F.dropout(x), None)
            model.compile(strategy(B=2, R=2, training=False, random_seed=seed))
            paddle.seed(np.random.randint(1000))
            feed = {"x": np.ones((4 * ROWS, WIDTH), "float32")}
            return np.reshape([model.run(feed), model.run(feed)], (8, -1))

        self.assertEqual(len(np.unique(masks(1), axis=0)), 8)
        np.testing.assert_array_equal(masks(1), masks(1))
        self.assertFalse(np.array_equal(masks(1), masks(2)))

    def test_a_fetched_weight_is_that_after_each_update(self):
        feed, serial, name = samples(2 * 3 * ROWS), Model(), "linear_0.w_0"
        expected = [serial.run(batch, name) for batch in chunks(feed, 2)]
        fetched = Model().compile(strategy(3, True, B=2, A=3), [name]).run(feed, name)
        np.testing.assert_allclose(
            fetched.reshape(6, WIDTH, 20), np.repeat(expected, 3, 0), 1e-5, 1e-6
        )

    def test_scope_writes_reach_the_next_run(self):
        feed, serial, model = samples(ROWS), Model(), Model().compile(strategy(3))
        for each in (serial, model):
            each.run(feed)
            each.scope.find_var("linear_0.w_0").get_tensor().set(np.ones((WIDTH, 20), "float32"))
        np.testing.assert_allclose(model.run(feed), serial.run(feed), 1e-6)

    def test_an_update_cannot_depend_on_one_micro_batch(self):
        model = Model()
        with static.program_guard(model.main):
            late = paddle.sum(model.main.all_parameters()[0]) * model.loss
        self.assertEqual(model.run(samples(ROWS), late).shape, ())
        with self.assertRaisesRegex(ValueError, "test_schedules.py.*differs between micro-batches"):
            model.compile(strategy(A=2), [late.name])


def plan_of(model):
    return compilation_of(model.program).executable.plan


class PlanTest(unittest.TestCase):
    def test_one_forward_one_backward(self):
        model = Model().compile(strategy(3, True, A=5))
        rows = [
            line.split("|")[1].replace(".", "").split()
            for line in model.program.describe_schedule().splitlines()[1:4]
        ]
        self.assertEqual(" ".join(rows[0]), "F0 F1 F2 B0 F3 B1 F4 B2 B3 B4 U")
        self.assertEqual(" ".join(rows[1]), "F0 F1 B0 F2 B1 F3 B2 F4 B3 B4")
        self.assertEqual(" ".join(rows[2]), "F0 B0 F1 B1 F2 B2 F3 B3 F4 B4 U")

    def test_memory_does_not_grow_with_accumulation(self):
        def memory(A, **options):
            model = Model().compile(strategy(3, True, A=A, rows=64, **options))
            return compilation_of(model.program).executable.runner.routines.ipu_bytes

        self.assertEqual(memory(8), memory(64))
        self.assertLess(memory(8, auto_recomputation=3)[0], memory(8)[0])
        plan = plan_of(Model().compile(strategy(3, True, A=64)))
        counts = results_in_flight(plan)
        first, second, _, second_backward, first_backward = plan.tasks[:5]
        self.assertEqual([counts[first, first_backward], counts[second, second_backward]], [3, 2])

    def test_all_reduces_merge_on_request(self):
        for options, expected in [({}, 6), (MERGED, 1)]:
            (actions,) = plan_of(Model().compile(strategy(R=2, **options))).actions
            self.assertEqual(sum(isinstance(action, AllReduce) for action in actions), expected)

    def test_deadlock_is_reported_with_the_waiting_task(self):
        plan = plan_of(Model().compile(strategy(3, True, A=5)))
        turning_early = dataclasses.replace(plan, pipeline=plan.pipeline._replace(stages=1))
        with self.assertRaisesRegex(ValueError, "deadlock: the backward of stage 1 waits for the"):
            verify_plan(turning_early)


def two_layers(first, second):
    def model(x, y):
        with static.ipu_shard_guard(*first):
            x = nn.Linear(WIDTH, WIDTH)(x)
        with static.ipu_shard_guard(*second):
            return F.cross_entropy(paddle.tanh(x), y)

    return model


class PlacementTest(unittest.TestCase):
    def test_mistakes_name_the_ops_and_their_lines(self):
        mistakes = [
            ((1, 1), (0, 0), r"tanh \(.*test_schedules.py:\d+\) on stage 0 .*py:\d+\) on stage 1"),
            ((0, 0), (2, 1), "IPU index 2, but num_ipus=2"),
            ((0, 0), (1, 0), "stage 0 is on two IPUs"),
            ((0, 0), (1, 2), "no op is on stage 1"),
            ((0, 0), (1, -1), "no stage"),
        ]
        for first, second, message in mistakes:
            with self.subTest(message), self.assertRaisesRegex(static.PlacementError, message):
                Model(two_layers(first, second)).compile(strategy(2, True, A=3))

    def test_counts_that_cannot_be_are_refused_by_compile_time(self):
        counts = "num_ipus", "micro_batch_size", "batches_per_step", "accumulation_factor"
        mistakes = [({name: 0}, f"{name} must be at least 1, but is 0") for name in counts]
        for options, message in [*mistakes, ({"num_ipus": 7}, r"num_ipus \(7\).*count \(2\)")]:
            with self.subTest(message), self.assertRaisesRegex(ValueError, message):
                Model().compile(strategy(3, A=2, R=2, **options))

    def test_what_only_a_chip_would_refuse_warns_once(self):
        cases = [
            (two_layers((0, 0), (1, 1)), 2, "minimum for 2 stages is 3"),
            (two_layers((0, 0), (1, 1)), 1, "minimum for 2 stages is 3"),
            (two_layers((), (1, 1)), 3, "no IPU index"),
            (tied((0, 1, 2)), 5, "several IPUs"),
        ]
        for forward, count, message in cases:
            with self.subTest(message), self.assertWarnsRegex(UserWarning, message) as caught:
                Model(forward).compile(strategy(3, True, A=count), quiet=False)
            self.assertEqual(len(caught.warnings), 1)
            self.assertRegex(caught.filename, r"models\.py$")  # The caller of compile.

    def test_one_batch_norm_cannot_serve_two_stages(self):
        def model(x, y):
            norm = nn.BatchNorm1D(WIDTH)
            for stage in range(2):
                with on(stage):
                    x = norm(x)
            return F.cross_entropy(x, y)

        with self.assertRaisesRegex(ValueError, "writes 'batch_norm1d_0.w_1' in every micro-batch"):
            Model(model).compile(strategy(2, True, A=3))
