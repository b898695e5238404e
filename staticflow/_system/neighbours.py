"""What Linux shows of the ranks that MPICH's or Open MPI's launcher has started on this host.

Both can overlook a rank that exits before it starts MPI, and let the others wait for ever.
"""

from __future__ import annotations

import os
from pathlib import Path

_DAEMONS = b"hydra_pmi_proxy", b"prted", b"prterun", b"orted"
"""The programs that start a host's ranks."""
_RANKS = b"OMPI_COMM_WORLD_RANK", b"PMI_ID", b"PMI_RANK"


def exited_ranks() -> set[int]:
    """Return the ranks that have exited, if all are on this host."""
    daemon, (here, everywhere) = os.getppid(), _counts()
    while daemon and not _is_daemon(daemon):
        daemon = _living_parent(daemon)
    if not daemon or here < everywhere:
        return set()
    processes = [int(name) for name in os.listdir("/proc") if name.isdecimal()]
    living = [_rank_of(x) for x in processes if _living_parent(x) == daemon]
    return set() if None in living else {x for x in range(here) if x not in living}


def exit_would_go_unseen() -> bool:
    """Whether this very process is a rank, and some other rank is on another host."""
    here, everywhere = _counts()
    return here < everywhere and _is_daemon(os.getppid())


def _counts() -> tuple[int, int]:
    """Count the ranks on this host, and on all if the launcher says."""
    variables = os.environ
    here = variables.get("OMPI_COMM_WORLD_LOCAL_SIZE", variables.get("MPI_LOCALNRANKS", 0))
    return int(here), int(variables.get("OMPI_COMM_WORLD_SIZE", variables.get("PMI_SIZE", 0)))


def _is_daemon(process: int) -> bool:
    return _read(process, "comm").strip() in _DAEMONS


def _living_parent(process: int) -> int:
    """Return 0 if the process has ended."""
    state, parent, *_ = _read(process, "stat").rpartition(b")")[2].split() or (b"Z", b"0")
    return 0 if state == b"Z" else int(parent)


def _rank_of(process: int) -> int | None:
    variables = dict(x.partition(b"=")[::2] for x in _read(process, "environ").split(b"\0"))
    return next((int(variables[name]) for name in _RANKS if name in variables), None)


def _read(process: int, name: str) -> bytes:
    try:
        return Path("/proc", str(process), name).read_bytes()
    except OSError:
        return b""
