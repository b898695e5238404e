"""Chooses the ops that a run executes, and finds what must be fed to them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from staticflow._engine import ops as op_definitions
from staticflow._engine.compiler.tracing.tracer import RULES
from staticflow._engine.plan.slots import LOSS_SCALE
from staticflow._engine.program import BACKWARD_OP, Block, Operator, Role
from staticflow._engine.program.operator import desc_of, role_of, with_nested
from staticflow._engine.program.variable import is_tensor_array


def needed_by(
    ops: Sequence[Operator], names: Iterable[str], keeps: Container[Operator] = ()
) -> list[Operator]:
    live, kept = set(names), []
    for op in reversed(ops):
        if op in keeps or not live.isdisjoint(op.output_arg_names):
            kept.append(op)
            live.update(op.input_arg_names)
    return kept[::-1]


def with_effects(ops: Sequence[Operator]) -> set[Operator]:
    """Return the ops that matter even if nothing reads their results, such as a print."""

    def has_effect(op: Operator) -> bool:
        definition = op_definitions.lookup(op.type)
        return definition is not None and op_definitions.EFFECT in definition.outputs

    return {op for op in ops if any(map(has_effect, with_nested(op)))}


def without_training(ops: Sequence[Operator], fetches: Sequence[str]) -> list[Operator]:
    """Keep the forward ops, and the gradients that they or the fetches read."""
    ops = [op for op in ops if role_of(op) is not Role.OPTIMIZE]
    return needed_by(ops, fetches, {op for op in ops if role_of(op) is Role.FORWARD})


def move_schedules_to_update(ops: Sequence[Operator]) -> None:
    """Make the forward ops that count steps for the optimizer alone a part of the update.

    A learning rate that they work out then advances with each update, and not each micro-batch.
    """
    forward = [op for op in ops if role_of(op) is Role.FORWARD]
    updates = [op for op in ops if role_of(op) is Role.OPTIMIZE]
    if not (forward and updates):
        return
    variables, varying, for_model = forward[0].block.vars, set[str](), set[Operator]()
    for op in forward:
        read = [variables[name] for name in op.input_arg_names]
        if any(x.name in varying or x.is_data or x.is_parameter for x in read):
            varying.update(op.output_arg_names)
            for_model.add(op)
    for_model.update(needed_by(forward, (), for_model))
    read_by_updates = [name for op in updates for name in op.input_arg_names]
    schedule = [op for op in needed_by(forward, read_by_updates) if op not in for_model]
    if any(variables[name].persistable for op in schedule for name in op.output_arg_names):
        for op in schedule:
            op._set_attr("op_role", int(Role.OPTIMIZE))


def pruned(ops: Sequence[Operator], fetches: Sequence[str]) -> list[Operator]:
    """Keep what the fetches need. Fetching a loss keeps its training too, as in Paddle."""
    live = set(fetches)
    trained: set[str] = set()
    for op in ops:
        from_fetch = op.type == BACKWARD_OP and not live.isdisjoint(desc_of(op).inputs["Targets"])
        if from_fetch or (
            role_of(op) is Role.OPTIMIZE and not trained.isdisjoint(op.input_arg_names)
        ):
            trained.update(op.output_arg_names)
    return needed_by(ops, live | trained)


def inputs_of(block: Block, ops: Sequence[Operator], fetches: Sequence[str]) -> list[str]:
    """Return the variables that are read before they are written, and are not state."""
    read: dict[str, None] = {}
    written: set[str] = set()
    for op in ops:
        read.update((name, None) for name in op.input_arg_names if name not in written)
        written.update(op.output_arg_names)
    read.update((name, None) for name in fetches if name not in written and name != LOSS_SCALE)
    return [
        name
        for name in read
        if block.vars[name].is_data
        or not (block.vars[name].persistable or is_tensor_array(block.vars[name]))
    ]


def check_supported(ops: Sequence[Operator]) -> None:
    missing = {}
    for op in reversed([x for outer in ops for x in with_nested(outer)]):
        if op.type not in RULES and op_definitions.lookup(op.type) is None:
            missing[op.type] = desc_of(op).source
    if missing:
        listed = ", ".join(f"{name} ({source})" for name, source in sorted(missing.items()))
        raise NotImplementedError(f"staticflow does not have these ops: {listed}")
