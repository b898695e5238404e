"""A long compilation shows on a terminal, and leaves the garbage collector as it found it."""

import gc
import io
import itertools
import unittest
from contextlib import redirect_stderr
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import static
from staticflow._engine import progress
from tests.support.models import environment


class Terminal(io.StringIO):
    def isatty(self):
        return True


def compile_and_run(length=3):
    with environment(BACKEND="native"), static.program_guard(static.Program(), static.Program()):
        y = static.data("x", [4], "float32")
        for _ in range(length):
            y = paddle.tanh(y)
        static.Executor().run(feed={"x": np.ones(4, "float32")}, fetch_list=[y])


class ProgressTest(unittest.TestCase):
    def shown(self, stream, seconds_between_looks):
        clock = itertools.count(0, seconds_between_looks)
        with mock.patch.object(progress, "monotonic", clock.__next__), redirect_stderr(stream):
            compile_and_run()
        return stream and stream.getvalue()

    def test_a_terminal_sees_one_line_which_is_erased(self):
        *updates, blank, rest = self.shown(Terminal(), 1).split("\r")
        self.assertRegex(updates[0], r"^staticflow: running passes \d+/\d+, 2 s$")
        self.assertIn("compiling kernels 1/1", updates[-1])
        self.assertEqual((blank, rest), (" " * len(updates[-1].rstrip()), ""))

    def test_nothing_shows_if_it_is_quick_or_unwanted_or_there_is_no_terminal(self):
        self.assertEqual(self.shown(Terminal(), 0.001), "")
        self.assertEqual(self.shown(io.StringIO(), 1), "")
        self.assertIsNone(self.shown(None, 1))
        with progress.showing_progress(False):
            self.assertEqual(self.shown(Terminal(), 1), "")


class CollectorTest(unittest.TestCase):
    def test_no_collection_runs_while_planning(self):
        states = []
        with mock.patch("staticflow._engine.compiler.driver.report") as report:
            report.side_effect = lambda *_: states.append(gc.isenabled())
            compile_and_run()
            self.assertTrue(gc.isenabled())
            report.side_effect = KeyboardInterrupt
            self.assertRaises(KeyboardInterrupt, compile_and_run)
        self.assertEqual((set(states), gc.isenabled()), ({False}, True))

    def test_one_that_the_user_has_turned_off_stays_off(self):
        self.addCleanup(gc.enable)
        gc.disable()
        compile_and_run()
        self.assertFalse(gc.isenabled())
