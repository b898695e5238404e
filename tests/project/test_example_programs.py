"""The programs in examples/ do what they say, without a warning."""

import contextlib
import io
import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import staticflow as paddle
from tests.support.building import FilesTestCase

EXAMPLES = Path(__file__).parents[2] / "examples"


class ExampleProgramsTest(FilesTestCase):
    backend = "native"

    def run_example(self, name, *arguments):
        """Return the lines that it prints."""
        with (
            self.fresh(),
            mock.patch.object(sys, "argv", [name, *map(str, arguments)]),
            contextlib.redirect_stdout(io.StringIO()) as printed,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("error", UserWarning)
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return printed.getvalue().splitlines()

    def assert_accurate(self, line):
        self.assertGreater(float(line.split()[-1].removesuffix("%")), 94)

    def test_a_resumed_classifier_equals_one_that_never_stopped(self):
        stopped, whole = Path(self.prefix, "stopped"), Path(self.prefix, "whole")
        self.run_example("classifier.py", stopped, "--epochs", 2)
        resumed = self.run_example("classifier.py", stopped, "--epochs", 4)
        lines = self.run_example("classifier.py", whole, "--epochs", 4)
        self.assertEqual(resumed, ["Resuming after epoch 2", *lines[2:]])
        self.assertEqual(*((x / "checkpoint.pdparams").read_bytes() for x in (stopped, whole)))
        self.assert_accurate(lines[-1])

    def test_the_language_model_counts_on(self):
        lines = self.run_example("language_model.py", "--prompt", "four five", "--length", 44)
        self.assertEqual(lines[-1], "four five six seven eight nine ten eleven twelve. one")

    def test_fine_tuning_learns_and_keeps_what_is_frozen(self):
        self.assert_accurate(self.run_example("fine_tune.py", self.prefix)[-1])
        states = []
        for prefix in (f"{self.prefix}_pretrained", self.prefix):
            program, _, _ = paddle.static.load_inference_model(prefix, self.executor)
            states.append({name: np.array(x) for name, x in program.state_dict().items()})
        before, after = states
        kept = [name for name in before if np.array_equal(before[name], after.get(name))]
        self.assertCountEqual(kept, ["conv2d_0.w_0", "batch_norm2d_0.w_1", "batch_norm2d_0.w_2"])
