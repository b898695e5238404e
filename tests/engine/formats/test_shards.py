"""Checkpoints in shards in one process: what they hold, their faults, and merging them."""

import contextlib
import io
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import tracemalloc
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.numpy

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import cli, distributed, nn, static
from staticflow._engine.formats import shard_files
from tests.support.models import ROWS, WIDTH, Model, environment, noisy, samples, strategy, tied
from tests.support.shard_jobs import scheduled_adam, train

ROOT = Path(__file__).parents[3]
GOLDEN = ROOT / "tests/golden/shards_1"

KILLED_AT_EACH_POINT = """
import itertools, os, signal, sys
import numpy as np
from staticflow import distributed, static

program, path = static.default_main_program(), sys.argv[1]
static.create_global_var([3], 0, "int64", persistable=True, name="x")
tensor = static.global_scope().var("x").get_tensor()

def save(number):
    tensor.set(np.full(3, number))
    distributed.save_checkpoint(program, path, number)

save(0)
for point in itertools.count(1):
    if not os.fork():
        events = itertools.count(1)
        def kill(event, _):
            if event.startswith(("open", "os.")) and event != "os.kill" and next(events) == point:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        save(point)
        os._exit(0)
    status = os.wait()[1]
    number = distributed.load_checkpoint(program, path)
    assert np.array(tensor).tolist() == [number] * 3
    print("new" if number == point else "old", len(os.listdir(path)))
    if not os.WIFSIGNALED(status):
        sys.exit(status > 0)
    save(0)
"""


def golden_program():
    """Return the Program of the golden checkpoint, in the global scope."""
    main = static.Program()
    with static.program_guard(main, static.Program()):
        static.create_parameter([2, 3], "float32", name="weight")
        static.create_parameter([2], "bfloat16", name="short")
        static.create_global_var([], 0, "int64", persistable=True, name="count")
    return main


class ShardsTestCase(unittest.TestCase):
    def setUp(self):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.path = self.folder / "checkpoint"
        stack.enter_context(environment(BACKEND="reference"))
        stack.enter_context(static.scope_guard(static.Scope()))

    def model(self, forward=noisy, optimizer=scheduled_adam, **options):
        return Model(forward, optimizer).compile(strategy(A=4, **options))

    def saved(self):
        model = train(self.model(), 0)
        distributed.save_checkpoint(model.program, self.path)
        return model


