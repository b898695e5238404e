"""The options that change what single ops compute, or where the inputs come from."""

import unittest

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn
from tests.support.models import ROWS, WIDTH, Model, samples, strategy


def result(forward, feed, **options):
    return Model(forward, None).compile(strategy(training=False, **options)).run(feed)


class OptionTest(unittest.TestCase):
    def test_a_softmax_without_the_shift_agrees_until_it_overflows(self):
        x = samples(ROWS)["x"]
        x[0] += 100
        shifted = result(lambda x, y: F.softmax(x), {"x": x})
        plain = result(lambda x, y: F.softmax(x), {"x": x}, enable_non_stable_softmax=True)
        np.testing.assert_allclose(plain[1:], shifted[1:], 1e-5)
        self.assertTrue(np.isnan(plain[0]).all() and np.isfinite(shifted[0]).all())

    def test_strided_groups_take_every_third_channel(self):
        def model(x, y):
            scale = paddle.ParamAttr(initializer=nn.initializer.Assign(np.arange(6.0, dtype="f")))
            return nn.GroupNorm(3, 6, weight_attr=scale)(x.reshape([-1, 6, 2, 1]))

        x = samples(ROWS)["x"].reshape(ROWS, 6, 2)
        actual = result(model, {"x": x}, group_norm_strided_channel_grouping=True)[..., 0]
        for channel in range(6):
            group = x[:, channel % 3 :: 3].reshape(ROWS, -1)
            mean, variance = group.mean(1, keepdims=True), group.var(1, keepdims=True)
            expected = (x[:, channel] - mean) / np.sqrt(variance + 1e-5) * channel
            np.testing.assert_allclose(actual[:, channel], expected, 1e-5, 1e-5)

    def test_synthetic_inputs_need_no_feed(self):
        for mode, mean, deviation in [(1, 0, 0), (2, 0, 1), (3, 0.5, 12**-0.5)]:
            model = Model().compile(
                strategy(3, True, A=5, rows=500, synthetic_data_mode=mode), ["x", "y"], quiet=False
            )
            x = model.run({}, "x")
            self.assertEqual(x.shape, (5, 500, WIDTH))
            np.testing.assert_allclose([x.mean(), x.std()], [mean, deviation], atol=0.02)
            self.assertEqual(np.array_equal(x[0], x[1]), mode == 1)
            self.assertFalse(model.run({}, "y").any())
            self.assertTrue(np.isfinite(model.run({})).all())
