"""`python -m paddle.distributed.launch`, which hands a script over to mpiexec."""

from __future__ import annotations

import argparse
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from staticflow._system.processes import become
from staticflow.distributed.launch.jobs import job_command, listed

_HINTS = "job_id log_level start_port started_port enable_gpu_log print_config"
_REFUSED = {
    "master rank host node_ip sort_ip legacy use_paddlecloud": "name the hosts with --ips",
    "servers trainers workers server_num trainer_num worker_num gloo_port with_gloo": (
        "there are no parameter servers"
    ),
    "max_restart elastic_level elastic_timeout": "start the job again, and resume a checkpoint",
    "auto_parallel_config auto_tuner_json": "use `staticflow tune`",
}


def launch() -> NoReturn:
    """Run the script of the command line as the ranks of an MPI job, and exit with its status."""
    parser = _parser()
    given = parser.parse_args()
    try:
        per_host, hosts = _placement(given)
        if not os.path.exists(given.script):
            raise ValueError(f"there is no script {given.script}")
        logs = os.path.abspath(given.log_dir) if given.log_dir else ""
        rank = [sys.executable, "-m", f"{__name__}.rank", logs, given.script, *given.arguments]
        command = job_command(rank, per_host, hosts)
        if logs:
            os.makedirs(logs, exist_ok=True)
    except (ValueError, RuntimeError, OSError, ModuleNotFoundError) as error:
        parser.error(str(error))
    if not logs:
        become(command)
    if status := _run_with_log(command, Path(logs, "workerlog.0")):
        print(f"staticflow: the job has failed; each rank has its log in {logs}", file=sys.stderr)
    sys.exit(status if status >= 0 else 128 - status)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("paddle.distributed.launch", description=launch.__doc__)
    add = parser.add_argument
    add("--nproc_per_node", type=int, help="the ranks on each host; by default one")
    devices = "--devices", "--gpus", "--xpus", "--npus", "--selected_gpus"
    add(*devices, type=listed, metavar="0,1", help="start a rank for each, on the CPU")
    add("--ips", "--cluster_node_ips", type=listed, default=[], help="the hosts, this one first")
    add("--nnodes", help="the number of hosts, which must agree with --ips")
    add("--log_dir", help="add each rank's output to workerlog.RANK there, and show rank 0's")
    add("--run_mode", choices=["collective"], help=argparse.SUPPRESS)
    for name in " ".join([_HINTS, *_REFUSED]).split():
        add(f"--{name}", help=argparse.SUPPRESS)
    add("script")
    add("arguments", nargs=argparse.REMAINDER)
    return parser


def _placement(given: argparse.Namespace) -> tuple[int, list[str]]:
    """Return the ranks on each host, and the hosts unless this is the only one."""
    for names, remedy in _REFUSED.items():
        for name in (x for x in names.split() if getattr(given, x) is not None):
            raise ValueError(f"--{name} is not supported: {remedy}")
    per_host, hosts = given.nproc_per_node, given.ips
    if per_host is None:
        per_host = len(given.devices or "1")
    if per_host < 1:
        raise ValueError(f"--nproc_per_node must be at least 1, not {per_host}")
    if given.nnodes not in (None, str(max(len(hosts), 1))):
        raise ValueError(f"--nnodes is {given.nnodes}, so --ips must name as many hosts")
    if hosts and not _is_this_host(hosts[0]):
        raise ValueError(
            f"run this command only on {hosts[0]}, the first of --ips; it starts the other hosts"
        )
    return per_host, hosts if len(hosts) > 1 else []


def _is_this_host(address: str) -> bool:
    """Paddle's users run the command on every host, which here would start as many jobs."""
    with socket.socket() as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            return False
    return True


def _run_with_log(command: Sequence[str], path: Path) -> int:
    """Show and keep what rank 0 and mpiexec itself write. The other ranks have their own files."""
    with (
        path.open("ab", buffering=0) as log,
        subprocess.Popen(command, 0, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job,
    ):

        def pass_on(number: int, frame: object) -> None:
            if number != signal.SIGINT or not os.isatty(0):  # Ctrl-C has reached mpiexec too.
                job.send_signal(number)

        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, pass_on)
        while job.stdout and (text := job.stdout.read(1 << 16)):
            log.write(text)
            sys.stdout.buffer.write(text)
            sys.stdout.flush()
    return job.returncode
