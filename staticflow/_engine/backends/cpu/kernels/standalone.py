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
    """An operation that emits its own loops.

    A subclass is a frozen dataclass. Its `repr` determines its code, and its `str` is a short
    description for profiles.
    """

    @abstractmethod
    def chunks(self, threads: int) -> int:
        """Count the parts that threads may take in any order. The count must change no bit."""

    def elements_touched(self, size: int) -> int:
        """Count the elements that the kernel reads or writes in an argument of this size."""
        return size


@per_shape
def chunks_of(operation: OwnLoops, threads: int) -> int:
    return operation.chunks(threads)


class StandaloneKernel(OwnLoops):
    """A kernel that stores its result itself, so that nothing is fused after it."""

    @abstractmethod
    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], result: Pointer, chunks: int
    ) -> None:
        """Emit the work of `frame.chunk`."""


class RowKernel(OwnLoops):
    """A kernel that hands each row of its result to the statements that are fused after it.

    A subclass has `columns`, the length of such a row.
    """

    @abstractmethod
    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], finish: Finish, chunks: int
    ) -> None:
        """Emit the work of `frame.chunk`."""
