"""ATen's ops give the values, dtypes and gradients that eager PyTorch gives."""

import os
import unittest
from unittest import mock

import numpy as np

from tests.support import aten_table as table
from tests.support.aten import Captured, assert_matches_eager, torch

nn, F = torch.nn, torch.nn.functional


class TableTest(unittest.TestCase):
    """Kernels have tests of their own, so only the rows of whole layers are compiled."""

    def check(self, rows, backend="reference"):
        with mock.patch.dict(os.environ, STATICFLOW_BACKEND=backend):
            for name, (function, *args) in rows.items():
                with self.subTest(name):
                    assert_matches_eager(function, *args)

    def test_arithmetic(self):
        self.check(table.ARITHMETIC)

    def test_activations(self):
        self.check(table.ACTIVATIONS)

    def test_reductions(self):
        self.check(table.REDUCTIONS)

    def test_shapes(self):
        self.check(table.SHAPES)

    def test_indexing(self):
        self.check(table.INDEXING)

    def test_products(self):
        self.check(table.PRODUCTS)

    def test_losses(self):
        self.check(table.LOSSES)

    def test_images(self):
        self.check(table.IMAGES)

    def test_norms(self):
        self.check(table.NORMS, "native")

    def test_sequences(self):
        self.check(table.SEQUENCES)


@mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference")
class DtypeTest(unittest.TestCase):
    def test_layers_in_16_bits(self):
        torch.manual_seed(0)
        for dtype in torch.float16, torch.bfloat16:
            tolerance = 4 * torch.finfo(dtype).eps  # Each side rounds a few times.
            layers = nn.Conv1d(2, 2, 2), nn.BatchNorm1d(2), nn.LayerNorm(4), nn.Linear(4, 2)
            for layer in *layers, nn.GELU(), nn.Softmax(-1):
                with self.subTest(dtype=dtype, layer=layer):
                    x = torch.randn(3, 2, 4, dtype=dtype, requires_grad=True)
                    assert_matches_eager(layer.to(dtype), x, rtol=tolerance, atol=tolerance)

    def test_a_decomposition_may_widen_through_primitives(self):
        x = torch.tensor([[1, 2, 4], [3, 0, 8]], dtype=torch.float16)
        assert_matches_eager(lambda x: torch.var_mean(x, 0), x)

    def test_a_number_may_lie_beyond_the_range_of_float16(self):
        x = torch.tensor([1e-3, 0.25], dtype=torch.float16)
        assert_matches_eager(lambda x: (x * 1e5, x * 1e3 / 1e5), x, rtol=1e-3, atol=0)


@mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference")
class RandomTest(unittest.TestCase):
    def test_draws_have_torchs_mean_and_spread_and_change_from_step_to_step(self):
        draws = {
            "rand": torch.rand_like,
            "randn": lambda x: torch.randn(x.shape),
            "normal": lambda x: torch.normal(x, 2.0),
            "normal_": lambda x: torch.empty_like(x).normal_(1, 2),
            "uniform_": lambda x: torch.empty(x.shape).uniform_(-1, 3),
            "randint": lambda x: torch.randint(2, 5, x.shape),
            "randperm": lambda x: torch.randperm(len(x)) / len(x),
            "bernoulli": torch.bernoulli,
            "bernoulli_": lambda x: x.new_empty(x.shape).bernoulli_(0.8),
            "multinomial": lambda x: torch.multinomial(x[:3].cumsum(0), len(x), True),
            "dropout": lambda x: F.dropout(x, 0.6),
            "dropout1d": lambda x: F.dropout1d(x[:, None], 0.6),
            "alpha_dropout": lambda x: F.alpha_dropout(x, 0.3, training=True),
            "gumbel_softmax": lambda x: F.gumbel_softmax(torch.stack([x, -x]), dim=0)[0],
            "rsample": lambda x: torch.distributions.Normal(x, x).rsample(),
        }
        torch.manual_seed(0)
        x = torch.full((20_000,), 0.3)
        for name, draw in draws.items():
            with self.subTest(name):
                captured, expected = Captured(draw, x), draw(x).numpy()
                captured.program.random_seed = 1
                (first,), (second,) = (captured.run([captured.capture.outputs]) for _ in range(2))
                self.assertEqual(first.dtype, expected.dtype)
                self.assertFalse(np.array_equal(first, second))
                moments = [(each.mean(), each.std()) for each in (first, expected)]
                np.testing.assert_allclose(*moments, atol=0.05 * expected.std())
