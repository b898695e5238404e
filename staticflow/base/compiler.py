"""Compiled programs, under their older module name."""

from staticflow.static import (
    BuildStrategy,
    CompiledProgram,
    ExecutionStrategy,
    IpuCompiledProgram,
    IpuStrategy,
)

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "ExecutionStrategy",
    "IpuCompiledProgram",
    "IpuStrategy",
]
