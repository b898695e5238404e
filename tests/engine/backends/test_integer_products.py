"""Products of bytes are exact with the instructions of every processor."""

import contextlib
import itertools
import re
from functools import partial
from unittest import mock

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu import runner
from staticflow._engine.backends.cpu.kernels.emit.kernels import emit_kernel
from staticflow._engine.backends.cpu.kernels.lowerings import lowering_for
from staticflow._engine.backends.cpu.kernels.schedule import schedule
from staticflow._engine.llvm import byte_products, jit, machine_code
from staticflow._engine.llvm.byte_products import INT8, UINT8, sum_of_pairs
from staticflow._engine.llvm.target import Target, host
from staticflow._engine.loops.routine import compile_graph
from staticflow._engine.loops.views import external
from tests.support.graphs import KernelTestCase, run_native, trace

X86, ARM = "x86_64-linux-gnu", "aarch64-linux-gnu"
AVX2, AVX512 = "+avx,+avx2", "+avx,+avx2,+avx512f,+avx512bw"
TARGETS = {
    Target(X86, "x86-64", ""): [r"pmaddwd.*xmm"],
    Target(X86, "core2", "+ssse3"): [r"pmaddubsw.*xmm"],
    Target(X86, "haswell", AVX2): [r"vpmaddubsw.*ymm", r"vpmovsxbw.*ymm"],
    Target(X86, "alderlake", f"{AVX2},+avxvnni"): [r"\{vex\}\s+vpdpbusd.*ymm"],
    Target(X86, "skylake-avx512", AVX512): [r"vpmaddubsw.*zmm", r"vpmovsxbw.*zmm"],
    Target(X86, "cascadelake", f"{AVX512},+avx512vnni"): [r"vpdpbusd.*zmm"],
    Target(ARM, "cortex-a72", "+neon"): [r"mul\s+v\d+\.8h", r"sadalp\s+v\d+\.4s"],
    Target(ARM, "neoverse-n1", "+neon,+dotprod"): [r"sdot\s+v\d+\.4s"],
}
multiply = partial(g.matmul, sum_dtype=g.INT32)


def _dot(a_dtype, sums, a, b):
    products = a.reinterpret(a_dtype).cast(g.INT32) * b.cast(g.INT32)
    return sums + sum_of_pairs(sum_of_pairs(products))


def _saturating(sums, a, b):
    pairs = sum_of_pairs(a.cast(g.INT32) * b.cast(g.INT32))
    return sums + sum_of_pairs(pairs.at_least(-(2**15)).at_most(2**15 - 1))


@contextlib.contextmanager
def emulating(target):
    """Run the target's kernels here, with its instructions spelled out as its manual has them."""

    def load_all(generators, *rest):
        libraries = jit.load_all({f"{target}{k}": x for k, x in generators.items()}, *rest)
        return {k: libraries[f"{target}{k}"] for k in generators}

    instructions = {
        "_sdot": partial(_dot, INT8),
        "_sadalp": byte_products._portable,
        "_vpdpbusd": partial(_dot, UINT8),
        "_pmaddubsw": _saturating,
        "_pmaddwd": lambda sums, a, b: sums + sum_of_pairs(a.cast(g.INT32) * b.cast(g.INT32)),
    }
    with (
        mock.patch.multiple(byte_products, **instructions),
        mock.patch.object(runner, "host", lambda: target),
        mock.patch.object(runner, "jit", mock.Mock(load_all=load_all)),
    ):
        yield


class IntegerProductTest(KernelTestCase):
    def bytes(self, *shape, dtype="int8", limit=128):
        return (self.rng.integers(-limit, limit, shape) + 128 * (dtype == "uint8")).astype(dtype)

    def check_product(self, a, b, threads=2):
        (actual,) = run_native(trace(multiply, [a, b]), [a, b], threads)
        expected = (a.astype("int64") @ b.astype("int64")).astype("int32")
        np.testing.assert_array_equal(actual, expected, strict=True)

    def test_every_pair_of_dtypes_at_awkward_sizes(self):
        sizes = [(1, 1, 2), (13, 66, 17), (70, 515, 129)]
        kinds = itertools.product(["int8", "uint8"], repeat=2)
        for (rows, depth, columns), (left, right) in itertools.product(sizes, kinds):
            for limit in 64, 128:
                with self.subTest(rows=rows, left=left, right=right, limit=limit):
                    b = self.bytes(depth, columns, dtype=right, limit=limit)
                    self.check_product(self.bytes(rows, depth, dtype=left), b)

    def test_batches_vectors_transposes_and_an_epilogue(self):
        a, b = self.bytes(3, 9, 21, dtype="uint8"), self.bytes(3, 21, 18)
        for operands in (a, b), (a, b[0]), (a[0], b), (a[0, 0], b), (a, b[0, :, 0]):
            self.check_product(*operands)
        self.check(lambda a, b: multiply(b, a, True, True), a, b)
        self.check(lambda a, b: g.tanh(g.cast(multiply(a, b), g.FLOAT32) * 1e-5), a, b)

    def test_sums_wrap_around(self):
        self.check_product(np.full((2, 70_000), 255, "uint8"), np.full((70_000, 3), -128, "int8"))

    def test_no_processor_saturates(self):
        a = np.vstack([self.bytes(6, 22, dtype="uint8"), np.full((1, 22), 255, "uint8")])
        for target in (host(), *TARGETS):
            with contextlib.nullcontext() if target == host() else emulating(target):
                for pair in (64, 64), (64, 65), (-64, -64), (-65, -64), (-128, -128), (127, -128):
                    with self.subTest(cpu=target.cpu, pair=pair):
                        b = self.bytes(22, 67, limit=64)
                        b[18:20, 66] = pair
                        self.check_product(a, b)

    def test_each_processor_gets_its_instruction(self):
        graph = trace(multiply, [np.zeros((24, 64), "uint8"), np.zeros((64, 64), "int8")])
        inputs = [external(x.type) for x in graph.inputs]
        for target, patterns in TARGETS.items():
            routine = compile_graph(graph, inputs, [None], partial(lowering_for, target))
            (nest,) = [call.nest for call in routine.calls if call.nest.product]
            module = machine_code.parse(emit_kernel(schedule(nest, target, 2), target).ir, target)
            assembly = machine_code.machine_for(target).emit_assembly(module)
            for pattern in patterns:
                with self.subTest(cpu=target.cpu, pattern=pattern):
                    self.assertGreaterEqual(len(re.findall(pattern, assembly)), 4)

    def test_fixed_weights_are_packed_and_summed_once_on_either_side(self):
        graph = trace(multiply, [np.zeros((40, 70), "uint8"), np.zeros((70, 50), "uint8")])
        inputs = [external(x.type) for x in graph.inputs]
        for fixed in inputs:
            lowerings = partial(lowering_for, host())
            routine = compile_graph(graph, inputs, [None], lowerings, [fixed.base])
            prepared = set(map(id, routine.preparation.calls))
            read = {x for c in routine.calls if id(c) not in prepared for x, _ in c.arguments}
            self.assertNotIn(fixed.base, read)

    def test_other_dtypes_are_refused(self):
        with self.assertRaisesRegex(TypeError, "must be int8 or uint8"):
            trace(multiply, [np.zeros((2, 2), "int16")] * 2)
