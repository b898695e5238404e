"""A `.sfplan` file carries a compiled program into another process, or is refused whole."""

import contextlib
import io
import json
import os
import runpy
import signal
import struct
import subprocess
import sys
import tempfile
import time
import unittest
import zlib
from pathlib import Path

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow._engine.formats.plans import container
from staticflow._engine.runtime.ipu_program import compilation_of
from tests.support.models import ROWS, WIDTH, Model, noisy, on, samples, strategy
from tests.support.systems import IS_WINDOWS, needs_posix

ROOT = Path(__file__).parents[3]
GOLDEN = ROOT / "tests" / "golden"


def python(code, *arguments, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
        stdout=subprocess.PIPE,
        text=True,
    )


def noisy_pipeline(**options):
    model = Model(noisy, lambda: paddle.optimizer.Adam(0.01, grad_clip=nn.ClipGradByGlobalNorm(1)))
    return model.compile(strategy(ipus=2, pipelined=True, B=2, A=3, R=2, **options))


def batch(step):
    return samples(2 * 3 * 2 * ROWS, seed=step)


def with_control_flow(x, y):
    with on(0):
        x = nn.Linear(WIDTH, WIDTH)(x)
    with on(1):
        x = static.nn.cond(x.mean() > 0, lambda: x * 2, lambda: paddle.sort(x))
        _, x = static.nn.while_loop(
            lambda i, x: i < 2, lambda i, x: (i + 1, x.tanh()), [paddle.zeros([], "int64"), x]
        )
        return nn.functional.cross_entropy(x, y)


def run(program, feed):
    return static.Executor(paddle.IPUPlace()).run(program, feed, program.fetch_names)


class PlanTestCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = Path(folder.name, "new folder", "modèle.sfplan")

    def saved(self, program):
        paddle.save_plan(program, self.path)
        return self.path.read_bytes()


class RoundTripTest(PlanTestCase):
    def test_training_goes_on_bit_for_bit_in_another_process(self):
        model = noisy_pipeline(auto_recomputation=3)
        model.run(batch(0))
        self.saved(model.program)
        for step in (1, 2):
            np.savez(self.path.with_name(f"{step}.npz"), **batch(step))
        child = python(
            "import sys, pathlib, numpy, staticflow as sf\n"
            "path = pathlib.Path(sys.argv[1])\n"
            "program, executor = sf.load_plan(path), sf.static.Executor(sf.IPUPlace())\n"
            "for name in ('1.npz', '2.npz'):\n"
            "    feed = dict(numpy.load(path.with_name(name)))\n"
            "    print(executor.run(program, feed, program.fetch_names)[0].tolist())\n"
            "sf.save_plan(program, path)",
            self.path,
        )
        printed = child.communicate()[0].splitlines()
        self.assertEqual(
            list(map(json.loads, printed)), [model.run(batch(i)).tolist() for i in (1, 2)]
        )
        self.assertEqual(self.path.read_bytes(), self.saved(model.program))

    def test_equal_input_gives_equal_bytes(self):
        code = (
            "import sys, tests.engine.formats.test_plans as t\n"
            "t.paddle.save_plan(t.noisy_pipeline().program, sys.argv[1])"
        )
        self.assertEqual(python(code, self.path, PYTHONHASHSEED="5").wait(), 0)
        self.assertEqual(self.path.read_bytes(), self.saved(noisy_pipeline().program))
        self.assertNotIn(str(ROOT).encode(), self.path.read_bytes())

    def test_loops_branches_and_host_calls(self):
        model = Model(with_control_flow).compile(strategy(ipus=2, pipelined=True, A=3))
        self.saved(model.program)
        loaded = paddle.load_plan(self.path)
        self.assertEqual(
            len(loaded.describe_host_calls()), len(model.program.describe_host_calls())
        )
        for step in range(2):
            feed = samples(3 * ROWS, step)
            np.testing.assert_equal(run(loaded, feed), run(model.program, feed))

    def test_the_strategy_and_the_signature_come_back(self):
        options = {"accumulate_outer_fragment": {2: [1]}, "engine_options": {"a": "b"}}
        model = noisy_pipeline(**options)
        self.saved(model.program)
        loaded = paddle.load_plan(self.path)
        self.assertEqual(
            repr(compilation_of(loaded).strategy), repr(compilation_of(model.program).strategy)
        )
        self.assertEqual((loaded.feed_names, loaded.fetch_names), (["x", "y"], [model.loss.name]))
        self.assertEqual(loaded.describe_schedule(), model.program.describe_schedule())
        for mode in ("param", "opt"):
            states = loaded.state_dict(mode), model.program.state_dict(mode)
            np.testing.assert_equal(*[{k: np.array(v) for k, v in x.items()} for x in states])

    def test_a_loaded_plan_keeps_to_its_own_scope_unless_given_one(self):
        model = Model().compile(strategy())
        self.saved(model.program)
        before = model.state()
        with static.scope_guard(model.scope):
            run(paddle.load_plan(self.path), samples(ROWS))
        np.testing.assert_equal(model.state(), before)
        model.run(samples(ROWS))
        paddle.load_plan(self.path, model.scope)
        np.testing.assert_equal(model.state(), before)

    def test_a_scheduled_rate_is_saved_as_the_next_run_would_read_it(self):
        scheduler = paddle.optimizer.lr.ExponentialDecay(0.5, 0.1)
        model = Model(optimizer=lambda: paddle.optimizer.SGD(scheduler)).compile(strategy(B=2))
        scheduler.step()
        self.saved(model.program)
        feed = samples(2 * ROWS)
        np.testing.assert_equal(run(paddle.load_plan(self.path), feed), run(model.program, feed))

    def test_what_cannot_be_saved_leaves_the_old_file(self):
        def with_python(x, y):
            result = (
                static.default_main_program()
                .current_block()
                .create_var(name="result", dtype="float32", shape=[1])
            )
            return static.py_func(lambda x: np.ones(1, "float32"), x, result) + y.sum()

        old = self.saved(Model().compile(strategy()).program)
        message = r"py_func \(.*test_plans.py:\d+\) calls a Python function"
        compiled = Model(with_python, None).compile(strategy()).program
        for open_batch in (False, True):
            with self.assertRaisesRegex(ValueError, message):
                paddle.save_plan(compiled, self.path, open_batch=open_batch)
        with self.assertRaisesRegex(TypeError, "compile"):
            self.saved(Model().main)
        with self.assertRaisesRegex(RuntimeError, "run the startup program"):
            paddle.save_plan(Model().compile(strategy()).program, self.path, static.Scope())
        self.assertEqual(self.path.read_bytes(), old)


