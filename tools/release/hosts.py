"""Run jobs over TCP between two hosts, with a delay and with cuts: python -m tools.release.hosts.

The hosts are network namespaces, so it needs root. `network.py` lists the programs that it needs.
"""

from __future__ import annotations

import argparse
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tools.release import host_jobs
from tools.release.network import Network, hosts, is_mpich

ROOT = Path(__file__).parents[2]
DELAY_MS = 2
SILENCE_SECONDS = 5
"""The jobs' STATICFLOW_MPI_TIMEOUT, once they have compiled."""
END_SECONDS = 30
"""How soon after a fault a job must be over."""
JOB_SECONDS = 300


class Failure(Exception):
    pass


class Job:
    """One of `host_jobs`, with a rank on each host."""

    def __init__(self, network: Network, launcher: str, folder: Path, name: str) -> None:
        self._network, self._log = network, folder / "output"
        script = [sys.executable, "-u", "-m", host_jobs.__name__, name, folder, SILENCE_SECONDS]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*network.mpiexec(launcher), *map(str, script)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=ROOT,
                env=os.environ | {"PYTHONPATH": str(ROOT)},
            )

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def require(self, condition: object, expectation: str) -> None:
        if not condition:
            raise Failure(f"expected {expectation}, from a job that printed:\n{self.output}")

    def _until(self, is_there: Callable[[], object], seconds: float, expectation: str) -> float:
        start = time.monotonic()
        while not is_there():
            self.require(time.monotonic() < start + seconds, f"{expectation} within {seconds} s")
            time.sleep(0.05)
        return time.monotonic() - start

    def _is_over(self) -> bool:
        return self._process.poll() is not None and not self._network.processes()

    def succeed(self) -> None:
        self._until(self._is_over, JOB_SECONDS, "the end")
        self.require(self._process.returncode == 0, "the status 0")

    def reach(self, line: str) -> None:
        self._until(lambda: line in self.output or self._is_over(), JOB_SECONDS, repr(line))
        self.require(line in self.output, repr(line))

    def fail(self, pattern: str) -> str:
        seconds = self._until(self._is_over, END_SECONDS, "no process left on either host")
        self.require(self._process.returncode, "a status other than 0")
        self.require(found := re.search(pattern, self.output), repr(pattern))
        return f"over in {seconds:.0f} s: {found and found[0]}"


def assert_equal(found: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> None:
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, 1e-4, 1e-5, err_msg=name)


def agreement(launcher: str, folder: Path, delay_ms: float = 0) -> str:
    """Stages and replicas train as in one process."""
    with hosts(2, delay_ms) as network:
        Job(network, launcher, folder, "layouts").succeed()
        if network.sent_bytes(1) < host_jobs.WEIGHT_BYTES:
            raise Failure("the job has gone round the link")
    found = pickle.loads((folder / "results").read_bytes())
    for layout, (state, _) in found.items():
        assert_equal(state, host_jobs.Model(layout).trained(host_jobs.STEPS).state())
    return ", ".join(f"{x} {1e3 * seconds:.1f} ms a step" for x, (_, seconds) in found.items())


def delay(launcher: str, folder: Path) -> str:
    return agreement(launcher, folder, DELAY_MS)


def sparse(launcher: str, folder: Path) -> str:
    """Only the rows that were looked up cross the link."""
    with hosts(2) as network:
        Job(network, launcher, folder, "lookups").succeed()
        each = network.sent_bytes(1) / host_jobs.LOOKUP_STEPS
    summary = f"{each / 1e3:.0f} kB a step, for a table of {host_jobs.TABLE_BYTES / 1e3:.0f} kB"
    if each > host_jobs.TABLE_BYTES / 50:
        raise Failure(summary)
    return summary


def early_exit(launcher: str, folder: Path) -> str:
    with hosts(2) as network:
        job = Job(network, launcher, folder, "exits_at_once")
        job.reach("exiting")
        return job.fail("rank 1 has exited")


def _cut(launcher: str, folder: Path, name: str, call: str) -> str:
    with hosts(2, DELAY_MS) as network:
        if not is_mpich(launcher):  # Its ranks end, but the launcher waits for its daemons.
            network.give_up_sooner()
        job = Job(network, launcher, folder, name)
        job.reach("ready for the cut")
        time.sleep(0.3)
        network.cut(1)
        summary = job.fail(r"rank 1 (has been silent|cannot be reached)")
        job.require(f", in {call}\n" in job.output, f"an error from {call}")
    resumed = host_jobs.Model("replicas")
    steps = resumed.load(folder)
    assert_equal(resumed.state(), host_jobs.Model("stages").trained(steps).state())
    return f"{summary}; the checkpoint of step {steps} opens"


def cut_in_a_step(launcher: str, folder: Path) -> str:
    return _cut(launcher, folder, "keeps_training", "trained")


def cut_in_a_save(launcher: str, folder: Path) -> str:
    return _cut(launcher, folder, "keeps_saving", "save_checkpoint")


CHECKS = {
    x.__name__: x for x in (agreement, delay, sparse, early_exit, cut_in_a_step, cut_in_a_save)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.release.hosts", description=__doc__)
    parser.add_argument("--mpiexec", nargs="+", default=["mpiexec"], help="MPICH's or Open MPI's")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    arguments, failures = parser.parse_args(), 0
    for launcher in arguments.mpiexec:
        print(launcher)
        for name in arguments.checks:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    outcome = CHECKS[name](launcher, Path(folder))
                except (Failure, AssertionError) as error:
                    outcome, failures = f"FAILED: {error}", failures + 1
            print(f"  {name:15}{outcome}", flush=True)
    sys.exit(f"{failures} check(s) failed" if failures else 0)


if __name__ == "__main__":
    main()
