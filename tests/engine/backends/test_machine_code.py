"""The code for other processors and systems."""

import re
import unittest
from functools import partial

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.emit.kernels import emit_kernel
from staticflow._engine.backends.cpu.kernels.lowerings import lowering_for
from staticflow._engine.backends.cpu.kernels.schedule import schedule
from staticflow._engine.llvm import machine_code
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.routine import compile_graph
from staticflow._engine.loops.views import external
from tests.support.graphs import trace, with_gradients


class CrossCompilationTest(unittest.TestCase):
    TARGETS = (  # With the patterns of vector arithmetic and of scalar arithmetic.
        (
            Target("x86_64-linux-gnu", "skylake-avx512", "+avx,+avx512f"),
            r"v(fm\w+|add|mul|max)ps.*zmm",
            r"v(fm\w+|mul|div)ss",
        ),
        (
            Target("x86_64-linux-gnu", "haswell", "+avx,+avx2"),
            r"v(fm\w+|add|mul|max)ps.*ymm",
            r"v(fm\w+|mul|div)ss",
        ),
        (
            Target("aarch64-linux-gnu", "neoverse-n1", "+neon"),
            r"f(mla|add|mul)\s+v\d+\.4s",
            r"f(madd|mul|div)\s+s\d",
        ),
    )

    def test_no_kernel_falls_back_to_scalar_code(self):
        def model(x, filters, w):
            h = g.conv(x, filters, (1, 1), ((1, 1), (1, 1)), (1, 1), channels_last=True)
            h = g.matmul(g.tanh(h), w)
            return g.log(g.exp(g.gelu(h)) + 1)

        shapes = [(2, 8, 8, 32), (64, 32, 3, 3), (64, 128)]
        graph = trace(with_gradients(model), [np.zeros(shape, "float32") for shape in shapes])
        inputs = [external(x.type) for x in graph.inputs]
        for target, vector, scalar in self.TARGETS:
            routine = compile_graph(
                graph, inputs, [None] * len(graph.outputs), partial(lowering_for, target)
            )
            computing = [
                c
                for c in routine.calls
                if any(not isinstance(s.operation, g.Identity) for s in c.ops)
            ]
            self.assertGreaterEqual(len(computing), 6)
            for kernel in (schedule(call.nest, target, 2) for call in computing):
                with self.subTest(cpu=target.cpu, sizes=kernel.sizes):
                    module = machine_code.parse(emit_kernel(kernel, target).ir, target)
                    assembly = machine_code.machine_for(target).emit_assembly(module)
                    self.assertRegex(assembly, vector)
                    self.assertEqual(
                        re.findall(rf"{scalar}|\b(?:exp|log|tanh|erf)f\b", assembly), []
                    )
