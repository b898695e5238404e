"""An optimizer's settings are attributes with Paddle's names, and `minimize` reads them."""

import warnings

import numpy as np

from staticflow import nn, optimizer, static
from staticflow.regularizer import L1Decay, L2Decay
from tests.support.building import ProgramTestCase, parameter

START, ROW = np.float32([1, -2, 3]), np.float32([0.5, 4, -1])

ASSIGNMENTS = [
    ("SGD", "_learning_rate", "learning_rate", 0.3),
    ("SGD", "_grad_clip", "grad_clip", nn.ClipGradByValue(0.25)),
    ("SGD", "regularization", "weight_decay", L1Decay(0.5)),
    ("Momentum", "_momentum", "momentum", 0.2),
    ("Momentum", "_use_nesterov", "use_nesterov", True),
    ("Momentum", "_regularization_coeff", "weight_decay", 0.5),
    ("Momentum", "regularization", "weight_decay", L1Decay(0.5)),
    ("Adam", "_beta1", "beta1", 0.1),
    ("Adam", "_epsilon", "epsilon", 0.5),
    ("AdamW", "_weight_decay", "weight_decay", 0.5),
    ("AdamW", "_lr_ratio", "lr_ratio", lambda _: 0.5),
    ("AdamW", "_apply_decay_param_fun", "apply_decay_param_fun", lambda _: False),
    ("Adamax", "_beta2", "beta2", 0.1),
    ("Lamb", "_lamb_weight_decay", "lamb_weight_decay", 0.5),
    ("Lamb", "_exclude_from_weight_decay_fn", "exclude_from_weight_decay_fn", lambda _: True),
    ("Adagrad", "initial_accumulator_value", "initial_accumulator_value", 2.0),
    ("Adadelta", "_rho", "rho", 0.5),
    ("RMSProp", "_centered", "centered", True),
    ("RMSProp", "_momentum", "momentum", 0.5),
]


class AttributesTest(ProgramTestCase):
    def build(self):
        self.weight = parameter(START)
        return (self.weight.square() * static.data("x", [3])).sum()

    def steps(self, count):
        for _ in range(count):
            self.fetch(x=ROW)
        return self.state(self.weight.name)

    def trained(self, trainer, count=3):
        with self.fresh():
            trainer.minimize(self.build())
            self.initialise()
            return self.steps(count)

    def test_an_assignment_acts_as_the_argument_does(self):
        for name, attribute, argument, value in ASSIGNMENTS:
            with self.subTest(optimizer=name, attribute=attribute):
                kind, assigned = getattr(optimizer, name), getattr(optimizer, name)(0.1)
                setattr(assigned, attribute, value)
                self.assertEqual(getattr(assigned, attribute), value)
                expected = self.trained(kind(**{"learning_rate": 0.1, argument: value}))
                np.testing.assert_array_equal(self.trained(assigned), expected)
                self.assertFalse(np.array_equal(self.trained(kind(0.1)), expected))

    def test_a_regularizer_is_read_at_minimize(self):
        trainer = optimizer.SGD(1.0, weight_decay=0.1)
        trainer.regularization._coeff = 0.5
        np.testing.assert_allclose(self.trained(trainer, 1), START * (1 - 2 * ROW - 0.5))

    def test_a_regularization_comes_on_top_of_the_ops_own_decay(self):
        trainer = optimizer.Momentum(1.0, weight_decay=0.25)
        self.assertIsNone(trainer.regularization)
        trainer.regularization = L2Decay(0.5)
        np.testing.assert_allclose(self.trained(trainer, 1), START * (1 - 2 * ROW - 0.75))

    def test_a_group_takes_assignments_and_follows_the_optimizers_clip(self):
        loss = self.build()
        trainer = optimizer.SGD(1.0, [{"params": [self.weight]}])
        trainer._param_groups[0]["learning_rate"] = 0.5
        trainer._grad_clip = nn.ClipGradByValue(0.25)
        trainer.minimize(loss)
        self.initialise()
        np.testing.assert_allclose(self.steps(1), START - 0.125 * np.sign(START * ROW))

    def test_after_minimize_the_rate_changes_and_a_constant_warns(self):
        trainer = optimizer.Momentum(0.1)
        trainer.minimize(self.build())
        self.initialise()
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            trainer._learning_rate, trainer._momentum = 0.5, 0.9
        self.assertEqual(self.fetch(trainer._global_learning_rate(), x=ROW), [0.5])
        for attribute, value in [("_momentum", 0.5), ("_grad_clip", nn.ClipGradByNorm(1))]:
            with self.assertWarnsRegex(UserWarning, f"{attribute} holds from the next minimize"):
                setattr(trainer, attribute, value)

    def test_a_bad_value_is_refused_and_changes_nothing(self):
        trainer = optimizer.Momentum(0.1, dampening=0.5)
        for attribute, value in [("_momentum", -1), ("_use_nesterov", True), ("_grad_clip", 1)]:
            before = getattr(trainer, attribute)
            with self.assertRaisesRegex((TypeError, ValueError), rf"{attribute} \(test_"):
                setattr(trainer, attribute, value)
            self.assertEqual(getattr(trainer, attribute), before)
