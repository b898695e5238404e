"""Paddle 1's names for data parallelism in dynamic mode."""

from __future__ import annotations

from staticflow.distributed import ParallelEnv, init_parallel_env
from staticflow.distributed.parallel import DataParallel

__all__ = ["DataParallel", "Env", "ParallelEnv", "prepare_context"]

Env = ParallelEnv


def prepare_context(strategy: None = None) -> ParallelEnv:
    """Return the `strategy` for `DataParallel`, which has `nranks` and `local_rank`."""
    if strategy is not None:
        raise NotImplementedError("the MPI job decides the ranks; leave strategy out")
    init_parallel_env()
    return ParallelEnv()
