"""The demo, and the examples in the README and the docs, do what they say."""

import contextlib
import importlib.util
import io
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow.cli import demo
from staticflow.datasets import load_digits
from tests.support.building import ProgramTestCase
from tests.support.op_cases import fresh_programs

ROOT = Path(__file__).parents[2]
needs_onnx = unittest.skipUnless(importlib.util.find_spec("onnx"), "onnx is not installed")


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def first_example(page):
    return examples(page)[0]


def number_after(title, text):
    return float(re.search(rf"{title}\W+([\d.,e+-]+)", text)[1].replace(",", ""))


class ExampleTest(unittest.TestCase):
    def test_the_digits_example_learns(self):
        output = subprocess.check_output(
            [sys.executable, "-m", "examples.digits"], cwd=ROOT, text=True
        )
        self.assertGreaterEqual(number_after("Held-out accuracy", output), 97)

    def test_the_regressions_learn(self):
        for page in "README.md", "docs/optimizers.md":
            command = [sys.executable, "-c", first_example(page) + "print(error)"]
            self.assertLess(float(subprocess.check_output(command, cwd=ROOT)), 1e-3, page)

    def test_the_examples_of_the_docs_give_what_their_comments_say(self):
        for page, expected in {
            "control-flow": [2, 0.25],
            "extending": [[0.5, 1.5], [1, 3]],
            "fluid": [[1]],
            "precision": [[8, 16, 32]],
        }.items():
            names = {}
            with self.subTest(page), fresh_programs():
                exec(first_example(f"docs/{page}.md"), names)
                np.testing.assert_allclose(names["results"], expected)

    def test_the_examples_of_converted_code_run(self):
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "examples.py")  # Conversion needs the source in a file.
            converted = [x for x in examples("docs/dynamic.md") if "jit." in x]
            script.write_text("\n".join([*converted, "print(losses.shape)"]), "utf-8")
            environment = os.environ | {"PYTHONPATH": str(ROOT)}
            printed = subprocess.check_output([sys.executable, script], cwd=folder, env=environment)
        self.assertEqual(printed.strip(), b"[4]")

    def test_examples_print_what_their_pages_say(self):
        for page in "docs/shapes.md", "docs/dynamic.md":
            command = [sys.executable, "-c", first_example(page)]
            printed = subprocess.check_output(command, cwd=ROOT, text=True).strip()
            self.assertIn(f"It prints `{printed}`", (ROOT / page).read_text("utf-8"))

    def test_the_fluid_example_learns(self):
        code = first_example("docs/fluid.md") + "print(results[0].item())"
        command = [sys.executable, "-c", "import staticflow; staticflow.seed(0)\n" + code]
        self.assertEqual(float(subprocess.check_output(command, cwd=ROOT)), 1)

    @unittest.skipUnless(importlib.util.find_spec("torch"), "torch is not installed")
    def test_the_custom_op_example_meets_its_assertion(self):
        exec(first_example("docs/applications.md"), names := {})
        self.assertIn("Model", names)

    def test_the_model_example_learns(self):
        command = [sys.executable, "-c", first_example("docs/models.md")]
        self.assertEqual(subprocess.check_output(command, cwd=ROOT, text=True).split()[-1], "1.0")

    def test_the_testing_example_passes(self):
        names = {}
        exec(first_example("docs/testing.md"), names)
        result = unittest.TestResult()
        unittest.defaultTestLoader.loadTestsFromTestCase(names["ModelTest"]).run(result)
        self.assertEqual((result.testsRun, result.errors, result.failures), (1, [], []))


