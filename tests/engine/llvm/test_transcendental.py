"""The vector functions keep their error bounds and C's special values, on any processor."""

import itertools
import re
import unittest
from functools import partial

import mpmath
import numpy as np
from scipy import special

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.emit.kernels import emit_kernel
from staticflow._engine.backends.cpu.kernels.lowerings import lowering_for
from staticflow._engine.backends.cpu.kernels.schedule import schedule
from staticflow._engine.llvm import machine_code
from staticflow._engine.llvm.target import Target
from staticflow._engine.llvm.transcendental import MAX_REDUCED_ANGLE
from staticflow._engine.loops.routine import compile_graph
from staticflow._engine.loops.views import external
from tests.support.graphs import run_native, trace

BOUNDS = {  # In units of the last place, for float32 and for float64.
    "exp": (1.5, 1),
    "log": (1.5, 1.5),
    "expm1": (2.5, 2.5),
    "log1p": (2, 2),
    "tanh": (7, 3),
    "erf": (7, 1.5),
    "sin": (3, 3),
    "cos": (3, 3),
    "power": (1, 1),
}
DTYPES = "float32", "float64"
UNARY = [name for name in BOUNDS if name != "power"]


def oracle(name):
    return special.erf if name == "erf" else getattr(np, name)


def computed(name, *operands):
    return run_native(trace(getattr(g, name), operands), operands)[0]


def errors(name, *operands):
    """Return the error of each finite result, in units of the last place, and check the others."""
    actual, dtype = computed(name, *operands), operands[0].dtype
    with np.errstate(all="ignore"):
        wide = oracle(name)(*[x.astype("float64") for x in operands])
        rounded = wide.astype(dtype)
        is_finite = np.isfinite(rounded)
        np.testing.assert_array_equal(actual[~is_finite], rounded[~is_finite])
        zeros = (rounded == 0) & (actual == 0)
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(rounded[zeros]))
        if dtype == "float32":
            flushed = (name == "exp") & (wide < np.finfo(dtype).smallest_normal) & (actual == 0)
            return (np.abs(actual - wide) / np.spacing(np.abs(rounded)))[is_finite & ~flushed]
    kept = is_finite & (wide != 0) & np.isfinite(operands).all(0)
    np.testing.assert_allclose(actual[~kept], wide[~kept], 0, 5e-324)
    with mpmath.workprec(90):
        exact = map(getattr(mpmath, name), *[x[kept].tolist() for x in operands])
        units = np.spacing(np.minimum(np.abs(wide[kept]), 2.0**1023)).tolist()
        triples = zip(exact, actual[kept].tolist(), units, strict=True)
        return np.array([float(abs(e - a) / unit) for e, a, unit in triples])


def edges(dtype):
    info = np.finfo(dtype)
    limits = [info.max, info.smallest_normal, info.smallest_subnormal]
    turns = [0.5**0.5, 1, 2, 3.92, 6, 9.02, 20, 40, MAX_REDUCED_ANGLE]
    x = np.array([*limits, *np.abs(np.log(np.float64(limits))), *turns], dtype)
    with np.errstate(over="ignore"):
        x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, np.inf)])
    x = np.append(x, np.array([0, 0.5, 3, np.inf, np.nan], dtype))
    return np.concatenate([x, -x])


