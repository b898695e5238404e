"""Layers: their parameters, their first values, and the functions that they call."""

import math

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow.nn import functional as F
from staticflow.nn import initializer
from tests.support import op_oracles as oracle
from tests.support.building import ProgramTestCase

IMAGES = np.random.default_rng(0).normal(size=(3, 2, 4, 6)).astype("float32")
PAIRS = [(0, 2), (2, 4), (4, 6)]


def assert_close(actual, desired):
    np.testing.assert_allclose(actual, desired, rtol=1e-5, atol=1e-5)


class LayerTest(ProgramTestCase):
    def check(self, build, meaning, x=IMAGES):
        """Compare with `meaning(x, *parameters)`, after giving the parameters random values."""
        with self.fresh():
            result = build(static.data("x", [-1, *x.shape[1:]], x.dtype.name))
            self.initialise()
            random = np.random.default_rng(1)
            parameters = self.main.all_parameters()
            values = [random.uniform(0.5, 1.5, p.shape).astype("float32") for p in parameters]
            for p, value in zip(parameters, values, strict=True):
                static.global_scope().find_var(p.name).get_tensor().set(value, paddle.CPUPlace())
            assert_close(self.fetch(result, x=x)[0], meaning(x, *values))

    def test_dense_layers(self):
        self.check(lambda x: nn.Linear(6, 2)(x), lambda x, w, b: x @ w + b)
        self.check(lambda x: nn.Linear(6, 2, bias_attr=False)(x), lambda x, w: x @ w)
        self.check(
            lambda x: static.nn.fc(x, 5, 2, activation="tanh"),
            lambda x, w, b: np.tanh(x.reshape(3, 2, 24) @ w + b),
        )
        self.check(lambda x: static.nn.fc([x, -x], 5, -1), lambda x, u, w, b: x @ (u - w) + b)

    def test_embeddings(self):
        ids = np.array([[1, 0], [3, 1]])

        def looked_up(ids, table):
            return table[ids] * (ids != 1)[..., None]

        self.check(lambda x: nn.Embedding(4, 3, padding_idx=1)(x), looked_up, ids)
        self.check(lambda x: static.nn.embedding(x, [4, 3], padding_idx=-3), looked_up, ids)

    def test_convolutions(self):
        def convolved(x, w, b):
            return oracle.conv(x, w, (2, 2), ((1, 1), (1, 1)), 2, 2) + b[:, None, None]

        self.check(lambda x: nn.Conv2D(2, 4, [2, 3], 2, 1, 2, 2)(x), convolved)
        self.check(lambda x: static.nn.conv2d(x, 4, [2, 3], 2, 1, 2, 2), convolved)

    def test_convolutions_of_volumes(self):
        def there_and_back(x, w, b, v, c):
            y = oracle.conv(x, w, padding=1) + b[:, None, None, None]
            return oracle.conv_transpose(y, v, (4, 6, 8)) + c[:, None, None, None]

        self.check(
            lambda x: static.nn.conv3d_transpose(static.nn.conv3d(x, 2, 2, 1, 1), 1, [4, 6, 8]),
            there_and_back,
            IMAGES[None],
        )

    def test_instance_norms(self):
        def normalised(x, w, b):
            return (oracle.standardised(x, tuple(range(2, x.ndim))).T * w[:, None] + b[:, None]).T

        self.check(lambda x: nn.InstanceNorm1D(4)(x), normalised, IMAGES[0])
        self.check(lambda x: nn.InstanceNorm3D(3)(x), normalised, IMAGES[None])

    def test_layer_norms(self):
        def normalised(x, w, b):
            return oracle.standardised(x, (2, 3), 1e-3) * w.reshape(4, 6) + b.reshape(4, 6)

        self.check(lambda x: nn.LayerNorm([4, 6], 1e-3)(x), normalised)
        self.check(lambda x: static.nn.layer_norm(x, begin_norm_axis=2, epsilon=1e-3), normalised)
        self.check(
            lambda x: static.nn.layer_norm(x, scale=False),
            lambda x, b: oracle.standardised(x, (1, 2, 3)) + b.reshape(2, 4, 6),
        )

    def test_batch_norms(self):
        def by_batch(x, w, b, mean, variance):
            return oracle.standardised(x, tuple(range(x.ndim - 1))) * w + b

        def by_history(x, w, b, mean, variance):
            return (x - mean) / np.sqrt(variance + 1e-5) * w + b

        def evaluating(layer):
            layer.eval()
            return layer

        rows = IMAGES[0, 0]
        self.check(lambda x: nn.BatchNorm2D(6, data_format="NHWC")(x), by_batch)
        self.check(lambda x: static.nn.batch_norm(x, data_layout="NHWC"), by_batch)
        self.check(lambda x: nn.BatchNorm1D(6)(x), by_batch, rows)
        self.check(lambda x: nn.BatchNorm(6, data_layout="NHWC")(x), by_batch)
        self.check(lambda x: nn.BatchNorm(6, is_test=True)(x), by_history, rows)
        self.check(lambda x: evaluating(nn.BatchNorm1D(6))(x), by_history, rows)
        self.check(lambda x: nn.BatchNorm1D(6, use_global_stats=True)(x), by_history, rows)
        self.check(lambda x: static.nn.batch_norm(x, is_test=True), by_history, rows)

    def test_batch_norm_moves_towards_the_biased_statistics(self):
        nn.BatchNorm2D(2, momentum=0.75)(static.data("x", [-1, 2, 4, 6]))
        self.initialise()
        self.fetch(x=IMAGES)
        assert_close(self.state("batch_norm2d_0.w_1"), 0.25 * IMAGES.mean((0, 2, 3)))
        assert_close(self.state("batch_norm2d_0.w_2"), 0.75 + 0.25 * IMAGES.var((0, 2, 3)))

    def test_layers_without_parameters(self):
        def pooled(reduce):
            return lambda x: oracle.pool(x, reduce, PAIRS[:2], PAIRS)

        self.check(nn.ReLU(), lambda x: np.maximum(x, 0))
        self.check(nn.GELU(approximate=True), oracle.tanh_gelu)
        self.check(nn.Sigmoid(), lambda x: 1 / (1 + np.exp(-x)))
        self.check(nn.Tanh(), np.tanh)
        self.check(nn.Softmax(1), lambda x: oracle.softmax(x, 1))
        self.check(nn.Flatten(), lambda x: x.reshape(3, -1))
        self.check(nn.Unflatten(3, [2, 3]), lambda x: x.reshape(3, 2, 4, 2, 3))
        self.check(nn.MaxPool2D(2), pooled(np.max))
        self.check(nn.AvgPool2D(2, divisor_override=1), pooled(np.sum))
        self.check(nn.AdaptiveAvgPool2D([2, 3]), pooled(np.mean))
        self.check(lambda x: nn.MSELoss("sum")(x, -x), lambda x: (4 * x * x).sum())
        self.check(
            lambda x: nn.CrossEntropyLoss(reduction="none")(x, x.argmax(1)),
            lambda x: oracle.surprises(x, x.argmax(1)),
            IMAGES[0, 0],
        )

    def test_dropout_draws_a_new_mask_for_each_run_and_reuses_it_backwards(self):
        x = static.data("x", [200, 100])
        x.stop_gradient = False
        result, by_row = nn.Dropout(0.75)(x), F.dropout(x, axis=0, mode="downscale_in_infer")
        fetches = result, by_row, F.dropout(x, 1.0), *static.gradients(result, x)
        ones = np.ones((200, 100), "float32")
        dropped, rows, nothing, grad = self.fetch(*fetches, x=ones)
        self.assertEqual(set(dropped.ravel()), {0, 4})
        self.assertAlmostEqual((dropped == 0).mean(), 0.75, delta=0.015)
        self.assertEqual(set(rows.sum(1)), {0, 100})
        self.assertFalse(nothing.any())
        np.testing.assert_array_equal(grad, dropped)
        self.assertGreater((self.fetch(result, x=ones)[0] != dropped).mean(), 0.3)


