"""Runs Plans: places, the Executor, and the workers behind them. Internal but for `__all__`."""

from staticflow.runtime.compiled_program import IpuCompiledProgram
from staticflow.runtime.executor import Executor
from staticflow.runtime.places import CPUPlace, IPUPlace, is_compiled_with_ipu

__all__ = ["CPUPlace", "Executor", "IPUPlace", "IpuCompiledProgram", "is_compiled_with_ipu"]