def arguments(dtype, count, rng):
    """Any bits, sizes near 1, the range of exp, and angles, some next to zeros of sin and cos."""
    parts = [
        np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype),
        rng.standard_normal(count) * 2.0 ** rng.integers(-6, 4, count),
        rng.uniform(-1.1, 1.1, count // 2) * np.log(np.finfo(dtype).max),
        rng.uniform(-1, 1, count // 2) * MAX_REDUCED_ANGLE,
        np.round(MAX_REDUCED_ANGLE ** rng.random(count // 2)) * (np.pi / 2),
    ]
    return np.concatenate([edges(dtype), *[x.astype(dtype) for x in parts]])


def bases_and_exponents(dtype, count, rng):
    """Their powers spread over the whole range, where the logarithm's error counts most."""
    info = np.finfo(dtype)
    spans = rng.choice([1e-4, 0.5, 0.5, 5, info.maxexp], count)
    x = (2 ** (rng.uniform(-1, 1, count) * spans)).astype(dtype)
    with np.errstate(divide="ignore"):
        y = rng.uniform(-1.2, 1.05, count) * info.maxexp / np.log2(x)
    x[::8], y[::8] = -x[::8], np.round(y[::8])
    return x, y.astype(dtype)


class AccuracyTest(unittest.TestCase):
    COUNTS = (100_000, 1000)

    def test_error_bounds_over_the_whole_range(self):
        for name, (i, dtype) in itertools.product(UNARY, enumerate(DTYPES)):
            with self.subTest(name, dtype=dtype):
                x = arguments(dtype, self.COUNTS[i], np.random.default_rng(0))
                self.assertLessEqual(errors(name, x).max(), BOUNDS[name][i])

    def test_powers(self):
        for dtype, count, bound in zip(DTYPES, self.COUNTS, BOUNDS["power"], strict=True):
            pairs = [x.ravel() for x in np.meshgrid(edges(dtype), edges(dtype))]
            for x, y in pairs, bases_and_exponents(dtype, 3 * count, np.random.default_rng(0)):
                with self.subTest(dtype):
                    self.assertLessEqual(errors("power", x, y).max(), bound)

    def test_powers_that_a_float_can_hold_are_exact(self):
        for dtype in DTYPES:
            info = np.finfo(dtype)
            pairs = itertools.product(range(-3000, 3000), range(info.nmant))
            rows = [(x, y, x**y) for x, y in pairs if abs(x) ** y <= 2 ** (info.nmant + 1)]
            rows += [(2, y, 2.0**y) for y in range(info.minexp - info.nmant, info.maxexp)]
            x, y, expected = np.array(rows, dtype).T
            np.testing.assert_array_equal(computed("power", x, y), expected)

    def test_limits_are_reached_exactly_and_never_passed(self):
        for dtype in DTYPES:
            x = np.linspace(3, 30, 100_001, dtype=dtype)
            for result in computed("tanh", x), -computed("erf", -x):
                self.assertEqual((result.max(), result[-1]), (1, 1))
            for name in "sin", "cos":
                peaks = np.arange(100_001, dtype=dtype) * (np.pi / 2)
                self.assertEqual(np.abs(computed(name, peaks)).max(), 1)

    def test_a_huge_angle_does_not_change_its_neighbours(self):
        for name, dtype in itertools.product(["sin", "cos"], DTYPES):
            x = np.random.default_rng(0).uniform(-9, 9, 1001).astype(dtype)
            mixed = np.where(np.arange(x.size) % 5, x, 1e30)
            pair = [computed(name, each)[x == mixed] for each in (x, mixed)]
            np.testing.assert_array_equal(*pair)


class OtherProcessorsTest(unittest.TestCase):
    def library_calls(self, target, name, dtype):
        graph = trace(getattr(g, name), [np.zeros(64, dtype)] * (1 if name in UNARY else 2))
        inputs = [external(x.type) for x in graph.inputs]
        (call,) = compile_graph(graph, inputs, [None], partial(lowering_for, target)).calls
        module = machine_code.parse(emit_kernel(schedule(call.nest, target, 1), target).ir, target)
        assembly = machine_code.machine_for(target).emit_assembly(module)
        return set(re.findall(r"\b(?:callq|bl)\s+(\w+?)f?\b", assembly))

    def test_only_huge_angles_call_the_library(self):
        targets = [
            Target("x86_64-linux-gnu", "skylake-avx512", "+avx,+avx512f"),
            Target("aarch64-linux-gnu", "neoverse-n1", "+neon"),
        ]
        for target, name, dtype in itertools.product(targets, BOUNDS, DTYPES):
            with self.subTest(name, cpu=target.cpu, dtype=dtype):
                self.assertEqual(self.library_calls(target, name, dtype), {name} & {"sin", "cos"})

    def test_without_a_fused_multiply_add_a_power_is_the_librarys(self):
        target = Target("x86_64-linux-gnu", "x86-64", "")
        self.assertEqual(self.library_calls(target, "power", "float64"), {"pow"})