class FormatTest(unittest.TestCase):
    def test_a_file_of_format_1_goes_on_training_as_it_did_on_the_oracle(self):
        """Never write these files again: they stand for the ones that users have."""
        program, feed = (
            paddle.load_plan(GOLDEN / "format_1.sfplan"),
            dict(np.load(GOLDEN / "format_1.npz")),
        )
        expected = feed.pop("losses")
        np.testing.assert_allclose([run(program, feed)[0] for _ in expected], expected, 1e-5, 1e-6)

    def test_the_listed_primitives_are_those_that_files_can_hold(self):
        vocabulary = runpy.run_path(str(ROOT / "tools/generate/proto.py"))["vocabulary"]
        self.assertEqual((ROOT / "proto/primitives.txt").read_text(), vocabulary())


class DamageTest(PlanTestCase):
    def setUp(self):
        super().setUp()
        self.bytes = self.saved(Model().compile(strategy()).program)

    def assert_refused(self, content, message):
        self.path.write_bytes(content)
        scope = static.Scope()
        with self.assertRaisesRegex(ValueError, f"modèle.sfplan: .*{message}"):
            paddle.load_plan(self.path, scope)
        self.assertEqual(scope.local_var_names(), [])

    def test_absent(self):
        with self.assertRaisesRegex(FileNotFoundError, "other.sfplan"):
            paddle.load_plan(self.path.with_stem("other"))

    def test_cut_at_any_byte(self):
        self.assert_refused(b"", "empty")
        for length in range(1, len(self.bytes)):
            with self.assertRaisesRegex(ValueError, "cut short"):
                container.read(io.BytesIO(self.bytes[:length]))
        self.assert_refused(self.bytes[:-1], "cut short")
        self.assert_refused(self.bytes + b"\n", "1 stray bytes")

    def test_a_flipped_bit_anywhere(self):
        for position in range(len(self.bytes)):
            damaged = bytearray(self.bytes)
            damaged[position] ^= 1 << position % 8
            with self.assertRaisesRegex(ValueError, "checksum"):
                container.read(io.BytesIO(damaged))
        self.assert_refused(damaged, "checksum")

    def test_another_kind_of_file(self):
        self.assert_refused(b"PK\x03\x04" + bytes(100), "no staticflow plan")

    def with_header(self, version, length):
        header = self.bytes[:8] + struct.pack("<IQ", version, length) + self.bytes[20:24]
        return header + struct.pack("<I", zlib.crc32(header)) + self.bytes[28:]

    def test_a_newer_version(self):
        self.assert_refused(self.with_header(7, 100), "version 7.*version 2")

    def test_a_length_beyond_the_file(self):
        self.assert_refused(self.with_header(1, 1 << 60), "cut short")

    @needs_posix
    def test_a_failed_write_leaves_the_old_file_and_no_other(self):
        child = python(
            "import resource, sys, staticflow as sf\n"
            "program = sf.load_plan(sys.argv[1])\n"
            "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
            "try: sf.save_plan(program, sys.argv[1])\n"
            "except OSError as error: print(error.filename == sys.argv[1])",
            self.path,
        )
        self.assertEqual(child.communicate()[0], "True\n")
        self.assertEqual(list(self.path.parent.iterdir()), [self.path])
        self.assertEqual(self.path.read_bytes(), self.bytes)

    def test_a_kill_leaves_a_whole_file(self):
        child = python(
            "import sys, staticflow as sf\n"
            "program = sf.load_plan(sys.argv[1])\n"
            "print(flush=True)\n"
            "while True: sf.save_plan(program, sys.argv[1])",
            self.path,
        )
        with child, contextlib.ExitStack() as stack:
            stack.callback(child.kill)
            child.stdout.readline()
            while len(os.listdir(self.path.parent)) == 1 and child.poll() is None:
                time.sleep(0)  # Until it is in the middle of a file.
        killed = 1 if IS_WINDOWS else -signal.SIGKILL
        self.assertEqual((child.returncode, self.path.read_bytes()), (killed, self.bytes))
