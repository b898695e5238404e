"""What published Paddle programs touch beside layers: ops by type, scopes, and IPU habits."""

import warnings

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow.utils import cpp_extension
from tests.support.building import FilesTestCase, ProgramTestCase, parameter

X = np.float32([[-2, -1, 0.5], [1, 2, 3]])


class AppendOpTest(ProgramTestCase):
    def append(self, op_type, attrs=None, spare=(), **inputs):
        block = self.main.global_block()
        outputs = {slot: block.create_var() for slot in ["Out", *spare]}
        block.append_op(type=op_type, inputs=inputs, outputs=outputs, attrs=attrs)
        return outputs["Out"]

    def test_ops_take_paddles_defaults_and_give_their_outputs_a_type(self):
        x = static.data("x", [-1, 3])
        results = [
            (self.append("leaky_relu", X=x), np.where(X > 0, X, X * 0.02)),
            (self.append("transpose2", {"axis": (1, 0)}, ["XShape"], X=[x]), X.T),
            (
                self.append("cast", {"in_dtype": x.dtype, "out_dtype": paddle.int64}, X=x),
                X.astype("int64"),
            ),
            (self.append("elementwise_add", {"axis": 0}, X=x, Y=x[:, 0]), X + X[:, :1]),
            (self.append("reduce_sum", {"dim": [1], "use_mkldnn": False}, X="x"), X.sum(1)),
        ]
        for variable, expected in results:
            self.assertEqual((variable.ndim, variable.dtype), (expected.ndim, expected.dtype))
            np.testing.assert_allclose(self.fetch(variable, x=X)[0], expected, 1e-6)

    def test_gradients_pass_and_later_functions_build_on_it(self):
        weight = parameter([1, -2])
        paddle.optimizer.SGD(1.0).minimize(self.append("square", X=weight).sum())
        self.initialise()
        self.fetch()
        self.assertEqual(self.state(weight.name).tolist(), [-1, 2])

    def test_a_layer_written_with_the_helper(self):
        x, ones = static.data("x", [-1, 3]), nn.initializer.Constant(1)
        helper = paddle.base.layer_helper.LayerHelper("own", input=x, bias_attr=ones, act="relu")
        weight = helper.create_parameter(ones, [3, 2], helper.input_dtype())
        out = helper.create_variable_for_type_inference(x.dtype)
        helper.append_op(type="matmul_v2", inputs={"X": x, "Y": weight}, outputs={"Out": out})
        result = helper.append_activation(helper.append_bias_op(out))
        self.initialise()
        self.assertEqual(self.fetch(result, x=X)[0].tolist(), [[0, 0], [7, 7]])
        self.assertEqual((weight.name, out.name), ("own_0.w_0", "own_0.tmp_0"))

    def test_ops_can_be_inserted_and_removed(self):
        x, block = static.data("x", [2, 3]), self.main.global_block()
        first = x * 2
        result = first + 1
        block._insert_op(len(block.ops) - 1, "relu", {"X": first}, {"Out": first})
        np.testing.assert_array_equal(self.fetch(result, x=X)[0], (X * 2).clip(0) + 1)
        block._remove_op(self.op_types().index("relu"))
        np.testing.assert_array_equal(self.fetch(result, x=X)[0], X * 2 + 1)

    def test_a_mistake_is_named_and_appends_nothing(self):
        x, block = static.data("x", [2, 3]), self.main.global_block()
        for error, message, call in [
            (NotImplementedError, "'relu' meant", lambda: self.append("rellu", X=x)),
            (NotImplementedError, "slope=2", lambda: self.append("relu", {"slope": 2}, X=x)),
            (ValueError, "input Y", lambda: self.append("matmul_v2", X=x)),
            (ValueError, "cannot write", lambda: block.append_op("mean", {"X": x}, {"Out": x})),
        ]:
            self.assertRaisesRegex(error, f"test_paddle_programs.*{message}", call)
        self.assertEqual(self.op_types(), [])

    def test_a_desc_reads_and_writes_its_op(self):
        with static.device_guard("gpu:1"):
            result = paddle.scale(static.data("x", [2, 3]), 2.0)
        desc = result.op.desc
        self.assertEqual((desc.type(), desc.input_arg_names()), ("scale", ["x"]))
        self.assertEqual((desc.has_attr("ipu_stage"), desc.attr("ipu_index")), (True, 1))
        desc._set_attr("scale", 3.0)
        np.testing.assert_array_equal(self.fetch(result, x=X)[0], X * 3)


