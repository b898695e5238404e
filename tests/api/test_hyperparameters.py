"""Parameter groups, values that change between runs, and saved optimizer state."""

import copy
from unittest import mock

import numpy as np

from staticflow import nn, static
from staticflow._engine.runtime.executable import Executable
from staticflow.optimizer import SGD, Adam, AdamW, Lamb, Momentum, RMSProp, lr
from staticflow.regularizer import L1Decay
from tests.support.building import ProgramTestCase, parameter
from tests.support.models import ROWS, Model, assert_close_state, chunks, samples, strategy


class WeightsTestCase(ProgramTestCase):
    def build(self, optimizer, **starts):
        """Each weight is its own gradient."""
        self.weights = [parameter([start], name=name) for name, start in starts.items()]
        optimizer.minimize(sum(w.square().sum() for w in self.weights) * 0.5)
        self.initialise()
        return optimizer

    def step(self, program=None):
        return np.concatenate(self.fetch(*self.weights, program=program)).tolist()


class GroupTest(WeightsTestCase):
    def test_a_group_overrides_and_inherits(self):
        groups = [
            {"params": ["a"]},
            {"params": iter(["b"]), "learning_rate": 0.5, "weight_decay": None},
            {"params": "c", "weight_decay": L1Decay(2.0), "dampening": 0.5},
        ]
        self.build(Momentum(0.25, parameters=groups, weight_decay=1.0), a=4, b=4, c=4, d=4)
        self.assertEqual(self.step(), [2, 3.5, 3.25, 4])

    def test_groups_that_share_a_clip_share_its_norm(self):
        groups = [{"params": ["a"]}, {"params": ["b"]}, {"params": ["c"], "grad_clip": None}]
        self.build(SGD(1.0, groups, grad_clip=nn.ClipGradByGlobalNorm(2.5)), a=3, b=4, c=12)
        self.assertEqual(self.step(), [1.5, 2, 0])

    def test_a_group_follows_the_optimizer_unless_it_has_its_own_value(self):
        groups = [{"params": ["a"]}, {"params": ["b"], "weight_decay": 0.5}]
        optimizer = self.build(SGD(0.0, groups, variable=["weight_decay"]), a=8, b=8)
        self.assertEqual(self.step(), [8, 8])
        optimizer.set_hyperparameters(learning_rate=0.25, weight_decay=1.0)
        self.assertEqual(self.step(), [4, 5])
        optimizer.set_hyperparameters(1, learning_rate=0.0)
        self.assertEqual(self.step(), [2, 5])
        self.assertEqual(
            optimizer.get_hyperparameters(1), {"learning_rate": 0, "weight_decay": 0.5}
        )

    def test_mistakes(self):
        mistakes = [
            (ValueError, "'a' is in two", [{"params": ["a"]}, {"params": ["a"]}]),
            (ValueError, "beta1.*not 'lr'", [{"params": ["a"], "lr": 0.1}]),
            (ValueError, "'params'", [{"learning_rate": 0.1}]),
            (ValueError, "beta2", [{"params": ["a"], "beta2": 2}]),
            (TypeError, "mix", ["a", {"params": ["b"]}]),
            (TypeError, "multiplies", [{"params": [], "learning_rate": lr.StepDecay(1, 1)}]),
        ]
        for error, pattern, groups in mistakes:
            self.assertRaisesRegex(error, pattern, Adam, parameters=groups)
        self.assertRaisesRegex(ValueError, "'rho'", Adam, variable=["rho"])
        self.assertRaisesRegex(ValueError, "moment1", Adam, accumulator_dtype={"m": "float16"})
        self.assertRaisesRegex(TypeError, "int32", Adam, accumulator_dtype="int32")
        self.assertRaisesRegex(TypeError, "L1Decay", AdamW, weight_decay=L1Decay(0.1))
        self.assertRaisesRegex(ValueError, "Nesterov", Momentum, use_nesterov=True, dampening=0.1)
        self.assertRaisesRegex(ValueError, "velocity_scaling", Momentum, velocity_scaling=0)
        self.assertRaisesRegex(ValueError, "variant", RMSProp, 0.1, variant="tf")
        self.assertWarnsRegex(UserWarning, "rescale_grad", Momentum, rescale_grad=0.5)


