"""Programs, their guards and names, and the mistakes that building reports."""

import inspect

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow.nn import functional as F
from staticflow.utils import unique_name
from tests.support.building import ProgramTestCase


def next_line():
    return f"test_program.py:{inspect.currentframe().f_back.f_lineno + 1}"


def placement(variable):
    attrs = variable.op.all_attrs()
    return attrs.get("ipu_index"), attrs.get("ipu_stage")


class ProgramTest(ProgramTestCase):
    def test_ops_and_variables_can_be_read_back(self):
        image = static.data("image", [None, 3, 8, 8])
        result = nn.Conv2D(3, 4, 3, stride=2)(image)
        block = self.main.global_block()
        conv = block.ops[0]
        self.assertEqual(self.op_types(), ["conv2d", "reshape2", "elementwise_add"])
        self.assertEqual((conv.input("Input"), conv.input("Filter")), (["image"], ["conv2d_0.w_0"]))
        self.assertEqual(conv.attr("strides"), [2, 2])
        self.assertEqual(block.var(conv.output("Output")[0]).shape, (-1, 4, 3, 3))
        self.assertIs(result.op, block.ops[-1])
        self.assertEqual((image.stop_gradient, image.persistable, image.ndim), (True, False, 4))
        self.assertEqual(self.op_types(self.startup), ["gaussian_random", "fill_constant"])

    def test_printing_shows_types_roles_and_lines(self):
        x = static.data("x", [-1, 2])
        line = next_line()
        loss = nn.Linear(2, 3)(x).mean()
        paddle.optimizer.SGD().minimize(loss)
        text = str(self.main)
        self.assertIn("param linear_0.w_0: float32[2, 3]", text)
        self.assertRegex(text, rf"float32\[-1, 3\] = matmul_v2\(X=x, Y=linear_0.w_0.*# {line}")
        self.assertRegex(text, r"(?s)forward:.*backward:.*optimize:.*sgd\(")

    def test_guards_are_restored_after_an_error(self):
        x = static.data("x", [2])
        with (
            self.assertRaises(KeyError),
            static.program_guard(static.Program(), static.Program()),
            static.ipu_shard_guard(1, 1),
            static.name_scope("lost"),
        ):
            raise KeyError
        self.assertIs(static.default_main_program(), self.main)
        self.assertIs(static.default_startup_program(), self.startup)
        self.assertEqual((placement(-x), (-x).op.attr("op_namescope")), ((None, None), "/"))

    def test_name_scopes_nest(self):
        with static.name_scope("encoder"), static.name_scope("attention"):
            self.assertEqual(paddle.ones([1]).op.attr("op_namescope"), "/encoder/attention/")

    def test_a_nested_shard_guard_replaces_both_values(self):
        x = static.data("x", [2])
        with static.ipu_shard_guard(index=1, stage=2):
            with static.ipu_shard_guard(index=0):
                self.assertEqual(placement(-x), (0, None))
            self.assertEqual(placement(-x), (1, 2))

    def test_set_ipu_shard_guards_each_call(self):
        x, layer = static.data("x", [2]), nn.ReLU()
        self.assertIs(static.set_ipu_shard(layer, 1, 2), layer)
        self.assertEqual(placement(layer(x)), (1, 2))
        self.assertEqual(placement(static.set_ipu_shard(F.relu, index=3)(x)), (3, None))
        self.assertEqual(placement(nn.ReLU()(x)), (None, None))
        self.assertRaises(TypeError, static.set_ipu_shard, "relu")

    def test_names_count_calls_and_a_prefix_doubles(self):
        nn.Linear(2, 2)(static.data("x", [1, 2]))
        self.assertEqual(nn.Linear(2, 2).weight.name, "linear_2.w_0")
        with unique_name.guard("t_"):
            self.assertEqual(nn.Linear(2, 2).bias.name, "t_t_linear_0.b_0")
        self.assertEqual(unique_name.generate("linear"), "linear_3")

    def test_restarted_counters_do_not_overwrite_results(self):
        first = paddle.ones([1])
        with unique_name.guard():
            second = paddle.zeros([1])
        self.assertEqual([x.item() for x in self.fetch(first, second)], [1, 0])

    def test_an_operator_follows_its_variable_out_of_the_guard(self):
        x = static.data("x", [2])
        with static.program_guard(static.Program()):
            self.assertIs((x * 2).block.program, self.main)

    def test_variables_hash_by_identity_although_equality_is_an_op(self):
        x, y = static.data("x", [2]), static.data("y", [2])
        self.assertEqual({x: 1, y: 2}[y], 2)
        self.assertNotIn(x, [None, "x"])
        self.assertEqual((x == y).op.type, "equal")

    def test_edits_reach_the_next_run(self):
        result = paddle.ones([1]) * 2
        self.assertEqual(self.fetch(result)[0], 2)
        result.op._set_attr("scale", 5.0)
        self.assertEqual(self.fetch(result)[0], 5)

    def test_a_persistable_global_var_keeps_what_is_assigned(self):
        kept = static.create_global_var([1], 5, "int64", persistable=True)
        scratch = static.create_global_var([1], 5, "int64")
        for counter in kept, scratch:
            paddle.assign(counter + 1, counter)
        self.initialise()
        counts = [[x.item() for x in self.fetch(kept, scratch)] for _ in range(2)]
        self.assertEqual(counts, [[6, 6], [7, 6]])

    def test_state_dict_separates_parameters_from_optimizer_state(self):
        loss = static.nn.fc(static.data("x", [1, 2]), 1, bias_attr=False).sum()
        paddle.optimizer.Momentum(0.5).minimize(loss)
        self.assertRaisesRegex(RuntimeError, "fc_0.w_0.*startup", self.main.state_dict)
        self.initialise()
        self.assertEqual(set(self.main.state_dict("param")), {"fc_0.w_0"})
        self.assertEqual(
            set(self.main.state_dict("opt")), {"learning_rate_0", "fc_0.w_0_velocity_0"}
        )
        self.assertEqual(np.array(self.main.state_dict()["learning_rate_0"]), 0.5)


