"""The Options of a PopTorch program that is written for several processes."""

from __future__ import annotations

from staticflow import poptorch
from staticflow._companions import popdist


class Options(poptorch.Options):
    """They start with this instance's replicas. Blocks decide the IPUs, so the count is a hint."""

    def __init__(self, ipus_per_replica: int | None = None) -> None:
        super().__init__()
        if popdist.isPopdistEnvSet():
            self.replicationFactor(popdist.getNumLocalReplicas())
