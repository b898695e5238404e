"""Optimizers, against values from Paddle 2.6.2 and against their formulas."""

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow.optimizer import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lamb,
    Momentum,
    RMSProp,
)
from staticflow.regularizer import L1Decay, L2Decay
from tests.support.building import ProgramTestCase, parameter

START, CURVATURE = np.array([1, -2, 0.5]), np.array([0.5, 0.25, -2], "float32")
ADAM_RESULT = [0.707687, -1.706624, 0.797591]

# Each optimizer, with the weight that Paddle reaches after three steps.
PADDLE_RESULTS = [
    (lambda: SGD(0.1), [0.857375, -1.853719, 0.864]),
    (
        lambda: SGD(0.1, weight_decay=0.1, grad_clip=nn.ClipGradByGlobalNorm(0.5)),
        [0.913744, -1.883477, 0.609913],
    ),
    (
        lambda: SGD(0.1, weight_decay=L1Decay(0.1), grad_clip=nn.ClipGradByNorm(0.5)),
        [0.91254, -1.911676, 0.5956],
    ),
    (lambda: Momentum(0.1), [0.731375, -1.725469, 1.161]),
    (lambda: Momentum(0.1, use_nesterov=True, weight_decay=0.1), [0.565647, -1.470056, 1.539217]),
    (lambda: Adam(0.1, epsilon=0.01), ADAM_RESULT),
    (lambda: AdamW(0.1, epsilon=0.01), [0.705008, -1.700942, 0.795799]),
    (lambda: AdamW(0.2, epsilon=0.01, lr_ratio=lambda p: 0.5), [0.705008, -1.700942, 0.795799]),
    (lambda: AdamW(0.1, epsilon=0.01, apply_decay_param_fun=lambda name: name != "w"), ADAM_RESULT),
    (lambda: Lamb(0.1, epsilon=0.01), [0.628176, -1.622406, 0.873461]),
    (lambda: Lamb(0.1, 0.0, epsilon=0.01), ADAM_RESULT),
    (lambda: Lamb(0.1, epsilon=0.01, exclude_from_weight_decay_fn=lambda p: True), ADAM_RESULT),
    (lambda: Adamax(0.1, epsilon=0.01), [0.720748, -1.713182, 0.779389]),
    (lambda: Adagrad(0.1, 0.01), [0.783881, -1.779347, 0.740417]),
    (lambda: Adadelta(0.1, 0.01), [0.901474, -1.900315, 0.629328]),
    (lambda: RMSProp(0.1, epsilon=0.01), [0.329381, -1.239852, 1.643295]),
    (lambda: RMSProp(0.1, 0.95, 0.01, 0.5, centered=True), [0.009058, -0.862301, 2.229908]),
]


