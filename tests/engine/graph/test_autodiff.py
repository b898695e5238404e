"""Each primitive's gradient rule, and the rule's own gradient, against finite differences."""

import unittest

import numpy as np

import staticflow._engine.graph as g
from tests.support.graphs import trace

WINDOWS = [g.Window(0, 2, 1, 2), g.Window(1, 3, 2)]
INDEX = np.array([[2, 0], [2, 3]])
LABELS = np.array([[1], [4], [0]])

CASES = {
    "functions": (lambda x: g.exp(x) * g.tanh(x) + g.erf(x) - g.sin(x) * g.cos(-x), (7,)),
    "positive": (lambda x: g.log(g.absolute(x)) + g.sqrt(x * x + 1), (7,)),
    "binary": (lambda a, b: a / b + g.maximum(a, b) * g.minimum(a, b), (3, 4), (4,)),
    "power": (lambda a, b: g.power(a * a + 1, b), (5,), (5,)),
    "select": (lambda a, b: g.where(a > b, a * a, b * a), (3, 1), (1, 4)),
    "activations": (lambda x: g.relu(x) * g.sigmoid(x) + g.gelu(x), (9,)),
    "views": (lambda x: g.reshape(g.transpose(x, (2, 0, 1)), (8, 3)), (2, 3, 4)),
    "slice": (lambda x: g.slice_axes(x, {1: g.Span(4, 3, -2)}), (2, 5)),
    "assemble": (lambda a, b: g.pad(g.concat([a, b], 1), [(1, 0), (-1, 2)]), (2, 3), (2, 2)),
    "unfold": (lambda x: g.unfold(x, WINDOWS), (5, 7)),
    "reductions": (lambda x: g.reduce_max(x, 1) * g.reduce_min(x, 1) + g.reduce_mean(x), (3, 4)),
    "matmul": (lambda a, b: g.matmul(a, b, True), (2, 1, 4, 3), (3, 4, 2)),
    "take": (lambda table: g.take(table, g.constant(INDEX)), (4, 3)),
    "softmax": (lambda x: g.softmax(x, 0) + g.log_softmax(x), (3, 4)),
    "cross entropy": (lambda x: g.softmax_cross_entropy(x, g.constant(LABELS)), (3, 5)),
    "layer norm": (lambda x, s, b: g.normalize(x, 1, 1e-3, s, b)[0], (3, 5), (5,), (5,)),
    "batch norm": (lambda x, s, b: g.normalize(x, 0, 1e-3, s, b)[0], (5, 3), (3,), (3,)),
    "max pool": (lambda x: g.first_max(g.unfold(x, WINDOWS), (2, 3)), (5, 7)),
    "conv": (
        lambda x, w: g.conv(x, w, (2, 3), ((1, 0), (2, 1)), (1, 2), 2),
        (1, 4, 5, 6),
        (2, 2, 3, 2),
    ),
}


def scalar(function):
    def total(*inputs):
        result = function(*inputs)
        return g.reduce_sum(g.sin(result + g.cast(g.iota(result.shape), "float64")))

    return total


def gradient_norm(loss):
    def total(*inputs):
        value = loss(*inputs)
        grads = g.gradients([value], [g.full_like(value, 1)], inputs)
        return sum(g.reduce_sum(grad * grad) for grad in grads)

    return total


class GradientTest(unittest.TestCase):
    def check(self, loss, shapes):
        rng = np.random.default_rng(1)
        arrays = [rng.standard_normal(shape) for shape in shapes]
        graph = trace(loss, arrays)
        grads = g.gradients(graph.outputs, [g.full_like(graph.outputs[0], 1)], graph.inputs)
        for array, grad in zip(
            arrays, g.evaluate(g.Graph(graph.inputs, tuple(grads)), arrays), strict=True
        ):
            expected = np.empty_like(array)
            for index in np.ndindex(array.shape):
                middle, values = array[index], []
                for step in (1e-6, -1e-6, 0):
                    array[index] = middle + step
                    values.append(g.evaluate(graph, arrays)[0])
                expected[index] = (values[0] - values[1]) / 2e-6
            np.testing.assert_allclose(grad, expected, 1e-5, 1e-6 * np.abs(expected).max(initial=1))

    def test_first_derivatives(self):
        for name, (function, *shapes) in CASES.items():
            with self.subTest(name):
                self.check(scalar(function), shapes)

    def test_second_derivatives(self):
        for name, (function, *shapes) in CASES.items():
            with self.subTest(name):
                self.check(gradient_norm(scalar(function)), shapes)

    def test_nothing_flows_through_constants(self):
        x = g.placeholder(g.TensorType((), g.FLOAT64))
        held = g.exp(x)
        for target, constants in [(g.stop_gradient(held), ()), (-held, {held})]:
            self.assertEqual(g.gradients([target], [g.full_like(x, 1)], [x], constants), [None])
