"""`staticflow tune`. No test depends on which layout this machine runs fastest."""

import itertools
import json
import unittest
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow._engine.diagnostics import tuning
from staticflow._engine.diagnostics.layouts import Layout, layouts
from staticflow._engine.diagnostics.trials import Trials
from staticflow._engine.diagnostics.tuning import Estimate, Tuner, contenders, search
from staticflow._engine.runtime.prediction import Prediction
from staticflow._engine.strategy.data import options_of, strategy_from
from staticflow.cli.strategies import read_options, write_options
from tests.cli.test_commands import FIRST, SECOND, PlanCommandTestCase
from tests.support.models import WIDTH, Model, assert_close_state, environment, samples, strategy


def deep(x, y):
    for width in (WIDTH, 64, 64, 64):
        x = paddle.tanh(nn.Linear(width, 64)(x))
    return x.mean()


def tuner_for(model, **options):
    return Tuner(Trials(model.main, model.scope, {}), strategy(**options), [model.loss.name])


def costing(layout, seconds, nbytes=1, excess=1):
    return Estimate(layout, Prediction(seconds, (nbytes,), 0), excess)


class LayoutTest(unittest.TestCase):
    def test_they_are_all_the_factorings_of_the_batch(self):
        found = list(layouts(12, 4, 0, training=True))
        expected = {
            (ipus, replicas, rows, count)
            for ipus, replicas, rows, count in itertools.product(range(1, 13), repeat=4)
            if ipus * replicas <= 4 and replicas * rows * count == 12
        }
        self.assertEqual({(x.ipus, x.replicas, x.rows, x.micro_batches) for x in found}, expected)
        self.assertEqual(len(set(found)), len(found))
        orders = {(x.schedule.value, x.recomputation) for x in found if x.ipus > 1}
        schedules = "1f1b", "gpipe", "interleaved", "zero_bubble"
        self.assertEqual(orders, set(itertools.product(schedules, (0, 3))))

    def test_each_is_a_valid_strategy_that_keeps_the_other_options(self):
        for training in (True, False):
            base = strategy(2, True, B=3, R=2, training=training, random_seed=5)
            for layout in layouts(6, 4, 2, training):
                result = strategy_from(options_of(layout.applied_to(base)))
                self.assertEqual(Layout.of(result, result.get_option("micro_batch_size")), layout)
                self.assertEqual(result.get_option("random_seed"), 5)
                self.assertTrue(result.get_option("batches_per_step") == 3 or not training)

    def test_they_all_make_the_same_update(self):
        expected, feed = Model(), samples(4)
        expected.run(feed)
        with environment(BACKEND="reference"):
            for layout in list(layouts(4, 4, 3, training=True))[::5]:
                model = Model().compile(layout.applied_to(strategy()))
                model.run(feed)
                assert_close_state(model.state(), expected.state())


class SearchTest(unittest.TestCase):
    space = tuple(layouts(256, 16, 0, training=True))

    def test_a_small_budget_finds_the_bottom_of_a_large_space(self):
        def estimate(x):
            """Work is shared, a pipeline has a bubble, and micro-batches and replicas cost."""
            work = (256 + 8 * x.micro_batches * x.replicas) / (x.ipus * x.replicas)
            bubble = (x.ipus - 1) / x.micro_batches
            return costing(x, work * (1 + bubble) * (1 + x.recomputation / 10) + 4 * x.replicas)

        ranking = search(self.space, self.space[0], estimate, 100)
        self.assertEqual((len(ranking), len(self.space) > 1000), (100, True))
        self.assertEqual(ranking[0].rank, min(estimate(x).rank for x in self.space))

    def test_it_leaves_layouts_that_are_too_large_or_refused(self):
        def estimate(x):
            return costing(x, 1 / x.rows, excess=max(1, x.rows / 4)) if x.replicas == 1 else None

        best, *_ = search(self.space, max(self.space, key=lambda x: x.rows), estimate, 100)
        self.assertEqual((best.fits, best.layout.rows), (True, 4))

    def test_contenders_fit_and_differ(self):
        single = [x for x in self.space if (x.ipus, x.replicas) == (1, 1)]
        ranking = [costing(x, seconds) for x, seconds in zip(single, (1, 1, 2, 3), strict=False)]
        ranking += [costing(self.space[-1], 4), costing(self.space[-2], 0, excess=2)]
        for count, expected in (3, [1, 2, 4]), (9, [1, 2, 4, 3]):
            self.assertEqual([x.prediction.seconds for x in contenders(ranking, count)], expected)