class ResumingTest(ShardsTestCase):
    def test_dropout_and_the_scheduler_go_on_bit_for_bit(self):
        for options in {}, {"random_seed": 5}:
            with self.subTest(**options):
                straight = train(self.model(**options), 0, 1)
                extra = {"step": 2, "numpy": np.random.RandomState(0).get_state(), "big": 2**100}
                distributed.save_checkpoint(straight.program, self.path, extra)
                expected = train(straight, 2, 3).state()
                resumed = self.model(**options)
                found = distributed.load_checkpoint(resumed.program, f"{self.path}/")
                np.testing.assert_equal(found, extra)
                np.testing.assert_equal(train(resumed, 2, 3).state(), expected)

    def test_the_loss_scale_and_16_bit_weights(self):
        def model():
            options = {"automatic_loss_scaling_settings.enabled": True}
            return Model(tied((0, 0, 0)), scheduled_adam).in_16_bits().compile(strategy(**options))

        feed = samples(ROWS)
        straight, resumed = model(), model()
        straight.run(feed | {"x": np.full((ROWS, WIDTH), np.inf, "float16")})
        distributed.save_checkpoint(straight.program, self.path)
        distributed.load_checkpoint(resumed.program, self.path)
        self.assertEqual(resumed.program.skipped_updates, 1)
        np.testing.assert_equal(resumed.state(), straight.state())

    def test_a_plain_program_needs_no_startup(self):
        model = self.saved()
        distributed.load_checkpoint(model.main, self.path)
        found = {name: np.array(x) for name, x in model.main.state_dict().items()}
        np.testing.assert_equal(found, model.state())

    def test_a_part_is_plain_safetensors_and_static_load_reads_the_folder(self):
        expected = self.saved().state()
        (part,) = self.path.glob("*/*.safetensors")
        np.testing.assert_equal(safetensors.numpy.load_file(part), expected)
        other = self.model()
        static.load(other.program, self.path)
        np.testing.assert_equal(other.state(), expected)

    def test_the_example_of_the_docs(self):
        page = (ROOT / "docs/checkpoints.md").read_text("utf-8")
        code = page.split("```python\n")[1].split("```")[0].replace('"run"', "path")
        model = self.model()
        names = {"distributed": distributed, "path": self.path, "program": model.program}
        names |= {"executor": model.executor, "loss": model.loss, "steps": 2}
        exec(code, names | {"batch": lambda step: samples(4 * ROWS, step)})
        self.assertEqual(distributed.load_checkpoint(model.program, self.path), {"step": 2})

    def test_the_golden_checkpoint_opens_and_is_what_a_save_writes(self):
        program = golden_program()
        self.assertEqual(distributed.load_checkpoint(program, GOLDEN), {"step": 7})
        state = {x: static.global_scope().var(x).get_tensor() for x in ("weight", "short", "count")}
        np.testing.assert_equal(
            {name: np.array(tensor).astype(float).tolist() for name, tensor in state.items()},
            {"weight": [[0, 1, 2], [3, 4, 5]], "short": [1.5, -2], "count": 7},
        )
        with mock.patch("secrets.token_hex", lambda count: "00" * count):
            distributed.save_checkpoint(program, self.path, {"step": 7})
        for file in filter(Path.is_file, GOLDEN.rglob("*")):
            self.assertEqual((self.path / file.relative_to(GOLDEN)).read_bytes(), file.read_bytes())


class FaultTest(ShardsTestCase):
    def assert_refused(self, kind, pattern, model=None):
        model = model or self.model()
        before = model.state(), model.main.lr_scheduler.state_dict()
        with self.assertRaisesRegex(kind, pattern):
            distributed.load_checkpoint(model.program, self.path)
        np.testing.assert_equal((model.state(), model.main.lr_scheduler.state_dict()), before)

    def test_each_file_missing_cut_short_or_with_a_flipped_bit(self):
        self.saved()
        model, rng = self.model(), np.random.default_rng(0)
        for file in list(filter(Path.is_file, self.path.rglob("*"))):
            whole = file.read_bytes()
            with self.subTest(file.name):
                file.unlink()
                self.assert_refused((ValueError, FileNotFoundError), file.name, model)
                start = 8 + int.from_bytes(whole[:8], "little") if "rank" in file.name else 0
                for place in rng.integers(start, len(whole) - 1, 20):
                    flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
                    for damaged in whole[:place], flipped:
                        file.write_bytes(damaged)
                        self.assert_refused(ValueError, f"cannot load .*{file.name}", model)
            file.write_bytes(whole)

    def test_no_checkpoint_and_a_first_save_that_never_ended(self):
        self.assert_refused(FileNotFoundError, "No checkpoint in shards")
        model = self.saved()
        self.assertTrue(distributed.has_checkpoint(self.path))
        (self.path / "shards.json").unlink()
        self.assertFalse(distributed.has_checkpoint(self.path))
        self.assert_refused(FileNotFoundError, "No save has finished")
        with self.assertRaisesRegex(FileNotFoundError, "No save has finished"):
            static.load(model.program, self.path)

    def test_a_newer_version(self):
        self.saved()
        manifest = self.path / "shards.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
        self.assert_refused(ValueError, "its version is 2, and this staticflow reads up to 1")

    def test_another_model_or_optimizer(self):
        self.saved()
        other = self.model(lambda x, y: F.cross_entropy(nn.Linear(WIDTH, 7)(x), y))
        self.assert_refused(ValueError, r"test_shards.py.*'linear_0.w_0' should be .*7", other)
        distributed.save_checkpoint(self.model(noisy, paddle.optimizer.Adam).program, self.path)
        self.assert_refused(ValueError, "it has no scheduler")

    def test_a_save_that_fails_leaves_the_old_one_and_nothing_else(self):
        model = self.saved()
        (self.path / "notes").mkdir()
        expected, files = model.state(), sorted(self.path.rglob("*"))
        with self.assertRaisesRegex(TypeError, "neither an array nor plain data"):
            distributed.save_checkpoint(train(model, 1).program, self.path, object())
        with mock.patch("os.fsync", side_effect=OSError(28, "full")), self.assertRaises(OSError):
            distributed.save_checkpoint(model.program, self.path)
        with self.assertRaisesRegex(RuntimeError, "run the startup program"):
            distributed.save_checkpoint(model.main, self.path)
        self.assertEqual(sorted(self.path.rglob("*")), files)
        np.testing.assert_equal(static.load_program_state(self.path), expected)

    @unittest.skipUnless(hasattr(os, "fork"), "needs fork")
    def test_a_kill_before_each_file_operation_leaves_the_old_save_or_the_new(self):
        command = [sys.executable, "-c", KILLED_AT_EACH_POINT, self.path]
        lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
        outcomes = [line.split()[0] for line in lines]
        self.assertEqual(outcomes, sorted(outcomes, reverse=True))
        self.assertGreater(min(outcomes.count("old"), outcomes.count("new")), 3)
        self.assertEqual(lines[-1], "new 2")


