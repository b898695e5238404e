"""`staticflow run` behaves like `python`, except that `paddle` is staticflow."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

from staticflow._version import VERSION

ROOT = Path(__file__).parents[2]

SELF_PORTRAIT = """
    import atexit, sys
    print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name)
    atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
"""


class CommandTestCase(unittest.TestCase):
    def setUp(self):
        super().setUp()
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)

    def write(self, name, source):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))

    def python(self, *arguments):
        search_path = os.pathsep.join([str(ROOT), str(self.directory / "installed")])
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.directory,
            env=os.environ | {"PYTHONPATH": search_path},
            capture_output=True,
            text=True,
            timeout=120,
        )
        return done.returncode, done.stdout, done.stderr

    def staticflow(self, *arguments):
        return self.python("-m", "staticflow", *arguments)


class LikePythonTest(CommandTestCase):
    def assert_like_python(self, *arguments, status):
        expected = self.python(*arguments)
        self.assertEqual(expected[0], status, expected)
        self.assertEqual(self.staticflow("run", *arguments), expected)

    def test_script(self):
        self.write("tools/script.py", SELF_PORTRAIT)
        self.assert_like_python("tools/script.py", "-h", "--", "--version", "-m", "é x", status=0)

    def test_module(self):
        self.write("package/__init__.py", "")
        self.write("package/__main__.py", SELF_PORTRAIT)
        self.assert_like_python("-m", "package", "--help", status=0)

    def test_directory(self):
        self.write("app/__main__.py", SELF_PORTRAIT)
        self.assert_like_python("app", "-x", status=0)

    def test_exit_status(self):
        self.write("script.py", "raise SystemExit(7)")
        self.assert_like_python("script.py", status=7)

    def test_tracebacks_hold_only_the_programs_frames(self):
        self.write("failing.py", "def divide():\n    1 / 0\ndivide()")
        self.assert_like_python("failing.py", status=1)
        self.assert_like_python("-m", "failing", status=1)

    def test_syntax_error(self):
        self.write("script.py", "def (")
        self.assert_like_python("script.py", status=1)

    def test_interrupt(self):
        self.write("script.py", "raise KeyboardInterrupt")
        self.assert_like_python("script.py", status=-2)

    def test_missing_module(self):
        self.assert_like_python("-m", "absent", status=1)

    def test_missing_script(self):
        status, _, errors = self.staticflow("run", "absent.py")
        self.assertEqual(status, 2)
        self.assertRegex(errors, "can't open file .*absent.py")


class AliasTest(CommandTestCase):
    def setUp(self):
        super().setUp()
        self.write("installed/paddle/__init__.py", "")
        self.write("installed/paddle/only_in_paddle.py", "")

    def run_script(self, source):
        self.write("script.py", source)
        return self.staticflow("run", "script.py")

    def test_every_way_to_import_gives_the_same_objects(self):
        result = self.run_script("""
            import importlib, importlib.util, sys
            import paddle, staticflow
            import paddle.nn.functional as F
            from paddle.static import Program

            assert paddle is staticflow and F is staticflow.nn.functional
            assert Program is staticflow.static.Program

            assert "staticflow.testing" not in sys.modules
            assert importlib.util.find_spec("paddle.testing").origin.endswith("testing.py")
            late = importlib.import_module("paddle.testing")
            assert late is sys.modules["staticflow.testing"] is paddle.testing
            assert late.__name__ == late.__spec__.name == "staticflow.testing"
            assert importlib.util.find_spec("paddle.only_in_paddle") is None
            print("checked")
        """)
        self.assertEqual(result, (0, "checked\n", ""))

    def test_a_missing_submodule_is_explained(self):
        status, _, errors = self.run_script("import paddle.only_in_paddle")
        self.assertEqual(status, 1)
        self.assertIn("ModuleNotFoundError: No module named 'paddle.only_in_paddle'", errors)
        self.assertIn("has no module staticflow.only_in_paddle", errors)

    def test_children_of_multiprocessing_inherit_the_alias(self):
        result = self.run_script("""
            import multiprocessing
            import paddle.static

            def report():
                print(paddle.static.__name__)

            if __name__ == "__main__":
                for method in ["spawn", "forkserver"]:
                    child = multiprocessing.get_context(method).Process(target=report)
                    child.start()
                    child.join()
        """)
        self.assertEqual(result, (0, "staticflow.static\n" * 2, ""))

    @unittest.skipUnless(importlib.util.find_spec("torch"), "needs torch")
    def test_the_companions_of_poptorch_serve_one_process(self):
        result = self.run_script("""
            import horovod.torch as hvd
            import libpvti, popdist.poptorch, poptorch.enums, torch

            popdist.init(), hvd.init()
            options = popdist.poptorch.Options(ipus_per_replica=2).deviceIterations(3)
            with libpvti.Tracepoint(libpvti.createTraceChannel("c"), "step"):
                popdist.execute_on_instances({1}, print, "another")
                popdist.execute_on_instances({0}, print, options.device_iterations)
            x = torch.tensor([1, 2])
            print([y.tolist() for y in hvd.grouped_allreduce([x, hvd.allgather(x)], op=hvd.Sum)])
        """)
        self.assertEqual(result, (0, "3\n[[1, 2], [1, 2]]\n", ""))

    def test_an_installed_horovod_wins_and_a_child_finds_popdist(self):
        self.write("installed/horovod.py", "name = 'installed'")
        result = self.run_script("""
            import horovod, multiprocessing, os, popdist

            def report():
                print(horovod.name, popdist.getNumInstances())

            if __name__ == "__main__":
                child = multiprocessing.get_context("spawn").Process(target=report)
                child.start()
                child.join()
                os.environ |= {"PMI_RANK": "0", "PMI_SIZE": "2"}
                print(popdist.getNumInstances())
                del os.environ["PMI_RANK"]
        """)
        self.assertEqual(result, (0, "installed 1\n2\n", ""))

    def test_paddle_is_not_shadowed_outside_run(self):
        result = self.python("-c", "import staticflow.cli, paddle; print(paddle.__name__)")
        self.assertEqual(result, (0, "paddle\n", ""))


class UsageTest(CommandTestCase):
    def test_version(self):
        self.assertEqual(self.staticflow("--version"), (0, f"staticflow {VERSION}\n", ""))

    def test_mistakes_take_one_line_that_points_to_the_help(self):
        for arguments in [(), ("run",), ("run", "-m"), ("run", "--fast", "x.py"), ("demo", "x")]:
            with self.subTest(arguments):
                status, _, errors = self.staticflow(*arguments)
                self.assertEqual(status, 2)
                self.assertRegex(errors, r"\Astaticflow.*: error: .* --help'\n\Z")
