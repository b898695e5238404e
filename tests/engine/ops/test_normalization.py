"""The shortcuts that norms take: one pass over large images, and exported group norms."""

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from tests.support.building import ProgramTestCase


def standardised(x, axes):
    x = x.astype("float64")
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


class LargeImageTest(ProgramTestCase):
    backend = "native"

    def test_statistics_survive_what_misleads_a_sample(self):
        shape = 4, 8, 256, 256
        images = np.random.default_rng(0).standard_normal(shape, "float32")
        images[:, :2] += 1000
        images[0, 2, 7, 7] = images[0, 3, 6, 6] = 1e4
        images[:, 4, 7::8] += 100
        images[:, 5, ::8] += 100
        images[:, 6] = 3
        x = static.data("x", shape, "float32")
        results = nn.BatchNorm2D(8)(x), nn.InstanceNorm2D(8)(x), nn.GroupNorm(4, 8)(x)
        self.initialise()
        by_group = standardised(images.reshape(4, 4, -1), 2).reshape(shape)
        expected = standardised(images, (0, 2, 3)), standardised(images, (2, 3)), by_group
        for actual, wanted in zip(self.fetch(*results, x=images), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, 1e-4, 2e-4)


class FlattenedGroupTest(ProgramTestCase):
    def setUp(self):
        super().setUp()
        self.images = np.random.default_rng(0).standard_normal((2, 6, 4, 5), "float32")
        self.x = static.data("x", [2, 6, 4, 5], "float32")
        self.x.stop_gradient = False
        self.groups = self.x.reshape([2, 3, -1])

    def norm(self, groups):
        scale, bias = paddle.assign(np.float32([1, 2, 3])), paddle.assign(np.float32([4, 5, 6]))
        return F.instance_norm(groups, weight=scale, bias=bias, data_format="NCL")

    def test_values(self):
        expected = standardised(self.images.reshape(2, 3, -1), 2) * [[1], [2], [3]]
        (actual,) = self.fetch(self.norm(self.groups), x=self.images)
        np.testing.assert_allclose(actual, expected + np.c_[4:7], 1e-5, 1e-5)

    def gradient(self, groups, source):
        (grad,) = static.gradients(paddle.sin(self.norm(groups)).sum(), source)
        return self.fetch(grad, x=self.images)[0].ravel()

    def test_the_gradient_by_the_images(self):
        actual, copy = self.gradient(self.groups, self.x), self.groups + self.groups * 0
        np.testing.assert_allclose(actual, self.gradient(copy, self.x), 1e-5, 1e-5)

    def test_the_gradient_by_the_groups(self):
        actual = self.gradient(self.groups, self.groups)
        np.testing.assert_allclose(actual, self.gradient(self.groups, self.x), 1e-5, 1e-5)

    def test_a_gradient_stops_at_the_groups(self):
        self.groups.stop_gradient = True
        (grad,) = static.gradients(paddle.sin(self.norm(self.groups)).sum() + self.x.sum(), self.x)
        np.testing.assert_equal(self.fetch(grad, x=self.images)[0], 1)
