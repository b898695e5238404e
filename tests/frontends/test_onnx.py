"""ONNX models as Programs: running, training and saving them, and what is wrong with files."""

import contextlib
import io
import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np

import staticflow
from staticflow import cli, static
from staticflow._engine.runtime.ipu_program import compilation_of
from tests.support.onnx_models import Case, expected, model_of, onnx

ATTENTION = """
net (int64[N, T] ids) => (float[N, T, 8] y) {
    e = Gather(table, ids)
    shape = Shape(e)
    zero = Constant<value_ints = [0]>()
    two = Constant<value_ints = [2]>()
    leading = Slice(shape, zero, two)
    heads = Constant<value_ints = [2, 4]>()
    split = Concat<axis = 0>(leading, heads)
    parts = Reshape(e, split)
    q = Transpose<perm = [0, 2, 1, 3]>(parts)
    k = Transpose<perm = [0, 2, 3, 1]>(parts)
    scores = MatMul(q, k)
    shares = Softmax(scores)
    mixed = MatMul(shares, q)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    joined = Reshape(back, shape)
    y = LayerNormalization(joined, scale)
}"""
MLP = """
net (float[N, 4] x) => (float[N, 2] y) {
    a = Gemm(x, w1, b1)
    h = Tanh(a)
    scaled = Mul(h, gain)
    y = MatMul(scaled, w2)
}"""


class OnnxCase(Case):
    def setUp(self):
        super().setUp()
        self.scope = static.Scope()
        self.weights = {"w1": self.random(4, 3), "b1": self.random(3), "w2": self.random(3, 2)}
        self.mlp = model_of(MLP, gain=np.float32(2), **self.weights)

    def load(self, model, **options):
        return staticflow.onnx.load(model, self.scope, **options)

    def run_program(self, program, feed, fetches=None):
        return static.Executor().run(
            program, feed, fetches or program.fetch_names, scope=self.scope
        )

    def check(self, model, *feeds, oracle=None):
        program = self.load(model)
        for feed in feeds:
            wanted = oracle(**feed) if oracle else expected(model, feed)
            for a, b in zip(self.run_program(program, feed), wanted, strict=True):
                self.assertEqual(a.dtype, b.dtype)
                self.assert_close(a, b, atol=1e-5)
        return program


