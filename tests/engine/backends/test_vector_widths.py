"""The kernels with other processors' tiles. LLVM splits or pads their vectors, so they run here."""

from unittest import mock

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels import orientation, tiling
from staticflow._engine.backends.cpu.kernels.schedule import Kernel
from staticflow._engine.graph.primitives.convolution import Conv
from staticflow._engine.llvm.target import Target
from tests.engine.backends.test_attention_kernels import attending
from tests.engine.backends.test_convolution_kernels import SAME, by_winograd
from tests.support.graphs import KernelTestCase, with_gradients
from tools.fuzz.guards import guard_pages


class VectorWidthTest(KernelTestCase):
    def check_all(self, nbytes):
        for choice in tiling._best_tile, orientation._cheapest_orientation.__wrapped__:
            self.addCleanup(choice.cache_clear)
            choice.cache_clear()
        described = Kernel.__repr__  # It is the key in the cache of code.
        with (
            mock.patch.multiple(Target, vector_bytes=nbytes, vector_registers=32),
            mock.patch.object(Kernel, "__repr__", lambda x: f"{nbytes} {described(x)}"),
            guard_pages(),
        ):
            tensors = self.normal(2, 150, 21), self.normal(2, 163, 21), self.normal(2, 163, 40)
            masks = self.normal(150, 163), np.arange(163) < 140
            self.check(attending((-60, 9), (None, -1e9), dropout=0.1), *tensors, *masks)
            self.check(attending((-150, 0)), *tensors)
            self.check(by_winograd(4), self.normal(2, 13, 29, 21), self.normal(37, 21, 3, 3))
            self.check(by_winograd(2), self.normal(1, 5, 6, 140), self.normal(150, 140, 3, 3))
            depthwise = with_gradients(Conv((2, 2), SAME, (1, 1), 19))
            self.check(depthwise, self.normal(2, 9, 30, 19), self.normal(19, 1, 3, 3))
            self.check(with_gradients(g.matmul), self.normal(1100, 150), self.normal(150, 1300))

    def test_those_of_avx512(self):
        self.check_all(64)

    def test_those_of_neon(self):
        self.check_all(16)
