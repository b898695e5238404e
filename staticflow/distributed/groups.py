"""This process's place in the job, and in groups of its ranks."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from staticflow import _launcher
from staticflow._engine.program import builder
from staticflow._engine.runtime.groups import RankGroup
from staticflow.tensor.arguments import as_choice, as_int

_BACKENDS = "mpi", "auto", "gloo", "nccl", "bkcl", "xccl"
"""MPI carries the messages under each name."""


def whole_job() -> RankGroup:
    """Return the group of all ranks. The first call in a job starts MPI, on all of them."""
    if _launcher.get_world_size() == 1:
        return RankGroup([0], 0)
    from staticflow._engine.runtime.mpi.groups import job  # Loads MPI.

    return job()


class Group:
    """Some `ranks` of the job. `rank` is this process's place among them, or -1."""

    backend = "MPI"

    def __init__(self, id: int, ranks: Iterable[int], members: RankGroup | None = None) -> None:
        self.id, self.name, self.ranks, self._members = id, f"group_{id}", list(ranks), members
        self.rank = self.get_group_rank(_launcher.get_rank())
        self.nranks = self.world_size = len(self.ranks) if self.is_member() else -1

    def is_member(self) -> bool:
        return self.rank >= 0

    def get_group_rank(self, rank: int) -> int:
        """Return the place in the group of a rank of the job, or -1."""
        return self.ranks.index(rank) if rank in self.ranks else -1

    def __repr__(self) -> str:
        return f"Group(id={self.id}, ranks={self.ranks}, rank={self.rank})"


_groups: dict[int, Group] = {}
"""By id. That of the whole job is 0."""
_ids = itertools.count(1)


def members_of(group: Group | None) -> RankGroup | None:
    """Return None on a rank outside the group, where a collective does nothing."""
    if group is None or _checked(group).id == 0:
        return whole_job()
    if group.id not in _groups:
        raise ValueError(f"{group} has been destroyed")
    return group._members


def place_in(members: RankGroup, name: str, rank: int) -> int:
    """Paddle's collectives name a peer by its rank in the job, whatever the group."""
    if as_int(name, rank) not in members.ranks:
        raise ValueError(f"{name} is {rank}, which is none of the ranks {members.ranks}")
    return members.ranks.index(rank)


def _checked(group: object) -> Group:
    if not isinstance(group, Group):
        raise TypeError(f"group must come from new_group, not be a {type(group).__name__}")
    return group


def get_rank(group: Group | None = None) -> int:
    """Return this process's number in the MPI job or the group, or 0 outside a job."""
    return _launcher.get_rank() if group is None else _checked(group).rank


def get_world_size(group: Group | None = None) -> int:
    """Return the number of processes in the MPI job or the group, or 1 outside a job."""
    return _launcher.get_world_size() if group is None else _checked(group).nranks


class ParallelEnv:
    """This process's `rank` and the `world_size`, also as `local_rank` and `nranks`."""

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()
        self.device_id = self.dev_id = 0
        self.device_type, self.nrings = "cpu", 1


def init_parallel_env() -> Group:
    """Return the group of all ranks. They meet at their first collective."""
    return _groups.setdefault(0, Group(0, range(get_world_size())))


def is_available() -> bool:
    """Return True."""
    return True


def is_initialized() -> bool:
    """Return whether `init_parallel_env` or `fleet.init` has been called."""
    return 0 in _groups


def get_backend(group: Group | None = None) -> str:
    """Return "MPI"."""
    return Group.backend


@builder
def new_group(
    ranks: Iterable[int] | None = None, backend: str | None = None, timeout: None = None
) -> Group:
    """Return a group for the collectives. Every rank of the job calls it, in the same order."""
    as_choice("backend", (backend or "mpi").lower(), _BACKENDS)
    if timeout is not None:
        raise NotImplementedError("all waits have one limit; set STATICFLOW_MPI_TIMEOUT")
    job = whole_job()
    places = job.ranks if ranks is None else sorted(place_in(job, "a rank", x) for x in ranks)
    if len(set(places)) < max(len(places), 1):
        raise ValueError(f"a group needs one rank or more, each of them once, not {places}")
    group = Group(next(_ids), places, job.subgroup(places))
    return _groups.setdefault(group.id, group)


@builder
def get_group(id: int = 0) -> Group:
    """Return the group with this `id`, by default that of all ranks."""
    if id and id not in _groups:
        raise ValueError(f"there is no group {id}")
    return _groups[id] if id else init_parallel_env()


@builder
def destroy_process_group(group: Group | None = None) -> None:
    """Free a group, or by default all of them."""
    for id in list(_groups) if group is None or _checked(group).id == 0 else [group.id]:
        if (gone := _groups.pop(id, None)) and gone._members:
            gone._members.close()


@builder
def barrier(group: Group | None = None) -> None:
    """Return once every rank of the group has called it."""
    if members := members_of(group):
        members.meet("at a barrier")
