"""A test case that starts with empty Programs, an empty Scope and fresh name counters."""

import contextlib
import os
import signal
import tempfile
import threading
import unittest
from pathlib import Path
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import static
from tests.support.systems import press_ctrl_c


class ProgramTestCase(unittest.TestCase):
    backend = "reference"

    def setUp(self):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        stack.enter_context(self.fresh())

    @contextlib.contextmanager
    def fresh(self):
        self.main, self.startup = static.Program(), static.Program()
        paddle.seed(0)
        with (
            mock.patch.dict(os.environ, STATICFLOW_BACKEND=self.backend),
            static.program_guard(self.main, self.startup),
            static.scope_guard(static.Scope()),
            paddle.utils.unique_name.guard(),
        ):
            self.executor = static.Executor(paddle.CPUPlace())
            yield

    def initialise(self):
        self.executor.run(self.startup)

    def fetch(self, *variables, program=None, **feed):
        program = self.main if program is None else program
        return self.executor.run(program, feed=feed, fetch_list=list(variables))

    def state(self, name):
        return np.array(static.global_scope().find_var(name).get_tensor())

    def op_types(self, program=None):
        program = self.main if program is None else program
        return [op.type for op in program.global_block().ops]


class FilesTestCase(ProgramTestCase):
    """Its `prefix` is spaced and not ASCII, in a folder that is yet to be made."""

    def setUp(self):
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.prefix = self.folder / "新 folder" / "modèle 1"

    def file(self, suffix):
        return self.prefix.with_suffix(suffix)

    def files(self):
        return {path.name: path.read_bytes() for path in self.prefix.parent.iterdir()}


class BothPlacesTestCase(ProgramTestCase):
    backend = "native"

    def places(self, fetches, feed_names, **options):
        """Yield a function from feeds to fetches for each place, with the state initialised."""
        strategy = static.IpuStrategy()
        strategy.set_options(options)
        compiled = static.IpuCompiledProgram(self.main, ipu_strategy=strategy)
        ipu_program = compiled.compile(list(feed_names), fetches)
        for place, program in [(paddle.CPUPlace(), self.main), (paddle.IPUPlace(), ipu_program)]:
            self.initialise()
            executor = static.Executor(place)
            yield lambda e=executor, p=program, **feed: e.run(p, feed, fetches)

    @contextlib.contextmanager
    def interrupted(self, after_seconds=0.1):
        self.addCleanup(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        timer = threading.Timer(after_seconds, press_ctrl_c)
        self.addCleanup(timer.cancel)
        with self.assertRaises(KeyboardInterrupt):
            timer.start()
            yield

    def expect(self, fetches, expected, **feed):
        for run in self.places(fetches, feed):
            for i, (actual, wanted) in enumerate(zip(run(**feed), expected, strict=True)):
                self.assertEqual(actual.shape, np.shape(wanted), f"fetch {i}")
                np.testing.assert_allclose(actual, wanted, 1e-6, err_msg=f"fetch {i}")


def parameter(values, dtype="float32", **attr):
    initializer = paddle.nn.initializer.Assign(np.array(values, dtype))
    attr = paddle.ParamAttr(initializer=initializer, **attr)
    return paddle.create_parameter(list(np.shape(values)), dtype, attr=attr)
