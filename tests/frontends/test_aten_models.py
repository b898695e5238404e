"""What current models use beyond the common ops: experts, library ops and complex numbers."""

import os
import unittest
from unittest import mock

from tests.support.aten import Captured, assert_matches_eager, torch


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@torch.library.custom_op("staticflow_tests::steps", mutates_args=())
def steps(x: torch.Tensor, height: float = 2.0) -> torch.Tensor:
    return x.round() * height


steps.register_autograd(
    lambda ctx, grad: (grad * ctx.saved_tensors[0] * ctx.height, None),
    setup_context=lambda ctx, inputs, output: (
        ctx.save_for_backward(inputs[0]),
        setattr(ctx, "height", inputs[1]),
    ),
)


@torch.library.custom_op("staticflow_tests::halve", mutates_args=["x"])
def halve(x: torch.Tensor) -> None:
    x.mul_(0.5)


@torch.library.custom_op("staticflow_tests::in_numpy", mutates_args=())
def in_numpy(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() + 1)


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        patch = mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference")
        patch.start()
        self.addCleanup(patch.stop)


class ExpertTest(Case):
    def test_histograms(self):
        x = torch.tensor([-1.0, 0, 0.74, 0.76, 3, 3, 3.1, 2])
        assert_matches_eager(lambda x: (x.histc(4, 0, 3), x.histc(3), (x * 0).histc(3)), x)

    def test_each_group_of_rows_has_its_own_matrix(self):
        def product(rows, weights, ends):
            if torch.compiler.is_exporting():
                return torch.nn.functional.grouped_mm(rows, weights, offs=ends)
            groups = rows.tensor_split(ends.tolist())
            return torch.cat(
                [x @ y for x, y in zip(groups, [*weights, weights[0] * 0], strict=True)]
            )

        for rows, ends in (7, [1, 2, 7]), (7, [0, 7, 7]), (9, [4, 5, 6]), (2, [1, 1, 1, 2]):
            with self.subTest(ends):
                ends = torch.tensor(ends, dtype=torch.int32)
                assert_matches_eager(product, leaf(rows, 3), leaf(len(ends), 3, 2), ends)


class LibraryOpTest(Case):
    def test_a_python_body_is_captured_with_its_backward(self):
        assert_matches_eager(lambda x: steps(x) + torch.ops.staticflow_tests.steps(x, 3.0), leaf(5))
        assert_matches_eager(lambda x: (halve(x), x + 1)[1], torch.randn(3))

    def test_a_body_that_needs_values_is_refused(self):
        with self.assertRaisesRegex(NotImplementedError, r"numpy \(test_aten_models.py:\d+\)"):
            Captured(in_numpy, torch.ones(2))


class BitsTest(Case):
    def test_bytes_wrap_around(self):
        x = torch.tensor([0, 3, 255], dtype=torch.uint8)
        assert_matches_eager(lambda x: (-x, x * -2, x + -7, 3 - x, x.add(x, alpha=-3)), x)

    def test_bits_are_read_as_another_dtype(self):
        def function(x):
            bits = x.view(torch.int32 if x.itemsize == 4 else torch.int64)
            bits[0] += 1 << 22
            return bits < 0, bits.to(torch.int8).view(torch.uint8), x * 1

        for backend in "reference", "native":
            for dtype in torch.float32, torch.float64:
                with mock.patch.dict(os.environ, STATICFLOW_BACKEND=backend):
                    assert_matches_eager(function, torch.randn(5, dtype=dtype), rtol=0, atol=0)

    def test_ops_over_lists(self):
        def function(x, y):
            torch._foreach_addcmul_([x, y], [y, y], [x * 2, x], [0.5, 2])
            torch._foreach_sub_([x], [y], alpha=3)
            return torch._foreach_norm([x, y], 1), torch._foreach_pow(2, torch._foreach_neg([x]))

        assert_matches_eager(function, torch.randn(3), torch.randn(3))


class ComplexTest(Case):
    def test_spectrograms(self):
        for options in [
            {"window": torch.hann_window(8)},
            {"window": torch.rand(5), "win_length": 5, "hop_length": 3, "center": False},
            {"window": torch.ones(8), "normalized": True, "onesided": False},
        ]:

            def function(x, options=options):
                found = torch.stft(x, 8, **options, return_complex=True)
                return found[..., :-1].abs() ** 2, torch.view_as_real(found)

            with self.subTest(list(options)):
                assert_matches_eager(function, leaf(2, 21))

    def test_rotary_positions(self):
        def function(x, positions):
            angles = positions[:, None] * torch.tensor([1.0, 0.1])
            turns = torch.polar(torch.ones_like(angles), angles)
            pairs = torch.view_as_complex(x.reshape(2, 3, -1, 2))
            fixed = torch.polar(torch.ones(2), torch.arange(2.0))
            return torch.view_as_real(pairs * turns[None] * fixed.view(1, -1)).flatten(2)

        assert_matches_eager(function, leaf(2, 3, 4), torch.tensor([4, 0, 7]))

    def test_transforms_and_arithmetic(self):
        def function(x, y):
            z = torch.complex(x, y)
            z[0] *= 1j
            mixed = torch.cat([(z / (z.conj() + 3)).exp(), 2 - z.sum(0, keepdim=True)])
            back = torch.fft.irfft(torch.fft.rfft(x) * z[:, :3], norm="ortho")
            return (
                mixed.imag,
                (z @ z.T).angle(),
                torch.fft.fft2(x).real,
                torch.fft.ifft(z).abs(),
                back,
            )

        assert_matches_eager(function, leaf(3, 4), leaf(3, 4))

    def test_limits_are_refused(self):
        for message, function in {
            "4097 points": lambda x: torch.fft.rfft(x, 4097).real,
            "view of a complex": lambda x: torch.view_as_real(x * 1j).zero_(),
            "for complex numbers": lambda x: (x * 1j).sqrt().real,
        }.items():
            with self.subTest(message), self.assertRaisesRegex(NotImplementedError, message):
                Captured(function, torch.ones(2))
