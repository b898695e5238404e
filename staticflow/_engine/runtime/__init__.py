"""Runs Plans: places, the Executor, and the workers behind them. Internal but for `__all__`."""

from staticflow._engine.runtime.compiled_program import IpuCompiledProgram
from staticflow._engine.runtime.executor import Executor
from staticflow._engine.runtime.places import CPUPlace, IPUPlace, is_compiled_with_ipu

__all__ = ["CPUPlace", "Executor", "IPUPlace", "IpuCompiledProgram", "is_compiled_with_ipu"]
