"""This process's place among the ranks of an MPI job."""

from staticflow._launcher import get_rank, get_world_size
from staticflow.distributed.launch import launch
from staticflow.utils import namespaces as _namespaces

__all__ = ["barrier", "get_rank", "get_world_size", "launch"]


def barrier(group: None = None) -> None:
    """Return once every rank has called it."""
    if group is not None:
        raise NotImplementedError("there are no groups of ranks; call barrier() on all of them")
    if get_world_size() > 1:
        from staticflow._engine.runtime.mpi.world import world  # Loads MPI.

        world().barrier()


_namespaces.complete(__name__)
