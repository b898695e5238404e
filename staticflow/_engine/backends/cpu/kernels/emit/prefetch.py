"""Asks for the rows of a large table some lookups before they are read.

The processor cannot guess them, and would otherwise wait for memory at each one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.schedule import Kernel
from staticflow._engine.llvm.builder import Index, Pointer, dot, may_reach, smaller
from staticflow._engine.loops.loop_ops import Lookup
from staticflow._engine.loops.nests import Local, Memory, Source, Statement

ROWS_AHEAD = 16
_CACHED_BYTES = 1 << 20


def prefetch_row(
    kernel: Kernel, lookup: Statement, pointers: Mapping[int, Pointer], indices: Sequence[Index]
) -> None:
    """Prefetch for a later lookup what this one reads at `indices`, if its index is in memory."""
    (table, source), how = lookup.operands, lookup.operation
    assert isinstance(table, Memory) and isinstance(how, Lookup)
    index = _stored(kernel, source)
    is_large = may_reach(how.rows * how.stride * table.dtype.itemsize, _CACHED_BYTES)
    if not (is_large and index and any(index.strides) and table.strides[-1] == 1):
        return
    loop = max(i for i, stride in enumerate(index.strides) if stride)
    later = list(indices)
    later[loop] = smaller(later[loop] + ROWS_AHEAD, kernel.sizes[loop] - 1)
    row = pointers[index.argument].at(dot(later, index.strides)).load().cast(g.INT64)
    # A prefetch never faults, so the index needs no check.
    pointers[table.argument].at(row * how.stride + dot(indices, table.strides)).prefetch()


def _stored(kernel: Kernel, index: Source) -> Memory | None:
    """Return where the index comes from, if the kernel only checks and widens it."""
    while isinstance(index, Local):
        statement = kernel.statements[index.statement]
        if not isinstance(statement.operation, g.CheckIndex | g.Cast | g.Identity):
            return None
        (index,) = statement.operands
    return index if isinstance(index, Memory) and index.dtype.kind in "iu" else None
