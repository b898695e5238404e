"""Runs bare graphs on the native backend and on the NumPy oracle."""

import unittest

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu import runner
from staticflow._engine.plan.plan import Plan, Run, Task, Work
from staticflow._engine.plan.slots import Slot, SlotKind


def trace(function, arrays):
    inputs = tuple(g.placeholder(g.TensorType(x.shape, x.dtype)) for x in arrays)
    outputs = function(*inputs)
    return g.Graph(inputs, tuple(outputs) if isinstance(outputs, list | tuple) else (outputs,))


def native_runner(graph, threads=2):
    feeds = tuple(Slot(SlotKind.FEED, "", x.type) for x in graph.inputs)
    fetches = tuple(Slot(SlotKind.FETCH, "", x.type) for x in graph.outputs)
    task = Task(Work.FORWARD, 0, 0, graph, feeds, fetches)
    plan = Plan((task,), ((Run(task, 0),),), (0,), 1, 1, 1)
    # Through the module, where `guard_pages` puts its own runner.
    return runner.NativeRunner(plan, [*feeds, *fetches], threads, None)


def run_native(graph, arrays, threads=2):
    outputs = [np.full(x.shape, 77, x.dtype) for x in graph.outputs]
    native_runner(graph, threads).run([*[np.array(x, order="C") for x in arrays], *outputs])
    return outputs


def with_gradients(function):
    """Return a function that also gives the gradients of a weighted sum of the result."""

    def both(*inputs):
        result = function(*inputs)
        weights = g.sin(g.cast(g.iota(result.shape), result.dtype))
        grads = g.gradients([result], [weights], [x for x in inputs if x.type.is_float])
        return [result, *[grad for grad in grads if grad is not None]]

    return both


class KernelTestCase(unittest.TestCase):
    def setUp(self):
        self.rng = np.random.default_rng(0)

    def normal(self, *shape, dtype="float32"):
        return np.asarray(self.rng.standard_normal(shape), dtype)

    def check(self, function, *arrays):
        """Floats may differ by the rounding of a sum, in proportion to the largest result."""
        graph = g.verify(trace(function, arrays))
        pairs = zip(run_native(graph, arrays), g.evaluate(graph, arrays), strict=True)
        for i, (actual, expected) in enumerate(pairs):
            if expected.dtype.kind != "f":
                np.testing.assert_array_equal(actual, expected, f"output {i}", strict=True)
                continue
            tolerance = 100 * np.finfo(expected.dtype).eps
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(
                actual, expected, 0, tolerance * scale, err_msg=f"output {i}"
            )