class MergingTest(ShardsTestCase):
    def test_the_command_writes_what_static_load_and_other_readers_take(self):
        expected = self.saved().state()
        for output in "merged", "merged.safetensors":
            arguments = ["staticflow", "merge", str(self.path), "-o", str(self.folder / output)]
            with (
                mock.patch("sys.argv", arguments),
                contextlib.redirect_stdout(io.StringIO()) as out,
            ):
                cli.main()
            self.assertIn(f"Wrote {len(expected)} tensors", out.getvalue())
            other = self.model()
            static.load(other.program, self.folder / output)
            np.testing.assert_equal(other.state(), expected)
        parameters = pickle.loads((self.folder / "merged.pdparams").read_bytes())
        self.assertEqual(set(parameters), {x.name for x in other.main.all_parameters()})
        np.testing.assert_equal(safetensors.numpy.load_file(self.folder / output), expected)

    def test_bfloat16_and_an_output_among_the_parts(self):
        shutil.copytree(GOLDEN, self.path)
        for output in "merged.pdparams", "merged.safetensors":
            distributed.merge_checkpoint(self.path, self.folder / output)
            static.load(golden_program(), self.folder / output)
            short = np.array(static.global_scope().var("short").get_tensor())
            self.assertEqual((short.dtype.name, short.tolist()), ("bfloat16", [1.5, -2]))
        part = shard_files.read_manifest(str(self.path)).path_of(shard_files.part_name(0))
        with self.assertRaisesRegex(ValueError, "among the parts"):
            distributed.merge_checkpoint(self.path, part)

    def test_saving_and_merging_hold_a_few_tensors_at_most(self):
        program = static.Program()
        with static.program_guard(program, static.Program()):
            for _ in range(24):
                name = static.create_parameter([1 << 18], "float32").name
                static.global_scope().var(name).get_tensor().set(np.ones(1 << 18, "float32"))
        distributed.save_checkpoint(program, self.path)
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        distributed.save_checkpoint(program, self.path)
        for output in "merged", "merged.safetensors":
            distributed.merge_checkpoint(self.path, self.folder / output)
        self.assertLess(tracemalloc.get_traced_memory()[1], 5 << 20)


class StopSignalTest(unittest.TestCase):
    def test_it_notes_its_signals_and_gives_them_back(self):
        before = signal.getsignal(signal.SIGINT)
        with distributed.StopSignal(signal.SIGTERM, signal.SIGINT) as stop:
            self.assertFalse(stop.received())
            signal.raise_signal(signal.SIGINT)
            self.assertEqual([stop.received(), stop.received()], [True, True])
        self.assertIs(signal.getsignal(signal.SIGINT), before)
