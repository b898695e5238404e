"""Models from jit.save, against the code that was saved and against Paddle's own files."""

import copy
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import inference, jit, nn
from staticflow.static import InputSpec
from tests.support.converted import FUNCTIONS, INPUTS, Model, fine_tuned
from tests.support.dynamic import DynamicTestCase

ROWS = [InputSpec([None, 3], "float32", "x")]
GOLDEN = Path(__file__).parents[1] / "golden" / "jit"


class Pair(nn.Layer):
    def __init__(self):
        super().__init__()
        self.line, self.drop = nn.Linear(3, 2), nn.Dropout(0.5)

    def forward(self, x, extras, factor=1):
        y = self.drop(self.line(x)) * factor
        return y, (y + extras["shift"]).sum()

    @jit.to_static(input_spec=ROWS)
    def features(self, x):
        return self.line(x).tanh()


class FilesTest(DynamicTestCase):
    def setUp(self):
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder, self.path = folder.name, os.path.join(folder.name, "model")

    def reloaded(self, layer, *args, **kwargs):
        jit.save(layer, self.path, *args, **kwargs)
        return jit.load(self.path)

    @mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference")
    def test_control_flow_keeps_its_values_and_gradients(self):
        for name, function in FUNCTIONS.items():
            with self.subTest(name):
                loaded = self.reloaded(self.reloaded(function, ROWS))
                for array in INPUTS:
                    x = paddle.to_tensor(array, stop_gradient=False)
                    results = [paddle.utils.flatten(f(x)) for f in (loaded, function)]
                    results = [y + paddle.grad(y[0].sum(), x) for y in results]
                    for ours, theirs in zip(*results, strict=True):
                        self.assert_close(ours, theirs)

    def test_fine_tuning_equals_training_the_original(self):
        model = Model()
        loaded = self.reloaded(model, ROWS)
        self.assertEqual(
            sorted(os.listdir(self.folder)),
            ["model.pdiparams", "model.pdiparams.info", "model.pdmodel"],
        )
        self.assertFalse(loaded.training)
        self.assert_close(fine_tuned(copy.deepcopy(loaded)), expected := fine_tuned(model))
        self.assert_close(fine_tuned(loaded), expected)
        self.assert_close(self.reloaded(loaded)(INPUTS[2]), model(paddle.to_tensor(INPUTS[2])))

    def test_a_model_of_paddles_is_fine_tuned_as_there(self):
        expected = np.load(GOLDEN / "expected.npz")
        loaded = jit.load(GOLDEN / "model")
        for i, x in enumerate(INPUTS):
            self.assert_close(loaded(x), expected[f"y{i}"])
        self.assert_close(fine_tuned(loaded), expected["tuned"], 1e-4)

    def test_a_loaded_layer_is_a_part_of_another(self):
        outer = nn.Sequential(self.reloaded(Model(), ROWS), nn.Linear(2, 3), jit.load(self.path))
        outer.eval()
        self.assertEqual(len({x.name for x in outer.parameters()}), len(outer.parameters()))
        again = self.reloaded(outer, ROWS)
        for x in INPUTS:
            self.assert_close(again(x), outer(paddle.to_tensor(x)))

    def test_structures_methods_hooks_and_modes(self):
        pair, (x, shift) = Pair(), map(paddle.to_tensor, (self.normal(40, 3), self.normal(2)))
        pair.register_forward_pre_hook(lambda _, inputs: (inputs[0] + 1, *inputs[1:]))
        loaded = self.reloaded(pair, [*ROWS, {"shift": shift}, 3])
        pair.eval()
        for ours, theirs in zip(loaded(x, shift), pair(x, {"shift": shift}, 3), strict=True):
            self.assert_close(ours, theirs)
        self.assert_close(loaded.features(x), pair.features(x))
        self.assertEqual(list(loaded.state_dict()), ["param_0", "param_1"])
        loaded.train()
        self.assertTrue(0.3 < float((loaded(x, shift)[0] == 0).astype("float32").mean()) < 0.7)

    def test_a_call_gives_the_inputs_and_outputs_can_be_chosen(self):
        pair, x = jit.to_static(Pair()), paddle.to_tensor(INPUTS[0])
        pair.eval()
        self.assertRaisesRegex(ValueError, "input_spec", jit.save, pair, self.path)
        y, _ = pair(x, extras={"shift": paddle.ones([2])})
        loaded = self.reloaded(pair, output_spec=[y], input_names_after_prune=["x"])
        self.assert_close(loaded(x), y)

    def test_the_predictor_takes_it(self):
        jit.save(model := Model(), self.path, ROWS)
        model.eval()
        config = inference.Config(f"{self.path}.pdmodel", f"{self.path}.pdiparams")
        predictor = inference.create_predictor(config)
        self.assertEqual(predictor.get_input_names(), ["x"])
        for x in map(paddle.to_tensor, INPUTS):
            self.assert_close(predictor.run([x])[0], model(x))

    def test_the_command_compiles_it(self):
        jit.save(model := Model(), self.path, ROWS)
        model.eval()
        plan = os.path.join(self.folder, "model.sfplan")
        command = [sys.executable, "-m", "staticflow", "compile", self.path, "-o", plan]
        command += ["--shape", "x=4,3"]
        subprocess.run(command, cwd=GOLDEN.parents[2], check=True, capture_output=True)
        program = paddle.load_plan(plan)
        (y,) = paddle.static.Executor().run(program, {"x": INPUTS[1]}, program.fetch_names)
        self.assert_close(y, model(paddle.to_tensor(INPUTS[1])))

    def test_paddles_converted_code_can_index_a_list(self):
        loaded = jit.load(GOLDEN / "listing")
        for x in INPUTS:
            self.assert_close(loaded(x), x[0] + 2 * x[-1])

    def test_mistakes_are_named(self):
        loaded = self.reloaded(Model(), ROWS)
        self.assertRaisesRegex(ValueError, r"inputs \['x'\]", loaded)
        self.assertRaisesRegex(ValueError, "'x' is float32", loaded, self.normal(2, 4))
        self.assertRaises(FileNotFoundError, jit.load, self.path + "s")
        Path(self.path + ".pdiparams.info").write_bytes(b"cos\nsystem\n.")
        self.assertRaisesRegex(ValueError, "pdiparams.info", jit.load, self.path)
        os.remove(self.path + ".pdiparams.info")
        self.assertEqual(len(jit.load(self.path).buffers()), 2)
