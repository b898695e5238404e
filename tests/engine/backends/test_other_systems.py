"""Code for the systems that the tests do not run on compiles, and calls only what those have."""

import re
import unittest
from functools import partial

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.emit.kernels import emit_kernel
from staticflow._engine.backends.cpu.kernels.lowerings import lowering_for
from staticflow._engine.backends.cpu.kernels.schedule import schedule
from staticflow._engine.backends.cpu.kernels.standalone import OwnLoops, RowKernel, StandaloneKernel
from staticflow._engine.backends.cpu.threads.interpreter import emit_interpreter
from staticflow._engine.graph.primitives.convolution import Conv
from staticflow._engine.llvm import machine_code
from staticflow._engine.llvm.builder import Module
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.routine import compile_graph
from staticflow._engine.loops.views import external
from tests.engine.backends.test_attention_kernels import attending
from tests.engine.backends.test_convolution_kernels import SAME, by_winograd
from tests.support.graphs import trace, with_gradients

APPLE_SILICON = Target("arm64-apple-darwin23.0.0", "apple-m1", "+neon,+dotprod")
INTEL_MAC = Target("x86_64-apple-darwin21.0.0", "haswell", "+avx,+avx2,+fma,+f16c")
WINDOWS = Target("x86_64-pc-windows-msvc-elf", "x86-64", "")
MACH_O = b"\xcf\xfa\xed\xfe"
FOR_KERNELS = {"bzero", "memcpy", "memmove", "memset", "sin", "cos", "sinf", "cosf"}
FOR_THREADS = {"clock_gettime", "pthread_mutex_lock", "pthread_mutex_unlock"} | {
    f"pthread_cond_{verb}" for verb in ("signal", "wait", "timedwait")
}


def zeros(*shapes, dtype="float32"):
    return [np.zeros(shape, dtype) for shape in shapes]


def rows_written(table, index, rows):
    return g.SetRows()(table, index, rows), g.LastOccurrence(9)(index)


GRAPHS = [
    *[
        (lambda x: g.reduce_sum(g.sin(g.exp(x)), 1), zeros((5, 40), dtype=x))
        for x in ("f2", "f4", "f8")
    ],
    (g.matmul, zeros((20, 30), (30, 40))),
    (partial(g.matmul, sum_dtype=g.INT32), zeros((20, 32), (32, 40), dtype="int8")),
    (attending(dropout=0.1), zeros(*[(20, 8)] * 3)),
    (by_winograd(2), zeros((1, 6, 6, 16), (16, 16, 3, 3))),
    (with_gradients(Conv((1, 1), SAME, (1, 1), 16)), zeros((1, 6, 6, 16), (16, 1, 3, 3))),
    (rows_written, [*zeros((9, 8)), np.zeros(4, "int64"), *zeros((4, 8))]),
]


def kernels_for(target):
    for function, arrays in GRAPHS:
        graph = trace(function, arrays)
        inputs, outputs = [external(x.type) for x in graph.inputs], [None] * len(graph.outputs)
        routine = compile_graph(graph, inputs, outputs, partial(lowering_for, target))
        yield from (schedule(call.nest, target, 2) for call in routine.calls)


def family_of(kernel):
    if isinstance(operation := kernel.statements[0].operation, OwnLoops):
        return type(operation)
    return "integer product" if kernel.blocks else "product" if kernel.product else "loops"


def descendants(*bases):
    return {x for base in bases for y in base.__subclasses__() for x in {y} | descendants(y)}


def assembly_of(ir, target):
    return machine_code.machine_for(target).emit_assembly(machine_code.parse(ir, target))


class MacTest(unittest.TestCase):
    def imports(self, ir, target):
        """Compile a module, and return the names in its object that it does not define."""
        code = machine_code.machine_for(target).emit_object(machine_code.parse(ir, target))
        self.assertEqual(code[:4], MACH_O)
        table = code.rstrip(b"\0").rpartition(b"\0\0")[2]  # The names end the file.
        names = {x[1:].decode() for x in table.split(b"\0") if x.startswith(b"_")}
        return names - set(re.findall(r"define i64 @(\w+)", ir))

    def test_every_kind_of_kernel(self):
        families = descendants(StandaloneKernel, RowKernel) | {
            "loops",
            "product",
            "integer product",
        }
        for target in APPLE_SILICON, INTEL_MAC:
            kernels = list(kernels_for(target))
            self.assertEqual(set(map(family_of, kernels)), families)
            called = {x for k in kernels for x in self.imports(emit_kernel(k, target).ir, target)}
            self.assertLessEqual(called, FOR_KERNELS)

    def test_the_interpreter(self):
        for target in APPLE_SILICON, INTEL_MAC:
            self.assertEqual(self.imports(emit_interpreter(target).ir, target), FOR_THREADS)

    def test_arm_yields_as_it_spins(self):
        self.assertIn("\tyield", assembly_of(emit_interpreter(APPLE_SILICON).ir, APPLE_SILICON))


class WindowsTest(unittest.TestCase):
    def test_the_interpreter_needs_nothing_of_posix(self):
        assembly = assembly_of(emit_interpreter(WINDOWS).ir, WINDOWS)
        self.assertIn("SleepConditionVariableSRW", assembly)
        self.assertEqual([name for name in FOR_THREADS if name in assembly], [])

    def test_it_has_its_calling_convention_and_probes_a_large_frame(self):
        module = Module(WINDOWS)
        f = module.function("f", g.INT64)
        f.finish(f.call("g", [f.stack("[9000 x i8]")]) + f.parameters[0])
        self.assertRegex(assembly_of(str(module), WINDOWS), r"(?s)__chkstk.*movq\t%rcx, ")
