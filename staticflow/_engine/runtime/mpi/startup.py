"""Starts MPI without hanging, and shares a host's cores among its ranks."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from staticflow import _extras, _launcher
from staticflow._engine.backends.cpu.threads.system import available_cores

_extras.require("mpi", "a job of several ranks")

import mpi4py  # noqa: E402

if "mpi4py.MPI" not in sys.modules:
    mpi4py.rc(initialize=False, finalize=True)

from mpi4py import MPI  # noqa: E402

_DEFAULT_TIMEOUT = "300"


def timeout() -> float:
    text = os.environ.get("STATICFLOW_MPI_TIMEOUT", "").strip() or _DEFAULT_TIMEOUT
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"STATICFLOW_MPI_TIMEOUT must be a positive number of seconds, not {text!r}")


def start(communicators: int) -> tuple[list[Any], int]:
    """Return communicators of all ranks, and the cores that fall to this one."""
    reason = f"some rank has not started MPI after {timeout():g} s (STATICFLOW_MPI_TIMEOUT)"
    watchdog = threading.Timer(timeout(), _launcher.end_job, [reason])
    watchdog.start()
    try:
        if not MPI.Is_initialized():
            _initialize()
        _check()
        return [MPI.COMM_WORLD.Dup() for _ in range(communicators)], _own_cores()
    finally:
        watchdog.cancel()


def before_finalizing(call: Callable[[], None]) -> None:
    """A script may call MPI.Finalize itself, which first deletes the attributes of COMM_SELF."""
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: call()), None)


def _initialize() -> None:
    """mpi4py's `Init_thread` keeps the GIL while it waits, and so would stop the watchdog."""
    provided = ctypes.byref(ctypes.c_int())
    ctypes.CDLL(MPI.__file__).MPI_Init_thread(None, None, MPI.THREAD_MULTIPLE, provided)
    for communicator in MPI.COMM_SELF, MPI.COMM_WORLD:
        communicator.Set_errhandler(MPI.ERRORS_RETURN)


def _check() -> None:
    if MPI.COMM_WORLD.size != _launcher.get_world_size():
        raise RuntimeError(
            f"the launcher started {_launcher.get_world_size()} ranks, but MPI sees "
            f"{MPI.COMM_WORLD.size}; use the mpiexec of the MPI that mpi4py loads"
        )
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise RuntimeError(
            "MPI must be started with MPI_THREAD_MULTIPLE, as mpi4py does by default"
        )


def _own_cores() -> int:
    """Ranks that the launcher has bound to different cores have nothing to share."""
    host, cores = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED), os.sched_getaffinity(0)
    rivals = sum(not cores.isdisjoint(other) for other in host.allgather(cores))
    host.Free()
    return max(available_cores() // rivals, 1)
