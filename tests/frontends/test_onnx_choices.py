"""What only a feed decides: branches that fit some sizes, ranks, and inputs that have defaults."""

import numpy as np

import staticflow
from staticflow import static
from tests.frontends.test_onnx import OnnxCase
from tests.support.onnx_models import expected, model_of

BY_RATE = """net (float[N, T] x, int64 rate) => (float[N, 1] y) {
    high = Constant<value_int = 16>()
    is_high = Equal(rate, high)
    y = If(is_high) <
        then_branch = wide () => (float[N, 1] a) { a = MatMul(x, four) },
        else_branch = narrow () => (float[N, 1] b) { b = MatMul(x, two) }>
}"""
SQUEEZE_AS_PYTORCH_WRITES_IT = """
    last = Constant<value_ints = [-1]>()
    one = Constant<value_ints = [1]>()
    sizes = Shape({0})
    length = Gather(sizes, last)
    is_one = Equal(length, one)
    {1} = If(is_one) <
        then_branch = yes () => (float[] a) {{ a = Squeeze({0}, last) }},
        else_branch = no () => (float[] b) {{ b = Identity({0}) }}>
"""


class ChoiceCase(OnnxCase):
    def check(self, model, program, **feed):
        for actual, wanted in zip(
            self.run_program(program, feed), expected(model, feed), strict=True
        ):
            self.assert_close(actual, wanted)


class BranchTest(ChoiceCase):
    def setUp(self):
        super().setUp()
        self.model = model_of(BY_RATE, four=self.random(4, 1), two=self.random(2, 1))

    def test_only_the_branch_that_is_taken_must_fit_the_feed(self):
        program = self.load(self.model)
        for rate, length in (16, 4), (8, 2), (16, 4):
            self.check(self.model, program, x=self.random(3, length), rate=np.array(rate))
        with self.assertRaisesRegex(ValueError, "If 'y'.*cannot multiply"):
            self.run_program(program, {"x": self.random(3, 4), "rate": np.array(8)})

    def test_or_the_sizes_that_are_fixed_when_it_is_loaded(self):
        for rate, other, length in (16, 8, 4), (8, 16, 2):
            program, x = self.load(self.model, shapes={"x": [3, length]}), self.random(3, length)
            self.check(self.model, program, x=x, rate=np.array(rate))
            with self.assertRaisesRegex(ValueError, "cannot run: cannot multiply"):
                self.run_program(program, {"x": x, "rate": np.array(other)})

    def test_one_of_them_must_fit(self):
        with self.assertRaisesRegex(ValueError, "If 'y': cannot multiply"):
            self.load(self.model, shapes={"x": [3, 5]})


class RankTest(ChoiceCase):
    def test_a_squeeze_drops_the_axes_that_a_feed_makes_one(self):
        text = """net (float[N, 1, T] x) => (float[] y, int64[] sizes) {
            thin = Squeeze(x)
            y = Softmax<axis = 0>(x)
            sizes = Shape(thin)
        }"""
        program = self.load(model := model_of(text))
        for shape in (2, 1, 3), (1, 1, 3), (4, 1, 1), (1, 1, 1):
            self.check(model, program, x=self.random(*shape))

    def test_the_rest_of_the_model_may_rule_a_rank_out(self):
        lines = SQUEEZE_AS_PYTORCH_WRITES_IT.format("x", "rows")
        lines += "h = Transpose<perm = [1, 0]>(rows) y = Relu(h)"
        model = model_of(f"net (float[N, 4, T] x) => (float[] y) {{ {lines} }}")
        program = self.load(model)
        self.assertEqual(program.global_block().var("h").shape, (4, -1))
        self.check(model, program, x=self.random(2, 4, 1))
        with self.assertRaisesRegex(ValueError, "If 'rows'.*cannot run: Transpose 'h'"):
            self.run_program(program, {"x": self.random(2, 4, 3)})

    def test_or_leave_both(self):
        lines = SQUEEZE_AS_PYTORCH_WRITES_IT.format("x", "rows")
        text = f"net (float[N, T] x) => (float[] y) {{ {lines} y = Transpose(rows) }}"
        program = self.load(model := model_of(text))
        self.assertEqual(program.global_block().var("y").shape, (-1,))
        for shape in (2, 1), (2, 3):
            self.check(model, program, x=self.random(*shape))

    def test_too_many_ranks_are_refused(self):
        inputs = ", ".join(f"float[N] x{i}" for i in range(20))
        lines = " ".join(f"s{i} = Squeeze(x{i})" for i in range(20))
        model = model_of(f"net ({inputs}) => (float[] s0) {{ {lines} }}")
        with self.assertRaisesRegex(NotImplementedError, "Squeeze 's.*shapes"):
            self.load(model)


