"""A Program to and from the bytes of Paddle's ProgramDesc.

The bytes hold what a run needs. As in Paddle, they leave out what only guides further building
(`random_seed`, a parameter's regularizer, clipping and rate) and the learning-rate scheduler.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message

from staticflow._engine.formats import attributes
from staticflow._engine.formats.program_pb2 import (
    Attr,
    OpDesc,
    ProgramDesc,
    TensorDesc,
    VarDesc,
    VarType,
)
from staticflow._engine.graph import UNKNOWN, TensorType, wide
from staticflow._engine.ops import dtype_code, dtype_from_code
from staticflow._engine.program import Block, Operator, Parameter, Program, Role, Variable
from staticflow._engine.program.block import (
    add_op,
    add_variable,
    declare_sequences,
    enclosing_blocks,
    find_variable,
)
from staticflow._engine.program.nesting import MAX_NESTING
from staticflow._engine.program.operator import BLOCK_ATTRS, desc_of
from staticflow._engine.program.variable import is_tensor_array, set_tensor_array

PADDLE_VERSION = 2_006_002
NEWEST_VERSION = 3_003_001
"""Paddle 3 still writes this format on request, with the same ops."""

AttrTypes = Callable[[Operator], Mapping[str, Attr.Type]]

_NO_VARIABLE = "@EMPTY@"  # Paddle's backward ops name it for a gradient that nobody wants.
_SCOPE_SLOTS = ("Scope", "StepScopes")  # Where Paddle keeps the variables of a sub-block.
_TENSOR_KINDS = VarType.TENSOR, VarType.TENSOR_ARRAY
_BOOKKEEPING_KINDS = VarType.FEED, VarType.FETCH, VarType.STEP_SCOPES
_FOREIGN_DTYPES = TensorDesc.SIZE_T, TensorDesc.COMPLEX64, TensorDesc.COMPLEX128, TensorDesc.PSTRING
_PADDLE_ROLES = {
    **{int(role): role for role in Role},
    0x10: Role.OPTIMIZE,  # Steps a learning rate.
    0x100: Role.FORWARD,  # Computes the loss.
    0x101: Role.BACKWARD,  # Starts from the loss.
    0x1000: Role.FORWARD,  # Was given no role.
}
# Paddle's `assign_value` has an attribute for each type of element, where ours has `values`.
_CONSTANT_ATTRS = {
    "bool": ("bool_values", Attr.INTS),
    "int8": ("int32_values", Attr.INTS),
    "uint8": ("int32_values", Attr.INTS),
    "int16": ("int32_values", Attr.INTS),
    "int32": ("int32_values", Attr.INTS),
    "int64": ("int64_values", Attr.LONGS),
    "float16": ("fp32_values", Attr.FLOATS),
    "bfloat16": ("fp32_values", Attr.FLOATS),
    "float32": ("fp32_values", Attr.FLOATS),
    "float64": ("fp64_values", Attr.FLOAT64S),
}


def serialize(program: Program) -> bytes:
    """Return the program's bytes, with its ops as they are. Equal programs give equal bytes."""
    desc = describe(program)
    desc.version.is_untranslated = True
    return desc.SerializeToString(deterministic=True)


def describe(program: Program, attr_types: AttrTypes = lambda op: {}) -> ProgramDesc:
    desc = ProgramDesc()
    for block in program.blocks:
        desc.blocks.add(
            index=block.idx,
            parent_index=block.parent_idx,
            vars=map(_describe_variable, block.vars.values()),
            ops=[_describe_op(op, attr_types(op)) for op in block.ops],
        )
    desc.version.number = PADDLE_VERSION
    return desc


def parse(data: bytes) -> Program:
    """Return the Program that `serialize` wrote, or raise ValueError. Its ops are not checked."""
    try:
        return build(decode(data))
    except ValueError as error:
        raise ValueError(f"these {len(data)} bytes are not a valid Program: {error}") from error


