"""Starts the ranks of a job, by MPI's own launcher."""

from __future__ import annotations

import os
import shutil
import sysconfig
from collections.abc import Sequence

from staticflow import _extras
from staticflow._launcher import get_rank, get_world_size


def job_command(command: Sequence[str], per_host: int, hosts: Sequence[str] = ()) -> list[str]:
    """Return what runs `command` as each rank. A single rank on this host needs no MPI."""
    if (size := get_world_size()) > 1:
        raise RuntimeError(
            f"this is already one of {size} ranks, and cannot start a job of its own; under "
            "mpiexec or srun, run the script or the function itself"
        )
    if (count := per_host * max(len(hosts), 1)) == 1:
        return list(command)
    _extras.require("mpi", "a job of several ranks")
    # It must belong to the library that mpi4py loads, which by default is that of the extra.
    folder = None if os.environ.get("MPI4PY_LIBMPI") else sysconfig.get_path("scripts")
    mpiexec = shutil.which("mpiexec", path=folder) or shutil.which("mpiexec")
    if not mpiexec:
        raise FileNotFoundError("there is no mpiexec on the PATH; `pip install mpich` brings one")
    where = ["--host", ",".join(f"{x}:{per_host}" for x in hosts)] if hosts else []
    return [mpiexec, *where, "-n", str(count), *command]


def listed(text: object) -> list[str]:
    """Split a list of devices or hosts, as Paddle's launchers take them."""
    return [x.strip() for x in str(text or "").split(",") if x.strip()]


def set_paddles_variables() -> None:
    """Scripts read their rank from these."""
    rank, size = str(get_rank()), str(get_world_size())
    os.environ |= {"PADDLE_TRAINER_ID": rank, "PADDLE_TRAINERS_NUM": size}
