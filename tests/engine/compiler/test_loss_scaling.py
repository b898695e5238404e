"""Loss scaling rescues small gradients, moves by its histogram, and skips what overflows."""

import os
import tempfile
import unittest

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from tests.support.building import BothPlacesTestCase, parameter
from tests.support.models import ROWS, Model, noisy, samples, strategy

SCALE = "finalLossScale"
PIPELINE = {"ipus": 2, "pipelined": True, "A": 3}


def automatic(loss_scaling=1.0, **settings):
    named = {f"automatic_loss_scaling_settings.{name}": x for name, x in settings.items()}
    return {"automatic_loss_scaling_settings.enabled": True, "loss_scaling": loss_scaling, **named}


def adam():
    return paddle.optimizer.Adam(0.01, weight_decay=0.01, grad_clip=nn.ClipGradByGlobalNorm(1))


def half_model(**options):
    return Model(noisy, adam).in_16_bits().compile(strategy(random_seed=1, **options), [SCALE])


def without_scaling(state):
    return {name: x for name, x in state.items() if "@loss_scaling" not in name}


class OneWeightTest(BothPlacesTestCase):
    """The loss is sum(x * float16(w * 1)), so the one float16 gradient is x times the scale."""

    def compile(self, size, optimizer=None, **options):
        self.w = parameter(np.zeros(size), name="w")
        self.hidden = self.w.astype("float16")
        loss = (static.data("x", [size]) * self.hidden.astype("float32")).sum()
        (optimizer or paddle.optimizer.SGD(1.0)).minimize(loss)
        self.initialise()
        compiler = static.IpuCompiledProgram(ipu_strategy=strategy(**options))
        self.program = compiler.compile(["x"], [SCALE, "w@GRAD"])

    def step(self, x, fetch=SCALE):
        executor = static.Executor(paddle.IPUPlace())
        return executor.run(self.program, {"x": np.float32(x)}, [fetch])[0]

    def test_a_fixed_scale_keeps_what_float16_would_lose(self):
        x = np.float32([1e-9, 3e-7, 0.1])
        for scale in 1, 1000, 32768:
            with self.subTest(scale), self.fresh():
                self.compile(3, loss_scaling=scale)
                expected = (x * scale).astype("float16").astype("float32") / np.float32(scale)
                np.testing.assert_array_equal(self.step(x, "w@GRAD"), expected)
                np.testing.assert_array_equal(self.state("w"), -expected)

    def test_the_scale_follows_the_histogram_of_all_micro_batches_and_replicas(self):
        rng, edge, threshold = np.random.default_rng(0), 0.01, 0.3
        for counts, period in ({}, 1), ({"A": 3, "R": 2}, 1), ({"A": 2}, 3):
            with self.subTest(**counts, period=period), self.fresh():
                options = {"threshold_upper_count_proportion": threshold, "update_period": period}
                self.compile(
                    7, B=30, **counts, **automatic(10.0, bin_edge_location=edge, **options)
                )
                x = rng.lognormal(0, 1.5, (30, counts.get("A", 1) * counts.get("R", 1), 7))
                scale, expected, w = 10.0, [], np.zeros(7)
                for update, rows in enumerate(np.float32(x)):
                    expected += [scale] * len(rows)
                    with np.errstate(over="ignore"):
                        grads = (rows * scale).astype("float16").astype("float64")
                    upper = np.sum(grads >= 65504 * edge)
                    if not np.isfinite(grads).all():
                        scale /= 2
                        continue
                    w -= grads.mean(0) / scale
                    if update % period == 0:
                        too_many = upper > (grads.size - upper) * threshold / (1 - threshold)
                        scale *= 0.5 if too_many else 2
                self.assertEqual(self.step(x).flatten().tolist(), expected)
                self.assertTrue(np.diff(expected).min() < 0 < np.diff(expected).max())
                np.testing.assert_allclose(self.state("w"), w, 1e-5)

    def test_the_factor_stops_at_its_limits_and_then_the_run_fails(self):
        self.compile(1, **automatic(0.5))
        self.assertEqual([self.step([0]) for _ in range(27)][-3:], [2**23] * 3)
        scales = [self.step([np.nan]) for _ in range(48 + 9)]
        self.assertEqual(scales, [2.0 ** max(23 - i, -25) for i in range(57)])
        with self.assertRaisesRegex(FloatingPointError, "'w@GRAD' holds NaN.*10 updates in a row"):
            self.step([np.nan])
        self.assertEqual((self.program.skipped_updates, self.state("w")), (57, 0))
        self.assertEqual([self.step([0]) for _ in range(2)], [2.0**-25, 2.0**-24])

    def test_the_scale_does_not_outgrow_a_float16_loss(self):
        w = parameter(np.zeros(8), "float16")
        paddle.optimizer.SGD(1.0).minimize((static.data("x", [8], "float16") * w).mean())
        self.initialise()
        options = strategy(B=5, **automatic(8192.0))
        program = static.IpuCompiledProgram(ipu_strategy=options).compile(["x"], [SCALE])
        (scales,) = static.Executor(paddle.IPUPlace()).run(program, {"x": [1] * 40}, [SCALE])
        self.assertEqual(scales.tolist(), [8192, 16384, 32768, 32768, 32768])

    def test_a_sum_that_overflows_is_skipped_although_no_term_does(self):
        w = parameter([0], "float16")
        paddle.optimizer.SGD(1.0).minimize((static.data("x", [1], "float16") * w).sum())
        self.initialise()
        options = strategy(A=2, B=2, **automatic(1024.0, bin_edge_location=1.0))
        program = static.IpuCompiledProgram(ipu_strategy=options).compile(["x"], [SCALE])
        (scales,) = static.Executor(paddle.IPUPlace()).run(program, {"x": [40] * 4}, [SCALE])
        self.assertEqual(scales.flatten().tolist(), [1024, 1024, 512, 512])
        self.assertEqual((program.skipped_updates, self.state(w.name)), (1, -40))


