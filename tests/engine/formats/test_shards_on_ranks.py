"""Checkpoints in shards and pre-emption in real jobs, against one process that never stops."""

import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import unittest
from pathlib import Path

import numpy as np
import safetensors.numpy

from staticflow import distributed, static
from tests.support.models import assert_close_state
from tests.support.shard_jobs import STAGES, fresh, train

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
ROOT = Path(__file__).parents[3]
VARIABLES = os.environ | {"PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": "240"}
needs_mpi = unittest.skipUnless(
    MPIEXEC and importlib.util.find_spec("mpi4py"), "needs the mpi extra"
)


class FolderTestCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def output_of(self, *command):
        job = subprocess.run(command, env=VARIABLES, capture_output=True, text=True)
        self.assertEqual((job.returncode, job.stderr), (0, ""))
        return job.stdout


@needs_mpi
class TwoRanksTest(FolderTestCase):
    def results(self, job):
        python = sys.executable, "-m", "tests.support.shard_jobs"
        self.output_of(MPIEXEC, "-n", "2", *python, self.folder, job)
        return [pickle.loads((self.folder / f"rank {x}").read_bytes()) for x in range(2)]

    def parts(self, name):
        paths = sorted((self.folder / name).glob("*/*.safetensors"))
        return [safetensors.numpy.load_file(path) for path in paths]

    def test_from_one_process_to_stages_to_replicas_and_back(self):
        alone = train(fresh(**STAGES), 0)
        distributed.save_checkpoint(alone.program, self.folder / "one")
        shutil.copytree(self.folder / "one", self.folder / "damaged")
        (part,) = (self.folder / "damaged").glob("*/*.safetensors")
        content = bytearray(part.read_bytes())
        content[len(content) // 2] ^= 1
        part.write_bytes(content)
        expected = train(alone, 1, 2).state()

        ranks = self.results("resumes")
        for rank, found in enumerate(ranks):
            np.testing.assert_equal(found["stages"], expected)
            self.assertIn(f"linear_{2 * rank}.w_0", found["read"])
            self.assertNotIn(f"linear_{2 - 2 * rank}.w_0", found["read"])
            self.assertEqual((found["extra"], found["stops"]), ({"rank": 0}, [False, True]))
            self.assertRegex(found["damaged"], "ValueError: .*does not match its checksum")
            self.assertRegex(found["paths"], "ValueError: .*all must make this call")
            self.assertRegex(found["full"], "OSError: .*No space")
            np.testing.assert_equal(found["afterwards"], found["replicas"])

        first, second = self.parts("replicas")
        self.assertFalse(first.keys() & second.keys())
        np.testing.assert_equal(first | second, ranks[0]["replicas"])
        self.assertGreater(min(sum(x.nbytes for x in own.values()) for own in (first, second)), 2e5)
        self.assertEqual(len(os.listdir(self.folder / "replicas")), 2)
        self.assertEqual(static.load_program_state(self.folder / "edited")["linear_0.b_0"].min(), 1)

        back = fresh(A=2, R=2)
        distributed.load_checkpoint(back.program, self.folder / "stages")
        distributed.save_checkpoint(train(back, 2).program, self.folder / "back")
        assert_close_state(static.load_program_state(self.folder / "back"), first | second)

    @unittest.skipUnless(sys.platform == "linux", "the cap is Linux's")
    def test_a_model_that_no_rank_can_hold(self):
        saved, resumed = self.results("capped"), self.results("capped")
        for (loss, refusal), (resumed_loss, _) in zip(saved, resumed, strict=True):
            self.assertIn("MemoryError", refusal)
            np.testing.assert_array_equal(resumed_loss, loss)

    def test_saves_that_are_killed(self):
        output = self.output_of(
            sys.executable, ROOT / "tools/release/killed_saves.py", "--kills", "2"
        )
        self.assertIn("2 kills", output)


@unittest.skipIf(os.name == "nt", "SIGTERM cannot be caught")
class PreemptionTest(FolderTestCase):
    def check(self, *launcher):
        script = sys.executable, ROOT / "examples/preemptible.py"
        stopped, straight = self.folder / "stopped", self.folder / "straight"
        command = [*launcher, *script, stopped, "--steps", "1000000", "--every", "20"]
        with subprocess.Popen(command, env=VARIABLES, stdout=subprocess.PIPE, text=True) as job:
            first = job.stdout.readline()
            job.terminate()
            last = job.stdout.readlines()[-1]
        self.assertRegex(first + last, r"Saved step 20,.*\nStopping after step \d+\n")
        self.assertEqual(job.returncode, 0)

        step = int(last.split()[-1])
        output = self.output_of(*launcher, *script, stopped, "--steps", str(step + 10))
        self.assertIn(f"Resuming after step {step}\n", output)
        self.output_of(*script, straight, "--steps", str(step + 10))
        np.testing.assert_equal(*map(static.load_program_state, [stopped, straight]))

    def test_alone(self):
        self.check()

    @needs_mpi
    def test_on_two_ranks(self):
        self.check(MPIEXEC, "-n", "2")
