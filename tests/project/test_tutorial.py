"""The tutorial's code prints what the page says."""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text("utf-8")
DECIMAL = re.compile(r"\d+\.\d+")


def joined(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


class TutorialTest(unittest.TestCase):
    def test_the_whole_script(self):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-c", joined("python")]
            printed = subprocess.check_output(command, cwd=folder, text=True)
            made = sorted(x.name for x in Path(folder).iterdir())
        self.assertEqual(made, ["digits.sfplan", "profile.html"])
        self.assertEqual(DECIMAL.sub("", printed), DECIMAL.sub("", joined("text")))
        # Another processor rounds differently, which may move the last digit.
        actual, expected = (list(map(float, DECIMAL.findall(x))) for x in (printed, joined("text")))
        np.testing.assert_allclose(actual, expected, rtol=0.015)