class StateTest(FilesTestCase):
    def test_a_scopes_tensor_tells_its_type(self):
        weight = parameter(X, "float16")
        self.initialise()
        tensor = weight.get_value()
        self.assertEqual((tensor._get_dims(), tensor._dtype()), ([2, 3], paddle.float16))

    def test_a_flat_feed_fills_a_column(self):
        doubled = static.data("y", [-1, 1], "int64") * 2
        self.assertEqual(self.fetch(doubled, y=[1, 2])[0].tolist(), [[2], [4]])

    def test_a_float16_checkpoint_loads_before_the_cast(self):
        parameter(X, "float16")
        self.initialise()
        static.save(self.main, self.prefix)
        with self.fresh():
            weight = parameter(X * 0)
            static.load(self.main, self.prefix)
            np.testing.assert_array_equal(self.state(weight.name), X, strict=True)

    def test_a_model_that_replaces_other_weights_warns(self):
        for value in 2, 7:
            with self.fresh():
                x = static.data("x", [1])
                result = x * parameter([value])
                self.initialise()
                static.save_inference_model(self.folder / str(value), x, result, self.executor)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            for _ in range(2):
                static.load_inference_model(self.folder / "2", self.executor)
        with self.assertWarnsRegex(UserWarning, "replace other values of 'create_parameter_0.w_0'"):
            static.load_inference_model(self.folder / "7", self.executor)

    def test_safetensors_reserves_a_name(self):
        with self.assertRaisesRegex(ValueError, "reserves"):
            paddle.save({"__metadata__": X}, self.folder / "state.safetensors")
        self.assertEqual(list(self.folder.iterdir()), [])


class IpuTest(ProgramTestCase):
    def compiled(self, fetch, **options):
        self.strategy = static.IpuStrategy()
        self.strategy.set_options({"is_training": False, **options})
        return static.IpuCompiledProgram(ipu_strategy=self.strategy).compile(["x"], [fetch])

    def test_a_strategy_knows_its_custom_ops_and_whether_it_is_compiled(self):
        self.assertIs(self.compiled(static.data("x", [1]) * 2).org_program, self.main)
        strategy = self.strategy
        strategy.set_options({"lr": 0.5})
        self.assertEqual((strategy.need_compile, strategy.has_custom_ops), (False, False))
        strategy.add_custom_op("detach")
        self.assertEqual((strategy.need_compile, strategy.custom_op_names), (True, ["detach"]))
        for name in strategy._ipu_strategy.get_all_option_names():
            strategy.set_options({name: strategy.get_option(name)})
        with self.assertWarnsRegex(UserWarning, "custom op"):
            strategy.enable_pattern("DisableAttnDropoutBwdPattern")

    def test_the_model_runtime_takes_a_short_batch_of_independent_rows(self):
        x = static.data("x", [2, 3])
        options = {"enable_model_runtime_executor": True, "timeout_ms": 1, "batches_per_step": 2}
        rows, mean, feed = x.sum(1), x - x.mean(), np.vstack([X, X[:1] * 5])
        (found,) = self.fetch(rows, program=self.compiled(rows, **options), x=feed)
        np.testing.assert_array_equal(found, feed.sum(1))
        with self.assertRaisesRegex(ValueError, "may not treat each row by itself"):
            self.fetch(mean, program=self.compiled(mean, **options), x=feed)
        with self.assertRaisesRegex(ValueError, "short batch"):
            self.fetch(rows, program=self.compiled(rows, batches_per_step=2), x=feed)