def decode(data: bytes) -> ProgramDesc:
    try:
        desc = ProgramDesc.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ValueError("the protobuf message is cut short or damaged") from error
    if not desc.blocks or not desc.HasField("version"):
        raise ValueError("the message ends before the blocks and the version do")
    if desc.version.number > NEWEST_VERSION:
        raise ValueError(f"the version, {desc.version.number}, is newer than {NEWEST_VERSION}")
    if not desc.IsInitialized():
        raise ValueError("a required field is missing, or holds an unknown code")
    _check_text(desc)
    return desc


def _describe_variable(variable: Variable) -> VarDesc:
    tensor = {"dtype": dtype_code(variable.dtype), "dims": variable.shape}
    kind, field = (
        (VarType.TENSOR_ARRAY, "item") if is_tensor_array(variable) else (VarType.TENSOR, "dense")
    )
    return VarDesc(
        name=variable.name,
        type={"kind": kind, field: {"tensor": tensor, "lod_level": variable.lod_level or None}},
        persistable=variable.persistable,
        is_data=variable.is_data,
        is_parameter=isinstance(variable, Parameter),
        stop_gradient=variable.stop_gradient,
    )


def _describe_op(op: Operator, types: Mapping[str, Attr.Type]) -> OpDesc:
    def describe(name: str, value: Any) -> Attr:
        if (op.type, name) != ("assign_value", "values"):
            return attributes.encode(
                name, value, Attr.BLOCK if name in BLOCK_ATTRS else types.get(name)
            )
        dtype = dtype_from_code(op.attr("dtype"))
        name, type = _CONSTANT_ATTRS[dtype.name]
        flat = np.asarray(value, wide(dtype)).ravel()
        return attributes.encode(name, flat.astype(int) if type == Attr.INTS else flat, type)

    attrs = {} if op.type == "py_func" else desc_of(op).attrs  # A file holds no code.
    return OpDesc(
        type=op.type,
        inputs=[OpDesc.Slot(name=slot, vars=names) for slot, names in desc_of(op).inputs.items()],
        outputs=[OpDesc.Slot(name=slot, vars=names) for slot, names in desc_of(op).outputs.items()],
        attrs=[describe(*entry) for entry in attrs.items()],
        source=desc_of(op).source or None,
    )


def build(desc: ProgramDesc) -> Program:
    """An inference program loses its `feed` and `fetch` ops, since each run names its own."""
    program = Program()
    for index, described in enumerate(desc.blocks[1:], 1):
        if described.index != index or not 0 <= described.parent_index < index:
            raise ValueError(f"block {index} is misnumbered, or comes before its parent")
        program.blocks.append(Block(program, index, described.parent_index))
        if len(enclosing_blocks(program.blocks[-1])) > MAX_NESTING:
            raise ValueError(f"blocks are nested more than {MAX_NESTING} deep")
    _refuse_foreign_variables(desc)
    for block, described in zip(program.blocks, desc.blocks, strict=True):
        for var in described.vars:
            # Paddle may declare a parameter again in a block that reads it.
            is_repeat = var.persistable and block.idx and find_variable(block, var.name) is not None
            if var.type.kind in _TENSOR_KINDS and not (is_repeat or _foreign_type(var)):
                add_variable(block, _build_variable(block, var))
        computed = {
            x for op in described.ops if op.type != "feed" for y in op.outputs for x in y.vars
        }
        for var in described.vars if not block.idx else ():
            if var.type.dense.lod_level and var.name in block.vars and var.name not in computed:
                declare_sequences(block.vars[var.name])
        for op in described.ops:
            if op.type not in ("feed", "fetch"):
                add_op(block, _build_op(block, op))
    return program


def _foreign_type(var: VarDesc) -> str:
    """Name the variable's kind or dtype, if staticflow lacks it."""
    if var.type.kind not in (*_TENSOR_KINDS, *_BOOKKEEPING_KINDS):
        return str(VarType.Kind.Name(var.type.kind))
    dtype = (var.type.item if var.type.HasField("item") else var.type.dense).tensor.dtype
    return TensorDesc.DataType.Name(dtype) if dtype in _FOREIGN_DTYPES else ""