class RunTest(OnnxCase):
    def test_sizes_may_be_open_and_the_fixed_ones_stay_known(self):
        model = model_of(ATTENTION, table=self.random(11, 8), scale=self.random(8))
        feeds = [{"ids": self.rng.integers(-11, 11, shape)} for shape in [(2, 5), (1, 3)]]
        program = self.check(model, *feeds)
        self.assertEqual((program.feed_names, program.fetch_names), (["ids"], ["y"]))
        self.assertEqual(program.global_block().var("q").shape, (-1, 2, -1, 4))
        (rows,) = self.run_program(program, feeds[0], ["e"])
        self.assert_close(rows, np.array(self.scope.var("table").get_tensor())[feeds[0]["ids"]])
        with self.assertRaisesRegex(IndexError, "Gather 'e'.*index 11"):
            self.run_program(program, {"ids": np.array([[1, 2, 11]])})

    def test_windows_follow_open_sizes(self):
        text = """net (float[N, 2, H, W] x) => (float[N, 3, A, B] y) {
            a = Conv<auto_pad = "SAME_LOWER", strides = [2, 3]>(x, w)
            b = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(a)
            shape = Shape(a)
            y = Resize<mode = "linear">(b, , , shape)
        }"""
        feeds = [{"x": self.random(*shape)} for shape in [(2, 2, 9, 12), (1, 2, 8, 13)]]
        w = self.random(3, 2, 3, 3)

        def oracle(x):  # Older releases of ONNX's evaluator get auto_pad wrong.
            pads = {(9, 12): [1, 0, 1, 0], (8, 13): [1, 1, 0, 1]}[x.shape[2:]]
            padded = text.replace('auto_pad = "SAME_LOWER"', f"pads = {pads}")
            return expected(model_of(padded, 19, w=w), {"x": x})

        self.check(model_of(text, 19, w=w), *feeds, oracle=oracle)

    def test_old_opsets_keep_their_meaning(self):
        text = """net (float[2, 3, 4] x, float[3] b) => (float[2, 3, 4] p, float[3, 4] q) {
            shifted = Add<broadcast = 1, axis = 1>(x, b)
            kept = Dropout<ratio = 0.9>(shifted)
            p = Softmax(kept)
            clipped = Clip<min = -0.5>(x)
            first = Slice<starts = [0, 1], ends = [1, 9], axes = [0, 2]>(clipped)
            rows = Squeeze<axes = [0]>(first)
            q = Pad<pads = [0, 1, 0, 0], value = 7.0>(rows)
        }"""

        def oracle(x, b):
            powers = np.exp(x + b[:, None])
            rows = np.pad(np.maximum(x[0, :, 1:], -0.5), [(0, 0), (1, 0)], constant_values=7)
            return powers / powers.sum((1, 2), keepdims=True), rows

        self.check(
            model_of(text, 6), {"x": self.random(2, 3, 4), "b": self.random(3)}, oracle=oracle
        )

    def test_branches_loops_and_functions(self):
        text = """net (float[2] x, int64 n) => (float[M] grown, float[K, 2] rows) {
            yes = Constant<value = bool {1}>()
            grown, last, rows = Loop(n, yes, x, x) <
                body = turn (int64 i, bool go, float[] all, float[2] v)
                    => (bool on, float[] more, float[2] new, float[2] row) {
                total = ReduceSum<keepdims = 0>(v)
                limit = Constant<value_float = 3.0>()
                big = Greater(total, limit)
                new = If(big) <
                    then_branch = halve () => (float[2] a) { a = own.Times<by = 0.25>(v) },
                    else_branch = twice () => (float[2] b) { b = own.Times<by = 2.0>(v) }>
                more = Concat<axis = 0>(all, new)
                row = Identity(v)
                on = Identity(go)
            }>
        }
        <domain: "own", opset_import: ["": 17]>
        Times <by> (x) => (y) {
            factor = Constant<value_float: float = @by>()
            y = Mul(x, factor)
        }"""

        def oracle(x, n):
            values = [x]
            for _ in range(n):
                values.append(values[-1] * (0.25 if values[-1].sum() > 3 else 2))
            return np.concatenate(values), np.stack(values[:-1])

        self.check(model_of(text), {"x": np.float32([0.5, 1.25]), "n": np.array(3)}, oracle=oracle)

    def test_it_trains_over_two_stages_as_numpy_does(self):
        program = self.load(self.mlp, shard=lambda node: int("y" in node.output))
        startup, x = static.Program(), self.random(8, 4)
        with static.program_guard(program, startup), static.ipu_shard_guard(1):
            loss = program.global_block().var("y").square().mean()
            staticflow.optimizer.SGD(0.1).minimize(loss)
        static.Executor().run(startup, scope=self.scope)
        strategy = static.IpuStrategy()
        strategy.set_graph_config(num_ipus=2, micro_batch_size=2, enable_manual_shard=True)
        strategy.set_pipelining_config(True, 1, True, 4)
        compiled = static.IpuCompiledProgram(program, self.scope, strategy).compile(["x"], [loss])
        self.assertEqual(len(compilation_of(compiled).executable.plan.actions), 2)
        static.Executor(staticflow.IPUPlace()).run(compiled, {"x": x}, [loss])
        w1, b1, w2 = self.weights.values()
        h = np.tanh(x @ w1 + b1)
        dy = 2 * (2 * h @ w2) / 16
        da = 2 * dy @ w2.T * (1 - h * h)
        for name, grad in {"w1": x.T @ da, "b1": da.sum(0), "w2": 2 * h.T @ dy}.items():
            self.assert_close(
                np.array(self.scope.var(name).get_tensor()), self.weights[name] - 0.1 * grad
            )
        self.assertEqual({x.name for x in program.all_parameters()}, set(self.weights))

    def test_statistics_move_only_for_training(self):
        text = """net (float[5, 2] x) => (float[5, 2] y) {
            y, m, v = BatchNormalization<training_mode = 1, momentum = 0.5>(x, s, b, mean, var)
        }"""
        model = model_of(
            text, **{name: np.ones(2, "float32") for name in ("s", "b", "mean", "var")}
        )
        x = self.random(5, 2)
        for training, mean in (False, np.ones(2)), (True, 0.5 + x.mean(0) / 2):
            program = self.load(model, training=training)
            self.run_program(program, {"x": x})
            self.assert_close(np.array(self.scope.var("mean").get_tensor()), mean)
        self.assertEqual([x.name for x in program.all_parameters() if x.trainable], ["s", "b"])

    def test_it_can_be_saved_as_a_paddle_model(self):
        model = model_of(ATTENTION, table=self.random(11, 8), scale=self.random(8))
        program, prefix = self.load(model), str(self.folder / "model")
        ports = [[program.global_block().var(name)] for name in ("ids", "y")]
        with static.scope_guard(self.scope):
            static.save_inference_model(prefix, *ports, static.Executor(), program=program)
            loaded, _, fetches = static.load_inference_model(prefix, static.Executor())
        feed = {"ids": self.rng.integers(-11, 11, (2, 5))}
        self.assert_close(
            *self.run_program(loaded, feed, fetches), *expected(model, feed), atol=1e-5
        )