class ExtensionTest(ProgramTestCase):
    ops = cpp_extension.load(name="custom_jit_ops", sources=["absent.cc"])

    def test_a_python_op_stands_in_under_its_name(self):
        static.custom_op(lambda x, alpha: x * alpha, name="times_alpha")
        result = self.ops.times_alpha(static.data("x", [2, 3]), 3.0)
        np.testing.assert_array_equal(self.fetch(result, x=X)[0], X * 3)
        self.assertFalse(hasattr(self.ops, "undefined"))

    def test_detach_stops_a_gradient_and_a_checkpoint_passes_it(self):
        weight = parameter([3])
        (grad,) = static.gradients(
            self.ops.detach(weight) * self.ops.checkpointoutput(weight), weight
        )
        self.initialise()
        self.assertEqual(self.fetch(grad), [3])

    def test_the_negative_log_likelihood(self):
        chances = np.random.RandomState(0).dirichlet(np.ones(4), (2, 3)).astype("float32")
        labels = np.int32([[0, 1, 3], [2, 0, 1]])
        losses = -np.log(np.take_along_axis(chances, labels[..., None], -1))[..., 0]
        x, y = static.data("x", [2, 3, 4]), static.data("y", [2, 3], "int32")
        for scores, settings, expected in [
            (x, (0, "None", False), [losses.sum()]),
            (x, (1, "0", False), [losses[labels != 0].mean()]),
            (x.log(), (2, "1", True), losses * (labels != 1)),
        ]:
            loss = self.ops.custom_nll_loss(scores, y, *settings)
            np.testing.assert_allclose(self.fetch(loss, x=chances, y=labels)[0], expected, 1e-6)
            self.assertEqual(loss.shape, np.shape(expected))


class RareLayersTest(ProgramTestCase):
    def test_a_row_convolution_looks_ahead(self):
        start = nn.initializer.Assign(X)
        result = static.nn.row_conv(static.data("x", [-1, 2, 3]), 1, start)
        self.initialise()
        np.testing.assert_allclose(
            self.fetch(result, x=X[None])[0][0], [(X * X).sum(0), X[1] * X[0]]
        )

    def test_a_bilinear_product(self):
        x = static.data("x", [-1, 3])
        result = static.nn.bilinear_tensor_product(x, x[:, :2], 4, act="relu")
        self.initialise()
        expected = np.einsum(
            "ni,kij,nj->nk", X, self.state("bilinear_tensor_product_0.w_0"), X[:, :2]
        )
        np.testing.assert_allclose(self.fetch(result, x=X)[0], expected.clip(0), 1e-5)

    def test_a_spectral_norm(self):
        result = static.nn.spectral_norm(static.data("x", [2, 3]), power_iters=50)
        self.initialise()
        np.testing.assert_allclose(self.fetch(result, x=X)[0], X / np.linalg.norm(X, 2), 1e-5)

    def test_sequences_are_pooled_as_in_fluid(self):
        pooled = static.nn.sequence_pool(static.data("x", [-1, 3], lod_level=1), "sum")
        feed = paddle.fluid.create_lod_tensor(X, [[2]], paddle.CPUPlace())
        np.testing.assert_array_equal(self.fetch(pooled, x=feed)[0], [X.sum(0)])

    def test_a_draw_with_an_open_first_size_has_a_row_for_each_sample(self):
        self.assertRaisesRegex(ValueError, "none has it open", paddle.rand, [-1, 1])
        draws = paddle.rand([static.data("x", [-1, 3]).shape[0], 1])
        self.assertEqual((draws.shape, np.unique(self.fetch(draws, x=X)).size), ((-1, 1), 2))

    def test_what_is_absent_is_refused_by_name(self):
        for function in static.nn.nce, static.nn.sparse_embedding, static.cuda_places:
            self.assertRaisesRegex(NotImplementedError, function.__name__, function)
        self.assertRaisesRegex(RuntimeError, "CUDAPlace.*CPUPlace", paddle.CUDAPlace, 0)