class CloneTest(ProgramTestCase):
    def test_a_clone_is_independent(self):
        result = paddle.ones([1]) * 2
        clone = self.main.clone()
        clone.global_block().ops[-1]._set_attr("scale", 3.0)
        with static.program_guard(clone):
            negated = -result
        self.assertEqual(len(self.op_types()), 2)
        self.assertEqual(self.fetch(result)[0], 2)
        self.assertEqual(self.fetch(result, negated, program=clone), [3, -3])

    def test_a_clone_for_testing_neither_trains_nor_drops_nor_moves_statistics(self):
        h = F.dropout(static.nn.batch_norm(static.data("x", [-1, 2]), epsilon=0.0))
        forward = self.op_types()
        paddle.optimizer.Adam().minimize(h.square().mean())
        test = self.main.clone(for_test=True)
        self.assertEqual(self.op_types(test), [*forward, "square", "reduce_mean"])
        self.assertEqual([x.name for x in test.list_vars() if "@" in x.name or "acc" in x.name], [])
        self.initialise()
        x = np.arange(8, dtype="float32").reshape(4, 2)
        for _ in range(2):
            np.testing.assert_array_equal(self.fetch(h, program=test, x=x)[0], x)

    def test_a_clone_for_testing_keeps_gradients_that_the_model_reads(self):
        w = paddle.create_parameter([], "float32", default_initializer=nn.initializer.Constant(3))
        penalty = static.gradients(w * w, w)[0].square()
        paddle.optimizer.SGD(1.0).minimize(penalty)
        test = self.main.clone(for_test=True)
        self.initialise()
        self.assertEqual(self.op_types(test).count("backward"), 1)
        self.assertEqual(self.fetch(penalty, w, program=test), [36, 3])


