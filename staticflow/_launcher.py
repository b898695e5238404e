"""This process's place in a job of `mpiexec` or `srun`, and the start of MPI.

Most launchers give the place in variables, and reading those does not start MPI.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import importlib.util
import math
import os
import sys
import threading
import time
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from staticflow import _extras
from staticflow._system import neighbours
from staticflow._system.processes import kill_this_process

_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Its ranks may inherit the others.
    ("PMI_PORT", None),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("PMIX_RANK", None),
    ("PMI_RANK", None),
    ("PMI_FD", None),
)
"""Those of the rank and the size. Without a size, the first only shows that there is a job."""
_DEFAULT_TIMEOUT = "300"
_LOOK_SECONDS = 2.0


def get_rank() -> int:
    """Return this process's number in the MPI job, or 0 outside one."""
    return _position()[0]


def get_world_size() -> int:
    """Return the number of processes in the MPI job, or 1 outside one."""
    return _position()[1]


def _position() -> tuple[int, int]:
    if told := _told():
        return told
    if any(rank in os.environ for rank, size in _VARIABLES if not size):
        return _asked()
    if "SLURM_PROCID" in os.environ and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        raise RuntimeError(
            f"srun started {os.environ['SLURM_STEP_NUM_TASKS']} tasks without MPI, so each would "
            "run as rank 0 of 1; use `srun --mpi=pmi2` or `--mpi=pmix`. If the tasks are meant "
            "to be independent, start each as `env -u SLURM_PROCID python ...`"
        )
    return 0, 1


def _told() -> tuple[int, int] | None:
    for rank, size in _VARIABLES:
        if rank in os.environ and not size:
            return None
        if rank in os.environ and size and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return None


@functools.cache
def _asked() -> tuple[int, int]:
    with watched():
        everyone = _initialized().COMM_WORLD
    return everyone.rank, everyone.size


def timeout() -> float:
    text = os.environ.get("STATICFLOW_MPI_TIMEOUT", "").strip() or _DEFAULT_TIMEOUT
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"STATICFLOW_MPI_TIMEOUT must be a positive number of seconds, not {text!r}")


def load_mpi() -> Any:
    """Return `mpi4py.MPI`, without starting it."""
    _extras.require("mpi", "a job of several ranks")
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc(initialize=False, finalize=True)
    return importlib.import_module("mpi4py.MPI")


def _initialized() -> Any:
    """mpi4py's `Init_thread` keeps the GIL while it waits, and so would stop the watchdog."""
    mpi = load_mpi()
    if not mpi.Is_initialized():
        provided = ctypes.byref(ctypes.c_int())
        ctypes.CDLL(mpi.__file__).MPI_Init_thread(None, None, mpi.THREAD_MULTIPLE, provided)
        for communicator in mpi.COMM_SELF, mpi.COMM_WORLD:
            communicator.Set_errhandler(mpi.ERRORS_RETURN)
    return mpi


def join() -> None:
    """Start MPI, and check that it is the launcher's and that every rank is still there."""
    everyone = _initialized().COMM_WORLD
    if (everyone.rank, everyone.size) != _position():
        raise RuntimeError(
            f"the launcher made this process rank {get_rank()} of {get_world_size()}, but for MPI "
            f"it is rank {everyone.rank} of {everyone.size}; use the mpiexec of the MPI that "
            "mpi4py loads"
        )
    gone = _first_to_leave(is_leaving=False)
    atexit.unregister(_leave_before_joining)
    if gone < everyone.size:
        raise RuntimeError(f"rank {gone} has exited, so rank {everyone.rank} cannot go on")


def _first_to_leave(is_leaving: bool) -> int:
    """The call is nonblocking so that it never matches a script's own blocking one."""
    mpi = _initialized()
    everyone = mpi.COMM_WORLD
    first = array("i", [everyone.rank if is_leaving else everyone.size])
    everyone.Iallreduce(mpi.IN_PLACE, first, mpi.MIN).Wait()
    return int(first[0])


@contextmanager
def watched() -> Iterator[None]:
    """End the job if the block, which needs every rank, waits for one that will not come."""
    is_over, limit = threading.Event(), timeout()

    def watch() -> None:
        deadline = time.monotonic() + limit
        while not is_over.wait(min(_LOOK_SECONDS, limit)):
            if gone := neighbours.exited_ranks():
                end_job(f"{named(gone)} has exited before MPI started")
            if time.monotonic() > deadline:
                end_job(f"some rank has not started MPI after {limit:g} s (STATICFLOW_MPI_TIMEOUT)")

    threading.Thread(target=watch, name="staticflow-watchdog", daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def named(ranks: set[int]) -> str:
    return ", ".join(f"rank {x}" for x in sorted(ranks)) or "some rank"


def uncaught_error() -> str:
    """Describe the exception that is ending the interpreter, if there is one."""
    error = getattr(sys, "last_value", None)
    return "" if error is None else f"{type(error).__name__}: {error}"


def announce_the_end(reason: str) -> None:
    who = f"rank {known[0]}" if (known := _known()) else "a rank"
    print(f"staticflow: {who} ends the job: {reason}", file=sys.stderr, flush=True)
    sys.stdout.flush()
    time.sleep(1)  # A launcher that aborts drops the output which it has not passed on yet.


def _known() -> tuple[int, int] | None:
    return _asked() if _asked.cache_info().currsize else _told()


def end_job(reason: str) -> None:
    """Die of a signal. A launcher overlooks a mere exit before MPI has started, and waits on."""
    announce_the_end(reason)
    kill_this_process()


@atexit.register
def _leave_before_joining(owner: int = os.getpid()) -> None:
    """Tell the ranks that may be waiting for this one."""
    if os.getpid() != owner or (_known() or (0, 1))[1] == 1:
        return
    if error := uncaught_error():
        end_job(error)
    if _asked.cache_info().currsize:
        is_awaited = not load_mpi().Is_finalized()
    else:  # A script that uses mpi4py itself may have ranks that never come here.
        is_awaited = "mpi4py.MPI" not in sys.modules and neighbours.exit_would_go_unseen()
    if is_awaited and importlib.util.find_spec("mpi4py"):
        _first_to_leave(is_leaving=True)
