"""What `mpiexec` or `srun` has told this process. Reading it does not start MPI."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import time

_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Its ranks may inherit the others.
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
)


def get_rank() -> int:
    """Return this process's number in the MPI job, or 0 outside one."""
    return _position()[0]


def get_world_size() -> int:
    """Return the number of processes in the MPI job, or 1 outside one."""
    return _position()[1]


def _position() -> tuple[int, int]:
    for rank, size in _VARIABLES:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def uncaught_error() -> str:
    """Describe the exception that is ending the interpreter, if there is one."""
    error = getattr(sys, "last_value", None)
    return "" if error is None else f"{type(error).__name__}: {error}"


def announce_the_end(reason: str) -> None:
    print(f"staticflow: rank {get_rank()} ends the job: {reason}", file=sys.stderr, flush=True)
    sys.stdout.flush()
    time.sleep(1)  # A launcher that aborts drops the output which it has not passed on yet.


def end_job(reason: str) -> None:
    """Die of a signal. A launcher overlooks a mere exit before MPI has started, and waits on."""
    announce_the_end(reason)
    os.kill(os.getpid(), signal.SIGKILL)


@atexit.register
def end_job_after_an_early_error() -> None:
    if get_world_size() > 1 and (error := uncaught_error()):
        end_job(error)
