"""Python inside a run, custom ops, and sizes that depend on data."""

import contextlib
import io
import warnings

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import static
from staticflow._engine.formats import program_desc
from staticflow.static.nn import cond, while_loop
from staticflow.static.nn.control_flow import Assert
from tests.api.test_control_flow import count, differentiable, repeat
from tests.support.building import BothPlacesTestCase, parameter
from tests.support.models import strategy


def result_like(x):
    return x.block.program.current_block().create_var(shape=x.shape, dtype=x.dtype)


def printed_by(run, **feed):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        run(**feed)
    return output.getvalue().splitlines()


class PrintTest(BothPlacesTestCase):
    def test_the_value_and_its_gradient(self):
        x = differentiable(shape=[3])
        y = static.Print(x, message="hi", summarize=2, print_tensor_lod=False)
        for run in self.places(static.gradients((y * y).sum(), x), ["x"]):
            lines = printed_by(run, x=[1.5, 2, 3])
            details = ["message: hi", "place: Place(cpu)", "shape: [3]", "layout: NCHW"]
            details += ["dtype: float32", "data: [1.5 2]"]
            self.assertEqual(lines[:7], ["Variable: x", *[f"  - {line}" for line in details]])
            self.assertEqual(lines[7::6], ["Variable: x@GRAD", "  - data: [3 4]"])

    def test_it_prints_unread_once_for_each_turn_that_reaches_it(self):
        def step(n, y):
            cond(n % 2 == 1, lambda: [static.Print(n, first_n=3)][:0], list)
            return n + 1, y * y

        x = differentiable()
        repeat(4, step, count(), x)
        for run in self.places(static.gradients(x, x), ["x"]):
            for expected in ([1, 3], [1], []):
                data = [line for line in printed_by(run, x=[1, 1]) if "data" in line]
                self.assertEqual(data, [f"  - data: [{n}]" for n in expected])

    def test_an_assertion_shows_its_data(self):
        x = static.data("x", [2])
        Assert(x.sum() > 0, [x])
        for run in self.places([], ["x"]):
            run(x=[1, 2])
            with self.assertRaisesRegex(ValueError, r"(?s)assert \(test_.*data: \[-3 2\]"):
                run(x=[-3, 2])


class PyFuncTest(BothPlacesTestCase):
    def test_results_and_gradients(self):
        def backward(b, tanh, _, tanh_grad, other_grad):
            return tanh_grad * (1 - tanh**2) + other_grad * b, None

        a, b = differentiable("a", [-1, 2]), differentiable("b", [-1, 2])
        outs = [result_like(a), result_like(a)]
        returned = static.py_func(lambda a, b: (np.tanh(a), a * b), [a, b], outs, backward, a)
        self.assertIs(returned, outs)
        fetches = [outs[0], *static.gradients(outs, [a, b])]
        tanh = np.tanh([[0.0, 1.0]])
        self.expect(fetches, [tanh, 1 - tanh**2 + [3, 4], [[0, 0]]], a=[[0, 1]], b=[[3, 4]])
        self.assertEqual(self.fetch(outs[1], a=[[1, 2]] * 3, b=[[3, 4]] * 3)[0].shape, (3, 2))

    def test_an_exception_reaches_the_user_and_changes_nothing(self):
        class OwnError(Exception):
            def __init__(self, first, second):
                super().__init__(f"{first} {second}")

        def check(x):
            if x < 0:
                raise OwnError("too", "small")

        x, w = static.data("x", []), parameter([1.0])
        paddle.optimizer.SGD(1.0).minimize(w.sum() * x)
        static.py_func(check, w.sum(), None)
        for run in self.places([w], ["x"]):
            with self.assertRaisesRegex(OwnError, r"py_func \(test_extending.py:\d+\): too small"):
                run(x=2)
            self.assertEqual(run(x=0.25)[0].tolist(), [0.75])

    def test_a_missing_gradient_is_never_a_silent_zero(self):
        x = differentiable()
        with self.assertWarnsRegex(UserWarning, "no gradient reaches"):
            self.assertEqual(static.gradients(static.py_func(np.exp, x, result_like(x)), x), [])
        y = static.py_func(np.exp, x, result_like(x), lambda x, y, grad: grad * y)
        second = static.gradients(static.gradients(y, x), x)
        with self.assertRaisesRegex(NotImplementedError, r"py_func \(test_.*custom_op"):
            self.fetch(*second, x=[1, 2])

    def test_calls_on_one_tensor_are_all_made_in_order(self):
        x, seen = static.data("x", []), []
        for label in "aab":
            static.py_func(lambda _, label=label: seen.append(label), x, None)
        for run in self.places([], ["x"]):
            run(x=1)
        self.assertEqual("".join(seen), "aab" * 2)

    def test_a_function_cannot_reenter_the_run(self):
        x, w = static.data("x", []), parameter([1.0])
        for stage in range(2):
            with static.ipu_shard_guard(stage):
                x = x * w
                static.py_func(lambda x, s=stage: s and self.state(w.name), x, None)
        for run in self.places([x], ["x"], num_ipus=2, enable_manual_shard=True):
            with self.assertRaisesRegex(RuntimeError, "py_func.*nor touch a Scope"):
                run(x=1)

    def test_a_result_of_another_shape(self):
        x = static.data("x", [2])
        out = static.py_func(lambda x: x[:1], x, result_like(x))
        for run in self.places([out], ["x"]):
            with self.assertRaisesRegex(ValueError, r"py_func.*float32\[1\] where float32\[2\]"):
                run(x=[1, 2])

    def test_every_micro_batch_of_every_replica_calls_once_despite_recomputation(self):
        seen, x = [], static.data("x", [1])

        def record(x):
            seen.append(x.item())
            return x

        with static.ipu_shard_guard(0):
            hidden = static.py_func(record, x, result_like(x)) * parameter([1.0])
        with static.ipu_shard_guard(1):
            loss = (hidden * parameter([2.0])).sum()
        paddle.optimizer.SGD(0.1).minimize(loss)
        self.initialise()
        options = strategy(2, True, A=3, R=2, auto_recomputation=3)
        program = static.IpuCompiledProgram(self.main, ipu_strategy=options).compile([x], [loss])
        self.fetch(loss, program=program, x=list(range(6)))
        self.assertEqual(sorted(seen), list(range(6)))
        (call,) = program.describe_host_calls()
        self.assertRegex(call, r"py_func \(test_extending.py:\d+\), forward on stage 0")

    def test_ctrl_c_stops_a_loop_of_host_calls(self):
        n = static.data("n", [1], "int64")
        while_loop(lambda n: n > 0, lambda n: static.py_func(abs, n, result_like(n)), [n])
        for run in self.places([n], ["n"]):
            run(n=[0])
            with self.interrupted():
                run(n=[1])


