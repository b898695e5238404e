"""Runs a user's own cell over the steps of a sequence. A Program calls it once, in a sub-block."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from staticflow import tensor
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import TensorType, types_agree
from staticflow._engine.program import Block, Variable, default_main_program
from staticflow._engine.program.block import new_temporary, record_op
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.nesting import SCAN_OP, outer_reads, outer_writes, sub_block
from staticflow._engine.program.structures import leaves, map_leaves
from staticflow._engine.program.transaction import call_user
from staticflow._engine.program.variable import type_of
from staticflow.nn import functional as F
from staticflow.nn.functional.common import size_of
from staticflow.tensor.arguments import as_variable


def swap_batch_and_time(x: Variable) -> Variable:
    return tensor.transpose(x, [1, 0, *range(2, as_variable(x).ndim)])


def _variable(block: Block, type: TensorType) -> Variable:
    return new_temporary(block, "rnn", type, is_constant=False)


def _row(block: Block, sequence: Variable) -> Variable:
    return _variable(block, type_of(sequence).with_shape(type_of(sequence).shape[1:]))


def _next_state(live: Variable | None, old: Variable, new: Variable) -> Variable:
    if not types_agree(type_of(old), type_of(as_variable(new))):
        raise ValueError(f"the cell turns a state of {type_of(old)} into one of {type_of(new)}")
    if live is None:
        return tensor.assign(new)
    return tensor.where(tensor.reshape(live, [-1] + [1] * (new.ndim - 1)), new, old)


def _step_by_step(
    step: Callable[[Any, Any], Any],
    inputs: Any,
    states: Any,
    masks: list[Variable],
    is_reverse: bool,
) -> tuple[Any, Any]:
    """In dynamic mode the cell is called for each step."""
    steps = leaves(inputs)[0].shape[0]
    outputs: list[Any] = [None] * steps
    for t in range(steps)[:: -1 if is_reverse else 1]:
        rows, live = map_leaves(operator.itemgetter(t), (inputs, masks))
        outputs[t], new = call_user(step, rows, states)
        states = map_leaves(partial(_next_state, live[0] if live else None), states, new)
    return map_leaves(lambda *rows: tensor.stack(rows), *outputs), states


def step_through(
    step: Callable[[Any, Any], Any],
    inputs: Any,
    states: Any,
    lengths: Variable | None,
    time_major: bool,
    is_reverse: bool,
) -> tuple[Any, Any]:
    """`step` maps a step's inputs and the states to outputs and new states. All may be nested."""
    by_time = as_variable if time_major else swap_batch_and_time
    inputs, states = map_leaves(by_time, inputs), map_leaves(as_variable, states)
    first, masks = leaves(inputs)[0], []
    if lengths is not None:
        masks.append(swap_batch_and_time(F.sequence_mask(lengths, size_of(first, 0), "bool")))

    if isinstance(first, Tensor) and not MODE.is_static:
        stacks, last = _step_by_step(step, inputs, states, masks, is_reverse)
        return map_leaves(by_time, stacks), last

    outer = default_main_program().current_block()
    with sub_block(outer.program) as block:
        rows, live = map_leaves(lambda x: _row(block, x), (inputs, masks))
        old = map_leaves(lambda x: _variable(block, type_of(x)), states)
        outputs, new = call_user(step, rows, old)
        outputs = map_leaves(tensor.assign, outputs)
        new = map_leaves(lambda *pair: _next_state(live[0] if live else None, *pair), old, new)

    steps = type_of(first).shape[0]
    stacks = map_leaves(
        lambda x: _variable(outer, type_of(x).with_shape((steps, *type_of(x).shape))), outputs
    )
    last = map_leaves(lambda x: _variable(outer, type_of(x)), new)
    inner = {"rows": (rows, live), "states": old, "new_states": new, "outputs": outputs}
    record_op(
        outer,
        SCAN_OP,
        {"Sequences": leaves((inputs, masks)), "States": leaves(states), "X": outer_reads(block)},
        {"Stacks": leaves(stacks), "LastStates": leaves(last), "Out": outer_writes(block)},
        {"sub_block": block.idx, "reverse": bool(is_reverse)}
        | {key: [x.name for x in leaves(nest)] for key, nest in inner.items()},
    )
    return map_leaves(by_time, stacks), last
