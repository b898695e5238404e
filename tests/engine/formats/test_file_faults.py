"""Files that are absent, damaged or wrong, writes that fail, and saves that are killed."""

import errno
import fractions
import itertools
import os
import pickle
import re
import shutil
import signal
import struct
import sys
import traceback
import warnings

import numpy as np

import staticflow as paddle
from staticflow import static
from staticflow._engine.formats.program_pb2 import ProgramDesc, TensorDesc
from tests.support.building import FilesTestCase
from tests.support.paddle_files import GOLDEN, Trainer
from tests.support.sweeps import sweep
from tests.support.systems import needs_posix, resource

NOBODY = 65534


def fork(work):
    """Start a child that exits with 0 if `work` returns."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child:
        return child
    try:
        signal.alarm(60)
        work()
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


class FaultTestCase(FilesTestCase):
    """Each kind of save, with its suffixes and the call that loads it."""

    def setUp(self):
        super().setUp()
        self.trainer = Trainer()
        main, prefix, x = self.trainer.main, self.prefix, self.trainer.main.global_block().var("x")
        compiled = static.IpuCompiledProgram(main).compile([x], [self.trainer.loss])
        self.kinds = {
            (".pdparams", ".pdopt"): (
                lambda: static.save(main, prefix),
                lambda: static.load(main, prefix),
            ),
            (".pdmodel", ".pdiparams"): (
                lambda: static.save_inference_model(
                    prefix, x, self.trainer.loss, None, program=main
                ),
                lambda: static.load_inference_model(prefix, None),
            ),
            **{
                (path.suffix,): (
                    lambda path=path: paddle.save(main.state_dict(), path),
                    lambda path=path: static.set_program_state(main, paddle.load(path)),
                )
                for path in map(self.file, (".pkl", ".safetensors"))
            },
            (".sfplan",): (
                lambda: paddle.save_plan(compiled, self.file(".sfplan")),
                lambda: paddle.load_plan(self.file(".sfplan"), static.global_scope()),
            ),
        }

    def each_kind(self):
        """Yield the kinds, each saved into a new folder, with a state that has moved on since."""
        for suffixes, (save, load) in self.kinds.items():
            shutil.rmtree(self.prefix.parent, ignore_errors=True)
            save()
            self.trainer.train(1)
            yield suffixes, save, load

    def whole_state(self):
        return {name: self.state(name) for name in static.global_scope().local_var_names()}

    def assert_refused(self, load, message, error=ValueError):
        before = self.whole_state()
        with self.assertRaisesRegex(error, message):
            load()
        np.testing.assert_equal(self.whole_state(), before)


class ReadingTest(FaultTestCase):
    def test_an_absent_file(self):
        for suffixes, _, load in self.each_kind():
            for path in map(self.file, suffixes):
                path.rename(self.folder / "aside")
                self.assert_refused(load, re.escape(repr(str(path))), FileNotFoundError)
                (self.folder / "aside").rename(path)
        with self.assertRaisesRegex(FileNotFoundError, "other.pdparams'"):
            paddle.load(self.folder / "other.pdparams")

    @sweep
    def test_a_file_that_is_empty_or_cut_at_any_byte(self):
        for suffixes, _, load in self.each_kind():
            before = self.whole_state()
            for path in map(self.file, suffixes):
                content = path.read_bytes()
                stride = 97 if path.suffix == ".sfplan" else 1  # test_plans.py tries them all.
                for length in reversed(range(0, len(content), stride)):
                    os.truncate(path, length)
                    with self.assertRaisesRegex(ValueError, path.name, msg=f"{path} {length}"):
                        load()
                self.assert_refused(load, "empty")
                path.write_bytes(content)
            np.testing.assert_equal(self.whole_state(), before)
            load()

    def test_a_file_in_the_place_of_another(self):
        contents = {
            x: self.file(x).read_bytes() for suffixes, *_ in self.each_kind() for x in suffixes
        }
        for suffixes, save, load in self.each_kind():
            for suffix, other in itertools.product(suffixes, (".pdmodel", ".pdiparams", ".sfplan")):
                if suffix != other:
                    save()
                    self.file(suffix).write_bytes(contents[other])
                    # `paddle.load` reads Programs too, so the next call is the one to refuse.
                    if other != ".pdmodel" or suffix not in (".pkl", ".safetensors"):
                        self.assert_refused(load, self.file(suffix).name)

    def test_the_two_files_of_a_pair_swapped(self):
        for suffixes, _, load in self.each_kind():
            if suffixes[1:]:
                paths = list(map(self.file, suffixes))
                for path, content in zip(paths, [x.read_bytes() for x in paths[::-1]], strict=True):
                    path.write_bytes(content)
                self.assert_refused(load, paths[0].name)

    def test_a_length_beyond_the_file(self):
        huge, desc = struct.pack("<Q", 1 << 39), TensorDesc(dtype=5, dims=[1 << 40])
        self.prefix.parent.mkdir()
        for content in (
            pickle.PROTO + b"\4" + pickle.BINBYTES8 + huge + b"abc",
            struct.pack("<IQIi", 0, 0, 0, desc.ByteSize()) + desc.SerializeToString(),
            struct.pack("<Q", 1 << 20) + b"{}",
        ):
            self.prefix.write_bytes(content)
            self.assert_refused(lambda: paddle.load(self.prefix), "modèle 1.*(cut short|damaged)")

    def test_a_flipped_bit_in_the_weights(self):
        holders = {".pdparams", ".pdiparams", ".sfplan"}
        for suffixes, save, load in self.each_kind():
            for path in map(self.file, holders.intersection(suffixes)):
                save()
                content = bytearray(path.read_bytes())
                content[content.index(self.state("linear_0.w_0").tobytes())] ^= 1
                path.write_bytes(content)
                self.assert_refused(load, f"{path.name}.*checksum")

    def test_a_newer_version_is_refused_and_an_older_one_loads(self):
        self.prefix.parent.mkdir()
        desc = ProgramDesc.FromString((GOLDEN / "2/mlp.pdmodel").read_bytes())
        desc.version.number = 2_000_000
        self.assertEqual(static.deserialize_program(desc.SerializeToString()).num_blocks, 1)
        desc.version.number = 9_000_000
        document = (GOLDEN / "3/mlp.json").read_bytes().replace(b'"version":4', b'"version":5')
        for content, message in [
            (desc.SerializeToString(), "9000000.*3003001"),
            (document, "version, 5, is newer than 4"),
            (pickle.PROTO + b"\x09N.", "9, is above 5"),
        ]:
            self.prefix.write_bytes(content)
            self.assert_refused(lambda: paddle.load(self.prefix), message)

    def test_every_weight_that_does_not_fit_is_listed(self):
        state = self.whole_state()
        del state["batch_norm1d_0.b_0"]
        state |= {"linear_0.w_0": np.ones((3, 4), "float32"), "batch_norm1d_0.w_0": np.ones(3)}
        for suffixes in list(self.kinds)[:2]:
            save, load = self.kinds[suffixes]
            save()
            for suffix in set(suffixes) - {".pdmodel"}:
                paddle.save(state, self.file(suffix))
            for mistake in (
                "'linear_0.w_0' should be float32[4, 3], but is float32[3, 4]",
                "'batch_norm1d_0.w_0' should be float32[3], but is float64[3]",
                "'batch_norm1d_0.b_0' should be float32[3], but is missing",
            ):
                self.assert_refused(load, re.escape(mistake))

    def test_nothing_in_a_pickle_runs(self):
        witness = self.folder / "witness"

        class Call:
            def __reduce__(self):
                return os.mkdir, (str(witness),)

        self.prefix.parent.mkdir()
        intruders = Call(), fractions.Fraction(1, 2), np.array([Call()]), np.ndarray
        for intruder, protocol in itertools.product(intruders, (2, 4, 5)):
            self.file(".pdparams").write_bytes(pickle.dumps({"w": intruder}, protocol))
            for load in paddle.load, static.load_program_state:
                with self.assertRaisesRegex(ValueError, "more than arrays and plain data"):
                    load(self.file(".pdparams"))
        self.assertFalse(witness.exists())


@needs_posix
class WritingTest(FaultTestCase):
    def assert_write_fails(self, save, code, restrict):
        def attempt():
            restrict()
            with self.assertRaises(OSError) as caught:
                save()
            self.assertEqual(caught.exception.errno, code)
            self.assertIn(str(self.prefix), caught.exception.filename)

        before = self.files()
        self.assertEqual(os.waitpid(fork(attempt), 0)[1], 0)
        self.assertEqual(self.files(), before)

    def test_no_room_for_any_one_of_the_files(self):
        for _, save, _ in self.each_kind():
            for size in {1, *map(len, self.files().values())}:

                def restrict(limit=size - 1):
                    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

                self.assert_write_fails(save, errno.EFBIG, restrict)

    def test_no_permission_for_the_folder_or_for_one_file(self):
        def restrict():
            if os.geteuid() == 0:  # Permissions do not bind root.
                os.setuid(NOBODY)

        self.folder.chmod(0o755)
        for suffixes, save, _ in self.each_kind():
            for locked in self.prefix.parent, self.file(suffixes[-1]):
                for path in self.prefix.parent, *self.prefix.parent.iterdir():
                    path.chmod(0o555 if path == locked else 0o777)
                self.assert_write_fails(save, errno.EACCES, restrict)

    def killed(self, save, step):
        """Send SIGKILL as `save` comes to its nth change to the folder. False if it has fewer."""
        steps = itertools.count()

        def pause(event, arguments):
            if event in ("open", "os.chmod", "os.rename") and next(steps) == step:
                os.kill(os.getpid(), signal.SIGSTOP)

        child = fork(lambda: (sys.addaudithook(pause), save()))
        _, status = os.waitpid(child, os.WUNTRACED)
        if os.WIFSTOPPED(status):
            os.kill(child, signal.SIGKILL)
            _, status = os.waitpid(child, 0)
        self.assertIn(os.waitstatus_to_exitcode(status), (0, -signal.SIGKILL))
        return status != 0

    def test_a_kill_at_each_step_of_a_save(self):
        for suffixes, save, load in self.each_kind():
            paths, state = list(map(self.file, suffixes)), self.whole_state()
            old = [path.read_bytes() for path in paths]
            save()
            new, seen = [path.read_bytes() for path in paths], []
            for step in itertools.count():
                for path, content in zip(paths, old, strict=True):
                    path.write_bytes(content)
                static.set_program_state(self.trainer.main, state)
                if not self.killed(save, step):
                    break
                seen.append([path.read_bytes() for path in paths])
                for content, *whole in zip(seen[-1], old, new, strict=True):
                    self.assertIn(content, whole)
                if seen[-1] in (old, new):
                    load()
                else:
                    self.assert_refused(load, "interrupted")
            self.assertEqual(len(set(map(tuple, seen))), len(paths) + 1)
