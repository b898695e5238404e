"""While the mode is open: how to append what was recorded, should the script prove static.

The tensors then become Variables themselves, since the script holds them.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from staticflow._engine.eager.recording import CONTEXT
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import Operator, Parameter, Variable, names, on_failure
from staticflow._engine.program.block import (
    add_op,
    add_variable,
    append_checked,
    declare_variable,
    infer,
    is_written,
    own_variable,
    unused_name,
)
from staticflow._engine.program.defaults import OUTERMOST_MAIN, OUTERMOST_STARTUP
from staticflow._engine.program.labels import current_labels
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.transaction import user_line

MAX_ENTRIES = 1 << 12
"""A script that does so much with no sign of a Program is dynamic."""


def _note(entry: Callable[[], None]) -> None:
    journal = MODE.journal
    if journal is not None:
        journal.append(entry)
        on_failure(journal.pop)
        if len(journal) > MAX_ENTRIES:
            MODE.show_dynamic()


def note_op(
    op_type: str,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    stem: str | None,
    into: Mapping[str, Variable],
    results: Sequence[Variable],
) -> None:
    labels, source, generator = current_labels(), user_line(), names.current_generator()
    may_be_moot = not CONTEXT.is_grad_enabled  # In a Program, no_grad stops nothing.
    recorded_flags = [x.stop_gradient for x in results]
    operands = {
        slot: list(given) if isinstance(given, list | tuple) else [given]
        for slot, given in inputs.items()
        if given is not None
    }

    def append() -> None:
        block = OUTERMOST_MAIN.global_block()
        own = {slot: [own_variable(block, x) for x in given] for slot, given in operands.items()}
        is_constant = all(x.stop_gradient for given in own.values() for x in given)
        remaining = zip(results, recorded_flags, strict=True)
        written: dict[str, list[str]] = {}
        with names.guard(generator):
            prefix = stem or names.generate(op_type)
            for slot, types in infer(op_type, own, attrs).items():
                for type, (tensor, flag) in zip(types, remaining, strict=False):
                    if slot not in into:
                        name = tensor._name or unused_name(block, f"{prefix}.tmp")
                        variable = Variable(block, name, type, persistable=tensor.persistable)
                        is_stopped = is_constant or not type.is_float
                        is_moot = may_be_moot and tensor.stop_gradient == flag
                        variable.stop_gradient = is_stopped if is_moot else tensor.stop_gradient
                        add_variable(block, _turned(tensor, variable))
                    written.setdefault(slot, []).append(own_variable(block, tensor).name)
        read = {slot: [x.name for x in given] for slot, given in own.items()}
        add_op(block, Operator(block, op_type, read, written, {**attrs, **labels}, source))

    _note(append)


def note_parameter(tensor: Tensor, op_type: str, attrs: Mapping[str, Any]) -> None:
    """The op is the one that gives it its first value."""
    _note(partial(_declare, tensor, op_type, attrs))


def _declare(tensor: Tensor, op_type: str, attrs: Mapping[str, Any]) -> None:
    main, startup = OUTERMOST_MAIN.global_block(), OUTERMOST_STARTUP.global_block()
    parameter = Parameter(main, tensor.name, tensor._type, trainable=tensor._was_made_trainable)
    parameter.stop_gradient = tensor.stop_gradient
    declare_variable(main, _turned(tensor, parameter))
    twin: Variable = copy.copy(tensor)
    twin.block = startup
    twin = declare_variable(startup, twin)
    if not is_written(startup, twin.name):
        append_checked(startup, op_type, {}, attrs, into={"Out": twin})


def _turned(tensor: Variable, variable: Variable) -> Variable:
    """Make the tensor equal to `variable`. It keeps the attributes that the script has set."""
    kept = {name: x for name, x in vars(tensor).items() if name not in _OF_TENSORS}
    tensor.__class__ = type(variable)
    tensor.__dict__ = vars(variable) | kept
    return tensor


_OF_TENSORS = ("_value", "_stored", "_view", "_views", "_type", "_name", "stop_gradient")
