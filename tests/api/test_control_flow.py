"""Branches, loops and arrays in Programs, against the same computations in NumPy."""

import warnings

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import static, tensor
from staticflow._engine.formats import program_desc
from staticflow._engine.program import atomic
from staticflow.static.nn import case, cond, switch_case, while_loop
from tests.support.building import BothPlacesTestCase, parameter
from tests.support.models import strategy


def count(number=0):
    return paddle.full([1], number, "int64")


def differentiable(name="x", shape=(2,)):
    x = static.data(name, list(shape))
    x.stop_gradient = False
    return x


def repeat(times, step, *carries):
    def body(i, *carries):
        return i + 1, *step(*carries)

    return while_loop(lambda i, *_: i < times, body, [count(), *carries])[1:]


class BranchTest(BothPlacesTestCase):
    def test_structures_and_numbers(self):
        x = static.data("x", [2])
        out = cond(
            x.sum() > 0,
            lambda: ({"a": x * 2, "b": [x, 1]}, 2.5, None),
            lambda: ({"b": (-x, 2), "a": x + 1}, 2.5, None),
        )
        self.assertEqual(out[1:], (2.5, None))
        fetches = [out[0]["a"], *out[0]["b"]]
        self.expect(fetches, [[2, 4], [1, 2], 1], x=[1, 2])
        self.expect(fetches, [[0, -1], [1, 2], 2], x=[-1, -2])

    def test_the_other_branch_neither_fails_nor_leaks_nan(self):
        x, n = differentiable(), static.data("n", [], "int64")
        y = cond(n > 0, lambda: x.sqrt() * (8 // n).astype("float32"), lambda: x * x)
        (first,) = static.gradients(y, x)
        (second,) = static.gradients(first, x)
        self.expect([y, first, second], [[1, 4], [-2, -4], [2, 2]], x=[-1, -2], n=0)
        self.expect([y, first, second], [[2, 4], [1, 0.5], [-0.5, -1 / 16]], x=[1, 4], n=4)

    def test_case_and_switch_case(self):
        i = static.data("i", [1], "int32")
        constant = [lambda k=k: count(k) for k in range(3)]
        fetches = [
            case([(i > 5, constant[0]), (i > 0, constant[1])], constant[2]),
            case([(i > 5, constant[0]), (i > 9, constant[1])]),
            switch_case(i, constant),
            switch_case(i, [(7, constant[0]), (1, constant[1])]),
            switch_case(i, {1: constant[0]}, default=constant[2]),
        ]
        for index, expected in {0: "21002", 1: "11110", 7: "00202"}.items():
            self.expect(fetches, [[int(digit)] for digit in expected], i=[index])

    def test_a_branch_writes_outer_variables_and_state(self):
        flag, y = static.data("flag", [], "bool"), paddle.ones([1])
        total = static.create_global_var([1], 0, "float32", persistable=True)

        def write():
            paddle.assign(total + 2, total)
            paddle.assign(y * 5, y)

        self.assertIsNone(cond(flag, write))
        self.expect([y, total], [[5], [2]], flag=True)
        self.expect([y, total], [[1], [0]], flag=False)

    def test_branches_of_different_shapes(self):
        x = differentiable()
        y = cond(x.sum() > 0, lambda: paddle.concat([x, x]), lambda: -x)
        self.assertEqual(y.shape, (-1,))
        fetches = [y, *static.gradients(y, x)]
        self.expect(fetches, [[1, 2, 1, 2], [2, 2]], x=[1, 2])
        self.expect(fetches, [[1, 2], [-1, -1]], x=[-1, -2])

    def test_a_constant_has_a_gradient_through_a_branch(self):
        flag, c = static.data("flag", [], "bool"), paddle.full([2], 3.0)
        c.stop_gradient = False

        def stopped():
            factor = c + 1
            factor.stop_gradient = True
            return factor * c

        self.expect(static.gradients(cond(flag, stopped, lambda: c), c), [[4, 4]], flag=True)

    def test_each_branch_may_hold_an_optimizer(self):
        flag, w = static.data("flag", [], "bool"), parameter([1.0, 2.0])
        loss = (w * w).sum()

        def outer_loss():
            paddle.optimizer.SGD(0.25).minimize(loss)

        def inner_loss():
            paddle.optimizer.Momentum(1.0).minimize(w.sum())

        cond(flag, outer_loss, inner_loss)
        self.expect([w], [[0.5, 1]], flag=True)
        self.expect([w], [[0, 1]], flag=False)
        self.initialise()
        (unchanged,) = self.fetch(w, program=self.main.clone(for_test=True), flag=True)
        self.assertEqual(unchanged.tolist(), [1, 2])

    def test_mistakes_leave_the_program_as_it_was(self):
        x = static.data("x", [2])
        flag, leaked = x.sum() > 0, []
        cond(flag, lambda: leaked.append(x * 2))
        before = str(self.main)
        for error, message, call in [
            (TypeError, "bool Variable", lambda: cond(True, lambda: x, lambda: x)),
            (TypeError, "one element", lambda: cond(x > 0)),
            (TypeError, "must be a function", lambda: cond(flag, x, x)),
            (ValueError, "one structure", lambda: cond(flag, lambda: (x, x), lambda: x)),
            (ValueError, "None and a single", lambda: cond(flag, lambda: x)),
            (ValueError, r"cond \(.*reshape \(", lambda: cond(flag, lambda: x.reshape([3]))),
            (ValueError, "inside a branch", lambda: leaked[0] + 1),
            (ValueError, "is empty", lambda: case([])),
            (TypeError, "integer Variable", lambda: switch_case(flag, [list])),
            (ValueError, "3 twice", lambda: switch_case(count(), [(3, list), (3, list)])),
            (ValueError, "one structure", lambda: while_loop(lambda x: flag, lambda x: [], [x])),
            (ValueError, "input or state", lambda: while_loop(lambda x: flag, paddle.sum, [x])),
        ]:
            with self.subTest(message), self.assertRaisesRegex(error, message), atomic():
                call()
        self.assertEqual(str(self.main), before)


class LoopTest(BothPlacesTestCase):
    def test_nested_loops_and_branches(self):
        def collatz(n, steps):
            return cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

        def add_steps(n, total):
            _, total = while_loop(lambda m, _: m > 1, collatz, [paddle.assign(n), total])
            return n - 1, total

        _, total = while_loop(
            lambda n, _: n > 0, add_steps, [static.data("n", [1], "int64"), count()]
        )
        for n, expected in [(0, 0), (7, 0 + 1 + 7 + 2 + 5 + 8 + 16)]:
            self.expect([total], [[expected]], n=[n])

    def test_derivatives_by_a_loop_variable_and_by_a_parameter(self):
        x, w, n = differentiable(), parameter([2.0, 3.0]), static.data("n", [1], "int64")
        (y,) = repeat(n, lambda y: [y * w], x)
        self.assertIs(y, x)
        by_x, by_w = static.gradients(y, [x, w])
        fetches = [y, by_x, by_w, *static.gradients(by_w, w)]
        self.expect(fetches, [[8, 54], [8, 27], [12, 54], [12, 36]], x=[1, 2], n=[3])
        self.expect(fetches, [[1, 2], [1, 1], [0, 0], [0, 0]], x=[1, 2], n=[0])

    def test_a_stopped_variable_passes_gradients_between_turns(self):
        x, total = differentiable(), paddle.zeros([2])
        total.stop_gradient = False

        def step(power, total, *grown):
            power = power * x
            return power, total + power, *[paddle.concat([y, y]) for y in grown]

        for grown in ([], [count()]):
            _, y, *_ = repeat(3, step, paddle.ones([2]), paddle.assign(total), *grown)
            self.expect(static.gradients(y, x), [[1 + 2 + 3, 1 + 4 + 12]], x=[1, 2])

    def test_each_turn_draws_anew_and_the_gradient_sees_the_same_draws(self):
        x = differentiable(shape=[64])
        (y,) = repeat(8, lambda y: [y + F.dropout(x, 0.5)], x * 0)
        for run in self.places([y, *static.gradients(y, x)], ["x"]):
            value, grad = run(x=np.ones(64, "float32"))
            np.testing.assert_array_equal(value, grad)
            self.assertGreater(len(set(value)), 3)
        (value,) = self.fetch(y, program=self.main.clone(for_test=True), x=np.ones(64, "float32"))
        self.assertEqual(set(value), {8})

    def test_a_variable_that_grows_until_the_data_says_stop(self):
        x = differentiable(shape=[1])
        (y,) = while_loop(lambda y: y.sum() < 7, lambda y: paddle.concat([y, y]), [x * 1])
        fetches = [y, *static.gradients(y, x)]
        self.expect(fetches, [[2] * 4, [4]], x=[2])
        self.expect(fetches, [[9], [1]], x=[9])

    def test_arrays(self):
        x, squares = differentiable(), tensor.create_array("float32")

        def body(i, squares):
            last = tensor.array_read(squares, i)
            return i + 1, tensor.array_write(last * last, i + 1, squares)

        tensor.array_write(x, count(), squares)
        while_loop(lambda i, _: i < 2, body, [count(), squares])
        y = tensor.array_read(squares, static.data("at", [1], "int64"))
        fetches = [tensor.array_length(squares), y, *static.gradients(y, x)]
        self.expect(fetches, [[3], [1, 16], [4, 32]], x=[1, 2], at=[2])
        self.expect(fetches, [[3], [1, 4], [2, 4]], x=[1, 2], at=[1])
        stacked, sizes = tensor.tensor_array_to_tensor(squares, 1, use_stack=True)
        fetches = [stacked, sizes, paddle.concat(squares), paddle.stack(squares, 1)]
        expected = [[[1, 1, 1], [2, 4, 16]], [1, 1, 1], [1, 2, 1, 4, 1, 16]]
        self.expect(fetches, [*expected, expected[0]], x=[1, 2], at=[0])
        with self.assertRaisesRegex(IndexError, r"read_from_array \(test_.*3 is outside.*\[0, 3\)"):
            self.fetch(y, x=[1, 2], at=[3])
        with self.assertRaisesRegex(TypeError, "is an array"):
            squares + 1

    def test_paddles_quirks_warn(self):
        x = differentiable()
        with self.assertWarnsRegex(UserWarning, "one by one"):
            swapped = repeat(1, lambda a, b: (b, a), count(1), count(2))
        self.expect(swapped, [[2], [2]])
        with self.assertWarnsRegex(UserWarning, "cannot update the Python value 5"):
            self.assertEqual(repeat(1, lambda k: [k + 1], 5), [5])
        (y,) = repeat(2, lambda y: [y + x], paddle.zeros([2]))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.assertEqual(static.gradients(y, x), [])
        self.assertRegex(str(caught[0].message), f"no gradient passes .*'{y.name}'")
        self.assertEqual([warning.filename for warning in caught], [__file__] * 2)

    def test_a_fault_in_a_loop_names_its_op_and_keeps_the_state(self):
        total = static.create_global_var([1], 0, "int64", persistable=True)
        n = static.data("n", [1], "int64")
        repeat(5, lambda n, total: (n - 1, total + 12 // n), n, total)
        for run in self.places([total], ["n"]):
            with self.assertRaisesRegex(ZeroDivisionError, r"floordiv \(test_control_flow.py"):
                run(n=[3])
            self.assertEqual(run(n=[-12])[0].tolist(), [-5])

    def test_ctrl_c_stops_an_endless_loop(self):
        n = static.data("n", [1], "int64")
        while_loop(lambda n: n > 0, lambda n: n * 1, [n])
        for run in self.places([n], ["n"]):
            run(n=[0])
            with self.interrupted():
                run(n=[1])
            self.assertEqual(run(n=[-1])[0].tolist(), [-1])


class WholeProgramTest(BothPlacesTestCase):
    def build(self, inner_index=1):
        x = static.data("x", [2, 3])
        with static.ipu_shard_guard(0):
            first = parameter(np.eye(3) + 0.1)
            (h,) = repeat(2, lambda h: [paddle.tanh(h @ first)], x @ first)

        def layer():
            with static.ipu_shard_guard(inner_index):
                return h @ parameter(np.eye(3) - 0.2)

        with static.ipu_shard_guard(1):
            loss = cond(h.sum() > 0, layer, lambda: -h).square().mean()
        paddle.optimizer.SGD(0.5).minimize(loss)
        self.initialise()
        return loss

    def weights(self):
        return [self.state(x.name) for x in self.main.all_parameters()]

    def test_pipelines_and_replicas_train_like_one_worker(self):
        x = np.random.default_rng(0).standard_normal((12, 3)).astype("float32")
        loss, results = self.build(), []
        recomputing = strategy(2, True, A=3, R=2, auto_recomputation=3)
        for options in (strategy(A=6), strategy(2, True, A=6), recomputing):
            self.initialise()
            compiled = static.IpuCompiledProgram(self.main, ipu_strategy=options)
            self.fetch(loss, program=compiled.compile(["x"], [loss]), x=x)
            results.append(self.weights())
        self.initialise()
        for result in results[1:]:
            np.testing.assert_allclose(result, results[0], rtol=1e-5, atol=1e-6)
        self.assertTrue((np.array(results[0]) != self.weights()).all())

    def test_a_branch_lies_on_one_stage(self):
        loss = self.build(inner_index=0)
        with self.assertRaisesRegex(static.PlacementError, "one stage.*matmul_v2"):
            static.IpuCompiledProgram(self.main, ipu_strategy=strategy(2, A=3)).compile(
                ["x"], [loss]
            )

    def test_sub_blocks_print_and_survive_bytes(self):
        loss = self.build()
        tensor.array_length(tensor.create_array("float32", [loss]))
        self.assertEqual([block.parent_idx for block in self.main.blocks], [-1, 0, 0, 0])
        self.assertRegex(str(self.main), r"while\(.*sub_block=1(.|\n)*block 1, in block 0:")
        parsed = program_desc.parse(program_desc.serialize(self.main))
        self.assertEqual(str(parsed), str(self.main))
        results = []
        for program in (self.main, parsed, self.main.clone()):
            self.initialise()
            self.fetch(loss.name, program=program, x=np.ones((2, 3), "float32"))
            results.append(self.weights())
        np.testing.assert_array_equal(results[1:], [results[0]] * 2)
