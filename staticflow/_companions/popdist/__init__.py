"""popdist, whose instances are the ranks of an MPI job."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from staticflow._companions import hosts, place_on_host
from staticflow._launcher import get_rank, get_world_size
from staticflow.distributed import barrier

Result = TypeVar("Result")

_REPLICAS, _IPUS = "POPDIST_NUM_TOTAL_REPLICAS", "POPDIST_NUM_IPUS_PER_REPLICA"
"""They stand for the flags of Graphcore's launcher."""

getInstanceIndex, getNumInstances = get_rank, get_world_size
getLocalInstanceIndex, synchronize = place_on_host, barrier


def init() -> None:
    """Meet the other instances."""
    hosts()


def isPopdistEnvSet() -> bool:
    return get_world_size() > 1 or _REPLICAS in os.environ


def isUniformReplicasPerInstance() -> bool:
    return True


def _count(variable: str, unit: int) -> int:
    text = os.environ.get(variable, str(unit))
    if not text.isdecimal() or not int(text) or int(text) % unit:
        raise ValueError(f"{variable} must be a positive multiple of {unit}, not {text!r}")
    return int(text)


def getNumTotalReplicas() -> int:
    return _count(_REPLICAS, get_world_size())


def getNumLocalReplicas() -> int:
    return getNumTotalReplicas() // get_world_size()


def getReplicaIndexOffset() -> int:
    return get_rank() * getNumLocalReplicas()


def getNumIpusPerReplica() -> int:
    return _count(_IPUS, 1)


def execute_on_instances(
    instances: Collection[int], function: Callable[..., Result], *args: Any, **kwargs: Any
) -> Result | None:
    """Call the function if this process is one of the instances."""
    return function(*args, **kwargs) if getInstanceIndex() in instances else None
