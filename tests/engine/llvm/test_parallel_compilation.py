"""Modules compile side by side, to the same code, whatever happens to the process meanwhile."""

import ctypes
import os
import tempfile
import threading
import unittest
import warnings
from functools import partial
from unittest import mock

from staticflow._engine.llvm import jit, machine_code
from tests.support.models import environment
from tests.support.systems import needs_posix

COUNT = 4 * jit.MIN_MODULES_FOR_A_THREAD


def returning(number):
    return jit.IRModule(f"define i64 @f() {{ ret i64 {number} }}")


def result_of(library):
    return ctypes.CFUNCTYPE(ctypes.c_int64)(library.symbols["f"])()


class ParallelCompilationTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        patch = environment(CACHE_DIR=folder.name)
        patch.start()
        self.addCleanup(patch.stop)

    def load(self, count=COUNT, threads=2, generate=returning, progress=None, first=0):
        numbers = range(first, first + count)
        generators = {f"{self.id()} {n}": partial(generate, n) for n in numbers}
        libraries = jit.load_all(generators, ["f"], threads, progress)
        self.assertEqual([result_of(libraries[x]) for x in generators], list(numbers))

    def test_the_code_does_not_depend_on_the_threads(self):
        modules = [(n, returning(n).ir) for n in range(COUNT)]
        alone, together = (dict(machine_code.compiled(modules, n)) for n in (1, 3))
        self.assertEqual(together, alone)

    def test_as_many_compile_at_once_as_there_are_threads(self):
        meeting, emit = threading.Barrier(2, timeout=60), machine_code._unlocked_emitter()

        def in_pairs(*arguments):
            meeting.wait()
            return emit(*arguments)

        heard = []
        with mock.patch.object(machine_code, "_unlocked_emitter", lambda: in_pairs):
            self.load(progress=lambda *counts: heard.append(counts))
        self.assertEqual(heard, [(n + 1, COUNT) for n in range(COUNT)])

    def test_the_long_call_does_not_wait_for_the_lock_of_llvmlite(self):
        from llvmlite.binding import ffi

        module = machine_code.parse(returning(1).ir, machine_code.host())
        machine, emit = (
            machine_code.machine_for(machine_code.host()),
            machine_code._unlocked_emitter(),
        )
        with ffi.OutputString() as message, ffi.lib._lock:
            thread = threading.Thread(target=emit, args=(machine, module, True, message))
            thread.start()
            thread.join(60)
            self.assertFalse(thread.is_alive())

    def test_few_modules_and_cached_ones_start_no_thread(self):
        self.load()
        with mock.patch.object(threading.Thread, "start") as start:
            self.load(COUNT + 3, threads=64)
        start.assert_not_called()

    def test_it_does_without_threads_where_none_can_start(self):
        with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError):
            self.load()

    def test_an_interruption_leaves_no_thread_waiting(self):
        def interrupted(number):
            if number == COUNT // 2:
                raise KeyboardInterrupt
            return returning(number)

        with self.assertRaises(KeyboardInterrupt):
            self.load(generate=interrupted)
        for thread in machine_code._running:
            thread.join(60)
            self.assertFalse(thread.is_alive())
        self.load()

    @needs_posix
    def test_a_child_that_is_forked_meanwhile_can_compile(self):
        outcomes = []

        def forking(number):
            if number == COUNT // 2:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", DeprecationWarning)
                    child = os.fork()
                if not child:
                    try:
                        self.load(first=COUNT)
                        os._exit(0)
                    finally:
                        os._exit(1)
                outcomes.append(any(x.is_alive() for x in machine_code._running))
                outcomes.append(os.waitpid(child, 0)[1])
            return returning(number)

        self.load(generate=forking)
        self.assertEqual(outcomes, [False, 0])
