"""What a routine runs beside kernels: jumps, moving addresses, and calls back into Python."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from staticflow._engine.graph import HostFunction, Provenance, TensorType
from staticflow._engine.loops.nests import Call
from staticflow._engine.loops.views import Buffer, Storage

Address = tuple[Buffer, int]
"""A buffer and an offset into it, in bytes."""


class Jump(NamedTuple):
    """Skip `distance` instructions, or go back, if the bool at `flag` equals `when`."""

    flag: Address
    when: bool
    distance: int
    turns: int = 1
    """How often the loop that this jump closes runs, if that is known."""
    is_usual: bool = False
    """Whether the skipped code is a fallback, which most runs leave out."""


class Cursor(NamedTuple):
    """A storage of a nested routine, and where it lies in the memory of the enclosing one."""

    storage: Storage
    start: Address
    stride: int = 0


class SetCursors(NamedTuple):
    """Place each cursor at its start, plus its stride times the int64 at `turn`."""

    cursors: tuple[Cursor, ...]
    turn: Address | None = None


@dataclass(frozen=True, eq=False)
class HostCall:
    """A call into Python. Its arguments are the operands and then the results, all row-major."""

    function: HostFunction
    arguments: tuple[Address, ...]
    operands: tuple[TensorType, ...]
    provenance: Provenance


Instruction = Call | Jump | SetCursors | HostCall


class Nested(NamedTuple):
    """Instructions that fusion and memory planning take as a whole, like one kernel call."""

    code: tuple[Instruction, ...]
    arguments: tuple[Address, ...]
    writes: tuple[Buffer, ...]

    def may_overwrite(self, old: Buffer, new: Buffer) -> bool:
        return False
