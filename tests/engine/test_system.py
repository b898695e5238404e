"""What the package asks of the operating system, on whichever one this is."""

import ctypes
import os
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from staticflow._system import cores, files, libc, memory


class CoreCountTest(unittest.TestCase):
    def cores(self, groups, mounts, texts):
        """Count them on a host of 64. A mount is its topmost group, folder, kind and options."""
        lines = ["30 24 0:27 {} {} rw shared:9 - {} cgroup {}".format(*x) for x in mounts]
        texts = texts | {"proc/self/cgroup": groups, "proc/self/mountinfo": "\n".join(lines)}
        with tempfile.TemporaryDirectory() as root:
            for name, text in texts.items():
                Path(root, name).parent.mkdir(parents=True, exist_ok=True)
                Path(root, name).write_text(text)
            with mock.patch.object(cores, "allowed_cores", lambda: set(range(64))):
                return cores.available_cores(Path(root))

    def first_version(self, folder, quota):
        return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100\n"}

    def test_the_least_quota_of_a_group_and_of_those_above_it(self):
        mounts = [("/", "/sys/fs/cgroup", "cgroup2", "rw"), ("/", "/", "ext4", "rw")]
        texts = {"sys/fs/cgroup/pod/app/cpu.max": "max 100000"}
        self.assertEqual(self.cores("0::/pod/app\n", mounts, texts), 64)
        texts["sys/fs/cgroup/pod/cpu.max"] = "250000 100000\n"
        self.assertEqual(self.cores("0::/pod/app\n", mounts, texts), 3)

    def test_a_first_version_whose_folder_is_not_named_as_its_controllers_are(self):
        mounts = [("/", r"/my\040groups/cpu,cpuacct", "cgroup", "rw,cpuacct,cpu")]
        mounts += [("/", "/sets", "cgroup", "rw,cpuset")]
        texts = self.first_version("my groups/cpu,cpuacct/job", 500)
        texts |= self.first_version("my groups/cpu,cpuacct", -1) | self.first_version("sets", 100)
        self.assertEqual(self.cores("4:cpuset:/\n3:cpuacct,cpu:/job\n", mounts, texts), 5)

    def test_a_container_that_sees_only_its_own_group(self):
        for top in "/docker/1", "/..":
            mounts = [(top, "/sys/fs/cgroup/cpu", "cgroup", "ro,cpu")]
            texts = self.first_version("sys/fs/cgroup/cpu", 200)
            self.assertEqual(self.cores("3:cpu:/docker/1\n", mounts, texts), 2)

    def test_a_system_without_groups(self):
        self.assertEqual(self.cores("", [], {}), 64)
        self.assertIn(len(cores.allowed_cores()), range(1, os.cpu_count() + 1))


class LibraryTest(unittest.TestCase):
    def test_functions_are_found_by_name(self):
        self.assertEqual(libc.function("pow", *[ctypes.c_double] * 3)(2, 10), 1024)
        self.assertIsNone(libc.address_of("no_such_function"))

    def test_getenv_sees_what_python_sets(self):
        with mock.patch.dict(os.environ, A_NEW_VARIABLE="set"):
            self.assertEqual(libc.getenv(b"A_NEW_VARIABLE"), b"set")
        self.assertIsNone(libc.getenv(b"A_NEW_VARIABLE"))

    def test_the_memory_of_the_machine_is_counted_in_bytes(self):
        self.assertIn(memory.physical_bytes().bit_length(), range(28, 48))


class FilesTest(unittest.TestCase):
    def test_a_file_that_is_held_open_is_replaced_once_it_is_let_go(self):
        with tempfile.TemporaryDirectory() as folder:
            old, new = Path(folder, "old"), Path(folder, "new")
            old.write_text("old")
            new.write_text("new")
            with old.open() as held, mock.patch("time.sleep", side_effect=lambda _: held.close()):
                files.replace(new, old)
                self.assertEqual(held.closed, sys.platform == "win32")
            self.assertEqual([(x, x.read_text()) for x in Path(folder).iterdir()], [(old, "new")])
