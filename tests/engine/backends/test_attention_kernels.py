"""The kernels of attention and its gradient, against the same formula in simpler primitives."""

import math
from unittest import mock

import numpy as np

import staticflow._engine.graph as g
from tests.support.graphs import KernelTestCase, run_native, trace, with_gradients
from tools.fuzz.guards import guard_pages


def attending(band=None, fills=(), **settings):
    def attend(query, key, value, *masks):
        scores = (*query.shape[:-1], key.shape[-2])
        masks = [g.broadcast_to(x, scores) for x in masks]
        masks += [g.key_from_seed(5)] * ("dropout" in settings)
        bounds = band or (-scores[-2], scores[-1])
        attention = g.Attention(0.3, bounds, fills, **settings)
        return g.results_of(attention(query, key, value, *masks))[0]

    return with_gradients(attend)


class AttentionKernelTest(KernelTestCase):
    def tensors(self, batch, queries, keys, features, values=None, dtype="float32"):
        shapes = (queries, features), (keys, features), (keys, values or features)
        return [self.normal(*batch, *shape, dtype=dtype) for shape in shapes]

    def test_ragged_sizes_stay_within_their_buffers(self):
        for sizes in [((2, 3), 17, 33, 5, 19), ((), 300, 151, 24), ((1,), 1, 1, 1)]:
            with self.subTest(sizes), guard_pages():
                self.check(attending(), *self.tensors(*sizes))

    def test_bands(self):
        for band in [(-200, 0), (-40, 9), (0, 0), (-5, 230)]:
            with self.subTest(band):
                self.check(attending(band), *self.tensors((2,), 200, 230, 8))

    def test_masks_of_every_kind_with_dropout(self):
        padding = np.arange(150) < np.reshape([150, 40], (2, 1, 1))
        bias, by_query = self.normal(140, 150), self.normal(140, 1)
        function = attending((-140, 30), (None, -1e9, None), dropout=0.25)
        self.check(function, *self.tensors((2,), 140, 150, 8), bias, padding, by_query)

    def test_dropout_over_more_scores_than_one_key_serves(self):
        with mock.patch("staticflow._engine.backends.cpu.kernels.attention.PERIOD", 100):
            self.check(attending(dropout=0.25), *self.tensors((2,), 20, 30, 8))

    def test_skipping_hidden_blocks_changes_nothing_even_for_a_query_that_sees_no_key(self):
        keep = np.tri(270, dtype=bool)
        keep[[3, 200]] = False
        for fill in (-1e9, float(np.finfo("float32").min)):
            self.check(attending(fills=(fill,)), *self.tensors((), 270, 270, 4), keep)

    def test_a_query_that_sees_nothing_gives_nan_or_else_zero(self):
        arrays = [*self.tensors((), 20, 20, 4), np.tri(20, k=-1, dtype=bool)]
        self.check(attending(fills=(-math.inf,), zeroes_blind_rows=True), *arrays)
        mixed, *_ = run_native(trace(attending(fills=(-math.inf,)), arrays), arrays)
        np.testing.assert_array_equal(np.isnan(mixed).any(1), np.arange(20) == 0)

    def test_half_operands_in_any_layout(self):
        def attend(*operands):
            return attending()(*[g.transpose(x, (1, 2, 0)) for x in operands])[0]

        self.check(attend, *[self.normal(12, 2, 40, dtype="float16") for _ in range(3)])

    def test_threads_change_no_bit(self):
        arrays = self.tensors((2,), 520, 520, 8)
        graph = trace(attending((-520, 0)), arrays)
        np.testing.assert_equal(run_native(graph, arrays, 1), run_native(graph, arrays, 3))
