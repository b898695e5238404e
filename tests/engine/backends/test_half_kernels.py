"""Kernels on float16 and bfloat16, against NumPy and ml_dtypes, here and for other processors."""

import itertools
import re
import unittest
from functools import partial
from unittest import mock

import ml_dtypes
import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.emit.kernels import emit_kernel
from staticflow._engine.backends.cpu.kernels.lowerings import lowering_for
from staticflow._engine.backends.cpu.kernels.schedule import Kernel, schedule
from staticflow._engine.llvm import machine_code
from staticflow._engine.llvm.target import Target, host
from staticflow._engine.loops.routine import compile_graph
from staticflow._engine.loops.views import external
from tests.support.graphs import KernelTestCase, run_native, trace, with_gradients

HALVES = np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)


def in_float32(function):
    """Make an op of a function, as the registry does."""

    def apply(*operands):
        wide = {x: g.widened(x) for x in operands}
        return g.rounded(wide, [function(*wide.values())], [operands[0].dtype])[0]

    return apply


def routine_of(graph, target):
    inputs = [external(x.type) for x in graph.inputs]
    return compile_graph(
        graph, inputs, [external(x.type) for x in graph.outputs], partial(lowering_for, target)
    )


class ConversionTest(unittest.TestCase):
    def check_every_value_and_tie(self, dtype):
        halves = np.arange(2**16, dtype="uint16").view(dtype)
        with np.errstate(all="ignore"):
            exact = halves.astype("float32")
            ties = exact[:-1] / 2 + exact[1:] / 2
            x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
            x = np.append(x, np.float32([65520, 65519.996, 3.4e38, -3.4e38]))
            graph = trace(lambda a, b: [g.cast(a, "float32"), g.cast(b, dtype)], [halves, x])
            widened, narrowed = run_native(graph, [halves, x])
            np.testing.assert_array_equal(widened, exact)
            is_number = ~np.isnan(x)
            self.assertEqual(narrowed[is_number].tobytes(), x[is_number].astype(dtype).tobytes())
            self.assertTrue(np.isnan(narrowed[~is_number].astype("float32")).all())

    def test_both_types(self):
        for dtype in HALVES:
            self.check_every_value_and_tie(dtype)

    def test_float16_without_an_instruction_for_it(self):
        described = Kernel.__repr__  # It is the key in the cache of code.
        with (
            mock.patch.object(Target, "converts_float16", False),
            mock.patch.object(Kernel, "__repr__", lambda x: f"plain {described(x)}"),
        ):
            self.check_every_value_and_tie(g.FLOAT16)


class HalfKernelTest(KernelTestCase):
    def check(self, function, *shapes, indices=()):
        """Small whole numbers make every float32 sum exact, so only the last rounding is left."""
        for dtype in HALVES:
            arrays = [self.rng.integers(-9, 10, shape).astype(dtype) for shape in shapes]
            exact = [x.astype("float64") for x in arrays]
            graph = g.verify(trace(function, [*arrays, *indices]))
            wanted = g.evaluate(trace(function, [*exact, *indices]), [*exact, *indices])
            runs = run_native(graph, [*arrays, *indices]), g.evaluate(graph, [*arrays, *indices])
            for outputs in runs:
                for actual, expected in zip(outputs, wanted, strict=True):
                    np.testing.assert_array_equal(actual, expected.astype(dtype), strict=True)

    def test_products_in_every_layout(self):
        sizes = [(37, 45, 29), (3, 1100, 48), (140, 300, 17), (1, 70, 33)]
        for (m, k, n), a_turned, b_turned in itertools.product(sizes, (0, 1), (0, 1)):
            with self.subTest(m=m, k=k, n=n, a_turned=a_turned, b_turned=b_turned):
                shapes = (m, k)[:: 1 - 2 * a_turned], (k, n)[:: 1 - 2 * b_turned]
                self.check(lambda a, b, x=a_turned, y=b_turned: g.matmul(a, b, x, y), *shapes)

    def test_products_of_slices_and_over_several_axes(self):
        self.check(lambda a, b: g.contract("xmk,kxn->mn", a, b), (3, 20, 11), (11, 3, 19))
        every_other = {1: g.Span(40, 20, -2)}
        self.check(lambda a, b: g.matmul(g.slice_axes(a, every_other), b), (30, 41), (20, 25))

    def test_convolutions_and_their_gradients(self):
        for stride, groups in (1, 1), (2, 2), (1, 6):

            def convolved(x, w, grad, stride=stride, groups=groups):
                y = in_float32(
                    lambda x, w: g.conv(x, w, (stride,) * 2, ((1, 1), (1, 1)), (1, 1), groups)
                )(x, w)
                return [y, *g.gradients([y], [grad], [x, w])]

            with self.subTest(stride=stride, groups=groups):
                side = 10 // stride
                self.check(convolved, (2, 6, 10, 10), (12, 6 // groups, 3, 3), (2, 12, side, side))

    def test_sums_are_not_rounded_on_the_way(self):
        index = self.rng.integers(3, size=5000)
        self.check(lambda x: [g.reduce_sum(g.absolute(x), a) for a in (0, 1, None)], (90, 140))
        self.check(lambda x, i: g.ScatterAdd(3)(g.absolute(x), i), (5000, 9), indices=[index])
        self.check(lambda x: g.Fold((g.Window(0, 600),), (700,))(g.absolute(x)), (101, 600))

    def test_moves_and_comparisons(self):
        def moves(x, y, i):
            joined = g.concat([g.transpose(x, (1, 0)), g.pad(y, [(1, 0), (0, 0)], 2.5)], 1)
            return [g.take(joined, i), g.where(x < 2, x, -x), g.reduce_max(x, 0)]

        self.check(moves, (21, 7), (6, 5), indices=[self.rng.integers(7, size=11)])

    def test_a_product_makes_no_float32_copy(self):
        for dtype in HALVES:
            arrays = [np.zeros(shape, dtype) for shape in [(512, 256), (256, 384), (512, 384)]]

            def layer(x, w, grad):
                y = in_float32(g.matmul)(x, w)
                return [y, *g.gradients([y], [grad], [x, w])]

            self.assertEqual(routine_of(trace(layer, arrays), host()).arena.nbytes, 0)


class OtherProcessorsTest(unittest.TestCase):
    TARGETS = (
        Target("x86_64-linux-gnu", "x86-64", ""),
        Target("x86_64-linux-gnu", "haswell", "+avx,+avx2,+f16c"),
        Target("x86_64-linux-gnu", "skylake-avx512", "+avx,+avx512f,+f16c"),
        Target("x86_64-linux-gnu", "sapphirerapids", "+avx,+avx512f,+f16c"),
        Target("aarch64-linux-gnu", "neoverse-n1", "+neon"),
    )

    def test_no_conversion_calls_a_runtime_routine(self):
        def model(x, w):
            y = in_float32(g.softmax)(in_float32(g.matmul)(x, w))
            return y + g.cast(g.cast(y, "float64") * 0.3, y.dtype)

        for target, dtype in itertools.product(self.TARGETS, HALVES):
            arrays = np.zeros((7, 19), dtype), np.zeros((19, 19), dtype)
            for call in routine_of(trace(with_gradients(model), arrays), target).calls:
                module = machine_code.parse(
                    emit_kernel(schedule(call.nest, target, 2), target).ir, target
                )
                assembly = machine_code.machine_for(target).emit_assembly(module)
                self.assertEqual(re.findall(r"__(?:trunc|extend|gnu)\w+", assembly), [], target)
