"""A short run of the random programs, and proof that it would notice a faulty kernel."""

import subprocess
import sys
import unittest
from pathlib import Path

from tests.support.sweeps import sweep
from tests.support.systems import needs_posix

RUN = "from tools.fuzz.__main__ import main; main()"
SLOPPY_PRODUCTS = """
import staticflow._engine.graph as g
from staticflow._engine.llvm.operations import _PURE
_PURE[g.Mul] = lambda a, b: a * b * 1.0001 if a.dtype.kind == "f" else a * b
"""
STRAY_READS = """
from staticflow._engine.loops.views import View
sliced = View.sliced
View.sliced = lambda x, region: (y := sliced(x, region))._replace(offset=y.offset {} 1)
"""
NO_CORE_FILE = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"


class FuzzTest(unittest.TestCase):
    def fuzz(self, count, defect=""):
        script = NO_CORE_FILE + defect + RUN if defect else RUN
        command = [sys.executable, "-c", script, "--count", str(count)]
        return subprocess.run(
            command, cwd=Path(__file__).parents[3], capture_output=True, text=True
        )

    @sweep
    def test_kernels_agree_with_the_oracle_between_guard_pages(self):
        run = self.fuzz(120)
        self.assertEqual(run.returncode, 0, run.stdout + run.stderr)
        self.assertIn("seeds 0 to 119", run.stdout)

    @needs_posix
    @sweep
    def test_a_small_error_is_found(self):
        run = self.fuzz(40, SLOPPY_PRODUCTS)
        self.assertEqual(run.returncode, 1)
        self.assertRegex(run.stdout, r"elements of \S+ \(float\d+\) differ")

    @needs_posix
    def test_an_access_one_element_outside_is_fatal(self):
        for sign in "+-":
            self.assertRegex(self.fuzz(6, STRAY_READS.format(sign)).stdout, "status -(10|11)")
