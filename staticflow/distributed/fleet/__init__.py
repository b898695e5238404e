"""Paddle's `fleet` in collective mode: one process, or the ranks of an MPI job."""

from __future__ import annotations

from typing import Any

from staticflow._engine.program import builder
from staticflow.distributed.fleet import base, utils
from staticflow.distributed.fleet.base.distributed_strategy import DistributedStrategy, settings_of
from staticflow.distributed.fleet.base.role_maker import (
    NO_SERVERS,
    PaddleCloudRoleMaker,
    Role,
    RoleMakerBase,
    UserDefinedRoleMaker,
)
from staticflow.distributed.fleet.optimizer import DistributedOptimizer
from staticflow.distributed.fleet.workers import UtilBase
from staticflow.distributed.groups import init_parallel_env
from staticflow.distributed.parallel import DataParallel
from staticflow.nn import Layer
from staticflow.utils.namespaces import refused

__all__ = [
    "DistributedStrategy",
    "PaddleCloudRoleMaker",
    "Role",
    "UserDefinedRoleMaker",
    "UtilBase",
    "barrier_worker",
    "base",
    "distributed_model",
    "distributed_optimizer",
    "distributed_scaler",
    "init",
    "init_server",
    "init_worker",
    "is_first_worker",
    "is_server",
    "is_worker",
    "nranks",
    "rank",
    "run_server",
    "save_inference_model",
    "save_persistables",
    "server_num",
    "stop_worker",
    "util",
    "utils",
    "worker_index",
    "worker_num",
    "world_size",
]

_role, util = RoleMakerBase(), UtilBase()
_strategy = DistributedStrategy()

rank = worker_index = _role.worker_index
nranks = world_size = worker_num = _role.worker_num
is_first_worker, is_worker = _role.is_first_worker, _role.is_worker
is_server, server_num, barrier_worker = _role.is_server, _role.server_num, util.barrier

init_server, run_server = (refused(name, NO_SERVERS) for name in ("init_server", "run_server"))
save_persistables = refused("save_persistables", "it saves on parameter servers; use static.save")
save_inference_model = refused(
    "save_inference_model", "it saves on parameter servers; use static.save_inference_model"
)


@builder
def init(
    role_maker: RoleMakerBase | None = None,
    is_collective: bool = False,
    strategy: DistributedStrategy | None = None,
    log_level: str | int = "INFO",
) -> None:
    """Check this process's role, and make `strategy` the default of `distributed_optimizer`."""
    global _strategy
    if role_maker is None:
        PaddleCloudRoleMaker(is_collective)
    elif not isinstance(role_maker, RoleMakerBase):
        raise TypeError(f"expected one of fleet's role makers, not {type(role_maker).__name__}")
    settings_of(strategy := strategy or DistributedStrategy())
    _strategy = strategy
    init_parallel_env()


def init_worker(scopes: None = None) -> None:
    """Do nothing: a worker has no server to meet, or to leave."""


stop_worker = init_worker


@builder
def distributed_optimizer(optimizer: Any, strategy: DistributedStrategy | None = None) -> Any:
    """Return an optimizer whose `minimize` follows the strategy as it is now."""
    return DistributedOptimizer(optimizer, settings_of(strategy or _strategy))


def distributed_scaler(scaler: Any) -> Any:
    """Return the GradScaler, which sees the same averaged gradients on every rank."""
    return scaler


@builder
def distributed_model(model: Layer) -> Any:
    """Return the Layer in a `DataParallel`, or in one process as it is."""
    return DataParallel(model) if worker_num() > 1 else model
