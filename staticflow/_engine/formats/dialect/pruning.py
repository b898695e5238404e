"""Cuts the inference part out of a Program."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from staticflow._engine.formats.dialect.rewriting import Rewriter, new_variable
from staticflow._engine.program import Block, Operator, Program, Variable
from staticflow._engine.program.block import add_op, is_written, own_variable, replace_ops
from staticflow._engine.program.feeding import FED_TABLE, feeding_of
from staticflow._engine.program.operator import BLOCK_ATTRS, desc_of, sub_blocks_of, with_nested
from staticflow._engine.program.program import note_change
from staticflow._engine.program.transaction import unrecorded
from staticflow._engine.program.variable import is_tensor_array, type_of

_RESULT_STEM = "save_infer_model/scale_"


@unrecorded()
def for_inference(
    source: Program, feeds: Sequence[Variable], fetches: Sequence[Variable], prunes: bool = True
) -> tuple[Program, list[str]]:
    """Return a test copy that computes `fetches` from `feeds`, and the names of its outputs."""
    fed, fetched = (
        [own_variable(source.global_block(), x).name for x in xs] for xs in (feeds, fetches)
    )
    if len(set(fed)) < len(fed):
        raise ValueError(f"feed_vars names a variable twice: {fed}")
    program, tables = source.clone(for_test=True), feeding_of(source).tables
    fed += [tables[name] for name in fed if tables.get(name) == name + FED_TABLE]
    block = program.global_block()
    if absent := [name for name in fed + fetched if name not in block.vars]:
        raise ValueError(f"{absent} belong to the backward pass or the optimizer")
    for variable in block.vars.values():
        variable.is_data = variable.name in fed or (variable.is_data and not prunes)
        variable.persistable &= not variable.is_data
    if prunes:
        _prune(block, fed, fetched)
    outputs = [_as_output(block, name, position) for position, name in enumerate(fetched)]
    drop_unused(program, [*fed, *outputs])
    return program, outputs


def _prune(block: Block, feeds: Sequence[str], fetches: Sequence[str]) -> None:
    """A fed variable that an op computes, in the middle of a model, cuts off that op."""
    first_writers: dict[str, Operator] = {}
    for op in block.ops:
        for name in set(op.output_arg_names).intersection(feeds).difference(op.input_arg_names):
            first_writers.setdefault(name, op)
    live, kept = set(fetches), []
    for op in reversed(block.ops):
        cut = {name for name, writer in first_writers.items() if writer is op}
        if not live.isdisjoint(set(op.output_arg_names) - cut):
            kept.append(op)
            live.update(op.input_arg_names)
            spare = {
                x: new_variable(block, f"{x}.unused", type_of(block.vars[x])).name for x in cut
            }
            desc_of(op).outputs = {
                slot: [spare.get(x, x) for x in xs] for slot, xs in desc_of(op).outputs.items()
            }
    replace_ops(block, kept[::-1])
    absent = [block.vars[name] for name in sorted(live - set(feeds)) if not is_written(block, name)]
    if missing := [x.name for x in absent if not (x.persistable or is_tensor_array(x))]:
        raise ValueError(f"the outputs need {missing}, so feed_vars must hold them")


def _as_output(block: Block, name: str, position: int) -> str:
    """As in Paddle, a last op gives each output a variable of its own."""
    type = type_of(block.vars[name])
    if name.startswith(_RESULT_STEM) or type.dtype.name in (
        "bool",
        "float16",
        "bfloat16",
    ):
        return name
    result = new_variable(block, f"{_RESULT_STEM}{position}.tmp_0", type).name
    writer = Rewriter(Operator(block, "scale", {}, {}, {"op_role": 0}), partial(add_op, block))
    return writer.emit("scale", {"X": name}, result, scale=1.0, bias=0.0)


def only_copies(op: Operator) -> bool:
    """Whether its result is its operand, as with the last op of each output of a saved model."""
    attrs = desc_of(op).attrs
    is_unit_scale = op.type == "scale" and (attrs.get("scale", 1), attrs.get("bias", 0)) == (1, 0)
    return (is_unit_scale or op.type == "assign") and len(op.input_arg_names) == 1


def original_names(program: Program, outputs: Sequence[str]) -> list[str]:
    """Return the names that the outputs of a saved model had before `_as_output` or Paddle."""
    ops, names = program.global_block().ops, list(outputs)
    last_writers = {name: i for i, op in enumerate(ops) for name in op.output_arg_names}
    for i, name in enumerate(outputs):
        at = last_writers.get(name, -1)
        if name.startswith(_RESULT_STEM) and at >= 0 and ops[at].type == "scale":
            source = ops[at].input("X")[0]
            is_computed_before = 0 <= last_writers.get(source, -1) < at
            if only_copies(ops[at]) and is_computed_before and source not in names:
                names[i] = source
    return names


def drop_unused(program: Program, kept: Sequence[str]) -> None:
    """Drop the blocks that no op owns, and the variables that no op names, but for `kept`."""
    every_op = [x for op in program.global_block().ops for x in with_nested(op)]
    indices = sorted({0, *(block.idx for op in every_op for block in sub_blocks_of(op))})
    renumbered = {-1: -1} | {old: new for new, old in enumerate(indices)}
    used = {*kept, *(name for op in every_op for name in op.input_arg_names + op.output_arg_names)}
    program.blocks = [program.blocks[index] for index in indices]
    for block in program.blocks:
        block.idx, block.parent_idx = renumbered[block.idx], renumbered[block.parent_idx]
        block.vars = {name: x for name, x in block.vars.items() if name in used}
    for op in every_op:
        desc_of(op).attrs |= {
            name: renumbered[desc_of(op).attrs[name]] for name in BLOCK_ATTRS if op.has_attr(name)
        }
    note_change(program)