class Residual(nn.Layer):
    def __init__(self, shared):
        super().__init__()
        self.gain = self.create_parameter([1], default_initializer=initializer.Constant(2))
        self.body = nn.Sequential(("dense", shared), ("drop", nn.Dropout()))
        self.extras = nn.LayerList([shared, nn.LayerNorm(2, bias_attr=False)])

    def forward(self, x):
        return x + self.body(x) * self.gain


class ContainerTest(ProgramTestCase):
    def test_parameters_are_found_once_each(self):
        model = Residual(nn.Linear(2, 2))
        self.assertEqual(
            [(path, p.name) for path, p in model.named_parameters()],
            [
                ("gain", "residual_0.w_0"),
                ("body.dense.weight", "linear_0.w_0"),
                ("body.dense.bias", "linear_0.b_0"),
                ("extras.1.weight", "layer_norm_0.w_0"),
            ],
        )
        self.assertEqual(len(model.parameters(include_sublayers=False)), 1)
        self.assertEqual(len(model.sublayers()), 5)

    def test_eval_and_train_reach_every_sublayer(self):
        model, x = Residual(nn.Linear(2, 2)), static.data("x", [1, 2])
        for switch in model.eval, model.train:
            switch()
            model(x)
        dropouts = [op for op in self.main.global_block().ops if op.type == "dropout"]
        self.assertEqual([op.attr("is_test") for op in dropouts], [True, False])

    def test_containers_behave_as_lists(self):
        a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
        layers = nn.LayerList([a]).append(c)
        layers.insert(1, b)
        self.assertEqual(list(layers), [a, b, c])
        layers[-1] = a
        self.assertEqual(list(layers[1:]), [b, a])
        nn.Sequential(*layers)(static.data("x", [1]))
        self.assertEqual(self.op_types(), ["relu", "tanh", "relu"])

    def test_one_name_is_one_parameter(self):
        first, second = (nn.Linear(2, 2, "shared", False) for _ in range(2))
        self.assertIs(first.weight, second.weight)
        self.assertEqual(self.op_types(self.startup), ["uniform_random"])