class FileTest(OnnxCase):
    def saved_apart(self):
        path, model = self.folder / "model.onnx", onnx.ModelProto()
        model.CopyFrom(self.mlp)
        onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
        return path

    def test_external_data(self):
        path, feed = self.saved_apart(), {"x": self.random(3, 4)}
        self.assert_close(*self.run_program(self.load(path), feed), *expected(self.mlp, feed))
        with self.assertRaisesRegex(ValueError, "load the model by its path"):
            self.load(path.read_bytes())
        os.truncate(self.folder / "weights", 20)
        with self.assertRaisesRegex(
            ValueError, "model.onnx.*tensor 'w1'.*does not hold its 48 bytes"
        ):
            self.load(path)
        os.remove(self.folder / "weights")
        with self.assertRaisesRegex(ValueError, "weights' is missing"):
            self.load(path)

    def test_external_data_stay_in_the_folder(self):
        model = onnx.load(self.saved_apart(), load_external_data=False)
        (self.folder / "inner").mkdir()
        for location in "../weights", str(self.folder / "weights"):
            model.graph.initializer[0].external_data[0].value = location
            (self.folder / "inner/model.onnx").write_bytes(model.SerializeToString())
            with self.assertRaisesRegex(ValueError, "outside the model's folder"):
                self.load(self.folder / "inner/model.onnx")

    def test_a_damaged_file_loads_or_gets_a_clean_error(self):
        model = model_of(ATTENTION, table=self.random(2, 8), scale=self.random(8))
        data, refused = model.SerializeToString(), 0
        for trial in range(400):
            damaged, at = bytearray(data), self.rng.integers(len(data))
            damaged[at : None if trial % 4 == 0 else at + 1] = [self.rng.integers(256)]
            try:
                staticflow.onnx.load(bytes(damaged), scope := static.Scope())
            except (ValueError, NotImplementedError) as error:
                refused += 1
                self.assertIn("cannot load", str(error))
                self.assertEqual(scope.local_var_names(), [])
        self.assertGreater(refused, 300)

    def test_all_that_is_missing_is_listed_at_once(self):
        text = """net (string[2] s, uint64[2] u) => (float[2] y) {
            a = StringNormalizer(s)
            y = own.Magic(a)
        }"""
        listed = r"test_onnx.py:\d+.*StringNormalizer \(node 'a'\), own.Magic .*STRING .*UINT64"
        with self.assertRaisesRegex(NotImplementedError, listed):
            self.load(model_of(text))

    def test_mistakes_name_the_node(self):
        for line, message in [
            ("y = MatMul(x, x)", "MatMul 'y': cannot multiply"),
            ("y = Relu(z)", "'z' is read before anything makes it"),
            ("y = Relu<alpha = 1.0>(x)", "no attribute 'alpha'"),
            ("y = Add(x)", "Add 'y': missing"),
        ]:
            with self.subTest(line), self.assertRaisesRegex(ValueError, message):
                self.load(model_of(f"net (float[2, 3] x) => (float[2, 3] y) {{ {line} }}"))

    def test_shapes_fix_a_rank_that_depends_on_a_feed(self):
        model = model_of("net (float[N, 3] x) => (float[] y) { y = Squeeze(x) }")
        self.assertEqual(self.load(model, shapes={"x": [1, 3]}).global_block().var("y").shape, (3,))
        with self.assertRaisesRegex(ValueError, r"has shape \[-1, 3\], not \[1, 4\]"):
            self.load(model, shapes={"x": [1, 4]})


class CommandTest(OnnxCase):
    def command(self, *words):
        argv = mock.patch.object(sys, "argv", ["staticflow", *map(str, words)])
        with argv, contextlib.redirect_stdout(io.StringIO()) as output:
            cli.main()
        return output.getvalue()

    def test_the_commands_tell_a_model_by_its_content(self):
        path, plan, inputs, outputs = (
            self.folder / x for x in ("net.bin", "p", "in.npz", "out.npz")
        )
        onnx.save(self.mlp, path)
        np.savez(inputs, x=(x := self.random(3, 4)))
        summary = json.loads(self.command("inspect", path, "--json"))
        self.assertEqual((summary["parameters"], summary["outputs"][0]["name"]), (21, "y"))
        self.command("compile", path, "-o", plan)
        for source in path, plan:
            self.command("predict", source, "--feed", inputs, "-o", outputs)
            with np.load(outputs) as results:
                self.assert_close(results["y"], *expected(self.mlp, {"x": x}))
        with self.assertRaisesRegex(ValueError, "staticflow.onnx.load"):
            static.load_inference_model(str(path), static.Executor())

    def test_popart_and_the_dropped_mapping_are_aliased(self):
        script = self.folder / "script.py"
        script.write_text(
            "import onnx, popart, staticflow.popart\n"
            "print(popart is staticflow.popart, onnx.mapping.TENSOR_TYPE_TO_NP_TYPE[10])\n"
            "from onnx import mapping\n"
        )
        printed = subprocess.check_output([sys.executable, "-m", "staticflow", "run", script])
        self.assertEqual(printed.split(), [b"True", b"float16"])

    def test_a_missing_extra_gives_the_install_command(self):
        with mock.patch.dict(sys.modules, onnx=None):
            del sys.modules["staticflow.onnx"]
            with self.assertRaisesRegex(ModuleNotFoundError, 'pip install "onnx>='):
                __import__("staticflow.onnx")
