"""Operators: the steps of a Program."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from staticflow._engine.program.labels import Role

if TYPE_CHECKING:
    from staticflow._engine.program.block import Block

BLOCK_ATTRS = ("sub_block", "backward_block")
"""The attributes that hold the index of a block."""

_LONGEST_LIST_SHOWN = 8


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
        self._inputs = {slot: list(names) for slot, names in inputs.items()}
        self._outputs = {slot: list(names) for slot, names in outputs.items()}
        self._attrs = dict(attrs)
        self._source = source

    def input(self, name: str) -> list[str]:
        """Return the names of the variables in this input slot."""
        return list(self._entry(self._inputs, "input", name))

    def output(self, name: str) -> list[str]:
        """Return the names of the variables in this output slot."""
        return list(self._entry(self._outputs, "output", name))

    def attr(self, name: str) -> Any:
        return copy.copy(self._entry(self._attrs, "attribute", name))

    def has_attr(self, name: str) -> bool:
        return name in self._attrs

    def all_attrs(self) -> dict[str, Any]:
        return {name: self.attr(name) for name in self._attrs}

    @property
    def input_names(self) -> list[str]:
        return sorted(self._inputs)

    @property
    def output_names(self) -> list[str]:
        return sorted(self._outputs)

    @property
    def attr_names(self) -> list[str]:
        return list(self._attrs)

    @property
    def input_arg_names(self) -> list[str]:
        return [name for slot in self.input_names for name in self._inputs[slot]]

    @property
    def output_arg_names(self) -> list[str]:
        return [name for slot in self.output_names for name in self._outputs[slot]]

    @property
    def _role(self) -> Role:
        return Role(self._attrs.get("op_role", Role.FORWARD))

    @property
    def _sub_blocks(self) -> list[Block]:
        return [self.block.program.blocks[self._attrs[x]] for x in BLOCK_ATTRS if x in self._attrs]

    def _with_nested(self) -> Iterator[Operator]:
        yield self
        for block in self._sub_blocks:
            for op in block.ops:
                yield from op._with_nested()

    def _set_attr(self, name: str, val: Any) -> None:
        plain = np.asarray(val)
        if plain.ndim > 1 or plain.dtype.kind not in "biufU":
            raise TypeError(f"an attribute is a number, a string or a list of them, not {val!r}")
        self._attrs[name] = plain.tolist()
        self.block.program._version += 1

    def _entry(self, entries: Mapping[str, Any], kind: str, name: str) -> Any:
        if name not in entries:
            raise ValueError(f"{self.type} has no {kind} '{name}', only {sorted(entries)}")
        return entries[name]

    def __repr__(self) -> str:
        results = _listed([name for names in self._outputs.values() for name in names])
        operands = [
            f"{slot}={names[0] if len(names) == 1 else f'[{_listed(names)}]'}"
            for slot, names in self._inputs.items()
        ]
        attrs = dict(self._attrs)
        attrs.pop("op_role", None)
        notes = [self._source, str(attrs.pop("op_namescope", "")).strip("/")]
        settings = [f"{name}={_shown(value)}" for name, value in attrs.items()]
        call = f"{results} = {self.type}({', '.join(operands + settings)})"
        return f"{call}  # {' '.join(notes).strip()}" if any(notes) else call


def _listed(items: Sequence[str]) -> str:
    hidden = len(items) - _LONGEST_LIST_SHOWN
    return ", ".join(items[:_LONGEST_LIST_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")


def _shown(value: Any) -> str:
    if callable(value):
        return str(getattr(value, "__name__", value))
    if isinstance(value, np.ndarray):
        return f"<{value.size} values>"
    return f"[{_listed([repr(x) for x in value])}]" if isinstance(value, list) else repr(value)
