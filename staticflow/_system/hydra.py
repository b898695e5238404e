"""What Linux shows of the ranks that MPICH's launcher, Hydra, has started on this host.

Hydra overlooks a rank that exits before it starts MPI, and lets the others wait for ever.
"""

from __future__ import annotations

import os
from pathlib import Path

_PROXY = b"hydra_pmi_proxy"
"""The program that starts a host's ranks."""


def exited_ranks() -> set[int]:
    """Return the ranks that have exited, if all are on this host."""
    proxy = os.getppid()
    while proxy and not _is_proxy(proxy):
        proxy = _living_parent(proxy)
    if not proxy or _spans_hosts():
        return set()
    processes = [int(name) for name in os.listdir("/proc") if name.isdecimal()]
    living = [_rank_of(x) for x in processes if _living_parent(x) == proxy]
    ranks = range(int(os.environ.get("MPI_LOCALNRANKS", 0)))
    return set() if None in living else {x for x in ranks if x not in living}


def exit_would_go_unseen() -> bool:
    """Whether this very process is a rank, and some other rank is on another host."""
    return _spans_hosts() and _is_proxy(os.getppid())


def _spans_hosts() -> bool:
    return os.environ.get("PMI_SIZE") not in (None, os.environ.get("MPI_LOCALNRANKS"))


def _is_proxy(process: int) -> bool:
    return _read(process, "comm").strip() == _PROXY


def _living_parent(process: int) -> int:
    """Return 0 if the process has ended."""
    state, parent, *_ = _read(process, "stat").rpartition(b")")[2].split() or (b"Z", b"0")
    return 0 if state == b"Z" else int(parent)


def _rank_of(process: int) -> int | None:
    variables = dict(x.partition(b"=")[::2] for x in _read(process, "environ").split(b"\0"))
    rank = variables.get(b"PMI_ID", variables.get(b"PMI_RANK"))
    return None if rank is None else int(rank)


def _read(process: int, name: str) -> bytes:
    try:
        return Path("/proc", str(process), name).read_bytes()
    except OSError:
        return b""
