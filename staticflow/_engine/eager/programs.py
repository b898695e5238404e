"""Writes recorded work down as a Program."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow._engine import ops
from staticflow._engine.eager.fragments import FRAGMENT_OP
from staticflow._engine.eager.signatures import Number, Slots
from staticflow._engine.eager.values import Node
from staticflow._engine.eager.work import Work
from staticflow._engine.graph import BOOL, UNKNOWN, Array, TensorType
from staticflow._engine.ops.registry import number_slot
from staticflow._engine.program import BACKWARD_OP, Block, Operator, Program, Role, Variable
from staticflow._engine.program.block import add_op
from staticflow._engine.program.operator import (
    ALIAS_OP,
    BLOCK_ATTRS,
    FED_SIZES,
    REKEY_OP,
    desc_of,
)
from staticflow._engine.program.transaction import unrecorded
from staticflow._engine.program.variable import is_tensor_array, set_tensor_array

Spot = tuple[int, int]
"""The position of a node, and that of a number in its signature."""

MARKED_SOURCE = re.compile(r"\([^()]* #(\d+)\)")
"""An op's source ends in its node's position, since other lines may share the Program."""


def fed_number(place: Number, number: Any) -> Array:
    """A size is fed as the length of an empty array, so that the compiler can leave it open."""
    if place.is_size:
        return np.empty((abs(number), 0), BOOL)
    return np.array(number, np.int64 if isinstance(number, int) else np.float64)


class Writer:
    """The feeds are the inputs that are not state, and then the numbers at the `varying` spots."""

    def __init__(self, work: Work, varying: Iterable[Spot]) -> None:
        self._work, self._program = work, Program()
        self.block = self._program.global_block()
        self._names = {number: f"@input{~number}" for number in work.inputs.values()}
        self.feeds = [self._names[n] for x, n in work.inputs.items() if not x.cell]
        self.state = [self._names[n] for x, n in work.inputs.items() if x.cell]
        for value, number in work.inputs.items():
            self._declare(self._names[number], value.type, is_state=value.cell is not None)
        self._fed: dict[Spot, str] = {}
        for position, i in varying:
            signature = work.nodes[position].signature
            array = fed_number(signature.places[i], signature.numbers[i])
            name = self._fed[position, i] = f"@{signature.op_type}{position}.{i}"
            self.feeds.append(self._declare(name, TensorType(array.shape, array.dtype)))

        self._varying = {work.number_of(x) for node in work.nodes for x in _sources_of(node)}
        """The values that a backward op could see a gradient pass to."""
        self._differentiates, self._source = bool(self._varying), ""
        with unrecorded():
            for position, node in enumerate(work.nodes):
                self._source = f"{node.source} #{position}"
                self._write_node(position, node)
            self.fetches = [self._names[work.number_of(x)] for x in work.fetches]
            self._write_state()

    def _declare(self, name: str, type: TensorType, is_state: bool = False) -> str:
        type = type if is_state else type.with_shape([UNKNOWN] * len(type.shape))
        self.block.vars[name] = Variable(self.block, name, type, persistable=is_state)
        return name

    def _append(
        self,
        op_type: str,
        inputs: Mapping[str, Sequence[str]],
        outputs: Mapping[str, Sequence[str]],
        attrs: Mapping[str, Any] | None = None,
        role: Role = Role.FORWARD,
    ) -> None:
        attrs = {**(attrs or {}), "op_role": int(role)}
        add_op(self.block, Operator(self.block, op_type, inputs, outputs, attrs, self._source))

    def _derive(self, op_type: str, source: str, **others: Sequence[str]) -> str:
        name = self._declare(f"{source}.{op_type}", self.block.vars[source]._type)
        self._append(op_type, {"X": [source], **others}, {"Out": [name]})
        return name

    def _write_node(self, position: int, node: Node) -> None:
        signature, start = node.signature, self._work.starts[node]
        numbers = range(start, start + len(signature.types))
        results = [self._declare(f"@{n}", x) for n, x in zip(numbers, signature.types, strict=True)]
        operands, outputs = self._operands(node), _by_slot(signature.outputs, results)
        if signature.op_type == FRAGMENT_OP:
            self._write_fragment(signature.attrs, operands, results)
        elif signature.op_type == BACKWARD_OP:
            inputs = _by_slot(signature.inputs, operands)
            self._append(BACKWARD_OP, inputs, outputs, signature.attrs, Role.BACKWARD)
        else:
            self._write_op(position, node, operands, outputs)
        for number, name in zip(numbers, results, strict=True):
            if (known := self._work.known.get(number)) is not None:
                name = self._derive("known_value", name, Known=[self._names[known]])
            self._names[number] = name
        if self._differentiates and (node.flows or signature.op_type == BACKWARD_OP):
            self._varying.update(numbers)

    def _operands(self, node: Node) -> list[str]:
        """Name them, with a stop on each way that was closed to gradients when it was recorded."""
        signature, names = node.signature, []
        is_exempt = signature.is_update
        seeds = range(len(node.operands))
        if signature.op_type == BACKWARD_OP:
            seeds = seeds[len(signature.attrs["seeded"]) : -len(signature.types)]
        for i, number in enumerate(map(self._work.number_of, node.operands)):
            name = self._names[number]
            if number in self._varying and i in seeds and not (node.flows >> i & 1 or is_exempt):
                stopped = f"{name}.share_data"
                name = stopped if stopped in self.block.vars else self._derive("share_data", name)
            names.append(name)
        return names

    def _write_op(
        self, position: int, node: Node, operands: list[str], outputs: Mapping[str, Sequence[str]]
    ) -> None:
        signature = node.signature
        inputs = _by_slot((*signature.inputs, (ops.KEY_SLOT, signature.is_random)), operands)
        sizes = []
        for i, place in enumerate(signature.places):
            if (name := self._fed.get((position, i))) and place.is_size:
                sizes.append((place.attribute, place.entry, name, signature.numbers[i] < 0))
            elif name:
                inputs[number_slot(place.attribute)] = [name]
        self._append(signature.op_type, inputs, outputs, {**signature.attrs, FED_SIZES: sizes})

    def _write_fragment(
        self, attrs: Mapping[str, Any], operands: Sequence[str], results: Sequence[str]
    ) -> None:
        """Its ops keep their own names, which are bound to ours before and after."""
        program: Program = attrs["program"]
        binding, role = (
            (ALIAS_OP, Role.OPTIMIZE) if attrs["is_update"] else ("assign", Role.FORWARD)
        )
        blocks, offset = self._program.blocks, len(self._program.blocks) - 1
        for theirs in program.blocks[1:]:
            parent = theirs.parent_idx and theirs.parent_idx + offset
            blocks.append(Block(self._program, len(blocks), parent))
        for inner, outer in zip(attrs["inputs"], operands, strict=False):
            self._append(binding, {"X": [outer]}, {"Out": [inner]}, role=role)
        if len(operands) > len(attrs["inputs"]):
            self._append(REKEY_OP, {"X": operands[-1:]}, {})
        for theirs in program.blocks:
            ours = blocks[theirs.idx and theirs.idx + offset]
            for name, variable in theirs.vars.items():
                twin = ours.vars[name] = Variable(ours, name, variable._type)
                set_tensor_array(twin, is_tensor_array(variable))
            for op in theirs.ops:
                desc = desc_of(op)
                moved = {x: desc.attrs[x] + offset for x in BLOCK_ATTRS if x in desc.attrs}
                source = desc.source + self._source[self._source.rindex(" #") :]
                copy = Operator(
                    ours, op.type, desc.inputs, desc.outputs, desc.attrs | moved, source
                )
                add_op(ours, copy)
        for inner, outer in zip(attrs["outputs"], results, strict=True):
            self._append(binding, {"X": [inner]}, {"Out": [outer]}, role=role)

    def _write_state(self) -> None:
        for pair in self._work.writes:
            old, new = (self._names[self._work.number_of(x)] for x in pair)
            node = pair[1].node
            is_update = node is not None and node.signature.is_update
            binding = ALIAS_OP if is_update else "assign"
            self._append(binding, {"X": [new]}, {"Out": [old]}, role=Role.OPTIMIZE)


def _sources_of(node: Node) -> Sequence[Any]:
    is_backward = node.signature.op_type == BACKWARD_OP
    return node.operands[-len(node.signature.types) :] if is_backward else ()


def _by_slot(slots: Slots, names: Sequence[str]) -> dict[str, list[str]]:
    remaining = iter(names)
    return {slot: [next(remaining) for _ in range(count)] for slot, count in slots if count}
