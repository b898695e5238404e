"""Refuses the rewriting of a Program for parameter servers."""

from staticflow.fluid._conventions import NO_PARAMETER_SERVERS
from staticflow.utils.namespaces import refused

DistributeTranspiler = refused("DistributeTranspiler", NO_PARAMETER_SERVERS)
DistributeTranspilerConfig = refused("DistributeTranspilerConfig", NO_PARAMETER_SERVERS)