class ChangeTest(WeightsTestCase):
    def test_a_change_reaches_clones_and_compiles_nothing(self):
        optimizer = self.build(Momentum(0.5, 0.0, variable=["momentum"]), w=8)
        clone = self.main.clone()
        self.assertEqual(self.step(clone), [4])
        optimizer.set_lr(0.25)
        optimizer.set_hyperparameters(momentum=0.5)
        with mock.patch.object(Executable, "__init__", side_effect=AssertionError):
            self.assertEqual(self.step(clone), [4 - 0.25 * (0.5 * 8 + 4)])
        self.assertEqual(optimizer.get_lr(), 0.25)

    def test_a_refused_change_changes_nothing(self):
        optimizer = self.build(
            Momentum(0.5, use_nesterov=True, momentum=0, variable=["dampening"]), w=8
        )
        before = optimizer.get_hyperparameters()
        for pattern, values in (
            (r"variable=\['momentum", {"momentum": 0.5}),
            ("Nesterov", {"dampening": 0.5}),
        ):
            with self.assertRaisesRegex(ValueError, pattern):
                optimizer.set_hyperparameters(learning_rate=0.1, **values)
        self.assertEqual((optimizer.get_hyperparameters(), self.step()), (before, [4]))

    def test_a_changed_beta_corrects_the_bias_as_if_it_had_always_held(self):
        optimizer = self.build(Adam(1.0, epsilon=0.0, variable=["beta1", "beta2"]), w=8)
        optimizer.set_hyperparameters(beta1=0.5, beta2=0.75)
        self.assertEqual(self.step(), [7])

    def test_the_scope_decides_a_rate_that_nobody_set(self):
        self.build(SGD(0.5), w=8)
        static.global_scope().var("learning_rate_0").get_tensor().set(np.float32(0.25))
        self.assertEqual(self.step(), [6])

    def test_a_variable_of_the_program_as_a_hyperparameter(self):
        self.build(AdamW(0.5, epsilon=0.0, weight_decay=static.data("decay", [1])), w=8)
        np.testing.assert_allclose(self.fetch("w", decay=[0.5])[0], [5.5], rtol=1e-6)

    def test_another_optimizer_gives_its_values_and_the_state_stays(self):
        optimizer = self.build(Momentum(0.5, 0.0, variable=["momentum"]), w=8)
        self.step()
        optimizer.update_from(Momentum(0.25, 0.5))
        self.assertEqual(self.step(), [2])
        for error, pattern, other in [
            (TypeError, "Lamb", Lamb()),
            (ValueError, "use_nesterov", Momentum(use_nesterov=True)),
            (ValueError, "grad_clip", Momentum(grad_clip=nn.ClipGradByNorm(1))),
            (ValueError, "weight_decay is folded", Momentum(weight_decay=0.1)),
        ]:
            self.assertRaisesRegex(error, pattern, optimizer.update_from, other)
        self.assertEqual(optimizer.get_lr(), 0.25)

    def test_a_scheduler_is_read_at_each_run(self):
        scheduler = lr.PiecewiseDecay([1], [0.5, 0.25])
        optimizer = self.build(SGD(scheduler), w=16)
        self.assertEqual(self.step() + self.step(), [8, 4])
        self.main.clone().lr_scheduler.step()
        self.assertEqual(self.step(), [3])
        self.assertRaisesRegex(RuntimeError, "scheduler", optimizer.set_lr, 0.1)
        optimizer.set_lr_scheduler(lr.StepDecay(1.0, 1))
        self.assertEqual(self.step(), [0])
        self.assertFalse(hasattr(static.Program(), "lr_scheduler"))

    def test_a_pipelined_replicated_program_follows_groups_and_a_scheduler(self):
        def train(ipu_strategy):
            scheduler = lr.ExponentialDecay(0.1, 0.5)
            groups = [
                {"params": ["linear_0.w_0", "linear_0.b_0"], "learning_rate": 0.5},
                {"params": ["linear_2.w_0"], "momentum": 0.1},
            ]
            clip = nn.ClipGradByGlobalNorm(0.05)
            optimizer = RMSProp(
                scheduler, 0.9, 0.01, parameters=groups, grad_clip=clip, variable=["rho"]
            )
            model = Model(optimizer=lambda: optimizer)
            if ipu_strategy:
                model.compile(ipu_strategy)
            for step, feed in enumerate(chunks(samples(3 * 10 * ROWS), 3)):
                model.run(feed)
                scheduler.step()
                optimizer.set_hyperparameters(rho=0.5 / (step + 1))
            return model.state()

        serial = train(None)
        self.assertEqual(serial["learning_rate_0"], np.float32(0.025))
        self.backend = "native"
        with self.fresh():
            assert_close_state(train(strategy(ipus=3, pipelined=True, A=5, R=2)), serial)


class StateTest(WeightsTestCase):
    def adam(self):
        schedule = lr.LinearWarmup(lr.CosineAnnealingDecay(0.5, 4), 1, 0.1, 0.5)
        return self.build(Adam(schedule, variable=["beta1"]), w=8)

    def run_on(self, steps):
        return [(self.step(), self.main.lr_scheduler.step()) for _ in range(steps)]

    def test_training_resumes_exactly(self):
        optimizer = self.adam()
        optimizer.set_hyperparameters(beta1=0.6)
        self.run_on(2)
        saved, weight = optimizer.state_dict(), self.state("w")
        expected = self.run_on(2)
        with self.fresh():
            self.adam().set_state_dict(saved)
            static.global_scope().var("w").get_tensor().set(weight)
            self.assertEqual(self.run_on(2), expected)

    def test_a_state_that_does_not_fit_loads_nothing(self):
        optimizer = self.adam()
        state = optimizer.state_dict()
        self.run_on(1)
        before = copy.deepcopy(optimizer.state_dict())
        without = {name: x for name, x in state.items() if name != "w_moment1_0"}
        for error, pattern, given in [
            (ValueError, "w_moment1_0.*missing.*w_moment2_0", without | {"w_moment2_0": [1, 2]}),
            (RuntimeError, "last_epoch", state | {"LR_Scheduler": {}, "beta1_0": np.float32(0.5)}),
        ]:
            self.assertRaisesRegex(error, pattern, optimizer.set_state_dict, given)
            np.testing.assert_equal(optimizer.state_dict(), before)
        self.assertRaisesRegex(RuntimeError, "minimize", Adam().set_state_dict, state)
