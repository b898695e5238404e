"""Python is the oracle: a converted function's Program must do what running it does."""

import contextlib
import copy
import inspect
import io
import os
import sys
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import jit, nn, static
from staticflow.jit._conversion import functions
from staticflow.static import InputSpec
from tests.support.converted import FUNCTIONS, INPUTS, Model
from tests.support.dynamic import DynamicTestCase, run_script

ROWS = [InputSpec([None, 3], "float32", "x")]


def run(function, x, outputs=None):
    return static.Executor().run(function.main_program, {"x": x}, outputs or function.outputs)


def op_types(function):
    return [op.type for op in function.main_program.global_block().ops]


class ControlFlowTest(DynamicTestCase):
    @mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference")
    def test_programs_give_the_values_and_gradients_of_python(self):
        for name, function in FUNCTIONS.items():
            with self.subTest(name):
                converted = jit.to_static(function, ROWS)
                with static.program_guard(converted.main_program):
                    slope = static.gradients(converted.outputs[0].sum(), converted.inputs)
                for array in INPUTS:
                    x = paddle.to_tensor(array, stop_gradient=False)
                    expected = paddle.utils.flatten(function(x))
                    expected += paddle.grad(expected[0].sum(), x)
                    actual = run(converted, array, converted.outputs + slope)
                    for ours, theirs in zip(actual, expected, strict=True):
                        self.assert_close(ours, theirs)

    def test_only_tensors_make_ops_of_control_flow(self):
        def plain(x, depth=2):
            for i in range(5):
                if i == depth:
                    break
                with contextlib.suppress(KeyError):
                    x = x * {0: 2}[i]
            try:
                return x if (width := x.shape[1]) == 3 else None
            finally:
                assert width == 3

        self.assertEqual(
            {"while", "conditional_block"} & {*op_types(jit.to_static(plain, ROWS))}, set()
        )
        self.assert_close(run(jit.to_static(plain, ROWS), INPUTS[0])[0], INPUTS[0] * 2)
        self.assertEqual(op_types(jit.to_static(FUNCTIONS["halving"], ROWS)).count("while"), 1)

    def test_a_long_range_with_a_break_is_not_written_out(self):
        @jit.to_static(input_spec=ROWS)
        def grow(x):
            for _ in range(10**9):
                x = x * 2
                if x.abs().max() > 100:
                    break
            return x

        self.assert_close(run(grow, INPUTS[1])[0], grow(INPUTS[1]))
        self.assertLess(len(op_types(grow)), 100)

    def test_an_assert_holds_in_each_run(self):
        @jit.to_static(input_spec=ROWS)
        def checked(x):
            assert x.mean() > 0
            return x + 1

        self.assert_close(run(checked, INPUTS[0])[0], INPUTS[0] + 1)
        self.assertRaises(ValueError, run, checked, INPUTS[1])

    def test_no_grad_stops_gradients_in_the_program(self):
        @paddle.no_grad()
        def factor(x):
            return x * 2 if x.mean() > 0 else x

        converted = jit.to_static(lambda x: x * factor(x), ROWS)
        with static.program_guard(converted.main_program):
            slope = static.gradients(converted.outputs[0].sum(), converted.inputs)
        self.assert_close(run(converted, INPUTS[0], slope)[0], INPUTS[0] * 2)

    def test_a_py_layer_keeps_what_it_computes_for_its_gradient(self):
        class Leaky(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x):
                y, ctx.is_positive = x.tanh(), x > 0
                ctx.save_for_backward(x, y)
                return y

            @staticmethod
            def backward(ctx, grad):
                x, y = ctx.saved_tensor()
                return grad * paddle.where(ctx.is_positive, x, y)

        converted, x = jit.to_static(Leaky.apply, ROWS), INPUTS[2]
        with static.program_guard(converted.main_program):
            slope = static.gradients(converted.outputs[0].sum(), converted.inputs)
        self.assert_close(run(converted, x, slope)[0], np.where(x > 0, x, np.tanh(x)))

    def test_what_cannot_be_converted_names_the_line(self):
        def none_or_tensor(x):
            y = None
            if x.sum() > 0:  # here
                y = x
            return y

        def text(x):
            mode = "a"
            while x.sum() > 0:  # here
                x, mode = x - 1, "b"
            return x * len(mode)

        def raises(x):
            if x.sum() > 0:
                raise KeyError  # here
            return x

        def many_elements(x):
            return x if x > 0 else -x  # here

        def comprehension(x):
            return [x[i] for i in range(x.shape[0])]  # here

        def shrinks(x):
            items = [x, x]
            if x.sum() > 0:  # here
                items.pop()
            return items

        for function, cause in [
            (none_or_tensor, "'y' would be a tensor .* or None"),
            (text, "'mode' would be 'a' or 'b'"),
            (raises, "assert"),
            (many_elements, "one element"),
            (comprehension, "for statement"),
            (shrinks, "only gain"),
        ]:
            lines, first = inspect.getsourcelines(function)
            line = first + next(i for i, x in enumerate(lines) if "# here" in x)
            with self.assertRaisesRegex(Exception, f"test_to_static.py:{line}.*{cause}"):
                op_types(jit.to_static(function, ROWS))

    def test_functions_can_be_left_alone(self):
        def sign(x):
            return x if x.sum() > 0 else -x

        self.assertIn("conditional_block", op_types(jit.to_static(lambda x: sign(x), ROWS)))
        with mock.patch.object(functions, "ignored_modules", set(functions.ignored_modules)):
            jit.ignore_module([sys.modules[__name__]])
            self.assertRaisesRegex(TypeError, "no value", op_types, jit.to_static(sign, ROWS))
        jit.not_to_static(sign)
        self.assertRaisesRegex(
            TypeError, "no value", op_types, jit.to_static(lambda x: sign(x), ROWS)
        )


