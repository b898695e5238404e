"""The methods by which a Block takes an op under Paddle's type, slots and attributes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Block, Operator, Variable, builder, on_failure
from staticflow._engine.program.block import own_variable, replace_ops
from staticflow._engine.program.labels import current_labels
from staticflow._engine.program.structures import leaves
from staticflow._engine.program.transaction import user_line

Slots = Mapping[str, Variable | str | Sequence[Variable | str] | None]


def append_op(
    self: Block,
    type: str,
    inputs: Slots | None = None,
    outputs: Slots | None = None,
    attrs: Mapping[str, Any] | None = None,
    stop_gradient: bool = False,
) -> Operator:
    """Append an op as Paddle 2.6 defines it. A new output takes the type of its result."""
    from staticflow._engine.formats.dialect.appending import append_foreign  # Loads protobuf.

    read, written = (_names(self, side or {}) for side in (inputs, outputs))
    given = {name: _plain(self, x) for name, x in (attrs or {}).items() if x is not None}
    append_foreign(Operator(self, type, read, written, current_labels() | given, user_line()))
    for name in (name for names in written.values() for name in names) if stop_gradient else ():
        self._var_recursive(name).stop_gradient = True
    return self.ops[-1]


def insert_op(self: Block, index: int, *args: Any, **kwargs: Any) -> Operator:
    before = list(self.ops)
    appended = append_op(self, *args, **kwargs)
    on_failure(functools.partial(replace_ops, self, self.ops))
    replace_ops(self, [*before[:index], *self.ops[len(before) :], *before[index:]])
    return appended


def prepend_op(self: Block, *args: Any, **kwargs: Any) -> Operator:
    return insert_op(self, 0, *args, **kwargs)


def remove_op(self: Block, index: int, sync: bool = True) -> None:
    ops = list(self.ops)
    del ops[index]
    replace_ops(self, ops)


def _names(block: Block, slots: Slots) -> dict[str, list[str]]:
    def name_of(x: Variable | str) -> str:
        variable = block._var_recursive(x) if isinstance(x, str) else x
        return own_variable(block, variable, may_be_array=True).name

    return {slot: [*map(name_of, leaves(x))] for slot, x in slots.items() if x is not None}


def _plain(block: Block, value: Any) -> Any:
    """Return an attribute as a file would hold it."""
    from staticflow._engine.formats.attributes import FromTensors

    match value:
        case Block():
            raise NotImplementedError("an op cannot take a block; use static.nn.cond or while_loop")
        case Variable():
            return FromTensors(own_variable(block, value).name)
        case np.dtype():
            return dtype_code(value)
        case np.ndarray() | np.generic():
            return value.tolist()
        case [Variable(), *_]:
            return FromTensors([own_variable(block, x).name for x in value])
        case [*items]:
            return [_plain(block, x) for x in items]
    return value


_METHODS: dict[str, Callable[..., Any]] = {
    "append_op": append_op,
    "_insert_op": insert_op,
    "_prepend_op": prepend_op,
    "_remove_op": remove_op,
}
for _name, _method in _METHODS.items():
    setattr(Block, _name, builder(_method))
