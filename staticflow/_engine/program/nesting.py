"""Ops that own sub-blocks: how they are named, and how they are appended."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from staticflow._engine.program.block import Block, enclosing_blocks, own_variable, record_op
from staticflow._engine.program.defaults import default_main_program
from staticflow._engine.program.program import Program
from staticflow._engine.program.transaction import on_failure
from staticflow._engine.program.variable import Variable

BRANCH_OP, SELECT_OP, LOOP_OP, CUSTOM_OP = "conditional_block", "select_input", "while", "custom_op"
SCAN_OP = "scan"
MAX_NESTING = 100
"""Counts the global block too. The compiler recurses, within Python's usual limit."""


@contextmanager
def sub_block(program: Program) -> Iterator[Block]:
    """Send the ops made inside to a new child of the current block."""
    parent = program.current_block()
    if len(enclosing_blocks(parent)) == MAX_NESTING:
        raise ValueError(
            f"branches and loops are nested more than {MAX_NESTING} deep; "
            "case and switch_case take any number of branches"
        )
    block = Block(program, len(program.blocks), parent.idx)
    program.blocks.append(block)
    on_failure(program.blocks.pop)
    program.current_block_idx = block.idx
    try:
        yield block
    finally:
        program.current_block_idx = parent.idx


def outer_reads(block: Block) -> list[Variable]:
    """Return the outer variables that `block` reads, or would leave unchanged by not running."""
    needed: dict[str, None] = {}
    written: set[str] = set()
    for op in block.ops:
        needed.update((name, None) for name in op.input_arg_names if name not in written)
        written.update(op.output_arg_names)
    outer = enclosing_blocks(block)[1:]
    for variable in outer_writes(block):
        is_set = any(variable.name in enclosing._written for enclosing in outer)
        if is_set or variable.is_data or variable.persistable:
            needed[variable.name] = None
    return [block._var_recursive(name) for name in needed if name not in block.vars]


def outer_writes(block: Block) -> list[Variable]:
    names = dict.fromkeys(name for op in block.ops for name in op.output_arg_names)
    return [block._var_recursive(name) for name in names if name not in block.vars]


def append_owner(
    op_type: str,
    block: Block,
    inputs: Mapping[str, Sequence[Variable]],
    attrs: Mapping[str, Any],
) -> None:
    """Append the op that runs the finished `block`."""
    attrs = {"sub_block": block.idx, **attrs}
    record_op(block.program.current_block(), op_type, inputs, {"Out": outer_writes(block)}, attrs)


def copy_into(target: Variable, source: Variable) -> Variable:
    """Have the current block write `target`, whatever the types that the two were built with."""
    block = default_main_program().current_block()
    source, own = (own_variable(block, x, may_be_array=True) for x in (source, target))
    record_op(block, "assign", {"X": [source]}, {"Out": [own]}, {})
    return target
