"""Learning-rate schedulers, against the rates that Paddle 2.6.2 gives."""

import unittest

import numpy as np

from staticflow.optimizer import lr

SCHEDULES = [
    (lambda: lr.StepDecay(0.5, 2, 0.5), [0.5, 0.5, 0.25, 0.25, 0.125, 0.125, 0.0625]),
    (lambda: lr.MultiStepDecay(0.5, [1, 4], 0.5), [0.5, 0.25, 0.25, 0.25, 0.125, 0.125, 0.125]),
    (lambda: lr.PiecewiseDecay([1, 3], [0.3, 0.2, 0.1]), [0.3, 0.2, 0.2, 0.1, 0.1, 0.1, 0.1]),
    (lambda: lr.ExponentialDecay(0.5, 0.8), [0.5, 0.4, 0.32, 0.256, 0.2048, 0.16384, 0.131072]),
    (
        lambda: lr.NaturalExpDecay(0.5, 0.2),
        [0.5, 0.409365, 0.33516, 0.274406, 0.224664, 0.18394, 0.150597],
    ),
    (
        lambda: lr.InverseTimeDecay(0.5, 0.2),
        [0.5, 0.416667, 0.357143, 0.3125, 0.277778, 0.25, 0.227273],
    ),
    (lambda: lr.PolynomialDecay(0.5, 4, 0.1, 2.0), [0.5, 0.325, 0.2, 0.125, 0.1, 0.1, 0.1]),
    (
        lambda: lr.PolynomialDecay(0.5, 3, 0.1, 2.0, cycle=True),
        [0.5, 0.277778, 0.144444, 0.1, 0.144444, 0.111111, 0.1],
    ),
    (lambda: lr.LinearLR(0.5, 4), [0.166667, 0.25, 0.333333, 0.416667, 0.5, 0.5, 0.5]),
    (
        lambda: lr.NoamDecay(16, 3, 2.0),
        [0.0, 0.096225, 0.19245, 0.288675, 0.25, 0.223607, 0.204124],
    ),
    (lambda: lr.LinearWarmup(0.3, 3, 0.0, 0.5), [0.0, 0.166667, 0.333333, 0.3, 0.3, 0.3, 0.3]),
    (
        lambda: lr.LinearWarmup(lr.CosineAnnealingDecay(0.5, 3), 2, 0.1, 0.5),
        [0.1, 0.3, 0.5, 0.375, 0.125, 0.0, 0.125],
    ),
    (
        lambda: lr.LambdaDecay(0.5, lambda e: 0.9**e),
        [0.5, 0.45, 0.405, 0.3645, 0.32805, 0.295245, 0.265721],
    ),
    (
        lambda: lr.MultiplicativeDecay(0.5, lambda e: 1 - 0.1 * e),
        [0.5, 0.45, 0.36, 0.252, 0.1512, 0.0756, 0.03024],
    ),
    (lambda: lr.CosineAnnealingDecay(0.5, 3, 0.1), [0.5, 0.4, 0.2, 0.1, 0.2, 0.4, 0.5]),
    (
        lambda: lr.CosineAnnealingDecay(0.5, 4, 0.1, last_epoch=2),
        [0.217157, 0.1, 0.158579, 0.3, 0.441421, 0.5, 0.441421],
    ),
    (
        lambda: lr.CosineAnnealingWarmRestarts(0.5, 2, 2, 0.1),
        [0.5, 0.3, 0.5, 0.441421, 0.3, 0.158579, 0.5],
    ),
    (lambda: lr.CosineAnnealingWarmRestarts(0.5, 3), [0.5, 0.375, 0.125, 0.5, 0.375, 0.125, 0.5]),
    (
        lambda: lr.OneCycleLR(0.5, 8),
        [0.02, 0.409638, 0.485974, 0.405891, 0.278036, 0.141601, 0.038411],
    ),
    (
        lambda: lr.OneCycleLR(0.5, 8, three_phase=True, anneal_strategy="linear"),
        [0.02, 0.362857, 0.294286, 0.019052, 0.014314, 0.009576, 0.004838],
    ),
    (
        lambda: lr.CyclicLR(0.1, 0.5, 2, 3, "triangular2"),
        [0.1, 0.3, 0.5, 0.366667, 0.233333, 0.1, 0.2],
    ),
    (
        lambda: lr.CyclicLR(0.1, 0.5, 2, mode="exp_range", exp_gamma=0.9),
        [0.1, 0.28, 0.424, 0.2458, 0.1, 0.218098, 0.312576],
    ),
    (
        lambda: lr.CyclicLR(0.1, 0.5, 1, scale_fn=lambda cycle: 1 / cycle),
        [0.1, 0.5, 0.1, 0.3, 0.1, 0.233333, 0.1],
    ),
]


def rates(scheduler, count):
    return [(scheduler(), scheduler.step())[0] for _ in range(count)]


class SchedulerTest(unittest.TestCase):
    def test_rates_match_paddle_across_a_restore(self):
        for make, expected in SCHEDULES:
            first, second = make(), make()
            with self.subTest(type(first).__name__):
                actual = rates(first, 3)
                second.set_state_dict(first.state_dict())
                np.testing.assert_allclose(actual + rates(second, 4), expected, rtol=0, atol=1e-6)

    def test_a_jump_lands_on_the_curve(self):
        for scheduler, epoch in (
            (lr.CosineAnnealingDecay(1, 4), 2),
            (lr.CosineAnnealingWarmRestarts(1, 3), 4.5),
        ):
            scheduler.step(epoch)
            self.assertAlmostEqual(scheduler(), 0.5)

    def test_a_plateau_lowers_the_rate(self):
        for sign, mode in (1, "min"), (-1, "max"):
            scheduler = lr.ReduceOnPlateau(1.0, mode, 0.5, 1, 0.1, "abs", cooldown=1, min_lr=0.2)
            metrics = sign * np.array([[3], [3], [2.95], [3], [3], [3], [3], [2], [2], [2]])
            actual = [(scheduler.step(metric), scheduler())[1] for metric in metrics]
            self.assertEqual(actual, [1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.25, 0.2])
        self.assertRaisesRegex(TypeError, "one number", scheduler.step, [1, 2])

    def test_a_step_beyond_the_end_changes_nothing(self):
        scheduler = lr.OneCycleLR(0.5, 4, last_epoch=3)
        before = scheduler.state_dict()
        self.assertRaisesRegex(ValueError, "total_steps", scheduler.step)
        self.assertEqual(scheduler.state_dict(), before)

    def test_bad_settings(self):
        self.assertRaisesRegex(ValueError, "StepDecay.*gamma", lr.StepDecay, 0.1, 2, 1.0)
        self.assertRaisesRegex(ValueError, "learning_rate", lr.StepDecay, -1, 2)
        self.assertRaisesRegex(ValueError, "milestones", lr.MultiStepDecay, 0.1, [2, 2])
        self.assertRaisesRegex(ValueError, "one more value", lr.PiecewiseDecay, [1], [0.1])
        self.assertRaisesRegex(ValueError, "mode", lr.CyclicLR, 0.1, 0.2, 1, mode="square")
        self.assertRaisesRegex(NotImplementedError, "get_lr", lr.LRScheduler)
