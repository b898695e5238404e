"""The ranks of an MPI job: this process's place among them, and what they do together."""

from staticflow.distributed.checkpoints import (
    StopSignal,
    has_checkpoint,
    load_checkpoint,
    merge_checkpoint,
    save_checkpoint,
)
from staticflow.distributed.collectives import (
    ReduceOp,
    all_gather,
    all_gather_object,
    all_reduce,
    alltoall,
    alltoall_single,
    broadcast,
    broadcast_object_list,
    gather,
    reduce,
    reduce_scatter,
    scatter,
    scatter_object_list,
)
from staticflow.distributed.groups import (
    ParallelEnv,
    barrier,
    destroy_process_group,
    get_backend,
    get_group,
    get_rank,
    get_world_size,
    init_parallel_env,
    is_available,
    is_initialized,
    new_group,
)
from staticflow.distributed.launch import launch
from staticflow.distributed.launch.spawning import spawn
from staticflow.distributed.messages import P2POp, batch_isend_irecv, irecv, isend, recv, send, wait
from staticflow.utils import namespaces as _namespaces

__all__ = [
    "P2POp",
    "ParallelEnv",
    "ReduceOp",
    "StopSignal",
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "alltoall",
    "alltoall_single",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "broadcast_object_list",
    "destroy_process_group",
    "fleet",
    "gather",
    "get_backend",
    "get_group",
    "get_rank",
    "get_world_size",
    "has_checkpoint",
    "init_parallel_env",
    "irecv",
    "is_available",
    "is_initialized",
    "isend",
    "launch",
    "load_checkpoint",
    "merge_checkpoint",
    "new_group",
    "recv",
    "reduce",
    "reduce_scatter",
    "save_checkpoint",
    "scatter",
    "scatter_object_list",
    "send",
    "spawn",
    "wait",
]

_namespaces.complete(__name__)