def _refuse_foreign_variables(desc: ProgramDesc) -> None:
    """One that no op uses does no harm."""
    foreign = {
        x.name: kind for block in desc.blocks for x in block.vars if (kind := _foreign_type(x))
    }
    uses = {
        foreign[name]: f"{foreign[name]} ('{name}', in {op.type})"
        for op in (op for block in desc.blocks if foreign for op in block.ops)
        for slot in (*op.inputs, *op.outputs)
        for name in slot.vars
        if name in foreign
    }
    if uses:
        raise NotImplementedError(f"staticflow has no variables of type {', '.join(uses.values())}")


def _check_text(message: Message) -> None:
    """proto2 does not check that strings are UTF-8, and returns bytes for those that are not."""
    for field, value in message.ListFields():
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE):
            for item in [value] if isinstance(value, str | bytes | Message) else value:
                if isinstance(item, bytes):
                    raise ValueError(f"{item!r} is not UTF-8")
                if isinstance(item, Message):
                    _check_text(item)


def _build_variable(block: Block, var: VarDesc) -> Variable:
    is_array = var.type.kind == VarType.TENSOR_ARRAY
    dense = var.type.item if is_array else var.type.dense
    if not var.name or not dense.HasField("tensor"):
        raise ValueError(f"the variable {var.name!r} lacks a name or a type")
    if dense.lod_level > 1:
        raise NotImplementedError(f"{var.name!r} holds nested sequences, which are not supported")
    tensor = dense.tensor
    # Paddle multiplies its -1 like any other size.
    shape = tuple(UNKNOWN if size < 0 else size for size in tensor.dims)
    type = TensorType(shape, dtype_from_code(tensor.dtype))
    if var.is_parameter:
        return Parameter(block, var.name, type, trainable=not var.stop_gradient)
    variable = Variable(
        block,
        var.name,
        type,
        persistable=var.persistable,
        stop_gradient=var.stop_gradient,
        is_data=var.is_data,
    )
    set_tensor_array(variable, is_array)
    return variable


def _build_op(block: Block, desc: OpDesc) -> Operator:
    attrs = {attr.name: attributes.decode(attr) for attr in desc.attrs}
    if "op_role" in attrs:
        role = attrs["op_role"]
        if not isinstance(role, int) or role not in _PADDLE_ROLES:
            raise ValueError(f"{desc.type} has the unknown role {role!r}")
        attrs["op_role"] = int(_PADDLE_ROLES[role])
    if desc.type == "assign_value":
        attrs = _with_constant_as_array(attrs)
    if not all(_is_child(attrs[name], block) for name in BLOCK_ATTRS if name in attrs):
        raise ValueError(f"{desc.type} names a block that is no child of its own")
    inputs, outputs = (_build_slots(block, slots) for slots in (desc.inputs, desc.outputs))
    return Operator(block, desc.type, inputs, outputs, attrs, desc.source)


def _is_child(index: object, block: Block) -> bool:
    blocks = block.program.blocks
    if not (isinstance(index, int) and 0 <= index < len(blocks)):
        return False
    return blocks[index].parent_idx == block.idx


def _build_slots(block: Block, slots: Iterable[OpDesc.Slot]) -> dict[str, list[str]]:
    return {
        slot.name: [
            name if name == _NO_VARIABLE else block._var_recursive(name).name for name in slot.vars
        ]
        for slot in slots
        if slot.name not in _SCOPE_SLOTS
    }


def _with_constant_as_array(attrs: Mapping[str, Any]) -> dict[str, Any]:
    try:
        dtype = dtype_from_code(attrs["dtype"])
        holder, _ = _CONSTANT_ATTRS[dtype.name]
        values = np.array(attrs.get(holder) or attrs.get("values", []), dtype).reshape(
            attrs["shape"]
        )
    except (KeyError, TypeError, OverflowError) as error:
        raise ValueError(f"assign_value has a missing or bad attribute: {error}") from error
    unused = {name for name, _ in _CONSTANT_ATTRS.values()} - {holder} | {"values"}
    return dict(
        ("values", values) if name == holder else (name, value)
        for name, value in attrs.items()
        if name not in unused
    ) | {"values": values}
