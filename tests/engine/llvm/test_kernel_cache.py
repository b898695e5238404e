"""Whatever happens to the kernel cache, results stay the same."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import staticflow
from staticflow._engine.llvm import cache
from tests.support.models import environment
from tests.support.systems import needs_posix

SCRIPT = """
import numpy as np, staticflow as paddle
x = paddle.static.data("x", [3, 20], "float32")
y = paddle.matmul(paddle.tanh(x), x, transpose_y=True)
print(paddle.static.Executor().run(feed={"x": np.eye(3, 20, dtype="float32")}, fetch_list=[y]))
"""
ANOTHER_LLVM = "import llvmlite.binding as llvm; llvm.llvm_version_info = (99, 0, 0)"
ANOTHER_CPU = "import llvmlite.binding as llvm; llvm.get_host_cpu_name = lambda: ''"
NO_LLVM = "import sys; sys.modules['llvmlite.binding.ffi'] = None"
AN_EMULATOR = "import numpy; numpy.show_config = lambda _: {}"
IS_X86_LINUX = (sys.platform, platform.machine()) == ("linux", "x86_64")
NO_ROOM = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
NO_HOME = """
import os, pwd
pwd.getpwuid = {{}}.__getitem__
for name in ("HOME", "XDG_CACHE_HOME", "STATICFLOW_CACHE_DIR"):
    os.environ.pop(name, None)
os.environ["TMPDIR"] = {temporary!r}
"""
WARNING = "cannot write to the kernel cache"


def entries_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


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
        return {file: file.read_bytes() for file in entries_in(self.folder)}

    def test_it_is_reused_and_rebuilt_when_damaged(self):
        inodes = [file.stat().st_ino for file in self.entries]
        self.assert_same(self.start())
        self.assertEqual([file.stat().st_ino for file in self.contents()], inodes)

        first, *_, last = self.entries.values()
        damaged = [first[:100], last, *[b""] * (len(self.entries) - 3), last[:-9] + b"corrupted"]
        for file, content in zip(self.entries, damaged, strict=True):
            file.write_bytes(content)
        self.assert_same(self.start())
        self.assertEqual(self.contents(), self.entries)

    def test_another_cpu_or_llvm_has_entries_of_its_own(self):
        kernels = len(self.entries) - IS_X86_LINUX  # There, one entry describes the host.
        for count, prelude in enumerate([ANOTHER_LLVM, ANOTHER_CPU], 1):
            self.assert_same(self.start(prelude))
            self.assertEqual(len(self.contents()), len(self.entries) + count * kernels)

    @unittest.skipUnless(IS_X86_LINUX, "elsewhere LLVM links the code")
    def test_cached_code_runs_without_llvm_on_the_processor_that_it_is_for(self):
        self.assert_same(self.start(NO_LLVM))
        _, errors = self.start(f"{NO_LLVM}; {AN_EMULATOR}").communicate()
        self.assertIn("llvmlite.binding.ffi", errors)

    @needs_posix
    def test_a_user_without_a_home_gets_a_temporary_folder(self):
        temporary = self.folder.with_name("temporary")
        temporary.mkdir()
        self.assert_same(self.start(NO_HOME.format(temporary=str(temporary))))
        self.assertEqual(len(entries_in(temporary)), len(self.entries))
        self.assert_same(self.start(folder="~nobody-at-all/kernels"), warnings=1)

    def test_llvm_links_what_the_loader_refuses(self):
        self.assert_same(self.start("from staticflow._engine.llvm import elf; elf._MAGIC = b''"))

    def test_code_from_before_an_edit_anywhere_in_the_engine_is_not_loaded(self):
        package = shutil.copytree(staticflow.__path__[0], self.folder.with_name("staticflow"))
        with open(package / "_engine/backends/cpu/threads/abi.py", "a") as source:
            source.write("# An edit.\n")
        self.assert_same(self.start(f"import sys; sys.path.insert(0, {str(package.parent)!r})"))
        self.assertEqual(len(self.contents()), 2 * len(self.entries))

    def test_several_processes_fill_a_deleted_cache_at_once(self):
        shutil.rmtree(self.folder)
        for child in [self.start() for _ in range(4)]:
            self.assert_same(child)
        self.assertEqual(self.contents(), self.entries)

    @needs_posix
    def test_a_cache_that_is_full_or_cannot_be_written_warns_once(self):
        self.assert_same(self.start(folder=min(self.entries) / "below a file"), warnings=1)
        shutil.rmtree(self.folder)
        self.assert_same(self.start(NO_ROOM), warnings=1)
        self.assertEqual(self.contents(), {})


class HousekeepingTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder, self.name = Path(folder.name), cache.name_for("a kernel")
        for patch in environment(CACHE_DIR=self.folder), mock.patch.object(cache, "_warned", False):
            patch.start()
            self.addCleanup(patch.stop)

    @needs_posix
    def test_it_is_private_even_in_a_folder_that_is_not(self):
        self.folder.chmod(0o777)
        self.addCleanup(os.umask, os.umask(0))
        cache.write(self.name, b"code")
        self.assertEqual(cache.read(self.name), b"code")
        self.assertEqual({path.stat().st_mode & 0o077 for path in self.folder.rglob("*")}, {0})

    @needs_posix
    def test_code_that_others_could_have_written_is_not_loaded(self):
        cache.write(self.name, b"code")
        (own,) = self.folder.iterdir()
        own.chmod(0o770)
        self.assertIsNone(cache.read(self.name))
        with self.assertWarnsRegex(RuntimeWarning, "other users have access"):
            cache.write(self.name, b"code")
        own.chmod(0o700)
        stranger = os.geteuid() + 1
        moved = own.rename(self.folder / f"kernels-{stranger}")
        with mock.patch("os.geteuid", lambda: stranger):
            self.assertIsNone(cache.read(self.name))
        own.symlink_to(moved)
        self.assertIsNone(cache.read(self.name))

    def test_it_stays_within_its_limit_and_keeps_what_is_in_use(self):
        bystander = self.folder / "notes.txt"
        bystander.write_text("mine")
        with mock.patch.multiple(cache, MAX_BYTES=200_000, _SHELVES=2):
            cache.write(self.name, bytes(5000))
            for number in range(100):
                for path in entries_in(self.folder):  # The file system's clock is coarse.
                    os.utime(path, (0, path.stat().st_mtime - 1))
                self.assertEqual(cache.read(self.name), bytes(5000))
                cache.write(cache.name_for(number), bytes(8000))
            self.assertIsNone(cache.read(cache.name_for(0)))
            self.assertEqual(cache.read(cache.name_for(99)), bytes(8000))
        total = sum(path.stat().st_size for path in entries_in(self.folder))
        self.assertTrue(150_000 < total <= 200_000, total)
        self.assertEqual(bystander.read_text(), "mine")
