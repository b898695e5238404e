"""The LLVM function of a kernel, with its arguments and its scratch memory."""

from __future__ import annotations

from typing import Any

from staticflow._engine.backends.cpu.convention import (
    ASKS_FOR_SCRATCH,
    CULPRIT_WORD,
    KERNEL_SYMBOL,
    MEMO_WORD,
)
from staticflow._engine.graph import BOOL, INT64, DType
from staticflow._engine.llvm.builder import ADDRESS, Module, Pointer, Reg
from staticflow._engine.llvm.jit import IRModule
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.loop_ops import round_up
from staticflow._engine.loops.memory import CACHE_LINE, PAGE, STAGGER, footprint


def pitch_for(count: Any, dtype: DType) -> Any:
    """Return the room that `count` elements take with padding. `count` may be an extent."""
    nbytes = count * dtype.itemsize
    if isinstance(nbytes, int):
        return footprint(nbytes) // dtype.itemsize
    whole: Any = round_up(nbytes, CACHE_LINE)
    return (whole + (whole % PAGE).equals(0).select(STAGGER, 0)) // dtype.itemsize


class KernelFunction:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.module = Module(target)
        self.function = self.module.function(KERNEL_SYMBOL, ADDRESS, INT64, ADDRESS)
        self._arguments, self.chunk, self._scratch = self.function.parameters
        self.scratch_bytes = CACHE_LINE

    def argument(self, number: int, dtype: DType) -> Pointer:
        return self._arguments.pointer_to(ADDRESS).at(number).load().pointer_to(dtype)

    def size(self, number: int) -> Reg:
        """Return an argument that is a number."""
        place = self.function.extent(f"getelementptr i64, {self._arguments}, i64 {number}", ADDRESS)
        return self.function.extent(f"load i64, {place}")

    def finished(self) -> IRModule:
        if isinstance(self.scratch_bytes, int):
            return IRModule(str(self.module), self.scratch_bytes)
        with self.function.prologue(), self.function.when(self.chunk.equals(ASKS_FOR_SCRATCH)):
            self.function.finish(self.scratch_bytes)
        return IRModule(str(self.module), 0)

    def reserve(self, count: int, dtype: DType) -> Pointer:
        start = self.scratch_bytes
        self.scratch_bytes += pitch_for(count, dtype) * dtype.itemsize
        return self._scratch.pointer_to(BOOL).at(start).to(dtype)

    @property
    def memo(self) -> Pointer:
        return self._scratch.pointer_to(INT64).at(MEMO_WORD)

    def fail_if(self, statement: int, bad: Reg, values: Reg) -> None:
        with self.function.when(bad.any()):
            culprit = values.lane(values.lanes - 1)
            for i in reversed(range(values.lanes - 1)):
                culprit = bad.lane(i).select(values.lane(i), culprit)
            self._scratch.pointer_to(INT64).at(CULPRIT_WORD).store(culprit)
            self.function.finish(statement + 1)
