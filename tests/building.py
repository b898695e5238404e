"""A test case that starts with empty Programs, an empty Scope and fresh name counters."""

import contextlib
import os
import unittest
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import static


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


def parameter(values, dtype="float32", **attr):
    initializer = paddle.nn.initializer.Assign(np.array(values, dtype))
    attr = paddle.ParamAttr(initializer=initializer, **attr)
    return paddle.create_parameter(list(np.shape(values)), dtype, attr=attr)
