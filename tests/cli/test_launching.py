"""`paddle.distributed.launch` and `spawn` start real jobs, with the script under the launcher."""

import contextlib
import io
import sys
from unittest import mock

from staticflow.distributed import launch, spawn
from staticflow.distributed.launch.jobs import job_command
from tests.cli.test_cli import CommandTestCase
from tests.support.ranks import needs_mpi

LAUNCH = "run", "-m", "paddle.distributed.launch"


class LaunchTest(CommandTestCase):
    def setUp(self):
        super().setUp()
        self.write(
            "train.py",
            """
            import os, sys, paddle

            total = paddle.to_tensor(paddle.distributed.get_rank() + 1)
            paddle.distributed.all_reduce(total)
            print(os.environ["PADDLE_TRAINER_ID"], total.item(), sys.argv[1:])
            assert os.environ["PADDLE_TRAINER_ID"] not in sys.argv, "told to fail"
            """,
        )

    def log(self, rank):
        return (self.directory / f"logs/workerlog.{rank}").read_text()

    def test_one_rank_is_the_default(self):
        self.assertEqual(
            self.staticflow(*LAUNCH, "train.py", "--gpus"), (0, "0 1 ['--gpus']\n", "")
        )

    @needs_mpi
    def test_each_device_is_a_rank_with_a_log_and_a_failure_is_the_status(self):
        flags = "--gpus=0,1", "--log_dir", "logs", "--job_id", "a"
        status, output, errors = self.staticflow(*LAUNCH, *flags, "train.py", "a b", "1")
        self.assertEqual((status, output), (1, self.log(0)))
        self.assertIn("0 3 ['a b', '1']\n", output)
        self.assertRegex(self.log(1), r"(?s)\A1 3 \['a b', '1'\]\n.*told to fail")
        self.assertIn("each rank has its log", errors)

    @needs_mpi
    def test_each_host_gets_its_ranks(self):
        self.assertEqual(
            job_command(["x"], 2, ["a", "b"])[1:], ["--host", "a:2,b:2", "-n", "4", "x"]
        )

    def test_what_cannot_be_done_is_refused_before_anything_starts(self):
        for line, message in {
            "--server_num 1 train.py": "no parameter servers",
            "--master here:1 train.py": "--ips",
            "--nnodes 2 train.py": "as many hosts",
            "--nproc_per_node 0 train.py": "at least 1",
            "--ips a,b train.py": "only on a",
            "absent.py": "no script absent.py",
        }.items():
            with (
                mock.patch.object(sys, "argv", ["launch", *line.split()]),
                mock.patch("socket.socket.bind", side_effect=OSError),
                contextlib.redirect_stderr(errors := io.StringIO()),
            ):
                self.assertRaises(SystemExit, launch)
            self.assertIn(message, errors.getvalue())


class SpawnTest(CommandTestCase):
    @needs_mpi
    def test_a_function_of_the_script_runs_on_each_rank(self):
        self.write(
            "train.py",
            """
            import paddle, paddle.distributed as dist

            def train(start):
                dist.all_gather_object(ranks := [], start + dist.get_rank())
                if dist.get_rank() == 0:
                    print(ranks, paddle.__name__)

            if __name__ == "__main__":
                dist.spawn(train, (10,), nprocs=2)
            """,
        )
        self.assertEqual(self.staticflow("run", "train.py"), (0, "[10, 11] staticflow\n", ""))

    def test_a_script_without_a_guard_fails_and_does_not_multiply(self):
        self.write("train.py", "import paddle; paddle.distributed.spawn(print)")
        status, _, errors = self.staticflow("run", "train.py")
        self.assertEqual(status, 1)
        self.assertRegex(errors, "(?s)only under `if __name__.*has ended with status 1")

    def test_an_unknown_option_is_refused(self):
        self.assertRaisesRegex(ValueError, "not 'ips'", spawn, print, ips="a,b")