def scaled_floor(x, *, factor):
    return x.astype("int32").astype("float32") * factor


class CustomOpTest(BothPlacesTestCase):
    def test_without_a_gradient_of_its_own(self):
        x = differentiable()
        low, high = static.custom_op(lambda x: (x * x, x * x * x))(x)
        self.assertEqual(self.op_types(), ["custom_op"])
        self.expect([high, *static.gradients(low + high, x)], [[1, 8], [5, 16]], x=[1, 2])

    def test_its_own_gradient_is_used_to_any_order_in_loops_and_from_bytes(self):
        op = static.custom_op(scaled_floor, lambda grad, out, x, factor: grad * out * x * factor)
        x = differentiable()
        (y,) = repeat(1, lambda y: [op(y, factor=2)], x * 1)
        (first,) = static.gradients(y, x)
        fetches = [y.name, first.name, static.gradients(first, x)[0].name]
        self.main = program_desc.parse(program_desc.serialize(self.main))
        x, y = np.array([1.5, 2.5]), np.array([2, 4])
        self.expect(fetches, [y, 2 * x * y, 2 * y + 2 * x * (2 * x * y)], x=x.tolist())

    def test_add_custom_op_changes_no_result(self):
        y = static.custom_op(scaled_floor)(static.data("x", [2]), factor=3)
        mapping = {"paddle_op": "scaled_floor", "popart_op": "ScaledFloor"}
        for run in self.places([y], ["x"], custom_op=mapping):
            self.assertEqual(run(x=[1.5, 2])[0].tolist(), [3, 6])

    def test_static_pylayer(self):
        x = differentiable()
        y = static.nn.static_pylayer(paddle.square, [x], lambda grad: grad * 7)
        z = static.nn.static_pylayer(paddle.square, [x])
        self.expect([y, *static.gradients(y + z, x)], [[1, 4], [7, 7]], x=[1, 2])

    def test_mistakes(self):
        x, w = differentiable(), parameter([1.0, 2.0])
        for message, forward, gradient in [
            ("leave out", lambda x: x * w, lambda grad, out, x: grad),
            ("but its gradient is", paddle.exp, lambda grad, out, x: grad.sum()),
            ("cannot have 2 gradients", paddle.exp, lambda grad, out, x: (grad, grad)),
        ]:
            with self.subTest(message), self.assertRaisesRegex(ValueError, message):
                static.custom_op(forward, gradient)(x)
        self.assertEqual((self.main.num_blocks, self.op_types()), (1, []))


class ProbeTest(BothPlacesTestCase):
    def doubled_if(self, flag, x):
        return cond(flag, lambda: paddle.concat([x, x]), lambda: x)

    def test_a_probe_disturbs_neither_random_draws_nor_state(self):
        def history(is_probing):
            with self.fresh():
                runs = static.create_global_var([1], 0, "float32", persistable=True)
                noise = F.dropout(paddle.assign(runs + 1, runs), 0.5)
                size = self.doubled_if(noise > 0, noise) if is_probing else noise
                for run in self.places([noise, size], []):
                    paddle.seed(1)
                    yield [run() for _ in range(8)]

        for probing, plain in zip(list(history(True)), list(history(False)), strict=True):
            draws = [noise.item() for noise, _ in probing]
            self.assertEqual(draws, [noise.item() for noise, _ in plain])
            self.assertEqual([x.size for _, x in probing], [1 + (x > 0) for x in draws])
            self.assertEqual({x > 0 for x in draws}, {True, False})

    def test_variants_are_bounded(self):
        at = static.data("at", [1], "int64")
        array = paddle.tensor.array_write(at, at)
        length = paddle.tensor.array_length(array)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            lengths = [self.fetch(length, at=[i % 35])[0].item() for i in range(40)]
        self.assertEqual(lengths, [i % 35 + 1 for i in range(40)])
        self.assertEqual(["more than 32" in str(x.message) for x in caught], [True])

    def test_several_micro_batches_cannot_differ_in_size(self):
        x = static.data("x", [1])
        y = self.doubled_if(x > 0, x)
        with self.assertRaisesRegex(NotImplementedError, r"test_extending.py.*depends on data"):
            static.IpuCompiledProgram(self.main, ipu_strategy=strategy(B=2)).compile([x], [y])
