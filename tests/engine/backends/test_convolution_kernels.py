"""Winograd's, depthwise and transposed convolutions, against direct sums in float64."""

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph.primitives.convolution import Conv
from staticflow._engine.graph.primitives.transposed_convolution import ConvTranspose
from tests.support.graphs import KernelTestCase, run_native, trace, with_gradients
from tools.fuzz.guards import guard_pages

SAME = (1, 1), (1, 1)


def by_winograd(tile, padding=SAME):
    def convolve(x, w):
        y = g.WinogradConv(padding, tile)(x, w)
        return [
            g.relu(y + 1),
            g.WinogradFilterGradient(padding, tile)(x, g.sin(g.cast(g.iota(y.shape), y.dtype))),
        ]

    return convolve


class WinogradTest(KernelTestCase):
    def test_ragged_sizes_stay_within_their_buffers(self):
        cases = [
            (4, SAME, 3, 13, 29, 19, 37),
            (2, ((0, 2), (2, 0)), 1, 5, 4, 140, 3),
            (4, SAME, 1, 1, 1, 1, 130),
        ]
        for tile, padding, batch, height, width, channels, filters in cases:
            arrays = (
                self.normal(batch, height, width, channels),
                self.normal(filters, channels, 3, 3),
            )
            with self.subTest(tile=tile, channels=channels), guard_pages():
                self.check(by_winograd(tile, padding), *arrays)

    def test_half_operands(self):
        arrays = (
            self.normal(2, 9, 9, 24, dtype="float16"),
            self.normal(16, 24, 3, 3, dtype="float16"),
        )
        self.check(lambda *x: by_winograd(4)(*map(g.widened, x)), *arrays)

    def test_the_stated_error_bound(self):
        """It is a share of the largest sum of |input| * |weight| near the output."""
        for tile in (2, 4):
            for channels, shift in (16, 0), (16, 3), (256, 0), (256, 3):
                x, w = (
                    self.normal(1, 32, 32, channels) + shift,
                    self.normal(32, channels, 3, 3) + shift / 9,
                )
                graph = trace(g.WinogradConv(SAME, tile), [x, w])
                exact = Conv((1, 1), SAME, (1, 1), 1).reference
                error = run_native(graph, [x, w])[0] - exact(
                    x.astype("float64"), w.astype("float64")
                )
                share = np.abs(error).max() / exact(np.abs(x), np.abs(w)).max()
                self.assertLess(share, 1e-6)

    def test_threads_change_no_bit(self):
        arrays = self.normal(3, 40, 40, 16), self.normal(48, 16, 3, 3)
        graph = trace(by_winograd(4), arrays)
        np.testing.assert_equal(run_native(graph, arrays, 1), run_native(graph, arrays, 3))


class DepthwiseTest(KernelTestCase):
    def test_geometries(self):
        cases = [
            ((2, 9, 30, 19), (3, 3), (1, 1), SAME, (1, 1)),
            ((1, 11, 37, 8), (3, 5), (2, 2), ((0, 1), (2, 2)), (1, 1)),
            ((1, 8, 21, 9), (2, 2), (3, 3), ((0, 0), (4, 0)), (1, 2)),
            ((2, 70, 8), (9,), (1,), ((16, 0),), (2,)),
        ]
        for shape, taps, strides, padding, dilations in cases:
            conv = Conv(strides, padding, dilations, shape[-1])
            with self.subTest(conv), guard_pages():
                self.check(
                    with_gradients(conv), self.normal(*shape), self.normal(shape[-1], 1, *taps)
                )

    def test_threads_change_no_bit(self):
        arrays = self.normal(4, 40, 40, 32), self.normal(32, 1, 3, 3)
        graph = trace(with_gradients(Conv((1, 1), SAME, (1, 1), 32)), arrays)
        np.testing.assert_equal(run_native(graph, arrays, 1), run_native(graph, arrays, 3))


class TransposedTest(KernelTestCase):
    def test_an_infinite_weight_reaches_only_the_outputs_that_it_multiplies(self):
        for strides, taps, space in ((2, 2), (4, 3), (8, 9)), ((1, 1), (3, 2), (4, 4)):
            spread = ConvTranspose(Conv(strides, SAME, (1, 1), 1), space)
            y, w = np.abs(self.normal(2, 4, 5, 3)), self.normal(3, 2, *taps)
            w[0, 0, 0, 0] = w[1, 1, -1, -1] = np.inf
            self.assertFalse(np.isnan(spread.reference(y, w)).any())
            self.check(spread, y, w)