class MistakeTest(ProgramTestCase):
    def assert_refused(self, error, pattern, call, *args, **kwargs):
        before = str(self.main), str(self.startup), list(self.main.global_block().vars)
        with self.assertRaisesRegex(error, pattern) as caught:
            call(*args, **kwargs)
        self.assertRegex(str(caught.exception), r"test_program.py:\d+")
        self.assertEqual(
            (str(self.main), str(self.startup), [*self.main.global_block().vars]), before
        )

    def test_shapes_that_do_not_fit(self):
        a, b = static.data("a", [2, 3]), static.data("b", [4, 5])
        self.assert_refused(ValueError, r"matmul.*\[2, 3\].*\[4, 5\]", paddle.matmul, a, b)
        self.assert_refused(ValueError, r"add.*\[2, 3\].*\[4, 5\]", lambda: a + b)
        self.assert_refused(ValueError, r"reshape.*\[2, 3\].*\[4, -1\]", a.reshape, [4, -1])
        self.assert_refused(ValueError, "one size may be -1", a.reshape, [-1, -1])
        self.assert_refused(ValueError, r"concat.*\[2, 3\].*\[4, 5\]", paddle.concat, [a, b])
        self.assert_refused(ValueError, "2 equal pieces", a.split, 2, 1)
        self.assert_refused(ValueError, "sections", a.split, [4, -1], 1)
        self.assert_refused(ValueError, "axis 2", a.sum, 2)
        self.assert_refused(ValueError, "cannot write", paddle.assign, a, b)
        self.assert_refused(ValueError, "4 axes", F.max_pool2d, a, 2)
        self.assert_refused(
            ValueError, "labels", F.cross_entropy, a, static.data("y", [3], "int64")
        )

    def test_the_error_names_the_calling_line(self):
        x = static.data("x", [2])
        with self.assertRaises(ValueError) as caught:
            line = next_line()
            x.reshape([3])
        self.assertIn(f"reshape ({line})", str(caught.exception))

    def test_a_failed_call_takes_back_its_parameters_ops_and_names(self):
        x = static.data("x", [2, 3])
        self.assert_refused(ValueError, "activation", static.nn.fc, x, 4, activation="rellu")
        self.assert_refused(TypeError, "ParamAttr", nn.Linear, 3, 4, bias_attr=7)
        self.assertEqual(unique_name.generate("fc"), "fc_0")
        model = nn.Sequential(nn.Linear(3, 4), nn.Linear(5, 1))
        self.assertEqual(model[0].weight.name, "linear_0.w_0")
        self.assert_refused(ValueError, r"\[2, 4\] and \[5, 1\]", model, x)

    def test_an_operand_of_another_program_even_a_namesake(self):
        x = static.data("x", [2])
        with static.program_guard(static.Program()):
            stranger = static.data("x", [2])
        self.assert_refused(ValueError, "'x' belongs to another Program", lambda: x + stranger)
        self.assert_refused(ValueError, "'x' belongs to another Program", F.relu, stranger)

    def test_branching_on_a_variable(self):
        self.assert_refused(TypeError, "cond", bool, static.data("x", []) > 0)

    def test_declaring_a_name_again(self):
        x = static.data("x", [2])
        self.assertIs(static.data("x", [2], "float32"), x)
        self.assert_refused(ValueError, r"'x'.*float32\[2\].*float32\[3\]", static.data, "x", [3])
        self.assert_refused(ValueError, r"float32\[2\].*int64\[2\]", static.data, "x", [2], "int64")
        paddle.create_parameter([2], "float32", "w")
        self.assert_refused(
            ValueError, r"'w'.*\[2\].*\[3\]", paddle.create_parameter, [3], "float32", "w"
        )

    def test_impossible_shapes(self):
        self.assert_refused(ValueError, r"\[-2, 3\]", static.data, "x", [-2, 3])
        self.assert_refused(ValueError, r"2\^63", static.data, "x", [2**31, -1, 2**30])
        self.assert_refused(ValueError, r"2\^63", paddle.zeros, [2**40, 2**40])
        self.assert_refused(ValueError, "9 axes", static.data, "x", [1] * 10)

    def test_wrong_types(self):
        ids = static.data("ids", [2], "int64")
        self.assert_refused(TypeError, "int64", paddle.mean, ids)
        self.assert_refused(TypeError, "Variable, not ndarray", paddle.exp, np.ones(2))
        self.assert_refused(TypeError, "integer", ids.reshape, [2.0])
        self.assert_refused(TypeError, "complex64", ids.astype, "complex64")

    def test_arguments_that_do_nothing_yet(self):
        self.assert_refused(NotImplementedError, "lod_level", static.data, "y", [1], "float32", 2)
