"""Appends a single op that a user spells as Paddle does, by the rules that import files."""

from __future__ import annotations

import difflib
import functools

from staticflow._engine import ops
from staticflow._engine.formats.dialect.import_rules import IMPORT_RULES
from staticflow._engine.formats.dialect.importing import check_native, translate_op
from staticflow._engine.graph import TensorType, types_agree
from staticflow._engine.program import Operator, Variable, on_failure
from staticflow._engine.program.block import add_op, enclosing_blocks, infer, is_written
from staticflow._engine.program.operator import desc_of
from staticflow._engine.program.variable import set_type, type_of


def append_foreign(op: Operator) -> None:
    """Outputs that only Paddle's gradients read, such as XShape, stay unwritten."""
    op_type, known = op.type, {*ops.op_types(), *IMPORT_RULES}
    if op_type not in known:
        nearest = difflib.get_close_matches(str(op_type), known, n=1)
        hint = f" (is '{nearest[0]}' meant?)" if nearest else ""
        raise NotImplementedError(f"staticflow has no op {op_type!r} to append{hint}")
    try:
        translate_op(op, (), _accept)
    except NotImplementedError as error:
        raise NotImplementedError(f"{op_type} is not supported {error}".strip()) from None
    except KeyError as error:
        raise ValueError(f"{op_type} needs the attribute or the slot {error}") from None


def _accept(op: Operator) -> None:
    check_native(op)
    if ops.lookup(op.type) is None:
        raise NotImplementedError("as a single op; use the functions for arrays and control flow")
    desc, find = desc_of(op), op.block._var_recursive
    operands = {slot: list(map(find, names)) for slot, names in desc.inputs.items()}
    results = infer(op.type, operands, desc.attrs)
    if not desc.outputs and results:
        raise ValueError(f"{op.type} needs an output among {list(results)}")
    for slot, names in desc.outputs.items():
        if len(names) != len(results[slot]):
            raise ValueError(f"{op.type} has {len(results[slot])} {slot}, not {len(names)}")
        for name, type in zip(names, results[slot], strict=True):
            _settle(op, find(name), type)
    add_op(op.block, op)


def _settle(op: Operator, output: Variable, type: TensorType) -> None:
    """Give a variable that has no value yet the type of the result. Any other must have it."""
    written = any(is_written(block, output.name) for block in enclosing_blocks(op.block))
    if not (written or output.is_data or (output.persistable and output.ndim)):
        on_failure(functools.partial(set_type, output, type_of(output)))
        set_type(output, type)
        output.stop_gradient |= not type.is_float
    elif not types_agree(type_of(output), type):
        raise ValueError(f"cannot write {type} to '{output.name}', which is {type_of(output)}")
