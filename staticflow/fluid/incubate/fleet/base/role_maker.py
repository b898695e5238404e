"""The role makers of `paddle.distributed.fleet`, with fluid's arguments."""

from __future__ import annotations

from collections.abc import Sequence

from staticflow._engine.program import builder
from staticflow.distributed.fleet.base import role_maker as current
from staticflow.distributed.fleet.base.role_maker import PaddleCloudRoleMaker, Role, RoleMakerBase
from staticflow.utils.namespaces import refused

__all__ = [
    "GeneralRoleMaker",
    "MPISymetricRoleMaker",
    "PaddleCloudRoleMaker",
    "Role",
    "RoleMakerBase",
    "UserDefinedCollectiveRoleMaker",
    "UserDefinedRoleMaker",
]

GeneralRoleMaker, MPISymetricRoleMaker = (
    refused(name, current.NO_SERVERS) for name in ("GeneralRoleMaker", "MPISymetricRoleMaker")
)


class UserDefinedRoleMaker(current.UserDefinedRoleMaker):
    """Checks that `current_id`, `role` and `worker_num` are this process's."""

    @builder
    def __init__(
        self,
        current_id: int = 0,
        role: int = Role.WORKER,
        worker_num: int = 0,
        server_endpoints: Sequence[str] | None = None,
    ) -> None:
        super().__init__(
            current_id=current_id,
            role=role,
            worker_num=worker_num,
            server_endpoints=server_endpoints,
        )


class UserDefinedCollectiveRoleMaker(current.UserDefinedRoleMaker):
    """Checks that this is rank `current_id`, of as many as there are `worker_endpoints`."""

    @builder
    def __init__(self, current_id: int = 0, worker_endpoints: Sequence[str] | None = None) -> None:
        super().__init__(current_id=current_id, worker_endpoints=worker_endpoints)
