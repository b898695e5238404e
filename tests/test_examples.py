"""The demo, and the examples in the README and the docs, do what they say."""

import contextlib
import io
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

import staticflow as paddle
from staticflow.cli import demo
from staticflow.datasets import load_digits
from tests.op_cases import fresh_programs

ROOT = Path(__file__).parents[1]


def first_example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1]


def number_after(title, text):
    return float(re.search(rf"{title}\W+([\d.,e+-]+)", text)[1].replace(",", ""))


class ExampleTest(unittest.TestCase):
    def test_the_readme_shows_the_example_file(self):
        _, code = (ROOT / "examples/digits.py").read_text().split("\n\n", 1)
        self.assertEqual(first_example("README.md"), code)

    def test_the_readme_example_learns(self):
        command = [sys.executable, "-c", first_example("README.md")]
        output = subprocess.check_output(command, cwd=ROOT, text=True)
        self.assertGreaterEqual(number_after("Held-out accuracy", output), 97)

    def test_the_optimizers_example_learns(self):
        command = [sys.executable, "-c", first_example("docs/optimizers.md") + "print(error)"]
        self.assertLess(float(subprocess.check_output(command, cwd=ROOT)), 1e-3)

    def test_the_examples_of_the_docs_give_what_their_comments_say(self):
        for page, expected in {
            "control-flow": [2, 0.25],
            "extending": [[0.5, 1.5], [1, 3]],
            "precision": [[8, 16, 32]],
        }.items():
            names = {}
            with self.subTest(page), fresh_programs():
                exec(first_example(f"docs/{page}.md"), names)
                np.testing.assert_allclose(names["results"], expected)

    def test_the_testing_example_passes(self):
        names = {}
        exec(first_example("docs/testing.md"), names)
        result = unittest.TestResult()
        unittest.defaultTestLoader.loadTestsFromTestCase(names["ModelTest"]).run(result)
        self.assertEqual((result.testsRun, result.errors, result.failures), (1, [], []))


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