class TrackingTest(BothPlacesTestCase):
    def next_scale(self, dtype="float16", **settings):
        """From the loss backwards, the gradients are 1, 1000 (`y`), 1 (`z`) and 2^-10 (`w`)."""
        with self.fresh():
            w = parameter([[1]], dtype, name="w")
            z = static.data("x", [1, 1], dtype) @ w
            y = z * 0.001
            paddle.optimizer.SGD(0.0).minimize((y * 1000).sum())
            self.initialise()
            names = {"y": y.name, "z": z.name}
            tracked = [names.get(x, x) for x in settings.pop("to_track_tensors", [])]
            options = automatic(bin_edge_location=0.01, to_track_tensors=tracked, **settings)
            compiler = static.IpuCompiledProgram(ipu_strategy=strategy(B=2, **options))
            program, feed = compiler.compile(["x"], [SCALE]), {"x": [2**-10] * 2}
            return static.Executor(paddle.IPUPlace()).run(program, feed, [SCALE])[0][1]

    def test_each_method_sees_its_own_gradients(self):
        self.assertEqual(self.next_scale(), 0.5)
        self.assertEqual(self.next_scale(gradient_tensor_tracking_method=1), 2)
        for names, expected in (["y"], 0.5), (["z", "w"], 2), (["z", "y"], 0.5):
            scale = self.next_scale(gradient_tensor_tracking_method=2, to_track_tensors=names)
            self.assertEqual(scale, expected, names)

    def test_mistakes(self):
        named = {"gradient_tensor_tracking_method": 2}
        for message, arguments in [
            ("no float16 gradient to track", {"dtype": "float32"}),
            ("'w', which is float32", {"dtype": "float32", "to_track_tensors": ["w"], **named}),
            ("'v', which is no tensor", {"to_track_tensors": ["v"], **named}),
            ("method 2, and no other", named),
            ("method 2, and no other", {"to_track_tensors": ["w"]}),
            ("update_period must be at least 1", {"update_period": 0}),
            ("positive number", {"loss_scaling": 0.0}),
        ]:
            self.assertRaisesRegex(ValueError, message, self.next_scale, **arguments)
        for message, options in [
            ("is_training is False", automatic() | {"training": False}),
            ("enable_gradient_accumulation is not", automatic() | {"ipus": 2, "pipelined": True}),
            ("scaled_optimizer_state", automatic() | {"scaled_optimizer_state": True}),
            ("float16 loss cannot hold", {"loss_scaling": 65536}),
        ]:
            self.assertRaisesRegex(ValueError, message, half_model, **options)


