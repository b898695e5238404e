"""Role makers say who a process is. Here each is a worker, and the MPI job numbers them."""

from __future__ import annotations

import os
from typing import Any

from staticflow._engine.program import builder
from staticflow._launcher import get_rank, get_world_size

__all__ = ["PaddleCloudRoleMaker", "Role", "UserDefinedRoleMaker"]

NO_SERVERS = "there are no parameter servers; train with is_collective=True"


class Role:
    """The kinds of process in a job of Paddle's."""

    WORKER, SERVER, HETER_WORKER, ALL, COORDINATOR = range(1, 6)


class RoleMakerBase:
    def worker_index(self) -> int:
        """Return this process's rank."""
        return get_rank()

    def worker_num(self) -> int:
        """Return the number of ranks."""
        return get_world_size()

    def is_first_worker(self) -> bool:
        """Return whether this is rank 0."""
        return get_rank() == 0

    def is_worker(self) -> bool:
        """Return True."""
        return True

    def is_server(self) -> bool:
        """Return False."""
        return False

    def server_num(self) -> int:
        """Return 0."""
        return 0

    _worker_index, _worker_num, _is_first_worker = worker_index, worker_num, is_first_worker
    _is_worker, _is_server, _server_num = is_worker, is_server, server_num


class PaddleCloudRoleMaker(RoleMakerBase):
    """Checks that what Paddle's environment variables say is so."""

    @builder
    def __init__(self, is_collective: bool = False, **kwargs: Any) -> None:
        variables = os.environ
        servers = variables.get("PADDLE_PSERVERS_IP_PORT_LIST")
        if not is_collective and (servers or variables.get("TRAINING_ROLE") == "PSERVER"):
            raise NotImplementedError(NO_SERVERS)
        rank, size = variables.get("PADDLE_TRAINER_ID"), variables.get("PADDLE_TRAINERS_NUM")
        _require_position(int(rank or get_rank()), int(size or get_world_size()))


class UserDefinedRoleMaker(PaddleCloudRoleMaker):
    """Checks that `current_id`, `role` and `worker_num` are this process's."""

    @builder
    def __init__(self, is_collective: bool = False, init_gloo: bool = False, **kwargs: Any) -> None:
        if kwargs.get("role", Role.WORKER) != Role.WORKER or kwargs.get("server_endpoints"):
            raise NotImplementedError(NO_SERVERS)
        size = len(kwargs.get("worker_endpoints") or ()) or kwargs.get("worker_num")
        _require_position(kwargs.get("current_id", get_rank()), size or get_world_size())


def _require_position(rank: int, size: int) -> None:
    if (rank, size) != (get_rank(), get_world_size()):
        raise ValueError(
            f"this is to be worker {rank} of {size}, but it is rank {get_rank()} of "
            f"{get_world_size()}; start several workers with mpiexec -n {size}"
        )
