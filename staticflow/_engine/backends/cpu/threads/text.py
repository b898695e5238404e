"""Tapes as text, for dumps."""

from __future__ import annotations

from collections.abc import Sequence

from staticflow._engine.backends.cpu.threads.abi import Instruction, Op
from staticflow._engine.backends.cpu.threads.ordering import Order, Signal, Wait
from staticflow._engine.backends.cpu.threads.tapes import Tape
from staticflow._engine.loops.nests import Call
from staticflow._engine.plan.plan import Run


def tapes_text(tapes: Sequence[Tape]) -> str:
    lines = []
    for worker, tape in enumerate(tapes):
        lines.append(f"worker {worker}:")
        for at, (order, call) in enumerate(tape.meanings):
            op = Op(tape.words[at, Instruction.OP]).name
            nest = f"nest {call.nest.name}, " if isinstance(call, Call) else ""
            lines.append(f"{at:6} {op:13}{nest}{_shown(order) if order else ''}".rstrip())
    return "\n".join(lines)


def _shown(order: Order) -> str:
    if isinstance(order, Wait):
        return f"{order.event.name}" + f", {order.lag} back" * bool(order.lag)
    if isinstance(order, Signal):
        return f"{order.event.name}, for worker(s) {sorted(order.event.waiters)}"
    return str(order.task) if isinstance(order, Run) else type(order).__name__
