"""The work of a compilation follows the kinds of layer in a model, and not their number."""

import unittest
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import numpy as np

import staticflow as paddle
import staticflow._engine.graph as g
from staticflow import nn, static
from staticflow._engine.backends.cpu import runner
from staticflow._engine.loops import build, fusion, nests
from staticflow._engine.ops import updates
from tests.support.graphs import KernelTestCase, trace
from tests.support.models import environment, strategy

COUNTED = [
    (build, "_lower"),
    (fusion, "_constraints_of"),
    (nests, "_described"),
    (updates, "adam_rule"),
]


class Planned(BaseException):
    """Ends a compilation before it generates code."""


def work_for(depth, dtype="float32", dropout=0.0, **options):
    """Count the calls of each function in `COUNTED`, the nodes of the plan, and the kernels."""
    counts = Counter()

    def count_kernels(generators, *_):
        counts["kernels"] = len(generators)
        raise Planned

    with ExitStack() as stack:
        enter = stack.enter_context
        enter(environment(BACKEND="native"))
        enter(static.program_guard(static.Program(), static.Program()))
        enter(static.scope_guard(static.Scope()))
        stack.callback(paddle.set_default_dtype, paddle.get_default_dtype())
        paddle.set_default_dtype(dtype)
        layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, dropout), depth)
        loss = layers(static.data("x", [2, 8, 16], dtype)).mean()
        paddle.optimizer.Adam().minimize(loss)
        static.Executor().run(static.default_startup_program())
        spies = {x: enter(mock.patch.object(m, x, wraps=getattr(m, x))) for m, x in COUNTED}
        routines = enter(mock.patch.object(runner, "Routines", wraps=runner.Routines))
        enter(mock.patch.object(runner.jit, "load_all", count_kernels))
        stack.enter_context(unittest.TestCase().assertRaises(Planned))
        static.IpuCompiledProgram(ipu_strategy=strategy(**options)).compile(["x"], [loss])
    counts.update({name: spy.call_count for name, spy in spies.items()})
    counts["nodes"] = sum(len(task.graph.nodes) for task in routines.call_args.args[0].tasks)
    return counts


class EqualLayersTest(unittest.TestCase):
    def test_they_are_traced_lowered_fused_and_described_once(self):
        shallow, deep = work_for(3), work_for(6)
        self.assertGreater(deep.pop("nodes"), 1.9 * shallow.pop("nodes"))
        self.assertEqual(deep, shallow)

    def test_their_random_numbers_need_no_kernels_of_their_own(self):
        options = {"dtype": "float16", "dropout": 0.1, "enable_stochastic_rounding": True}
        self.assertEqual(work_for(6, **options)["kernels"], work_for(3, **options)["kernels"])

    def test_stochastic_rounding_adds_few_nodes(self):
        plain, rounded = (
            work_for(1, "float16", enable_stochastic_rounding=x) for x in (False, True)
        )
        self.assertLess(rounded["nodes"], 2 * plain["nodes"])

    def test_a_rewrite_that_changes_nothing_copies_nothing(self):
        graph = trace(lambda x: g.exp(x) + x, [np.ones(3)])
        self.assertIs(g.rewrite(graph, lambda node: node), graph)


class NearlyEqualNodesTest(KernelTestCase):
    """What is reused from an equal node must not hide how this one differs."""

    def test_operands_that_are_one_and_operands_that_are_two(self):
        def products(a, b):
            return [a * a + a, a * b + a, b * a + a, b * b + a, g.tanh(a) * a, g.tanh(b) * a]

        self.check(products, self.normal(5, 7), self.normal(5, 7))

    def test_other_layouts_offsets_and_numbers(self):
        def sums(a, b):
            halves = [g.slice_axes(b, {0: g.Span(start, 6)}) for start in (0, 6)]
            views = [
                a,
                g.transpose(a, (1, 0)),
                *halves,
                g.full((6, 6), 2, a.dtype),
                g.full_like(a, 3),
            ]
            return [g.Sum((0,))(g.exp(x) * a) for x in views]

        self.check(sums, self.normal(6, 6), self.normal(12, 6))

    def test_a_value_that_is_stored_in_one_layer_only(self):
        def chains(a, b):
            kept = g.exp(b)
            return [g.tanh(g.exp(a)), g.tanh(kept), kept]

        self.check(chains, self.normal(40), self.normal(40))
