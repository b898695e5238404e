"""Routines as text, for dumps."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from staticflow._engine.loops.instructions import Address, HostCall, Instruction, Jump
from staticflow._engine.loops.nests import Call, Local, Memory, Number, Source
from staticflow._engine.loops.routine import Routine
from staticflow._engine.loops.views import Buffer
from staticflow._engine.sizes import expected


def routine_text(routine: Routine) -> str:
    """Return a listing in which buffers are b0, b1, …, and `b0[8, 1]` gives the loops' strides."""
    names: dict[Buffer, str] = {}

    def place(address: Address) -> str:
        buffer, offset = address
        return names.setdefault(buffer, f"b{len(names)}") + (f"+{offset}" if offset else "")

    def lines(instruction: Instruction) -> Iterator[str]:
        if isinstance(instruction, Call):
            yield from _call_lines(instruction, [*map(place, instruction.arguments)])
        elif isinstance(instruction, HostCall):
            yield f"call {instruction.function}({', '.join(map(place, instruction.arguments))})"
        elif isinstance(instruction, Jump):
            yield f"skip {instruction.distance} if {place(instruction.flag)} is {instruction.when}"
        else:
            yield "set cursors to " + ", ".join(place(x.start) for x in instruction.cursors)

    code = [line for instruction in routine.code for line in lines(instruction)]
    buffers = [
        f"{name}: {x.type}" + f", at {x.offset} in the arena" * (x.storage is routine.arena)
        for x, name in names.items()
    ]
    return "\n".join([*code, "", f"arena of {routine.arena.nbytes} bytes", *buffers])


def _call_lines(call: Call, arguments: list[str]) -> Iterator[str]:
    def shown(x: Source) -> str:
        if isinstance(x, Local):
            return f"%{x.statement}"
        if isinstance(x, Number):
            return str(np.frombuffer(expected(x.element), x.dtype)[0])
        base = arguments[x.argument] if isinstance(x, Memory) else f"position+{x.offset}"
        return f"{base}{list(x.strides)}"

    nest = call.nest
    yield f"nest {nest.name} over {list(nest.sizes)}, with rows from loop {nest.row_start}:"
    for i, (statement, op) in enumerate(zip(nest.statements, call.ops, strict=True)):
        operands = ", ".join(map(shown, statement.operands))
        store = f" -> {shown(statement.store)}" if statement.store else ""
        note = f"sweep {statement.sweep}, {op.provenance.origin}"
        yield f"  %{i}: {statement.dtype} = {statement.operation}({operands}){store}  # {note}"
