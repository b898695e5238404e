"""static.amp rounds where it says it does, and trains as NumPy does with the same roundings."""

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow.static import amp
from tests.support.building import BothPlacesTestCase, ProgramTestCase, parameter
from tests.support.dynamic import run_script
from tests.support.models import Model, noisy, samples, strategy

RNG = np.random.default_rng(0)
X, W = (RNG.standard_normal(shape).astype("float32") for shape in [(4, 6), (6, 3)])


def rounded(x, dtype="float16"):
    return np.asarray(x, "float32").astype(dtype).astype("float64")


def dtypes(*variables):
    return [x.dtype.name for x in variables]


class CastTest(ProgramTestCase):
    def test_the_default_program_outside_any_guard_is_cast(self):
        printed = run_script("""
            y = nn.Linear(2, 2)(static.data("x", [1, 2]))
            static.amp.cast_model_to_fp16(program := y.block.program, use_fp16_guard=False)
            print(program.all_parameters()[0].dtype)
        """)
        self.assertEqual(printed, "float16\n")

    def cast(self, *args, **kwargs):
        names = amp.cast_model_to_fp16(self.main, *args, **kwargs)
        self.initialise()
        amp.cast_parameters_to_fp16(paddle.CPUPlace(), self.main, to_fp16_var_names=names)
        return names

    def test_each_op_rounds_its_result_and_feeds_may_have_either_dtype(self):
        x, w = static.data("x", [4, 6]), parameter(W)
        product = x @ w
        y = paddle.exp(product)
        self.assertEqual(self.cast(use_fp16_guard=False), {w.name, product.name, y.name})
        self.assertEqual(dtypes(x, w, y, self.state(w.name)), ["float32", *["float16"] * 3])
        for fed in X, X.astype("float16"):
            expected = rounded(np.exp(rounded(rounded(X) @ rounded(W))))
            np.testing.assert_array_equal(self.fetch(y, x=fed)[0], expected)

    def test_only_guarded_ops_are_cast_and_a_shared_parameter_stays(self):
        x, w = static.data("x", [4, 6]), parameter(W)
        with amp.fp16_guard():
            inside = x @ w
        outside = inside + x @ w
        self.assertEqual(self.cast(), {inside.name})
        expected = rounded(rounded(X) @ rounded(W)) + X @ W
        np.testing.assert_allclose(self.fetch(outside, x=X)[0], expected, 1e-6)

    def test_a_guard_around_nothing_warns(self):
        paddle.tanh(static.data("x", [2]))
        with self.assertWarnsRegex(UserWarning, "no op is inside the guard"):
            self.assertEqual(self.cast(), set())

    def test_enable_fp16_casts_nothing_and_says_so(self):
        with self.assertWarnsRegex(UserWarning, "enable_fp16 casts nothing"):
            model = Model().compile(strategy(enable_fp16=True), quiet=False)
        self.assertEqual(model.run(samples(3)).dtype, "float32")

    def test_lists_and_levels(self):
        def narrow_ops(lists=None, unsupported=(), **options):
            with self.fresh():
                x = static.data("x", [4, 6]) @ parameter(W, name="w")
                paddle.tanh(paddle.exp(F.relu(x)))
                lists = amp.CustomOpLists(**lists or {})
                lists.unsupported_list = unsupported
                names = amp.cast_model_to_fp16(self.main, lists, False, **options)
                ops = self.main.global_block().ops
                return ["w"] * ("w" in names) + [x.type for x in ops if x.output("Out")[0] in names]

        for expected, arguments in [
            ("w matmul_v2 relu exp tanh", {}),
            ("w matmul_v2 relu tanh", {"lists": {"custom_black_list": ["exp"]}}),
            ("w matmul_v2 exp tanh", {"unsupported": {"relu"}}),
            ("relu exp tanh", {"lists": {"custom_black_varnames": ["w"]}}),
            ("matmul_v2 relu tanh", {"level": "O1"}),
            ("matmul_v2 relu", {"level": "O1", "use_promote": True}),
            ("matmul_v2 relu exp tanh", {"level": "O1", "lists": {"custom_white_list": ["exp"]}}),
            ("matmul_v2", {"level": "OD"}),
        ]:
            with self.subTest(arguments):
                self.assertEqual(narrow_ops(**arguments), expected.split())

    def test_casting_before_or_after_minimize_trains_alike(self):
        def optimizer():
            return paddle.optimizer.Adam(0.01, weight_decay=0.1, grad_clip=nn.ClipGradByNorm(0.1))

        before, after = Model(noisy, None), Model(noisy, optimizer).in_16_bits()
        names = amp.cast_model_to_fp16(before.main, use_fp16_guard=False)
        with paddle.utils.unique_name.guard():
            optimizer().minimize(before.loss, before.startup)
        paddle.seed(7)
        before.executor.run(before.startup, scope=before.scope)
        amp.cast_parameters_to_fp16(None, before.main, before.scope, names)
        for model in before, after:
            paddle.seed(1)
            model.run(samples(8))
        np.testing.assert_equal(before.state(), after.state())
        self.assertEqual(set(dtypes(*after.main.all_parameters())), {"float16"})

    def test_what_crosses_a_loop_or_reaches_python_keeps_its_dtype(self):
        x, w, seen = static.data("x", [4, 6]), parameter(W), []
        body = lambda i, x: (i + 1, paddle.tanh(x @ w @ w.T))  # noqa: E731
        _, y = static.nn.while_loop(lambda i, x: i < 2, body, [paddle.zeros([], "int64"), x * 2])
        y = static.nn.cond(y.sum() < 100, lambda: y * 3, lambda: y)
        out = self.main.global_block().create_var(shape=[4, 6], dtype="float32")
        static.py_func(lambda x: seen.append(x.dtype) or x, -y, out)
        self.cast(use_fp16_guard=False)
        expected = rounded(X) * 2
        for _ in range(2):
            expected = rounded(np.tanh(rounded(rounded(expected @ rounded(W)) @ rounded(W).T)))
        np.testing.assert_array_equal(self.fetch(out, x=X)[0], -rounded(expected * 3))
        self.assertEqual(seen, ["float32"])

    def test_bfloat16_under_its_own_names(self):
        x, w = static.data("x", [4, 6]), parameter(W)
        with amp.bf16.bf16_guard():
            y = x @ w
        amp.bf16.cast_model_to_bf16(self.main, self.startup)
        self.initialise()
        expected = rounded(rounded(X, paddle.bfloat16) @ rounded(W, paddle.bfloat16), y.dtype)
        np.testing.assert_array_equal(self.fetch(y, x=X)[0].astype("float64"), expected)
        self.assertEqual(amp.bf16.convert_float_to_uint16([1, -2]).tolist(), [0x3F80, 0xC000])

    def test_mistakes(self):
        loss = (static.data("x", [1]) * parameter([1e5], name="w")).sum()
        test = self.main.clone(for_test=True)
        names = amp.cast_model_to_fp16(self.main, use_fp16_guard=False)
        round_parameters = lambda: amp.cast_parameters_to_fp16(None, self.main, None, names)  # noqa: E731
        self.assertRaisesRegex(ValueError, "run the startup program first", round_parameters)
        self.initialise()
        self.assertRaisesRegex(ValueError, "cast_parameters_to_fp16", self.fetch, loss, x=[1])
        self.assertRaisesRegex(ValueError, "'w' holds 100000.0, which float16", round_parameters)
        paddle.optimizer.SGD(multi_precision=True).minimize(test.global_block().var(loss.name))
        for message, call in [
            ("before minimize", lambda: amp.cast_model_to_fp16(test, None, False)),
            ("both", lambda: amp.CustomOpLists(["exp"], ["exp"])),
            ("list or a set of names", lambda: amp.CustomOpLists("exp")),
            ("must be a CustomOpLists", lambda: amp.cast_model_to_fp16(test, ["exp"])),
            ("level must be", lambda: amp.decorate(paddle.optimizer.SGD(), level="O3")),
            ("float16 or bfloat16", lambda: amp.decorate(paddle.optimizer.SGD(), dtype="int8")),
            ("expected an Optimizer", lambda: amp.decorate(None)),
        ]:
            self.assertRaisesRegex((ValueError, TypeError), rf"test_amp.py:\d+.*{message}", call)


