"""Chooses the ops that a run executes, and finds what must be fed to them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from staticflow import ops as op_definitions
from staticflow.program import BACKWARD_OP, Block, Operator, Role


def needed_by(ops: Sequence[Operator], names: Iterable[str]) -> list[Operator]:
    live, kept = set(names), []
    for op in reversed(ops):
        if not live.isdisjoint(op.output_arg_names):
            kept.append(op)
            live.update(op.input_arg_names)
    return kept[::-1]


def without_training(ops: Sequence[Operator], fetches: Sequence[str]) -> list[Operator]:
    """Keep the forward ops, and the gradients that they or the fetches read."""
    ops = [op for op in ops if op._role is not Role.OPTIMIZE]
    forward = [name for op in ops if op._role is Role.FORWARD for name in op.output_arg_names]
    return needed_by(ops, [*forward, *fetches])


def pruned(ops: Sequence[Operator], fetches: Sequence[str]) -> list[Operator]:
    """Keep what the fetches need. Fetching a loss keeps its training too, as in Paddle."""
    live = set(fetches)
    trained: set[str] = set()
    for op in ops:
        from_fetch = op.type == BACKWARD_OP and not live.isdisjoint(op._inputs["Targets"])
        if from_fetch or (op._role is Role.OPTIMIZE and not trained.isdisjoint(op.input_arg_names)):
            trained.update(op.output_arg_names)
    return needed_by(ops, live | trained)


def inputs_of(block: Block, ops: Sequence[Operator], fetches: Sequence[str]) -> list[str]:
    """Return the variables that are read before they are written, and are not state."""
    read: dict[str, None] = {}
    written: set[str] = set()
    for op in ops:
        read.update((name, None) for name in op.input_arg_names if name not in written)
        written.update(op.output_arg_names)
    read.update((name, None) for name in fetches if name not in written)
    return [name for name in read if not block.vars[name].persistable]


def check_supported(ops: Sequence[Operator]) -> None:
    missing = {
        op.type: op._source
        for op in reversed(ops)
        if op.type != BACKWARD_OP and op_definitions.lookup(op.type) is None
    }
    if missing:
        listed = ", ".join(f"{name} ({source})" for name, source in sorted(missing.items()))
        raise NotImplementedError(f"staticflow does not have these ops: {listed}")
