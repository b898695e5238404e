"""Checks that a Program from a file is one that the API could have built."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

import staticflow._engine.graph as g
from staticflow._engine import ops
from staticflow._engine.compiler.tracing.selection import check_supported
from staticflow._engine.formats.attributes import FromTensors
from staticflow._engine.formats.dialect.rewriting import distrusting, result_types
from staticflow._engine.plan.slots import LOSS_SCALE
from staticflow._engine.program import BACKWARD_OP, Block, Operator, Program, Variable
from staticflow._engine.program.nesting import BRANCH_OP, CUSTOM_OP, LOOP_OP, SCAN_OP, SELECT_OP
from staticflow._engine.program.operator import desc_of, sub_blocks_of
from staticflow._engine.program.variable import check_limits, is_tensor_array, set_type, type_of

# The ops that have no definition: their inputs of one variable, those of any number, and outputs.
_STRUCTURES = {
    BRANCH_OP: ("Cond", "Input", "Out*"),
    LOOP_OP: ("Condition", "X", "Out*"),
    SELECT_OP: ("Mask", "X", "Out"),
    CUSTOM_OP: ("", "X Captures", "Out*"),
    SCAN_OP: ("", "Sequences States X", "Stacks LastStates Out*"),
    BACKWARD_OP: ("", "Targets TargetGrads Sources", "Grads*"),
    "write_to_array": ("X I Array", "", "Out"),
    "read_from_array": ("X I", "", "Out"),
    "lod_array_length": ("X", "", "Out"),
    "tensor_array_to_tensor": ("X", "", "Out OutIndex"),
}
_ARRAY_SLOTS = {name: "X" for name in _STRUCTURES if "array" in name} | {"write_to_array": "Array"}
# The attributes that list variables of an op's blocks.
_NAME_LISTS = {
    CUSTOM_OP: ("results", "result_grads", "operand_grads"),
    SCAN_OP: ("rows", "states", "new_states", "outputs"),
}


def verify(program: Program, fetches: Collection[str] = ()) -> None:
    """Raise ValueError or NotImplementedError. Types that the file got wrong are corrected."""
    every_op = [op for block in program.blocks for op in block.ops]
    owned = Counter(block.idx for op in every_op for block in sub_blocks_of(op))
    if max(owned.values(), default=0) > 1:
        raise ValueError("two ops own the same block")
    if any(op.type == "py_func" for op in every_op):
        raise NotImplementedError("py_func calls Python code, which a file does not hold")
    check_supported(program.global_block().ops)
    for variable in program.list_vars():
        if variable.persistable and not g.known(*type_of(variable).shape):
            raise ValueError(f"the weight '{variable.name}' has no fixed shape")
    writers = Counter(
        name for op in every_op if not sub_blocks_of(op) for name in op.output_arg_names
    )
    ready = {
        x.name for x in program.list_vars() if x.is_data or x.persistable or is_tensor_array(x)
    }
    ready.add(LOSS_SCALE)
    _verify_block(program.global_block(), ready, writers)
    for name in fetches:
        if is_tensor_array(program.global_block().var(name)):
            raise NotImplementedError(f"the output '{name}' is a tensor array")
        if name not in ready:
            raise ValueError(f"no op computes the output '{name}'")


def _verify_block(block: Block, ready: set[str], writers: Counter[str]) -> None:
    for op in block.ops:
        with distrusting(op):
            for name in op.input_arg_names + op.output_arg_names:
                block._var_recursive(name)
            if unready := set(op.input_arg_names) - ready:
                raise ValueError(f"it reads '{min(unready)}', which nothing has written")
            if any(isinstance(value, FromTensors) for value in desc_of(op).attrs.values()):
                raise ValueError("an attribute names a variable")
            if op.type in _STRUCTURES:
                _check_structure(op)
            elif sub_blocks_of(op):
                raise ValueError("it cannot own a block")
            elif op.type != "assign" or not is_tensor_array(block._var_recursive(*op.input("X"))):
                _check_types(op, writers)
        given = [*desc_of(op).attrs.get("result_grads", ())] if op.type == CUSTOM_OP else []
        if op.type == SCAN_OP:
            ready.update(op.attr("rows"), op.attr("states"))
        for inner in sub_blocks_of(op):
            _verify_block(inner, ready, writers)
            ready.update(given)
        ready.update(op.output_arg_names)


def _check_structure(op: Operator) -> None:
    singles, lists, output = _STRUCTURES[op.type]
    if (
        any(len(op.input(slot)) != 1 for slot in singles.split())
        or not set(desc_of(op).inputs) <= {*singles.split(), *lists.split()}
        or set(desc_of(op).outputs) != set(output.rstrip("*").split())
        or any(
            len(names) != 1 and not output.endswith("*") for names in desc_of(op).outputs.values()
        )
        or op.has_attr("sub_block") != (op.type in (BRANCH_OP, LOOP_OP, CUSTOM_OP, SCAN_OP))
    ):
        raise ValueError("it has the wrong inputs, outputs or blocks")
    if op.type == SELECT_OP and len(op.input("X")) != 2:
        raise NotImplementedError(f"{op.type} with other than two choices")
    for slot in singles.split():
        if is_tensor_array(op.block._var_recursive(*op.input(slot))) != (
            slot == _ARRAY_SLOTS.get(op.type)
        ):
            raise ValueError(f"its input {slot} confuses a tensor and an array")
    if op.type in _NAME_LISTS:
        _check_name_lists(op)
    if op.type == BACKWARD_OP and (
        len(op.attr("seeded")) != len(op.input("Targets"))
        or sum(op.attr("seeded")) != len(desc_of(op).inputs.get("TargetGrads", ()))
        or len(op.input("Sources")) != len(op.output("Grads"))
        or not all(isinstance(name, str) for name in op.attr("no_grad"))
    ):
        raise ValueError("its targets, sources and gradients do not pair up")


def _check_name_lists(op: Operator) -> None:
    has_gradient = op.has_attr("backward_block")
    needed = ["results"] if op.type == CUSTOM_OP and not has_gradient else _NAME_LISTS[op.type]
    for attribute in needed:
        block = sub_blocks_of(op)[-1 if attribute.endswith("_grads") else 0]
        for name in op.attr(attribute):
            if name != "" or attribute != "operand_grads":  # An operand may have no gradient.
                block._var_recursive(name)


def _check_types(op: Operator, writers: Counter[str]) -> None:
    if any(is_tensor_array(op.block._var_recursive(name)) for name in op.input_arg_names):
        raise ValueError("it reads an array as if it were a tensor")
    if desc_of(op).attrs.get("num", 0) > len(op.output_arg_names) and op.type in (
        "split",
        "unstack",
    ):
        raise ValueError("it makes more pieces than it names")
    results = result_types(op)
    for slot, names in desc_of(op).outputs.items():
        if slot == ops.EFFECT or len(names) != len(results.get(slot, ())):
            raise ValueError(f"its output {slot} names the wrong number of variables")
        for name, type in zip(names, results[slot], strict=True):
            check_limits(type)
            # Paddle knows sizes that staticflow finds only in a run, and so what `squeeze` drops.
            if writers[name] == 1 and op.type != "squeeze2":
                _correct(op.block._var_recursive(name), type)


def _correct(variable: Variable, type: g.TensorType) -> None:
    """Paddle declares temporaries loosely. Older versions have [1] where a result has no axes."""
    if not (variable.persistable or variable.is_data or g.types_agree(type_of(variable), type)):
        set_type(variable, type)
