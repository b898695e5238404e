"""popdist, as it is in a program that poprun has not started."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from staticflow._companions import require_one_process

Result = TypeVar("Result")


def _alone(answer: Result) -> Callable[[], Result]:
    def ask() -> Result:
        require_one_process("popdist")
        return answer

    return ask


init = _alone(None)
isPopdistEnvSet = _alone(False)
isUniformReplicasPerInstance = _alone(True)
getInstanceIndex = getLocalInstanceIndex = getReplicaIndexOffset = _alone(0)
getNumInstances = getNumLocalReplicas = getNumTotalReplicas = getNumIpusPerReplica = _alone(1)


def execute_on_instances(
    instances: Collection[int], function: Callable[..., Result], *args: Any, **kwargs: Any
) -> Result | None:
    """Call the function if this process is one of the instances."""
    return function(*args, **kwargs) if getInstanceIndex() in instances else None
