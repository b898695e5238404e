"""Scans, branches, loops and host calls, against the same computations written out."""

from dataclasses import dataclass
from unittest import mock

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph.primitives import control
from tests.support.graphs import KernelTestCase, run_native, trace


def unrolled_scan(body, carries, sequences, reverse=False):
    length, stacks = sequences[0].shape[0], {}
    for i in range(length)[:: -1 if reverse else 1]:
        rows = [g.reshape(g.slice_axes(x, {0: g.Span(i, 1)}), x.shape[1:]) for x in sequences]
        carries, stacks[i] = body(carries, rows)
    columns = zip(*[stacks[i] for i in range(length)], strict=True)
    return carries, [g.concat([g.reshape(x, (1, *x.shape)) for x in xs], 0) for xs in columns]


def with_derivatives(function, order):
    """Return a function that also gives a gradient of each order, for each float input."""

    def all_orders(*inputs):
        results = latest = list(function(*inputs))
        floats = [x for x in inputs if x.type.is_float]
        for _ in range(order):
            targets = [g.sin(x) for x in latest]
            grads = g.gradients(targets, [g.full_like(x, 1) for x in targets], floats)
            latest = [grad or g.full_like(x, 0) for grad, x in zip(grads, floats, strict=True)]
            results = results + latest
        return results

    return all_orders


class SubgraphTestCase(KernelTestCase):
    def doubles(self, *shapes):
        return [self.normal(*shape, dtype="float64") * 0.5 for shape in shapes]

    def assert_equivalent(self, function, plain, arrays, order=2):
        graph = g.verify(trace(with_derivatives(function, order), arrays))
        expected = g.evaluate(trace(with_derivatives(plain, order), arrays), arrays)
        for name, actual in {
            "whole": g.evaluate(graph, arrays),
            "pruned": g.evaluate(g.verify(g.prune(graph)), arrays),
            "native": run_native(graph, arrays),
        }.items():
            for i, pair in enumerate(zip(actual, expected, strict=True)):
                np.testing.assert_allclose(*pair, 1e-9, 1e-11, err_msg=f"{name}, output {i}")


def recurrent(scan, reverse=False):
    def network(xs, h, c, w, b):
        def step(carries, rows):
            h, c = carries
            c = c * g.sigmoid(rows[0]) + g.tanh(g.matmul(h, w, transpose_b=True) + b)
            h = g.tanh(g.matmul(c, w))
            return [h, c], [h]

        finals, stacks = scan(step, [h, c], [xs], reverse)
        return [finals[1], *stacks]

    return network


class ScanTest(SubgraphTestCase):
    def test_a_recurrent_network_and_its_derivatives(self):
        arrays = self.doubles((4, 2, 3), (2, 3), (2, 3), (3, 3), (3,))
        for reverse, order in [(False, 2), (True, 1)]:
            with self.subTest(reverse=reverse):
                networks = recurrent(g.scan, reverse), recurrent(unrolled_scan, reverse)
                self.assert_equivalent(*networks, arrays, order)

    def test_weight_gradients_are_products_outside_the_loop(self):
        arrays = self.doubles((4, 2, 3), (2, 3), (2, 3), (3, 3), (3,))
        graph = g.prune(trace(with_derivatives(recurrent(g.scan), 1), arrays))

        def products(graph):
            return sum(isinstance(x.primitive, g.Contract) for x in graph.nodes)

        bodies = [body for node in graph.nodes for body in node.primitive.subgraphs]
        self.assertEqual([products(x) for x in (graph, *bodies)], [2, 2, 2])

    def test_carries_that_swap_and_rows_that_are_passed_on(self):
        def using(scan):
            def function(xs, a, b):
                def step(carries, rows):
                    return [carries[1], carries[0], rows[0]], [rows[0], b, carries[0] * carries[2]]

                finals, stacks = scan(step, [a, b, a], [xs])
                return [*finals, *stacks]

            return function

        self.assert_equivalent(using(g.scan), using(unrolled_scan), self.doubles((3, 5), [5], [5]))

    def test_nested_scans_with_lookups(self):
        def using(scan):
            def function(table, index, h):
                def inner(carries, rows):
                    return [g.tanh(carries[0] * g.take(table, rows[0]))], []

                def outer(carries, rows):
                    (h,), _ = scan(inner, carries, rows)
                    return [h + 1], [h]

                return scan(outer, [h], [index])[1]

            return function

        table, h = self.doubles((4, 2), (2,))
        arrays = [table, np.array([[0, 3, 3], [1, 0, 2]]), h]
        self.assert_equivalent(using(g.scan), using(unrolled_scan), arrays, order=1)

    def test_the_length_may_be_unknown_or_zero(self):
        for length in (g.UNKNOWN, 0):
            xs = g.placeholder(g.TensorType((length, 3), g.FLOAT32))
            start = g.full([3], 2, "float32")
            (total,), (stack,) = g.scan(lambda c, x: ([c[0] + x[0]], c), [start], [xs])
            self.assertEqual(stack.shape, (length, 3))
        for run in (g.evaluate, run_native):
            result, _ = run(g.Graph((xs,), (total, stack)), [np.zeros((0, 3), "float32")])
            self.assertEqual(result.tolist(), [2, 2, 2])

    def test_a_carry_keeps_its_type(self):
        xs = g.placeholder(g.TensorType((2, 3), g.FLOAT32))
        with self.assertRaisesRegex(ValueError, r"carries must be \(float32\[\]\)"):
            g.scan(lambda c, x: (x, []), [g.full((), 0, "float32")], [xs])


