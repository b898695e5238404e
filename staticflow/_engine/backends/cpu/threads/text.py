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
    for worker, (words, meanings) in enumerate(tapes):
        lines.append(f"worker {worker}:")
        for at, (order, call) in enumerate(meanings):
            nest = f"nest {call.nest.name}, " if isinstance(call, Call) else ""
            lines.append(f"{at:6} {Op(words[at, Instruction.OP]).name:12}{nest}{_shown(order)}")
    return "\n".join(lines)


def _shown(order: Order) -> str:
    if isinstance(order, Wait):
        return f"{_shown(order.event)}, on worker {order.worker}"
    if isinstance(order, Signal):
        return _shown(order.event)
    if isinstance(order, Run):
        return f"{order.task}, micro-batch {order.micro_batch}"
    return type(order).__name__