class OptimizerTest(ProgramTestCase):
    def train(self, optimizer, steps, start=START):
        w = parameter(start, name="w")
        optimizer.minimize((w * w * paddle.assign(CURVATURE)).sum() * 0.5)
        self.initialise()
        for _ in range(steps):
            self.fetch()
        return self.state("w")

    def step(self, optimizer, *weights):
        """Take one step in which each weight is its own gradient."""
        optimizer.minimize(sum(w.square().sum() for w in weights) * 0.5)
        self.initialise()
        return np.concatenate(self.fetch(*weights))

    def test_three_steps_match_paddle(self):
        for position, (make, expected) in enumerate(PADDLE_RESULTS):
            with self.subTest(position), self.fresh():
                np.testing.assert_allclose(self.train(make(), 3), expected, rtol=0, atol=2e-6)

    def test_adam_state_has_paddles_names_and_values(self):
        self.train(Adam(0.1, 0.5, 0.75), 1)
        grad = CURVATURE * START
        expected = {
            "w_moment1_0": 0.5 * grad,
            "w_moment2_0": 0.25 * grad**2,
            "w_beta1_pow_acc_0": [0.5**2],
            "w_beta2_pow_acc_0": [0.75**2],
        }
        for name, values in expected.items():
            np.testing.assert_array_equal(self.state(name), values)

    def test_adam_without_bias_correction(self):
        grad = CURVATURE * START
        expected = START - 0.1 * (0.5 * grad) / (np.sqrt(0.25 * grad**2) + 0.5)
        actual = self.train(Adam(0.1, 0.5, 0.75, 0.5, bias_correction=False), 1)
        np.testing.assert_allclose(actual, expected, rtol=1e-6)

    def test_lamb_steps_by_the_capped_norm_of_the_weight(self):
        for cap, length in (np.inf, np.linalg.norm(START)), (0.5, 0.5):
            with self.subTest(cap), self.fresh():
                moved = self.train(Lamb(0.1, 0.0, always_adapt=True, max_weight_norm=cap), 1)
                self.assertAlmostEqual(np.linalg.norm(moved - START), 0.1 * length, places=6)

    def test_lamb_survives_zero_norms(self):
        np.testing.assert_array_equal(self.train(Lamb(0.1), 2, np.zeros(3)), 0)

    def test_a_parameter_overrides_the_rate_and_the_regularizer(self):
        weights = [
            parameter([4]),
            parameter([4], learning_rate=0.5),
            parameter([4], regularizer=L1Decay(1.0)),
            parameter([4], trainable=False),
        ]
        actual = self.step(SGD(0.25, weight_decay=L2Decay(1.0)), *weights)
        np.testing.assert_array_equal(actual, [2, 3, 2.75, 4])

    def test_clipping(self):
        cases = [
            (nn.ClipGradByValue(3.5), [3, -3.5]),
            (nn.ClipGradByValue(2, -1), [2, -1]),
            (nn.ClipGradByNorm(3.5), [3, -3.5]),
            (nn.ClipGradByGlobalNorm(2.5), [1.5, -2]),
            (nn.ClipGradByGlobalNorm(6), [3, -4]),
        ]
        for clip, grads in cases:
            with self.subTest(grads), self.fresh():
                weights = parameter([3]), parameter([-4]), parameter([12], need_clip=False)
                actual = self.step(SGD(1.0, grad_clip=clip), *weights)
                np.testing.assert_allclose(actual, [3 - grads[0], -4 - grads[1], 0], atol=1e-6)

    def test_only_the_listed_parameters_move(self):
        a, b = parameter([4]), parameter([4])
        np.testing.assert_array_equal(self.step(SGD(0.5, [b]), a, b), [4, 2])

    def test_float64_weights_train_in_float64(self):
        actual = self.step(Momentum(0.1), parameter([1 / 3], "float64"))
        np.testing.assert_allclose(actual, [0.3], rtol=1e-15)

    def test_two_losses_train_one_weight_in_turn(self):
        w = parameter([4])
        first, second = (w * 2).sum(), (w * 3).sum()
        SGD(0.5).minimize(first)
        SGD(0.25).minimize(second)
        self.initialise()
        self.assertEqual(self.fetch(w), [4 - 0.5 * 2 - 0.25 * 3])

    def test_minimize_follows_the_loss_out_of_its_guard(self):
        loss = parameter([4]).sum()
        with static.program_guard(static.Program(), static.Program()):
            Momentum(0.5, grad_clip=nn.ClipGradByValue(0.5)).minimize(loss, self.startup)
        self.initialise()
        self.assertEqual([self.fetch(loss)[0] for _ in range(2)], [4, 3.75])
        roles = [op.attr("op_role") for op in self.main.global_block().ops]
        self.assertEqual(roles, [0, 1, 2, 2])

    def test_a_failed_minimize_can_be_repeated(self):
        ratios = iter(["not a number", 1])
        optimizer, loss = AdamW(lr_ratio=lambda p: next(ratios)), parameter([1], name="w").sum()
        before = str(self.main), str(self.startup)
        self.assertRaises(TypeError, optimizer.minimize, loss)
        self.assertEqual((str(self.main), str(self.startup)), before)
        (update,), _ = optimizer.minimize(loss)
        self.assertEqual(update.input("Grad") + update.input("Moment1"), ["w@GRAD", "w_moment1_0"])

    def test_bad_settings(self):
        self.assertRaisesRegex(ValueError, "beta1", Adam, beta1=1.0)
        self.assertRaisesRegex(TypeError, "learning_rate", SGD, "0.1")
        self.assertRaisesRegex(TypeError, "grad_clip", SGD, grad_clip=1.0)
        self.assertRaisesRegex(ValueError, "min", nn.ClipGradByValue, 1, 2)
