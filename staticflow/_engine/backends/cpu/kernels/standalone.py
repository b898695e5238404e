"""The base of this backend's kernels that are neither plain loops nor a matrix product."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from staticflow._engine.loops.loop_ops import Standalone
from staticflow._engine.sizes import per_shape

if TYPE_CHECKING:
    from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction
    from staticflow._engine.llvm.builder import Index, Pointer

    Finish = Callable[[Index, Pointer, tuple[Index, Index]], None]
    """Takes a row's number, where its column 0 would lie, and the span of columns that is there."""


class OwnLoops(Standalone):
    """A subclass is a frozen dataclass, whose `repr` determines its code.

    Its `str` is a short description for profiles.
    """

    @abstractmethod
    def chunks(self, threads: int) -> int:
        """Count the parts that threads may take in any order. The count must change no bit."""

    def elements_touched(self, size: int) -> int:
        """Count those that it reads or writes, of an argument of this size."""
        return size


@per_shape
def chunks_of(operation: OwnLoops, threads: int) -> int:
    return operation.chunks(threads)


class StandaloneKernel(OwnLoops):
    """It stores its result itself."""

    @abstractmethod
    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], result: Pointer, chunks: int
    ) -> None:
        """Emit the work of `frame.chunk`."""


class RowKernel(OwnLoops):
    """It has `columns`, and hands each row of its result to the statements that follow it."""

    @abstractmethod
    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], finish: Finish, chunks: int
    ) -> None:
        """Emit the work of `frame.chunk`."""
