"""Operators: the steps of a Program."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from staticflow._engine.program.labels import Role

if TYPE_CHECKING:
    from staticflow._engine.program.block import Block

BLOCK_ATTRS = ("sub_block", "backward_block")
"""The attributes that hold the index of a block."""

ALIAS_OP, REKEY_OP = "alias", "rekey"
"""For dynamic mode: one gives a value a second name, and one gives later random ops their key."""
FED_SIZES = "fed_sizes"
"""Lists (attribute, entry or None, feed, is negated) for each integer that is a feed's length."""

_LONGEST_LIST_SHOWN = 8


@dataclass
class OpDesc:
    """The contents of an op, which the engine may edit. Users get copies, from Operator."""

    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attrs: dict[str, Any]
    source: str
    """The user's file and line."""


class Operator:
    """An op type, the variables that it reads and writes by slot, and its attributes."""

    def __init__(
        self,
        block: Block,
        type: str,
        inputs: Mapping[str, Sequence[str]],
        outputs: Mapping[str, Sequence[str]],
        attrs: Mapping[str, Any],
        source: str = "",
    ) -> None:
        self.block = block
        self.type = type
        read, written = (
            {slot: list(names) for slot, names in x.items()} for x in (inputs, outputs)
        )
        self._desc = OpDesc(read, written, dict(attrs), source)

    @property
    def desc(self) -> DescView:
        """The op as Paddle's compiled core shows it, with methods in the place of properties."""
        return DescView(self)

    def input(self, name: str) -> list[str]:
        """Return the names of the variables in this input slot."""
        return list(self._entry(self._desc.inputs, "input", name))

    def output(self, name: str) -> list[str]:
        """Return the names of the variables in this output slot."""
        return list(self._entry(self._desc.outputs, "output", name))

    def attr(self, name: str) -> Any:
        return copy.copy(self._entry(self._desc.attrs, "attribute", name))

    def has_attr(self, name: str) -> bool:
        return name in self._desc.attrs

    def all_attrs(self) -> dict[str, Any]:
        return {name: self.attr(name) for name in self._desc.attrs}

    @property
    def input_names(self) -> list[str]:
        return sorted(self._desc.inputs)

    @property
    def output_names(self) -> list[str]:
        return sorted(self._desc.outputs)

    @property
    def attr_names(self) -> list[str]:
        return list(self._desc.attrs)

    @property
    def input_arg_names(self) -> list[str]:
        return [name for slot in self.input_names for name in self._desc.inputs[slot]]

    @property
    def output_arg_names(self) -> list[str]:
        return [name for slot in self.output_names for name in self._desc.outputs[slot]]

    def _set_attr(self, name: str, val: Any) -> None:
        plain = np.asarray(val)
        if plain.ndim > 1 or plain.dtype.kind not in "biufU":
            raise TypeError(f"an attribute is a number, a string or a list of them, not {val!r}")
        self._desc.attrs[name] = plain.tolist()
        self.block.program._version += 1

    def _entry(self, entries: Mapping[str, Any], kind: str, name: str) -> Any:
        if name not in entries:
            raise ValueError(f"{self.type} has no {kind} '{name}', only {sorted(entries)}")
        return entries[name]

    def __repr__(self) -> str:
        results = _listed([name for names in self._desc.outputs.values() for name in names])
        operands = [
            f"{slot}={names[0] if len(names) == 1 else f'[{_listed(names)}]'}"
            for slot, names in self._desc.inputs.items()
        ]
        attrs = dict(self._desc.attrs)
        attrs.pop("op_role", None)
        notes = [self._desc.source, str(attrs.pop("op_namescope", "")).strip("/")]
        settings = [f"{name}={_shown(value)}" for name, value in attrs.items()]
        call = f"{results} = {self.type}({', '.join(operands + settings)})"
        return f"{call}  # {' '.join(notes).strip()}" if any(notes) else call


class DescView:
    _CALLED = (
        "type",
        "attr_names",
        "input_names",
        "output_names",
        "input_arg_names",
        "output_arg_names",
    )
    _SHARED = ("attr", "has_attr", "input", "output", "_set_attr")

    def __init__(self, op: Operator) -> None:
        vars(self).update({name: functools.partial(getattr, op, name) for name in self._CALLED})
        vars(self).update({name: getattr(op, name) for name in self._SHARED})


def desc_of(op: Operator) -> OpDesc:
    return op._desc


def role_of(op: Operator) -> Role:
    return Role(op._desc.attrs.get("op_role", Role.FORWARD))


def sub_blocks_of(op: Operator) -> list[Block]:
    attrs = op._desc.attrs
    return [op.block.program.blocks[attrs[x]] for x in BLOCK_ATTRS if x in attrs]


def with_nested(op: Operator) -> Iterator[Operator]:
    yield op
    for block in sub_blocks_of(op):
        for inner in block.ops:
            yield from with_nested(inner)


def _listed(items: Sequence[str]) -> str:
    hidden = len(items) - _LONGEST_LIST_SHOWN
    return ", ".join(items[:_LONGEST_LIST_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")


def _shown(value: Any) -> str:
    if callable(value):
        return str(getattr(value, "__name__", value))
    if isinstance(value, np.ndarray):
        return f"<{value.size} values>"
    return f"[{_listed([repr(x) for x in value])}]" if isinstance(value, list) else repr(value)