class CondTest(SubgraphTestCase):
    def test_the_other_branch_leaks_no_nan(self):
        def function(flag, x, y):
            return g.cond(flag, lambda: [g.sqrt(x) * y, y], lambda: [x * x, g.exp(y)])

        x, y = self.doubles([3], [3])
        for flag, x_given, plain in [
            (True, abs(x), lambda _, x, y: [g.sqrt(x) * y, y]),
            (False, -abs(x), lambda _, x, y: [x * x, g.exp(y)]),
        ]:
            with self.subTest(flag=flag):
                self.assert_equivalent(function, plain, [np.array(flag), x_given, y])


class WhileTest(SubgraphTestCase):
    def test_derivatives_over_none_one_and_several_stretches(self):
        def turn(h, w):
            return g.tanh(g.matmul(h, w)) + h * 0.5

        def function(turns, h, w):
            def body(carries):
                return carries[0] > 1, [carries[0] - 1, turn(carries[1], w)]

            return g.while_loop(turns > 0, body, [turns, h])[1:]

        for turns, order in [(0, 1), (3, 1), (7, 2)]:

            def plain(_, h, w, turns=turns):
                for _ in range(turns):
                    h = turn(h, w)
                return [h]

            with self.subTest(turns=turns), mock.patch.object(control, "MAX_HISTORY", 3):
                arrays = [np.array(turns), *self.doubles((2, 3), (3, 3))]
                self.assert_equivalent(function, plain, arrays, order)


class RowWriteTest(SubgraphTestCase):
    def random_body(self, seed):
        """Return a turn that reads, sets and adds rows of two tables, in any layout."""

        def turn(i, tables):
            draw, tables, total = np.random.default_rng(seed), list(tables), 0
            versions = list(tables)
            for _ in range(5):
                which, order = draw.integers(2), draw.permutation(3).tolist()
                source = g.transpose(versions[draw.integers(len(versions))], order)
                target = g.transpose(tables[which], order)
                if draw.integers(2):
                    matrix = source.shape[0] * source.shape[1], source.shape[2]
                    source, target = g.reshape(source, matrix), g.reshape(target, matrix)
                index = g.constant(draw.integers(2, size=draw.integers(1, 3))) + i
                rows = g.sin(g.Take()(source, index))
                total = g.reduce_sum(rows) + total
                if draw.integers(2):
                    new = g.SetRows()(target, index, rows)
                else:
                    new = target + g.ScatterAdd(target.shape[0])(rows, index)
                new = g.reshape(new, [tables[0].shape[axis] for axis in order])
                tables[which] = g.transpose(new, np.argsort(order).tolist())
                versions.append(tables[which])
            return tables[:: draw.choice([1, -1])], total

        return turn

    def test_random_bodies_agree_with_their_turns_written_out(self):
        for seed in range(6):
            turn = self.random_body(seed)

            def looped(a, b, total, turn=turn):
                def body(carries):
                    tables, more = turn(carries[0], carries[1:3])
                    return carries[0] < 2, [carries[0] + 1, *tables, carries[3] + more]

                start = [g.full((), 0, g.INT64), a, b, total]
                return g.while_loop(g.full((), True, g.BOOL), body, start)[1:]

            def plain(a, b, total, turn=turn):
                for i in range(3):
                    (a, b), more = turn(g.full((), i, g.INT64), [a, b])
                    total += more
                return a, b, total

            with self.subTest(seed=seed):
                self.assert_equivalent(looped, plain, self.doubles((8, 9, 10), (8, 9, 10), ()), 1)

    def test_the_gradient_of_written_rows_goes_to_the_last_of_equal_indices(self):
        index = g.constant(np.array([[2, 0], [2, 5]]))
        arrays = self.doubles((6, 3), (2, 2, 3))
        graph = trace(lambda t, r: g.gradients([g.SetRows()(t, index, r)], [t], [t, r]), arrays)
        by_table, by_rows = g.evaluate(graph, arrays)
        np.testing.assert_array_equal(by_table, arrays[0] * np.c_[[0, 1, 0, 1, 1, 0]])
        np.testing.assert_array_equal(
            by_rows, arrays[0][[[2, 0], [2, 5]]] * [[[0], [1]], [[1], [1]]]
        )


@dataclass(frozen=True)
class Sorted(g.HostFunction):
    def result_types(self, x):
        return [x, g.TensorType(x.shape, g.INT64)]

    def compute(self, x):
        return np.sort(x), np.argsort(x)


class HostCallTest(SubgraphTestCase):
    def test_a_host_call_with_a_custom_gradient(self):
        def function(x):
            def rule(grads, results, x):
                return [g.ScatterAdd(x.shape[0])(grads[0], results[1])]

            return g.custom_gradient(g.host_call(Sorted(), x * 2), [x], rule)[:1]

        def plain(x):
            picked = g.take(x, g.constant(np.argsort(array)))
            return [picked + g.stop_gradient(picked)]

        (array,) = self.doubles([5])
        self.assert_equivalent(function, plain, [array])