class InitializerTest(ProgramTestCase):
    def test_distributions(self):
        root3 = math.sqrt(3)
        cases = [  # An initializer, with its mean, its deviation and its furthest reach.
            (initializer.Uniform(1, 3), 2, 1 / root3, 1),
            (initializer.Normal(1, 2), 1, 2, math.inf),
            (initializer.TruncatedNormal(1, 2), 1, 2 * 0.8796, 4),
            (None, 0, math.sqrt(2 / 500), math.sqrt(6 / 500)),
            (initializer.XavierNormal(fan_out=100), 0, 0.1, math.inf),
            (initializer.KaimingNormal(), 0, math.sqrt(2 / 100), math.inf),
            (initializer.KaimingUniform(25, 1.0, "leaky_relu"), 0, 0.2, 0.2 * root3),
        ]
        for chosen, mean, deviation, reach in cases:
            with self.subTest(type(chosen).__name__), self.fresh():
                w = paddle.create_parameter([100, 400], "float32", default_initializer=chosen)
                self.initialise()
                values = self.state(w.name)
                self.assertAlmostEqual(values.mean(), mean, delta=0.02 * deviation)
                self.assertAlmostEqual(values.std(), deviation, delta=0.02 * deviation)
                furthest = np.abs(values - mean).max()
                self.assertLessEqual(furthest, np.float32(reach))
                self.assertGreater(furthest, min(0.99 * reach, 3.5 * deviation))

    def test_a_filter_ignores_its_groups(self):
        layer = nn.Conv2D(32, 256, 5, groups=4)
        self.initialise()
        self.assertAlmostEqual(self.state(layer.weight.name).std(), 0.05, delta=0.001)

    def test_assign_keeps_a_copy_and_checks_its_shape(self):
        values = np.arange(6.0).reshape(2, 3)
        chosen = initializer.Assign(values)
        values[...] = -1
        w = paddle.create_parameter([2, 3], "float32", attr=chosen)
        self.initialise()
        np.testing.assert_array_equal(self.state(w.name).ravel(), range(6))
        with self.assertRaisesRegex(ValueError, r"\[2, 3\].*\[3, 2\]"):
            paddle.create_parameter([3, 2], "float32", attr=chosen)

    def draw_two(self):
        self.initialise()
        return [self.state(f"linear_{i}.w_0") for i in range(2)]

    def test_the_global_seed_restarts_one_stream(self):
        nn.Linear(3, 3), nn.Linear(3, 3)
        first, again = self.draw_two(), self.draw_two()
        self.assertEqual(len(np.unique([first, again])), 36)
        paddle.seed(0)
        np.testing.assert_array_equal(self.draw_two(), first)

    def test_a_programs_seed_starts_equal_layers_equal(self):
        self.startup.random_seed = 7
        nn.Linear(3, 3), nn.Linear(3, 3)
        self.assertEqual(len(np.unique([self.draw_two(), self.draw_two()])), 9)
