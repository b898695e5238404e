"""Moves the ops that read only fixed weights to the front of a routine, where runs skip them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.loops.instructions import Jump, Nested
from staticflow._engine.loops.loop_ops import LoopOp
from staticflow._engine.loops.loops import Loops
from staticflow._engine.loops.memory import pack
from staticflow._engine.loops.nests import Call
from staticflow._engine.loops.views import Buffer, Storage
from staticflow._engine.sizes import is_open


class Preparation(NamedTuple):
    calls: tuple[Call, ...]
    storage: Storage
    """Keeps the calls' results between runs. While its first byte is true, they are skipped."""


def take_fixed_ops(loops: Loops, kept: set[Buffer]) -> list[LoopOp]:
    """Remove and return the ops that read only fixed buffers, unless they write `kept`."""
    varying = kept.union(*[nested.writes for _, nested in loops.nested])
    for op in loops.ops:
        touched = {op.buffer, *(x.base for x in op.operands if isinstance(x.base, Buffer))}
        is_fixed = touched <= loops.fixed and touched.isdisjoint(varying)
        if not is_fixed or is_open((op.operation, op.operands, op.result)):
            varying.add(op.buffer)
    is_taken = [op.buffer not in varying for op in loops.ops]
    taken = [op for op in loops.ops if op.buffer not in varying]
    loops.ops = [op for op in loops.ops if op.buffer in varying]
    loops.nested = [(start - sum(is_taken[:start]), nested) for start, nested in loops.nested]
    return taken


def guarded(calls: Sequence[Call], results: Sequence[Buffer]) -> tuple[Nested, Preparation]:
    """Return the instruction that skips `calls`, and give their `results` a lasting place."""
    is_ready = Buffer(g.TensorType((), g.BOOL))
    skip = Nested((Jump((is_ready, 0), True, len(calls)),), ((is_ready, 0),), ())
    return skip, Preparation(tuple(calls), pack([is_ready, *results]))