class Counter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.line, self.last = nn.Linear(3, 1), None
        self.register_buffer("calls", paddle.zeros([]))

    @jit.to_static
    def forward(self, x, factor=1):
        """Scale a line."""
        self.last = self.line(x)
        if x.mean() > 0:
            self.calls = self.calls + 1
        return self.last * factor


class StaticFunctionTest(DynamicTestCase):
    def test_training_equals_that_of_the_plain_layer(self):
        models = Model(), jit.to_static(Model(), ROWS)
        for model in models:
            optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())
            for x in INPUTS:
                model(paddle.to_tensor(x))[0].sum().backward()
                optimizer.step()
                optimizer.clear_grad()
            model.eval()
        for x in INPUTS:
            self.assert_close(run(models[1].forward, x)[0], models[0](paddle.to_tensor(x)))

    def test_each_instance_has_programs_of_its_own(self):
        first, second = Counter(), Counter()
        self.assertRaisesRegex(ValueError, "input_spec", getattr, first.forward, "concrete_program")
        for layer in (first, second, copy.deepcopy(first)):
            expected = layer(INPUTS[0], factor=3)
            self.assert_close(run(layer.forward, INPUTS[0])[0], expected)
            concrete = layer.forward.concrete_program
            self.assertIs(concrete.inputs[0], layer)
            self.assertIs(concrete.parameters[0], layer.line.weight)
        self.assertEqual(first.forward.__doc__, "Scale a line.")

    def test_tracing_leaves_attributes_be_and_runs_write_buffers(self):
        layer = Counter()
        layer.forward.get_concrete_program(*ROWS)
        concrete, _ = layer.forward.get_concrete_program(*ROWS)
        self.assertEqual((layer.forward.get_traced_count(), layer.last), (1, None))
        for x in (INPUTS[0], INPUTS[1], INPUTS[0]):
            static.Executor().run(concrete.main_program, {"x": x})
        self.assertEqual(float(layer.calls), 2)

    def test_super_and_private_names_work_in_a_branch(self):
        class Doubled(nn.Linear):
            __factor = 2

            def forward(self, x):
                if x.mean() > 0:
                    x = super().forward(x) * self.__factor
                return x

        layer = jit.to_static(Doubled(3, 3), ROWS)
        self.assert_close(run(layer.forward, INPUTS[0])[0], layer(INPUTS[0]))

    def test_rollback_and_the_switch_give_plain_python(self):
        outer = jit.to_static(nn.Sequential(Counter()), ROWS)
        self.assertIn("if_statement", outer[0].forward.code)
        self.addCleanup(jit.enable_to_static, True)
        jit.enable_to_static(False)
        self.assertRaisesRegex(RuntimeError, "enable_to_static", jit.save, outer, "unused")
        outer.forward.rollback()
        self.assertTrue(inspect.ismethod(outer.forward) and inspect.ismethod(outer[0].forward))

    def test_in_a_program_a_call_appends_its_ops(self):
        with static.program_guard(program := static.Program()):
            y, _ = jit.to_static(FUNCTIONS["halving"])(static.data("x", [-1, 3]))
        (actual,) = static.Executor().run(program, {"x": INPUTS[2]}, [y])
        self.assert_close(actual, FUNCTIONS["halving"](paddle.to_tensor(INPUTS[2]))[0])

    def test_the_converted_code_can_be_logged(self):
        with contextlib.redirect_stderr(log := io.StringIO()):
            jit.set_code_level(100)
            op_types(jit.to_static(lambda x: x or x + 1, [InputSpec([])]))
        jit.set_code_level(0)
        self.assertIn("either", log.getvalue())

    def test_bad_arguments_are_refused(self):
        for cause, arguments in [
            ("function or a Layer", {"function": 3}),
            ("list or a tuple", {"input_spec": ROWS[0]}),
            ("BuildStrategy", {"build_strategy": {}}),
            ("no argument 'spec'", {"spec": ROWS}),
        ]:
            self.assertRaisesRegex(TypeError, cause, jit.to_static, **arguments)
        self.assertRaisesRegex(
            TypeError, "do not fit", op_types, jit.to_static(FUNCTIONS["logic"], [])
        )

    def test_a_script_need_not_choose_its_mode(self):
        source = """
            model = paddle.jit.to_static(nn.Linear(2, 1), [static.InputSpec([None, 2])])
            print(len(model.forward.concrete_program.parameters), model(paddle.ones([3, 2])).shape)
            """
        self.assertEqual(run_script(source), "2 [3, 1]\n")