class FragmentTest(ProgramTestCase):
    """Runs the examples that take a model for granted, in a folder of their own."""

    def setUp(self):
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)
        self.image, self.label = static.data("image", [-1, 4]), static.data("label", [-1], "int64")
        self.layer = nn.Linear(4, 10)
        images = np.random.default_rng(0).random((64, 4), np.float32)
        self.feed = {"image": images, "label": np.arange(64) % 10}
        self.names = {"np": np, "paddle": paddle, "staticflow": paddle, "static": static}
        self.names |= {"nn": nn, "F": F, "main": self.main, "executor": self.executor}

    def run_example(self, page, number, **given):
        self.names |= given
        with contextlib.redirect_stdout(io.StringIO()):
            exec(examples(f"docs/{page}.md")[number], self.names)
        return self.names

    def test_files(self):
        scores, images = self.layer(self.image), self.feed["image"]
        self.initialise()
        expected = images @ self.state(self.layer.weight.name)
        self.run_example("files", 0)
        self.run_example("files", 1, layer=self.layer)
        names = self.run_example("files", 2, image=self.image, scores=scores, images=images)
        np.testing.assert_allclose(names["results"][0], expected, atol=1e-6)
        names = self.run_example("files", 3)
        feed = {"image": images, "answer": np.ones(64, "int64")}
        losses = [self.fetch(names["loss"], program=names["program"], **feed) for _ in range(2)]
        self.assertLess(losses[1], losses[0])

    def test_new_layers_do_not_take_the_weights_of_a_loaded_model(self):
        scores = nn.Linear(10, 10)(self.layer(self.image))
        self.initialise()
        static.save_inference_model("model", [self.image], [scores], self.executor)
        with self.fresh():
            program, _, (scores,) = static.load_inference_model("model", self.executor)
            loaded = {name: np.array(tensor) for name, tensor in program.state_dict().items()}
            with static.program_guard(program, self.startup):
                added = [x.name for rows in (4, 3, 10) for x in nn.Linear(rows, 10).parameters()]
            self.initialise()
            self.assertEqual(len({*added, *loaded}), 10)
            np.testing.assert_equal({name: self.state(name) for name in loaded}, loaded)

    @needs_onnx
    def test_onnx(self):
        from tests.support.onnx_models import model_of

        table, ids = self.feed["image"], np.arange(4)
        text = "net (int64[N] input_ids) => (float[N, 4] y) { y = Gather(table, input_ids) }"
        Path("model.onnx").write_bytes(model_of(text, table=table).SerializeToString())
        names = self.run_example("onnx", 0, ids=ids)
        np.testing.assert_array_equal(names["results"], [table[:4]])
        names, feed = self.run_example("onnx", 1), {"input_ids": ids, "label": ids}
        losses = [self.fetch(names["loss"], program=names["program"], **feed) for _ in range(2)]
        self.assertLess(losses[1], losses[0])

    @needs_onnx
    def test_popart(self):
        self.addCleanup(np.random.set_state, np.random.get_state())
        np.random.seed(0)
        names = self.run_example("popart", 0)
        losses = names["anchors"][names["loss"]]
        np.testing.assert_allclose(losses[0], np.log(3), rtol=1e-6)
        self.assertLess(losses[-1], losses[0])

    def test_a_strategy_and_its_plan(self):
        parts = {"encoder": nn.Linear(4, 4), "head": self.layer, "criterion": F.cross_entropy}
        loss = self.run_example("strategy", 1, x=self.image, label=self.label, **parts)["loss"]
        paddle.optimizer.SGD(0.1).minimize(loss)
        self.initialise()
        self.run_example("strategy", 0)
        lists = {"feeds": list(self.feed), "fetches": [loss]}
        executor = static.Executor(paddle.IPUPlace())
        names = self.run_example("plans", 0, executor=executor, feed=self.feed, **lists)
        expected = executor.run(names["compiled"], self.feed, [loss])
        np.testing.assert_equal(names["results"], expected)

    def test_a_common_divisor(self):
        logits, rows = self.layer(self.image), self.feed["label"]
        given = {"logits": logits, "labels": self.label, "label_rows": rows, "feed": self.feed}
        loss = self.run_example("strategy", 2, PAD=0, B=1, A=1, R=1, **given)["loss"]
        self.initialise()
        mean = F.cross_entropy(logits, self.label, ignore_index=0)
        np.testing.assert_allclose(*self.fetch(loss, mean, **self.feed), rtol=1e-6)

    def test_the_predictor(self):
        scores, images = self.layer(self.image), self.feed["image"]
        self.initialise()
        static.save_inference_model("export/model", [self.image], [scores], self.executor)
        actual = self.run_example("inference", 0, images=images)["scores"]
        np.testing.assert_allclose(actual, images @ self.state(self.layer.weight.name), atol=1e-6)

    def test_profiling(self):
        scores = self.layer(self.image)
        self.initialise()
        with mock.patch.dict(os.environ, STATICFLOW_BACKEND="native"):
            self.run_example("tuning", 0, program=self.main, feed=self.feed, fetch_list=[scores])
        self.assertEqual(sorted(os.listdir()), ["profile.html", "profile.trace.json"])

    def test_python_in_a_run(self):
        x = self.run_example("memory", 0, x=self.image, blocks=[paddle.neg])["x"]
        out = self.run_example("extending", 1, x=x)["out"]
        (result,) = self.fetch(out, **self.feed)
        np.testing.assert_array_equal(result, np.tanh(-self.feed["image"]))


class DemoTest(unittest.TestCase):
    def test_a_short_demo_learns_and_agrees_with_the_cpu(self):
        printed, bars = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(bars),
            paddle.utils.unique_name.guard(),
            tempfile.TemporaryDirectory() as folder,
        ):
            demo.main(f"{folder}/my digits.sfplan", epochs=2)
            self.assertEqual(
                paddle.load_plan(f"{folder}/my digits.sfplan").feed_names, ["image", "label"]
            )
        report = printed.getvalue()
        self.assertTrue(report.endswith(f" inspect '{folder}/my digits.sfplan'\n"))
        self.assertRegex(bars.getvalue(), "IPUPlace: 100%")
        self.assertGreater(number_after("accuracy, 360 digits", report), 85)
        self.assertGreater(number_after("Samples a second", report), 0)
        self.assertLess(number_after("44 losses", report), 1e-4)
        self.assertLess(number_after("final weights", report), 1e-3)

    def test_the_digits(self):
        images, labels = load_digits()
        self.assertEqual((images.shape, images.dtype), ((1797, 1, 8, 8), np.float32))
        self.assertEqual((images.min(), images.max(), labels.dtype), (0, 1, np.int64))
        counts = [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]
        self.assertEqual(np.bincount(labels).tolist(), counts)
