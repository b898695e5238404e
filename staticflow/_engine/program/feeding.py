"""What a Program knows of its feeds beyond their types: sequences, loaders, and loose shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from staticflow._engine import ops
from staticflow._engine.graph import INT64, UNKNOWN, TensorType, known
from staticflow._engine.ops.lod import TABLE_SLOT
from staticflow._engine.program.operator import Operator, desc_of
from staticflow._engine.program.transaction import on_failure

if TYPE_CHECKING:
    from staticflow._engine.program.program import Program
    from staticflow._engine.program.variable import Variable

Feed = Mapping[str, Any]

TABLE_TYPE = TensorType((UNKNOWN, UNKNOWN), INT64)
FED_TABLE = "@LOD"
"""Ends the name of the input that holds another input's table of rows."""

_FOLLOWED = {
    **dict.fromkeys(["sequence_conv", "sequence_enumerate", "sequence_reverse"], "X"),
    **dict.fromkeys(["sequence_softmax", "row_conv"], "X"),
    **dict.fromkeys(["lstm", "lstmp", "gru"], "Input"),
    "sequence_expand_as": "Y",
    "crf_decoding": "Emission",
}
"""The sequence ops whose results have the rows of an input."""
_ROW_SLOTS = {
    **dict.fromkeys(["mul", "matmul_v2"], ("X",)),
    **dict.fromkeys(["gather", "gather_nd"], ("Index",)),
    "lookup_table_v2": ("Ids",),
    **dict.fromkeys(["expand_v2", "masked_select", "scatter", "scatter_nd_add", "unique"], ()),
    **dict.fromkeys(
        ["backward", "index_select", "py_func", "roi_align", "set_value", "where_index"], ()
    ),
}
"""Where not every input gives its rows to the result."""


@dataclass
class Feeding:
    tables: dict[str, str] = field(default_factory=dict)
    """For each variable that holds sequences, the variable with its table: see `ops.lod`."""
    unchecked: set[str] = field(default_factory=set)
    """The inputs that may be fed other sizes than they declare."""
    loaders: list[Callable[[Feed], Feed]] = field(default_factory=list)
    """Each adds its next batch to a run's feed."""

    def copy(self) -> Feeding:
        return Feeding(dict(self.tables), set(self.unchecked), list(self.loaders))


def feeding_of(program: Program) -> Feeding:
    return program._feeding


def table_slots(op_type: str) -> dict[str, str]:
    """Return an op's input slots for tables, by the slot of the sequences that each describes."""
    definition = ops.lookup(op_type)
    slots = definition.inputs if definition else ()
    return {slot.removesuffix(TABLE_SLOT): slot for slot in slots if slot.endswith(TABLE_SLOT)}


def is_sequence_op(op: Operator) -> bool:
    desc = desc_of(op)
    return any(slot.endswith(TABLE_SLOT) for slot in (*desc.inputs, *desc.outputs))


def set_table(program: Program, name: str, table: str | None) -> None:
    tables = feeding_of(program).tables
    old = tables.pop(name, None)
    if table is not None:
        tables[name] = table
    if old != table:
        on_failure(lambda: tables.pop(name) if old is None else tables.update({name: old}))


def pass_on_tables(op: Operator) -> None:
    """Note which results of a new op hold sequences."""
    program, desc = op.block.program, desc_of(op)
    tables = feeding_of(program).tables
    if made := desc.outputs.get("Out" + TABLE_SLOT):
        set_table(program, desc.outputs["Out"][0], made[0])
    elif tables and not op.has_attr("sub_block"):
        for name in op.output_arg_names:
            sources = row_sources(op, name)
            set_table(program, name, tables[sources[0]] if sources else None)


def row_sources(op: Operator, result: str) -> list[str]:
    """Return the inputs that hold sequences, and that have a row for each row of `result`."""
    inputs, tables = desc_of(op).inputs, feeding_of(op.block.program).tables
    if op.type in _FOLLOWED or table_slots(op.type):
        return [name for name in inputs.get(_FOLLOWED.get(op.type, ""), ()) if name in tables]
    names = [x for slot in _ROW_SLOTS.get(op.type, inputs) for x in inputs.get(slot, ())]
    find = op.block._var_recursive
    return [x for x in names if x in tables and _keeps_rows(op, find(x), find(result))]


def _keeps_rows(op: Operator, x: Variable, result: Variable) -> bool:
    attrs, old, new = desc_of(op).attrs, x._type.shape, result._type.shape
    if not old or old[:1] != new[:1]:
        return False
    if op.type in ("reshape2", "flatten_contiguous_range"):
        copies = attrs.get("shape", [])[:1] == [0] or attrs.get("start_axis", 0) > 0
        return copies or (known(*old[1:]) and math.prod(old[1:]) == math.prod(new[1:]))
    if op.type == "transpose2":
        return bool(attrs.get("axis", [])[:1] == [0])
    if op.type == "tile":
        return bool([1, *attrs.get("repeat_times", [])][-len(old) :][0] == 1)
    if op.type == "pad":
        return not any(attrs.get("paddings", [])[:2])
    if "Y" in desc_of(op).inputs:  # Its axis says how the operands line up.
        return len(old) >= len(new) or attrs.get("axis") == 0
    given = [attrs[name] for name in ("axis", "axes", "dim") if name in attrs]
    axes = [axis for each in given for axis in (each if isinstance(each, list) else [each])]
    return not (attrs.get("flatten") or 0 in axes or -max(len(old), len(new)) in axes)
