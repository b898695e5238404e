"""Makes the job's communicators, and shares a host's cores among its ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from staticflow import _launcher
from staticflow._system.cores import allowed_cores, available_cores

MPI = _launcher.load_mpi()


def start(communicators: int) -> tuple[list[Any], int]:
    """Return communicators of all ranks, and the cores that fall to this one."""
    with _launcher.watched():
        _launcher.join()
        if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise RuntimeError(
                "MPI must be started with MPI_THREAD_MULTIPLE, as mpi4py does by default"
            )
        return [MPI.COMM_WORLD.Dup() for _ in range(communicators)], _own_cores()


def before_finalizing(call: Callable[[], None]) -> None:
    """A script may call MPI.Finalize itself, which first deletes the attributes of COMM_SELF."""
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: call()), None)


def _own_cores() -> int:
    """Ranks that the launcher has bound to different cores have nothing to share."""
    host, cores = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED), allowed_cores()
    rivals = sum(not cores.isdisjoint(other) for other in host.allgather(cores))
    host.Free()
    return max(available_cores() // rivals, 1)
