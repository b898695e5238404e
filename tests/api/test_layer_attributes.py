"""A layer's settings are attributes with Paddle's names, and each call reads them."""

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from tests.support.building import ProgramTestCase
from tests.support.dynamic import DynamicTestCase

IMAGE = np.random.RandomState(0).normal(size=(2, 4, 6, 6)).astype("float32")

ASSIGNMENTS = [  # The class, its arguments, the attribute, the argument behind it, and a value.
    (nn.BatchNorm2D, [4], "_epsilon", "epsilon", 0.5),
    (nn.BatchNorm2D, [4], "_use_global_stats", "use_global_stats", True),
    (nn.BatchNorm, [4], "_act", "act", "relu"),
    (nn.GroupNorm, [2, 4], "_epsilon", "epsilon", 0.5),
    (nn.InstanceNorm2D, [4], "_epsilon", "epsilon", 0.5),
    (nn.Conv2D, [4, 2, 3], "_stride", "stride", [2, 1]),
    (nn.Conv2D, [4, 2, 3], "_dilation", "dilation", [1, 2]),
    (nn.Conv2D, [4, 2, 3], "_updated_padding", "padding", [1, 2]),
    (nn.Conv2DTranspose, [4, 2, 3], "_padding", "padding", 1),
    (nn.MaxPool2D, [3], "stride", "stride", 1),
    (nn.AvgPool2D, [3], "divisor", "divisor_override", 2),
    (nn.LeakyReLU, [], "_negative_slope", "negative_slope", 0.5),
    (nn.Softmax, [], "_axis", "axis", 1),
    (nn.Pad2D, [1], "_mode", "mode", "reflect"),
    (nn.Flatten, [], "start_axis", "start_axis", 2),
    (nn.Upsample, [[9, 9]], "mode", "mode", "bilinear"),
]


class AttributesTest(ProgramTestCase):
    def result(self, make, **assignments):
        with self.fresh():
            layer = make()
            for name, value in assignments.items():
                setattr(layer, name, value)
            output = layer(static.data("x", IMAGE.shape))
            self.initialise()
            return self.fetch(output, x=IMAGE)[0]

    def test_an_assignment_acts_as_the_argument_does(self):
        for kind, sizes, attribute, argument, value in ASSIGNMENTS:
            with self.subTest(layer=kind.__name__, attribute=attribute):

                def make(kind=kind, sizes=sizes, **settings):
                    return kind(*sizes, **settings)

                assigned = self.result(make, **{attribute: value})
                given = self.result(lambda more={argument: value}: make(**more))
                np.testing.assert_array_equal(assigned, given)
                self.assertFalse(np.array_equal(assigned, self.result(make)))

    def test_each_call_reads_a_losss_reduction(self):
        criterion, x = nn.L1Loss(), static.data("x", [2])
        mean = criterion(x, x * 3)
        criterion.reduction = "sum"
        self.assertEqual(self.fetch(mean, criterion(x, x * 3), x=[1, 2]), [3, 6])

    def test_a_sequence_follows_the_activation_of_its_cell(self):
        cell, x = nn.SimpleRNNCell(6, 3), static.data("x", [2, 1, 6])
        cell._activation_fn = F.softsign
        outputs = nn.RNN(cell)(x)[1], cell(x[:, 0])[0]
        self.initialise()
        np.testing.assert_allclose(*self.fetch(*outputs, x=IMAGE[:, 0, :1]), 1e-6)

    def test_sizes_are_there_to_read(self):
        conv, table = nn.Conv2D(4, 6, 3, 2, "same", groups=2), nn.Embedding(5, 3, padding_idx=-1)
        self.assertEqual((conv._in_channels, conv._out_channels, conv._groups), (4, 6, 2))
        self.assertEqual((conv._kernel_size, conv._stride), ([3, 3], [2, 2]))
        self.assertEqual((conv._padding, conv._padding_algorithm), ("same", "SAME"))
        self.assertEqual((table._num_embeddings, table._padding_idx), (5, -1))
        self.assertEqual(nn.AdaptiveAvgPool2D(1)._output_size, 1)

    def test_what_paddle_does_not_read_warns(self):
        with self.assertWarnsRegex(UserWarning, "_updated_padding"):
            nn.Conv2D(1, 1, 3)._padding = 1

    def test_a_synchronized_norm_is_plain_alone_and_refuses_replicas(self):
        def make():
            return nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.BatchNorm2D(4)))

        np.testing.assert_array_equal(self.result(make), self.result(lambda: nn.BatchNorm2D(4)))
        output, strategy = make()(static.data("x", IMAGE.shape)), static.IpuStrategy()
        strategy.set_options(
            {"num_ipus": 2, "enable_replicated_graphs": True, "replicated_graph_count": 2}
        )
        with self.assertRaisesRegex(NotImplementedError, "SyncBatchNorm"):
            static.IpuCompiledProgram(ipu_strategy=strategy).compile(["x"], [output])

    def test_a_spectral_norm_leaves_a_largest_singular_value_of_one(self):
        result = self.result(lambda: nn.SpectralNorm(IMAGE.shape, dim=1, power_iters=200))
        self.assertAlmostEqual(np.linalg.norm(result.swapaxes(0, 1).reshape(4, -1), 2), 1, 4)


class DynamicTest(DynamicTestCase):
    def test_the_older_batch_norm_follows_eval(self):
        norm, x = nn.BatchNorm(4, epsilon=0.0), paddle.to_tensor(IMAGE)
        norm.eval()
        self.assert_close(norm(x), IMAGE)
        norm.train()
        self.assert_close(norm(x).mean([0, 2, 3]), np.zeros(4))