class DefaultTest(ChoiceCase):
    def setUp(self):
        super().setUp()
        text = """net (float[N, 4] x, float[4, 3] w1, float gain, int64[1] axes) => (float[] y) {
            h = MatMul(x, w1)
            scaled = Mul(h, gain)
            y = ReduceSum<keepdims = 0>(scaled, axes)
        }"""
        self.w, self.x = self.weights["w1"], self.random(2, 4)
        self.model = model_of(text, w1=self.w, gain=np.float32(2), axes=np.array([1]))
        self.program, self.sums = self.load(self.model), (self.x @ self.w).sum(1)

    def test_a_feed_overrides_a_default_for_one_run(self):
        self.assertEqual(self.program.feed_names, ["x"])
        for given, factor in ({"gain": np.float32(5)}, 5), ({"w1": -self.w}, -2), ({}, 2):
            (y,) = self.run_program(self.program, {"x": self.x, **given})
            self.assert_close(y, self.sums * factor)

    def test_a_compiled_program_takes_those_in_its_feed_list(self):
        strategy = static.IpuStrategy()
        strategy.set_graph_config(is_training=False, micro_batch_size=2)
        compiler = static.IpuCompiledProgram(self.program, self.scope, strategy)
        feed = {"x": self.x, "gain": np.float32(5)}
        (y,) = self.run_program(compiler.compile(list(feed), ["y"]), feed, ["y"])
        self.assert_close(y, self.sums * 5)

    def test_what_cannot_be_overridden_raises(self):
        with self.assertRaisesRegex(NotImplementedError, "ReduceSum 'y': the axes"):
            self.run_program(self.program, {"x": self.x, "axes": np.array([0])})
        with static.program_guard(self.program):
            staticflow.exp(self.program.global_block().var("y"))
        with self.assertRaisesRegex(ValueError, "'gain'.*`shapes`"):
            self.run_program(self.program, {"x": self.x, "gain": np.float32(5)})
        self.assertEqual(self.load(self.model, shapes={"gain": []}).feed_names, ["x", "gain"])


class NearestTest(ChoiceCase):
    """The pixels are those that onnxruntime picks."""

    def picked(self, line, opset, size, **constants):
        text = f"net (float[1, 1, 1, N] x) => (float[] y) {{ y = {line} }}"
        ramp = np.arange(size, dtype="float32").reshape(1, 1, 1, -1)
        self.scope = static.Scope()
        program = self.load(model_of(text, opset, **constants))
        return self.run_program(program, {"x": ramp})[0].ravel().tolist()

    def test_opset_10_rounds_up_along_an_axis_that_shrinks(self):
        for scale, pixels in (0.75, [0, 2, 3, 4]), (1.5, [0, 0, 1, 2, 2, 3, 4, 4, 5]):
            scales = np.float32([1, 1, 1, scale])
            self.assertEqual(self.picked("Resize(x, s)", 10, 6, s=scales), pixels)

    def test_a_tie_goes_the_way_that_is_preferred(self):
        for size, count, position, below in (30, 9, 4, 14), (14, 9, 4, 6), (2, 41, 20, 0):
            for mode, pixel in ("floor", below), ("ceil", below + 1):
                line = f'Resize<nearest_mode = "round_prefer_{mode}">(x, , , n)'
                pixels = self.picked(line, 17, size, n=np.array([1, 1, 1, count]))
                self.assertEqual(pixels[position], pixel, (size, count, mode))
