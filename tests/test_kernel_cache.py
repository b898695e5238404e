"""Whatever happens to the kernel cache, results stay the same."""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from tests.model_support import environment

SCRIPT = """
import numpy as np, staticflow as paddle
x = paddle.static.data("x", [3, 20], "float32")
y = paddle.matmul(paddle.tanh(x), x, transpose_y=True)
print(paddle.static.Executor().run(feed={"x": np.eye(3, 20, dtype="float32")}, fetch_list=[y]))
"""
ANOTHER_LLVM = "import llvmlite.binding as llvm; llvm.llvm_version_info = (99, 0, 0)"
ANOTHER_CPU = "import llvmlite.binding as llvm; llvm.get_host_cpu_name = lambda: ''"
NO_ROOM = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
WARNING = "cannot write to the kernel cache"


class CacheTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name, "kernels")
        self.expected, _ = self.start().communicate()
        self.entries = self.contents()

    def start(self, prelude="", folder=None):
        with environment(CACHE_DIR=folder or self.folder, BACKEND="native"):
            command = [sys.executable, "-B", "-c", prelude + SCRIPT]
            return subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            )

    def assert_same(self, child, warnings=0):
        printed, errors = child.communicate()
        outcome = child.returncode, printed, errors.count(WARNING)
        self.assertEqual(outcome, (0, self.expected, warnings), errors)

    def contents(self):
        return {file: file.read_bytes() for file in sorted(self.folder.iterdir())}

    def test_it_is_reused_and_rebuilt_when_damaged(self):
        inodes = [file.stat().st_ino for file in self.entries]
        self.assert_same(self.start())
        self.assertEqual([file.stat().st_ino for file in self.contents()], inodes)

        first, _, last = self.entries.values()
        damaged = [first[:100], last, last[:-9] + b"corrupted"]
        for file, content in zip(self.entries, damaged, strict=True):
            file.write_bytes(content)
        self.assert_same(self.start())
        self.assertEqual(self.contents(), self.entries)

    def test_another_cpu_or_llvm_has_entries_of_its_own(self):
        for count, prelude in enumerate([ANOTHER_LLVM, ANOTHER_CPU], 2):
            self.assert_same(self.start(prelude))
            self.assertEqual(len(self.contents()), count * len(self.entries))

    def test_several_processes_fill_a_deleted_cache_at_once(self):
        shutil.rmtree(self.folder)
        for child in [self.start() for _ in range(4)]:
            self.assert_same(child)
        self.assertEqual(self.contents(), self.entries)

    def test_a_cache_that_is_full_or_cannot_be_written_warns_once(self):
        self.assert_same(self.start(folder=min(self.entries) / "below a file"), warnings=1)
        shutil.rmtree(self.folder)
        self.assert_same(self.start(NO_ROOM), warnings=1)
        self.assertEqual(self.contents(), {})
