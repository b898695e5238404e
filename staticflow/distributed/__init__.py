"""This process's place among the ranks of an MPI job."""

from staticflow._launcher import get_rank, get_world_size
from staticflow.distributed.checkpoints import (
    StopSignal,
    has_checkpoint,
    load_checkpoint,
    merge_checkpoint,
    save_checkpoint,
)
from staticflow.distributed.launch import launch
from staticflow.utils import namespaces as _namespaces

__all__ = [
    "ParallelEnv",
    "StopSignal",
    "barrier",
    "fleet",
    "get_rank",
    "get_world_size",
    "has_checkpoint",
    "init_parallel_env",
    "launch",
    "load_checkpoint",
    "merge_checkpoint",
    "save_checkpoint",
]


class ParallelEnv:
    """This process's `rank` and the `world_size`, also as `local_rank` and `nranks`."""

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()
        self.device_id = self.dev_id = 0


def init_parallel_env() -> None:
    """Do nothing in one process. It is for dynamic mode, which does not span several."""
    if get_world_size() > 1:
        raise NotImplementedError("several ranks train static Programs only; use fleet.init")


def barrier(group: None = None) -> None:
    """Return once every rank has called it."""
    if group is not None:
        raise NotImplementedError("there are no groups of ranks; call barrier() on all of them")
    if get_world_size() > 1:
        from staticflow._engine.runtime.mpi.world import world  # Loads MPI.

        world().barrier()


_namespaces.complete(__name__)