class ModelTest(unittest.TestCase):
    def test_the_scale_doubles_once_a_period(self):
        settings = {"bin_edge_location": 0.5, "threshold_upper_count_proportion": 0.2}
        for options, period, expected in [
            ({"ipus": 2}, 1, [10, 20, 40, 80, 160, 320]),
            (PIPELINE | {"R": 2}, 2, np.repeat([10, 20, 20, 40, 40, 80], 6)),
        ]:
            model = half_model(B=6, **options, **automatic(10.0, update_period=period, **settings))
            scales = model.run(samples(len(expected) * ROWS), SCALE)
            np.testing.assert_array_equal(scales.flatten(), expected)

    def test_an_overflow_in_one_micro_batch_is_skipped_on_every_stage_and_replica(self):
        model, feed = half_model(R=2, **PIPELINE, **automatic(64.0)), samples(6 * ROWS)
        model.run(feed)
        before, spoilt = model.state(), feed | {"x": feed["x"].copy()}
        spoilt["x"][3 * ROWS, 0] = 1e6
        scale = model.run(spoilt, SCALE).flat[0]
        np.testing.assert_equal(without_scaling(model.state()), without_scaling(before))
        self.assertEqual(model.run(feed, SCALE).flat[0], scale / 2)
        self.assertEqual(model.program.skipped_updates, 1)
        self.assertTrue(all(np.isfinite(x).all() for x in model.state().values()))

    def test_powers_of_two_change_no_weight_within_the_normal_range(self):
        def forward(x, y):
            return paddle.mean(nn.Linear(4, 2)(nn.Linear(12, 4)(x)) ** 2)

        models = [Model(forward, adam).in_16_bits() for _ in range(2)]
        for model, options in zip(models, [{"loss_scaling": 320}, automatic(320.0)], strict=True):
            scales = model.compile(strategy(B=4, **options), [SCALE]).run(samples(4 * ROWS), SCALE)
        self.assertEqual(scales.tolist(), [320, 640, 1280, 2560])
        np.testing.assert_equal(without_scaling(models[1].state()), models[0].state())

    def test_a_checkpoint_or_a_plan_resumes_bit_for_bit(self):
        options = PIPELINE | automatic(2048.0, update_period=2) | {"accl1_type": "FLOAT16"}
        options |= {"enable_stochastic_rounding": True, "enable_half_partial": True}
        model, feed = Model(noisy, adam).in_16_bits(), samples(3 * ROWS)
        model.compile(strategy(**options), [SCALE])
        for _ in range(3):
            model.run(feed)
        resumed = Model(noisy, adam).in_16_bits().compile(strategy(**options), [SCALE])
        paddle.seed(3)
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "model")
            paddle.save_plan(model.program, path)
            loaded = paddle.load_plan(path)
            with static.scope_guard(model.scope):
                static.save(model.main, path)
            with static.scope_guard(resumed.scope):
                static.load(resumed.main, path)
        expected = [model.run(feed, SCALE) for _ in range(3)]
        paddle.seed(3)
        np.testing.assert_equal([resumed.run(feed, SCALE) for _ in range(3)], expected)
        np.testing.assert_equal(resumed.state(), model.state())
        for scales in expected:
            np.testing.assert_equal(model.executor.run(loaded, feed, [SCALE])[0], scales)
        for name, tensor in loaded.state_dict().items():
            np.testing.assert_array_equal(np.array(tensor), model.state()[name], strict=True)
