"""Making or loading weights takes little more memory than they do."""

import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np

import staticflow as sf
from staticflow import static
from staticflow._engine.backends import initializers
from staticflow._system.memory import release_leftovers
from staticflow.nn import initializer
from tests.support.memory import peak_bytes

SHAPE = 700, 1001
NBYTES = 4 * SHAPE[0] * SHAPE[1]


def model(*starts):
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        x = static.data("x", SHAPE, "float32")
        weights = [
            static.create_parameter(SHAPE, "float32", f"w{i}", default_initializer=start)
            for i, start in enumerate(starts)
        ]
        return main, startup, x, sum(weights, x)


def values(scope):
    return {name: np.array(scope.var(name).get_tensor()) for name in scope.local_var_names()}


class StartupTest(unittest.TestCase):
    starts = initializer.Normal(), initializer.XavierUniform(), initializer.Constant(3)

    def started(self, startup):
        sf.seed(0)
        static.Executor().run(startup, scope=(scope := static.Scope()))
        return scope

    def test_it_needs_the_bytes_of_its_results(self):
        _, startup, *_ = model(*self.starts * 2)
        self.assertLess(peak_bytes(lambda: self.started(startup)), 7 * NBYTES)

    def test_pieces_have_the_bits_of_the_whole(self):
        given = initializer.Assign(np.arange(NBYTES // 4, dtype="float32").reshape(SHAPE))
        startups = [model(*self.starts, given)[1] for _ in range(2)]
        pieces = values(self.started(startups[0]))
        with mock.patch("staticflow._engine.runtime.executable.is_separable", lambda _: False):
            np.testing.assert_equal(pieces, values(self.started(startups[1])))

    def test_an_interrupted_run_changes_nothing(self):
        _, startup, *_ = model(*self.starts)
        scope = self.started(startup)
        before = values(scope)

        def interrupted(result, *_):
            result.fill(-1)
            raise KeyboardInterrupt

        with mock.patch.object(initializers, "evaluate_into", interrupted):
            self.assertRaises(KeyboardInterrupt, static.Executor().run, startup, scope=scope)
        np.testing.assert_equal(values(scope), before)


class LoadingTest(unittest.TestCase):
    def test_files_are_read_into_one_copy(self):
        main, startup, x, y = model(*[initializer.Uniform()] * 8)
        executor, saved = static.Executor(), static.Scope()
        with tempfile.TemporaryDirectory() as folder:
            checkpoint, exported = str(Path(folder, "a")), str(Path(folder, "b"))
            with static.scope_guard(saved):
                executor.run(startup)
                static.save(main, checkpoint)
                static.save_inference_model(exported, [x], [y], executor, program=main)
            for load, tensors in [
                (lambda: static.load(main, checkpoint), 9.5),
                (lambda: static.load_inference_model(exported, executor), 8.5),
            ]:
                with static.scope_guard(loaded := static.Scope()):
                    self.assertLess(peak_bytes(load), tensors * NBYTES)
                np.testing.assert_equal(values(loaded), values(saved))


class LeftoversTest(unittest.TestCase):
    def test_compiling_goes_on_after_llvm_is_unmapped(self):
        for power in 2, 3:
            with static.program_guard(main := static.Program()):
                y = static.data("x", [5], "float32") ** power
            (found,) = static.Executor().run(main, {"x": np.arange(5, dtype="float32")}, [y])
            np.testing.assert_allclose(found, np.arange(5) ** power, 1e-6)
            release_leftovers()
