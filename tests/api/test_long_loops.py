"""Loops that touch a row in each turn: their results, and work that follows the turns."""

from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import profiler, static, tensor
from staticflow._engine.graph.primitives import control
from staticflow.static.nn import cond, while_loop
from tests.support.building import BothPlacesTestCase
from tests.support.sweeps import sweep

SIDE = 4


def count(number=0):
    return paddle.full([1], number, "int64")


def at(i):
    return i.reshape([]) if isinstance(i, static.Variable) else i


def flipped(x):
    return x.transpose([1, 0, 2])


def everywhere(i):
    return i.reshape([1, 1, 1]).expand([1, SIDE, SIDE])


READS = {
    "gather": lambda x, i: paddle.gather(x, i)[0],
    "scalar index": lambda x, i: x[at(i)],
    "from the end": lambda x, i: x[at(i) - x.shape[0]],
    "second axis": lambda x, i: flipped(x)[:, at(i)],
    "repeated": lambda x, i: paddle.index_select(x, paddle.concat([i, i])).mean(0),
    "gather_nd": lambda x, i: paddle.gather_nd(x, i),
    "take_along_axis": lambda x, i: paddle.take_along_axis(x, everywhere(i), 0)[0],
    "slice": lambda x, i: x[i : i + 1][0],
    "slice of the second axis": lambda x, i: paddle.slice(flipped(x), [1], i, i + 1)[:, 0],
}
WRITES = {
    "scatter": lambda x, i, row: paddle.scatter(x, i, row[None]),
    "scatter a sum": lambda x, i, row: paddle.scatter(x, i, row[None], overwrite=False),
    "setitem": lambda x, i, row: static.setitem(x, at(i), row),
    "setitem of a part": lambda x, i, row: static.setitem(x, (at(i), slice(0, SIDE)), row),
    "setitem of a slice": lambda x, i, row: static.setitem(x, slice(i, i + 1), row),
    "setitem of a slice of the second axis": lambda x, i, row: flipped(
        static.setitem(flipped(x), (slice(0, SIDE), slice(i, i + 1)), row[:, None])
    ),
    "put_along_axis": lambda x, i, row: paddle.put_along_axis(x, everywhere(i), row[None], 0),
    "scatter_nd_add": lambda x, i, row: paddle.scatter_nd_add(x, i[None], row[None]),
    "index_add": lambda x, i, row: flipped(paddle.index_add(flipped(x), i, 1, row[:, None])),
}


def recurrence(x):
    """Return every `h[t] = tanh(h[t - 1] + x[t])`, and the gradient of their sum."""
    states, grads, h, grad = np.empty_like(x), np.empty_like(x), 0, 0
    for t in range(len(x)):
        states[t] = h = np.tanh(h + x[t])
    for t in reversed(range(len(x))):
        grads[t] = grad = (grad + 1) * (1 - states[t] ** 2)
    return states, grads


def zeros(x, *shape):
    result = paddle.zeros(shape, x.dtype)
    result.stop_gradient = False
    return result


def through_a_table(read, write):
    def build(x, turns):
        def turn(i, table):
            before = read(table, paddle.maximum(i - 1, count()))
            return i + 1, write(table, i, paddle.tanh(before + read(x, i)))

        return while_loop(lambda i, _: i < turns, turn, [count(), zeros(x, *x.shape)])[1]

    return build


def through_an_array(x, turns):
    states = tensor.create_array(x.dtype, [zeros(x, SIDE, SIDE)])

    def turn(i):
        tensor.array_write(paddle.tanh(tensor.array_read(states, i) + x[at(i)]), i + 1, states)
        return i + 1

    while_loop(lambda i: i < turns, turn, [count()])
    return paddle.stack(states)[1:]


def through_two_arrays(x, turns):
    rows, states = tensor.create_array(x.dtype), tensor.create_array(x.dtype)

    def split(i):
        tensor.array_write(x[at(i)], i, rows)
        return i + 1

    def turn(i, h):
        h = paddle.tanh(h + tensor.array_read(rows, i))
        tensor.array_write(h, tensor.array_length(states), states)
        return i + 1, h

    while_loop(lambda i: i < turns, split, [count()])
    while_loop(lambda i, _: i < tensor.array_length(rows), turn, [count(), zeros(x, SIDE, SIDE)])
    return paddle.concat(states).reshape(x.shape)


