"""From a Program and an IpuStrategy to a Plan, by pure passes. Internal."""

from staticflow.compiler.placement import PlacementError
from staticflow.compiler.strategy import IpuStrategy

__all__ = ["IpuStrategy", "PlacementError"]