class DecorateTest(BothPlacesTestCase):
    def test_the_scale_follows_the_overflows_and_their_updates_are_left_out(self):
        w = parameter([1.0, 2.0])
        options = {"incr_every_n_steps": 2, "decr_every_n_nan_or_inf": 2, "decr_ratio": 0.25}
        optimizer = amp.decorate(
            paddle.optimizer.Momentum(0.5, 0.5), level="O2", init_loss_scaling=1024, **options
        )
        optimizer.minimize((static.data("x", [2]) * w).sum())
        for run in self.places([optimizer.get_loss_scaling()], ["x"]):
            optimizer.amp_init(paddle.CPUPlace())
            scales, expected, velocity = [], np.array([1.0, 2.0]), 0
            for size in 1, 1, 100, 1, 100, 100, 100:
                x = np.float32([size, 2.0**-12])
                if size * self.state("loss_scaling_0") < 65504:
                    velocity = velocity * 0.5 + x
                    expected -= 0.5 * velocity
                scales.append(run(x=x)[0].item())
            self.assertEqual(scales, [1024, 2048, 2048, 2048, 2048, 512, 512])
            np.testing.assert_array_equal(self.state(f"{w.name}_fp32_master_0"), expected)
            np.testing.assert_array_equal(self.state(w.name), rounded(expected))

    def test_overflows_at_the_lowest_scale_end_in_an_error(self):
        w, optimizer = parameter([1.0]), amp.decorate(paddle.optimizer.SGD(), init_loss_scaling=4)
        optimizer.minimize((static.data("x", [1]) * w).sum())
        for run in self.places([optimizer.get_loss_scaling()], ["x"]):
            for x in [np.inf] * 11 + [0] + [np.inf] * 9:
                run(x=[x])
            with self.assertRaisesRegex(FloatingPointError, f"'{w.name}@GRAD' holds NaN"):
                run(x=[np.inf])
            self.assertEqual((run(x=[0]), self.state(w.name)), ([1], [1]))

    def test_the_signature_is_chosen_as_in_paddle(self):
        for scale, keywords in [(2**16, {}), (2**15, {"use_pure_fp16": False})]:
            with self.fresh():
                optimizer = amp.decorate(paddle.optimizer.SGD(), **keywords)
                optimizer._learning_rate = 0.5
                optimizer.minimize(parameter([1.0]).sum())
                self.initialise()
                self.assertEqual(self.state("loss_scaling_0"), scale)
                self.assertEqual(self.state("learning_rate_0"), 0.5)

    def test_the_older_signature_keeps_float32_parameters(self):
        w, optimizer = parameter(W), amp.decorate(paddle.optimizer.SGD(1.0), None, 64)
        optimizer.minimize(paddle.sum(static.data("x", [4, 6]) @ w))
        self.initialise()
        self.assertEqual(self.fetch(optimizer.get_loss_scaling(), x=X), [64])
        expected = W - rounded(rounded(X).T @ np.ones((4, 3)))
        np.testing.assert_allclose(self.state(w.name), expected, 1e-6)
        self.assertEqual(optimizer.get_lr(), 1)

    def test_a_test_program_reads_the_rounded_parameters(self):
        for in_16_bits in False, True:
            with self.subTest(in_16_bits), self.fresh():
                y = static.data("x", [4, 6]) @ parameter(W)
                test = self.main.clone(for_test=True)
                optimizer = amp.bf16.decorate_bf16(paddle.optimizer.SGD(), None, True, False)
                optimizer.minimize(y.mean())
                self.initialise()
                optimizer.amp_init(None, test_program=test, use_bf16_test=in_16_bits)
                dtype = paddle.bfloat16 if in_16_bits else "float32"
                expected = rounded(rounded(X, dtype) @ rounded(W, paddle.bfloat16), dtype)
                (actual,) = self.fetch(y.name, program=test, x=X)
                np.testing.assert_allclose(actual.astype("float64"), expected, 1e-5)

    def test_master_gradients_add_up_beyond_float16(self):
        for master_grad, expected in (False, 0), (True, -40):
            with self.subTest(master_grad), self.fresh():
                w, options = parameter([0.0]), {"init_loss_scaling": 1024, "level": "O2"}
                optimizer = amp.decorate(
                    paddle.optimizer.SGD(1.0), master_grad=master_grad, **options
                )
                optimizer.minimize((static.data("x", [1]) * w).sum())
                self.initialise()
                optimizer.amp_init(None)
                program = static.IpuCompiledProgram(ipu_strategy=strategy(A=2)).compile(["x"], [])
                static.Executor(paddle.IPUPlace()).run(program, {"x": [40.0, 40.0]})
                self.assertEqual(self.state(w.name), expected)

    def test_a_decorated_pipeline_trains_as_one_float32_batch_does(self):
        clip = nn.ClipGradByGlobalNorm(0.5)
        plain = Model(optimizer=lambda: paddle.optimizer.SGD(0.1, grad_clip=clip))
        optimizer = amp.decorate(paddle.optimizer.SGD(0.1, grad_clip=clip), level="O2")
        mixed, feed = Model(optimizer=lambda: optimizer), samples(18)
        optimizer.amp_init(None, mixed.scope)
        mixed.compile(strategy(3, True, A=3, R=2))
        for _ in range(6):
            mixed.run(feed)
        skipped = 16 - int(np.log2(mixed.state()["loss_scaling_0"].item()))
        self.assertIn(skipped, range(1, 4))
        for _ in range(6 - skipped):
            plain.run(feed)
        for name in (x.name for x in plain.main.all_parameters()):
            np.testing.assert_allclose(mixed.state()[name], plain.state()[name], 0, 5e-4)