def reading_in_a_branch(x, turns):
    def turn(i, h, table):
        h = paddle.tanh(h + cond(i % 2 == 0, lambda: x[at(i)], lambda: x[i : i + 1][0] * 1))
        return i + 1, h, static.setitem(table, at(i), h)

    start = [count(), zeros(x, SIDE, SIDE), zeros(x, *x.shape)]
    return while_loop(lambda i, *_: i < turns, turn, start)[2]


def writing_in_branches(x, turns):
    def turn(i, h, table):
        h = paddle.tanh(h + x[at(i)])
        write = lambda row: lambda: static.setitem(table, at(i), row)  # noqa: E731
        table = cond(i % 3 == 0, write(h), lambda: cond(i % 3 == 1, write(h), lambda: table))
        cond(i % 3 == 2, lambda: (paddle.assign(write(h)(), table), None)[1])
        return i + 1, h, table

    start = [count(), zeros(x, SIDE, SIDE), zeros(x, *x.shape)]
    return while_loop(lambda i, *_: i < turns, turn, start)[2]


def appending_in_a_branch(x, turns):
    states = tensor.create_array(x.dtype)

    def turn(i, h):
        def append():
            tensor.array_write(after, tensor.array_length(states), states)

        after = paddle.tanh(h + x[at(i // 2)])
        cond(i % 2 == 1, append)
        return i + 1, paddle.where(i % 2 == 1, after, h)

    while_loop(lambda i, _: i < 2 * turns, turn, [count(), zeros(x, SIDE, SIDE)])
    return paddle.stack(states)


class GrowthTest(BothPlacesTestCase):
    def work(self, build, turns, is_fed, dtype):
        """Check the results, and return the bytes touched and the kernels in the program."""
        data = np.random.default_rng(0).standard_normal((turns, SIDE, SIDE)).astype(dtype)
        with self.fresh():
            x = static.data("x", data.shape, dtype)
            x.stop_gradient = False
            states = build(x, static.data("n", [1], "int64") if is_fed else turns)
            feed = {"x": data} | ({"n": [turns]} if is_fed else {})
            with profiler.profile() as profile:
                results = self.fetch(states, *static.gradients(states, x), **feed)
        tolerance = 30 * np.finfo(dtype).eps
        np.testing.assert_allclose(results, recurrence(data.astype(float)), tolerance, tolerance)
        return sum(x.bytes for x in profile.kernels), len(profile.kernels)

    def assert_linear(self, build, is_fed=False, dtype="float32"):
        (few, kernels), (many, later) = (self.work(build, n, is_fed, dtype) for n in (64, 640))
        self.assertLess(many, 11 * few)
        self.assertLess(later, 1.1 * kernels)

    @sweep
    def test_each_way_to_read(self):
        for name, read in READS.items():
            with self.subTest(name):
                self.assert_linear(through_a_table(read, WRITES["scatter"]))

    @sweep
    def test_each_way_to_write(self):
        for name, write in WRITES.items():
            with self.subTest(name):
                self.assert_linear(through_a_table(READS["gather"], write))

    def test_half_precision(self):
        for name in ("scatter", "scatter_nd_add"):
            with self.subTest(name):
                self.assert_linear(through_a_table(READS["gather"], WRITES[name]), dtype="float16")

    @sweep
    def test_arrays_and_slices_when_data_decides_the_turns(self):
        slices = through_a_table(READS["slice"], WRITES["setitem of a slice"])
        for build in (through_an_array, through_two_arrays, slices):
            with self.subTest(build.__name__):
                self.assert_linear(build, is_fed=True)

    @sweep
    def test_reads_and_writes_in_branches(self):
        for build in (reading_in_a_branch, writing_in_branches, appending_in_a_branch):
            with self.subTest(build.__name__):
                self.assert_linear(build)

    def test_a_gradient_replays_each_turn_a_fixed_number_of_times(self):
        def work(turns):
            (y,) = self.fetch(grad, x=[1], n=[turns])
            np.testing.assert_allclose(y, 1.001**turns, 1e-4)
            with profiler.profile() as profile:
                self.fetch(grad, x=[1], n=[turns])
            return sum(x.calls for x in profile.kernels)

        x, n = static.data("x", [1]), static.data("n", [1], "int64")
        x.stop_gradient = False
        _, y = while_loop(
            lambda i, _: i < n,
            lambda i, y: (i + 1, (y.log() + np.log(1.001)).exp()),
            [count(), x * 1],
        )
        (grad,) = static.gradients(y, x)
        with mock.patch.multiple(control, MAX_HISTORY=4, MAX_CHECKPOINTS=128):
            self.assertLess(work(500), 11 * work(50))
            work(1201)  # Now several stretches share a checkpoint.


class ConstantTurnsTest(BothPlacesTestCase):
    def test_they_need_no_probe_so_a_run_may_take_several_micro_batches(self):
        x, sums = static.data("x", [1, 8]), tensor.create_array("float32")

        def turn(i):
            tensor.array_write(x[:, i : i + 2].sum(1), i, sums)
            return i + 1

        (i,) = while_loop(lambda i: i < 6, turn, [count()])
        last = tensor.array_read(sums, i - 1)
        options = static.IpuStrategy()
        options.set_graph_config(is_training=False)
        options.set_pipelining_config(batches_per_step=2)
        compiled = static.IpuCompiledProgram(self.main, ipu_strategy=options)
        (result,) = self.fetch(
            last, program=compiled.compile(["x"], [last]), x=np.arange(16, dtype="f").reshape(2, 8)
        )
        self.assertEqual(result.tolist(), [[5 + 6], [13 + 14]])


class BrokenAssumptionTest(BothPlacesTestCase):
    def test_slices_that_change_their_length(self):
        x, n = static.data("x", [10]), static.data("n", [1], "int64")

        def turn(i, chunks, prefixes):
            return i + 4, chunks + x[i : i + 4].mean(), prefixes + x[:i].sum()

        start = [count(), paddle.zeros([]), paddle.zeros([])]
        _, *sums = while_loop(lambda i, *_: i < n, turn, start)
        self.expect(sums, [1.5 + 5.5 + 8.5, 6 + 28], x=np.arange(10, dtype="float32"), n=[10])

    def test_arrays_with_gaps_and_with_items_of_several_shapes(self):
        x, gaps, prefixes = static.data("x", [3]), *[tensor.create_array("float32") for _ in "ab"]

        def loop(write):
            while_loop(lambda i: i < 3, lambda i: (write(i), i + 1)[1], [count()])

        loop(lambda i: tensor.array_write(x[i], 2 * i, gaps))
        loop(lambda i: tensor.array_write(x[: i + 1], i, prefixes))
        fetches = [tensor.array_length(gaps), paddle.concat(gaps), paddle.concat(prefixes)]
        self.expect(fetches, [[5], [1, 2, 3], [1, 1, 2, 1, 2, 3]], x=[1, 2, 3])

    def test_a_read_past_the_end_is_reported(self):
        items = tensor.create_array("int64", [count(5), count(6)])
        turn = lambda i, total: (i + 1, total + tensor.array_read(items, i))  # noqa: E731
        _, total = while_loop(lambda i, _: i < 3, turn, [count(), count()])
        with self.assertRaisesRegex(IndexError, r"index 2 is outside the range \[0, 2\)"):
            self.fetch(total)

    def test_an_array_that_decides_the_condition_outgrows_its_first_room(self):
        items = tensor.create_array("int64", [static.data("n", [1], "int64")])

        def turn(i):
            tensor.array_write(tensor.array_read(items, i) - 1, i + 1, items)
            return i + 1

        while_loop(lambda i: tensor.array_read(items, i) > 0, turn, [count()])
        self.expect([paddle.concat(items)], [np.arange(5000, -1, -1)], n=[5000])

    def test_nested_loops_fill_one_array(self):
        items, n = tensor.create_array("int64"), static.data("n", [1], "int64")

        def outer(i):
            def inner(j):
                tensor.array_write(i * 10 + j, tensor.array_length(items), items)
                return j + 1

            while_loop(lambda j: j <= i, inner, [count()])
            return i + 1

        while_loop(lambda i: i < n, outer, [count()])
        expected = [i * 10 + j for i in range(9) for j in range(i + 1)]
        self.expect([paddle.concat(items)], [expected], n=[9])
