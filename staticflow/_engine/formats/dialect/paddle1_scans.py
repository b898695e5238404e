"""Translates between `scan` and the `recurrent` op of Paddle 1, in a file's messages.

In the block of a `recurrent`, one step of an input or an output has the name of the whole.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from staticflow._engine.formats.attributes import decode, encode
from staticflow._engine.formats.program_pb2 import Attr, BlockDesc, OpDesc, ProgramDesc, VarType
from staticflow._engine.program.labels import LABELS
from staticflow._engine.program.nesting import SCAN_OP

RECURRENT_OP = "recurrent"

Names = Mapping[str, Sequence[str]]


def _parts(op: OpDesc) -> tuple[dict[str, list[str]], dict[str, Any]]:
    slots = {slot.name: list(slot.vars) for slot in (*op.inputs, *op.outputs)}
    return slots, {attr.name: decode(attr) for attr in op.attrs}


def _refill(op: OpDesc, op_type: str, inputs: Names, outputs: Names, lists: Names) -> None:
    kept = [x for x in op.attrs if x.name in ("sub_block", "reverse", *LABELS)]
    new = OpDesc(
        type=op_type,
        inputs=[OpDesc.Slot(name=slot, vars=names) for slot, names in inputs.items()],
        outputs=[OpDesc.Slot(name=slot, vars=names) for slot, names in outputs.items()],
        attrs=[*kept, *[encode(name, list(names), Attr.STRINGS) for name, names in lists.items()]],
    )
    op.CopyFrom(new)


def _rename(desc: ProgramDesc, body: BlockDesc, names: Mapping[str, str]) -> None:
    """Rename variables of a block, in it and in the blocks within it."""
    inside = {body.index}
    for var in body.vars:
        var.name = names.get(var.name, var.name)
    for block in desc.blocks[body.index :]:
        if block.index in inside or block.parent_index in inside:
            inside.add(block.index)
            for slot in (x for op in block.ops for x in (*op.inputs, *op.outputs)):
                slot.vars[:] = [names.get(name, name) for name in slot.vars]


def read_scans(desc: ProgramDesc) -> None:
    for block in desc.blocks:
        for op in block.ops:
            if op.type == "rnn_memory_helper":
                op.type = "assign"
                op.ClearField("attrs")
            elif op.type == RECURRENT_OP:
                try:
                    _as_scan(desc, block, op)
                except (LookupError, TypeError) as error:
                    raise ValueError(f"a recurrent op lacks a part: {error}") from error


def _as_scan(desc: ProgramDesc, outer: BlockDesc, op: OpDesc) -> None:
    slots, attrs = _parts(op)
    body = desc.blocks[attrs["sub_block"]]
    step = {name: f"{name}@STEP_{body.index}" for name in slots["inputs"] + slots["outputs"]}
    _rename(desc, body, step)
    declared, last = {var.name: var for var in body.vars}, []
    for name in attrs["ex_states"]:
        last.append(outer.vars.add(name=f"{name}@LAST", type=declared[name].type).name)
    _refill(
        op,
        SCAN_OP,
        {"Sequences": slots["inputs"], "States": slots["initial_states"], "X": slots["parameters"]},
        {"Stacks": slots["outputs"], "LastStates": last, "Out": []},
        {
            "rows": [step[name] for name in slots["inputs"]],
            "states": attrs["ex_states"],
            "new_states": [step.get(name, name) for name in attrs["states"]],
            "outputs": [step[name] for name in slots["outputs"]],
        },
    )


def write_scans(desc: ProgramDesc) -> None:
    """The scans must have been through `with_states_stacked`."""
    for block in desc.blocks:
        for op in (op for op in block.ops if op.type == SCAN_OP):
            slots, attrs = _parts(op)
            inner, outer = attrs["rows"] + attrs["outputs"], slots["Sequences"] + slots["Stacks"]
            _rename(desc, desc.blocks[attrs["sub_block"]], dict(zip(inner, outer, strict=True)))
            scopes = f"@STEPS_{attrs['sub_block']}"
            block.vars.add(name=scopes, type={"kind": VarType.STEP_SCOPES})
            inputs = {"inputs": "Sequences", "initial_states": "States", "parameters": "X"}
            _refill(
                op,
                RECURRENT_OP,
                {theirs: slots[ours] for theirs, ours in inputs.items()},
                {"outputs": slots["Stacks"], "step_scopes": [scopes]},
                {"ex_states": attrs["states"], "states": attrs["new_states"]},
            )
            op.attrs.append(encode("has_states", bool(attrs["states"])))