class TunerTest(unittest.TestCase):
    def test_what_fits_compiles_under_the_limit_and_nothing_else_does(self):
        model, options = Model(deep), {"device_memory_limit": 120_000}
        tuner, verdicts = tuner_for(model, **options), set()
        for layout in list(layouts(64, 2, 0, training=True))[::7]:
            try:
                with environment(BACKEND="reference"):
                    compiles = bool(model.compile(layout.applied_to(strategy(**options))))
            except MemoryError:
                compiles = False
            self.assertEqual(tuner.estimate(layout).fits, compiles, layout)
            verdicts.add(compiles)
        self.assertEqual(verdicts, {True, False})

    def test_a_size_that_depends_on_data_is_refused(self):
        tuner = tuner_for(Model(lambda x, y: x[x > 0].sum(), None), training=False)
        layout = next(layouts(1, 1, 0, training=False))
        self.assertIsNone(tuner.estimate(layout))
        self.assertIn("depends on data", str(tuner.refusals[layout]))

    def test_time_goes_by_the_update_and_the_weights_stay(self):
        clock = [0]

        def tick(x):
            clock[0] += 1
            return x

        def forward(x, y):
            out = x.block.create_var(shape=x.shape, dtype=x.dtype)
            return nn.Linear(WIDTH, 1)(static.py_func(tick, x, out)).mean()

        model = Model(forward)
        before, tuner = model.state(), tuner_for(model, B=3)
        chosen = [tuner.estimate(x) for x in layouts(2, 1, 0, True) if not x.recomputation]
        for memory in (1, 10**9):  # One at a time, and together.
            with (
                mock.patch.object(tuning, "time", mock.Mock(perf_counter=lambda: clock[0])),
                mock.patch.object(tuning, "usable_memory", return_value=memory),
            ):
                seconds = tuner.measure(chosen, lambda _: samples(6), turns=2)
            self.assertEqual({x.rows: time for x, time in seconds.items()}, {1: 2, 2: 1})
        np.testing.assert_equal(model.state(), before)


class CommandTest(PlanCommandTestCase):
    def test_compile_reads_the_fastest(self):
        flags = "--batch-size 2 --max-ipus 2 --measure 3 --runs 1 --set random_seed=3 --json"
        report = json.loads(self.succeed(f"tune model.py:training {flags}"))
        best, *others = ranking = report["ranking"]
        self.assertEqual(len(ranking) + report["refused"], report["layouts"])
        self.assertEqual({x["cut"] for x in ranking}, {None, "as annotated", "by cost"})
        self.assertLessEqual(
            best["measured_seconds"], min(x["measured_seconds"] for x in others[:2])
        )
        self.assertEqual({x["measured_seconds"] for x in others[2:]}, {None})

        line = "compile model.py:training --strategy tuned.toml -o plan --json"
        plan = json.loads(self.succeed(line))
        self.assertEqual(
            (plan["strategy"], plan["strategy"]["random_seed"]), (report["strategy"], 3)
        )
        self.assertEqual(plan["inputs"][0]["shape"], [best["micro_batch_size"], 4])
        self.assertEqual(plan["micro_batches_per_run"] * best["micro_batch_size"], 2)

    def test_inference_with_a_fixed_micro_batch(self):
        flags = "--shape x=3,4 --batches-per-step 4 --max-ipus 2 --keep stages --feed in.npz"
        printed = self.succeed(f"tune model.py:scores {flags} --runs 1 -o s.json")
        self.assertRegex(printed, r"(?s)12 rows a run.* 2 of 2 layouts.* 4 of 3 [^\n]* given\n")
        self.succeed("compile model.py:scores --shape x=3,4 --strategy s.json -o a.sfplan")
        expected = np.tanh(self.x @ FIRST) @ SECOND
        np.testing.assert_allclose(self.predicted("a.sfplan"), expected, rtol=1e-5, atol=1e-6)

    def test_mistakes(self):
        for flags, message in {
            "--set device_memory_limit=9": r"no layout fits.* needs [\d,]+ bytes",
            "--shape x=3,4 --batch-size 4": "no multiple of the micro-batch of 3",
            "--replicas 3 --keep replicas --max-ipus 2": "at most 2 IPUs keeps the .* replicas",
            "--shape z=3": "no input 'z'",
        }.items():
            self.assert_fails(f"tune model.py:scores {flags}", message)
        self.assertFalse((self.directory / "tuned.toml").exists())

    def test_any_option_survives_the_file(self):
        chosen = static.IpuStrategy()
        chosen.add_custom_op("mine")
        chosen.disable_pattern("InPlace")
        chosen.set_options(
            {
                "log_dir": 'a"\\\n\x7f\u00e9\U0001f600 = 1',
                "automatic_loss_scaling_settings.threshold_upper_count_proportion": 1e-9,
                "engine_options": {"debug.allowOutOfMemory": "true"},
                "accumulate_outer_fragment": {3: [0, 1]},
                "location_optimizer": {"on_chip": 1},
            }
        )
        for name in ("s.toml", "s.json"):
            write_options(self.directory / name, options_of(chosen))
            read = strategy_from(read_options(self.directory / name))
            self.assertEqual(options_of(read), options_of(chosen))
