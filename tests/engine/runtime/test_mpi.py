"""Real jobs of two and four ranks, against the same code in one process on the NumPy oracle."""

import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import static
from tests.support import mpi_jobs
from tests.support.models import environment

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
ROOT = Path(__file__).parents[3]


def assert_close(actual, expected, where=""):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_close(actual[key], expected[key], key)
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, where)
    else:
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, err_msg=where)


class LauncherTest(unittest.TestCase):
    def position(self, **variables):
        with mock.patch.dict(os.environ, {k: str(x) for k, x in variables.items()}):
            return mpi_jobs.position(None)

    def test_the_innermost_launcher_gives_the_rank(self):
        step = {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 8}
        self.assertEqual(self.position(**step, PMIX_RANK=1), (1, 8))
        step |= {"PMI_RANK": 2, "PMI_SIZE": 3}
        self.assertEqual(self.position(**step), (2, 3))
        self.assertEqual(
            self.position(**step, OMPI_COMM_WORLD_RANK=4, OMPI_COMM_WORLD_SIZE=5), (4, 5)
        )

    def test_tasks_of_srun_without_mpi_are_refused(self):
        self.assertEqual(self.position(SLURM_PROCID=0, SLURM_STEP_NUM_TASKS=1), (0, 1))
        with self.assertRaisesRegex(RuntimeError, "srun started 8 tasks without MPI"):
            self.position(SLURM_PROCID=1, SLURM_STEP_NUM_TASKS=8)


@unittest.skipUnless(MPIEXEC and importlib.util.find_spec("mpi4py"), "needs the mpi extra")
class JobTestCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def launch(self, ranks, *jobs, options=()):
        python = [sys.executable, "-m", "tests.support.mpi_jobs", self.folder, *jobs]
        variables = os.environ | {"PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": "240"}
        command = [MPIEXEC, *options, "-n", str(ranks), *python]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def results(self, ranks, *jobs, options=()):
        job = self.launch(ranks, *jobs, options=options)
        self.assertEqual((job.returncode, job.stderr), (0, ""), job.stderr)
        return [pickle.loads((self.folder / f"rank {x}").read_bytes()) for x in range(ranks)]

    def alone(self, job):
        with environment(BACKEND="reference"):
            return getattr(mpi_jobs, job)(self.folder)


class AgreementTest(JobTestCase):
    def check(self, ranks, *jobs):
        found = self.results(ranks, "bad_label", "mistakes", *jobs)
        for job in jobs:
            with self.subTest(job):
                assert_close(found[0][job], self.alone(job))
                np.testing.assert_equal([x[job] for x in found], [found[0][job]] * ranks)

        _, afterwards = self.alone("bad_label")
        for results in found:
            (kind, message), state = results["bad_label"]
            self.assertIs(kind, IndexError)
            self.assertRegex(message, rf"rank {ranks - 1}.*1 of this run's 2 updates")
            self.assertRegex(
                message, r"models.py:\d+\): index -1 .*stage 1, replica 1, micro-batch 3"
            )
            assert_close(state, afterwards)

            *errors, no_error = results["mistakes"]
            causes = "different plans", "other data", "cannot spread", "factor is 5", "at a barrier"
            for (kind, message), cause in zip(errors, causes, strict=True):
                self.assertIs(kind, ValueError)
                self.assertIn(cause, message)
            self.assertIsNone(no_error)

    def test_two_ranks(self):
        self.check(
            2, "replicas", "stages", "grid", "own_data", "inference", "unseeded", "local_changes"
        )
        with environment(BACKEND="reference"):
            programs = [paddle.load_plan(self.folder / f"{n}.sfplan") for n in (1, 2)]
            feed, executor = mpi_jobs.batch(5, A=3, R=4), static.Executor(paddle.IPUPlace())
            assert_close(*[executor.run(x, feed, x.fetch_names) for x in programs])

    def test_messages_in_pieces_under_a_launcher_that_gives_no_rank(self):
        jobs = "grid", "sharded_sums", "checkpoint"
        found = self.results(2, "position", "small_pieces", *jobs, options=["-pmi-port"])
        self.assertEqual([x["position"] for x in found], [(0, 2), (1, 2)])
        for job in jobs:
            assert_close(found[0][job], self.alone(job))

    def test_a_large_table_on_one_rank_and_on_both(self):
        found = self.results(2, "large_table", "sparse_traffic")
        sent, table = found[0]["sparse_traffic"]
        self.assertLess(sent, table / 50)
        assert_close(found[0]["large_table"], self.alone("large_table"))

    def test_four_ranks(self):
        self.check(
            4,
            "replicas",
            "sharded_sums",
            "grid",
            "tied_stages",
            "own_data",
            "overflow",
            "checkpoint",
        )
        self.assertEqual(self.alone("overflow")[1], 1)
        assert_close(*self.alone("checkpoint"))

    def test_how_sums_and_messages_travel(self):
        jobs = "wide", "halves", "python_in_a_step", "few_tags", "finalizes"
        for results in self.results(2, *jobs):
            np.testing.assert_equal(*results["halves"])
            self.assertEqual(results["python_in_a_step"], set())
            self.assertIn("this MPI has only 3 tags", results["few_tags"][1])
            self.assertIn("has left the job", results["finalizes"][1])
            order, held = results["wide"]
            self.assertRegex(order, "^k+(Bk+){3,}B+k+$")
            self.assertAlmostEqual(held, 2 * 4 * 512 * 512 * 4, delta=100_000)

    def test_a_model_too_large_for_one_process_trains_in_two(self):
        ((kind, _),) = [x["too_large_for_one"] for x in self.results(1, "too_large_for_one")]
        self.assertTrue(issubclass(kind, MemoryError))
        self.assertEqual(self.results(2, "too_large_for_one"), [{"too_large_for_one": None}] * 2)


class LostRankTest(JobTestCase):
    def test_the_job_ends_with_the_cause(self):
        cases = [
            ("raises", 2, "RuntimeError: rank 1 has failed with ZeroDivisionError"),
            ("raises_at_once", 2, "rank 1 ends the job: AssertionError: too early"),
            ("exits", 2, "RuntimeError: rank 1 has exited"),
            ("exits_at_once", 2, "rank 1 has exited before MPI started"),
            ("never_starts", 2, "some rank has not started MPI after 1 s"),
            ("freezes_at_the_end", 2, "rank 1 has been silent for 1 s"),
            ("stalls_in_a_step", 2, "RuntimeError: rank 1 has been silent for 1 s"),
            ("is_interrupted", 2, "rank 0 ends the job: KeyboardInterrupt"),
            ("is_killed", 2, "Killed"),
            ("stalls", 4, "RuntimeError: rank 2 has been silent for 1 s"),
        ]
        with ThreadPoolExecutor(3) as pool:  # Much of their time is spent waiting.
            launches = [pool.submit(self.launch, ranks, job) for job, ranks, _ in cases]
        for (job, _, message), launch in zip(cases, launches, strict=True):
            with self.subTest(job):
                ended = launch.result()
                self.assertNotEqual(ended.returncode, 0)
                self.assertIn(message, ended.stdout + ended.stderr)
                self.assertNotIn("TIMED OUT", ended.stdout + ended.stderr)
