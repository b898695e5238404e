"""From a Program and an IpuStrategy to a Plan, by pure passes. Internal."""

from staticflow._engine.compiler.placement import PlacementError
from staticflow._engine.strategy.ipu_strategy import IpuStrategy

__all__ = ["IpuStrategy", "PlacementError"]
