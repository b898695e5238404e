"""A program whose sizes only a run decides, as a Plan message that holds its ops, and back."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from staticflow._engine.formats import plan_pb2 as pb
from staticflow._engine.formats.plans.manifest import decode_strategy, encode_strategy
from staticflow._engine.formats.plans.types import decode_dtype, numbered
from staticflow._engine.formats.program_checks import verify
from staticflow._engine.graph import UNKNOWN, Array, Shape, TensorType
from staticflow._engine.program import Block, Operator, Parameter, Program, Variable
from staticflow._engine.program.block import add_op, add_variable
from staticflow._engine.program.labels import LABELS
from staticflow._engine.program.marks import marked_traits
from staticflow._engine.program.operator import BLOCK_ATTRS, desc_of, role_of
from staticflow._engine.program.transaction import unrecorded
from staticflow._engine.program.variable import is_tensor_array, set_tensor_array, type_of
from staticflow._engine.strategy.ipu_strategy import IpuStrategy


class OpenContents(NamedTuple):
    """All that a file holds, if no single plan stands for its program."""

    program: Program
    strategy: IpuStrategy
    feeds: Mapping[str, Shape]
    """For one micro-batch."""
    fetches: Sequence[str]
    state: Mapping[str, Array]
    random_key: int


def encode(contents: OpenContents) -> tuple[pb.Plan, list[Array]]:
    tensors: list[Array] = []
    message = pb.Plan(strategy=encode_strategy(contents.strategy), random_key=contents.random_key)
    message.program.fetches.extend(contents.fetches)
    for name, shape in contents.feeds.items():
        message.program.inputs.add(name=name, shape=map(int, shape))
    for block in contents.program.blocks:
        described = message.program.blocks.add(parent=max(block.parent_idx, 0))
        for name, variable in block.vars.items():
            described.variables.append(_variable_message(variable))
            if name in contents.state:
                described.variables[-1].tensor = len(tensors)
                tensors.append(contents.state[name])
        described.ops.extend(_op_message(op, tensors) for op in block.ops)
    return message, tensors


def _variable_message(variable: Variable) -> pb.Variable:
    return pb.Variable(
        name=variable.name,
        dtype=variable.dtype.name,
        shape=variable.shape,
        is_data=variable.is_data,
        is_persistable=variable.persistable,
        is_parameter=variable.is_parameter,
        is_array=is_tensor_array(variable),
        stops_gradient=bool(variable.stop_gradient),
    )


def _op_message(op: Operator, tensors: list[Array]) -> pb.Op:
    desc = desc_of(op)

    def attribute(value: object) -> pb.Attribute:
        match value:
            case None:
                return pb.Attribute()
            case bool() | np.bool_():
                return pb.Attribute(flag=bool(value))
            case numbers.Integral() if int(value) >= 2**63:
                return pb.Attribute(large_integer=int(value))
            case numbers.Integral():
                return pb.Attribute(integer=int(value))
            case numbers.Real():
                return pb.Attribute(real=float(value))
            case str():
                return pb.Attribute(text=value)
            case np.ndarray():
                tensors.append(np.asarray(value, order="C"))
                return pb.Attribute(tensor=len(tensors) - 1)
            case list():
                return pb.Attribute(list=pb.Attribute.Items(items=map(attribute, value)))
            case tuple():
                return pb.Attribute(items=pb.Attribute.Items(items=map(attribute, value)))
        held = "calls a Python function" if callable(value) else f"has the attribute {value!r}"
        raise ValueError(
            f"{op.type} ({desc.source}) {held}, and a plan holds only plain data; "
            "write it with ops instead, for example as a custom op"
        )

    inputs, outputs = (
        [pb.Op.Operands(slot=slot, variables=names) for slot, names in side.items()]
        for side in (desc.inputs, desc.outputs)
    )
    return pb.Op(
        type=op.type,
        inputs=inputs,
        outputs=outputs,
        attributes=[pb.Op.Setting(name=k, value=attribute(v)) for k, v in desc.attrs.items()],
        source=os.path.basename(desc.source),
    )


@unrecorded()
def decode(message: pb.Plan, tensors: Sequence[Array]) -> OpenContents:
    """Raise ValueError unless the API could have built the Program."""
    strategy, described = decode_strategy(message.strategy), message.program
    unclaimed = dict(enumerate(tensors))
    try:
        program, state = _program(described.blocks, unclaimed)
        feeds = {x.name: _shape(x.shape) for x in described.inputs}
        for variable in map(program.global_block().var, feeds):
            if variable.persistable or is_tensor_array(variable):
                raise ValueError(f"the input '{variable.name}' is no plain tensor")
            variable.is_data = True
        verify(program, described.fetches)
    except RecursionError:
        raise ValueError("its blocks are nested too deeply") from None
    except (TypeError, NotImplementedError) as error:
        raise ValueError(str(error)) from None
    return OpenContents(program, strategy, feeds, [*described.fetches], state, message.random_key)


def _program(
    blocks: Sequence[pb.Block], tensors: dict[int, Array]
) -> tuple[Program, dict[str, Array]]:
    program, state = Program(), {}
    for index, described in enumerate(blocks[1:], 1):
        parent = numbered(program.blocks, described.parent, "block")
        program.blocks.append(Block(program, index, parent.idx))
    for block, described in zip(program.blocks, blocks, strict=False):
        for message in described.variables:
            variable = add_variable(block, _variable(block, message))
            if block.idx and (variable.persistable or variable.is_data):
                raise ValueError(f"'{variable.name}' cannot be kept or fed inside a block")
            if message.HasField("tensor"):
                array = state[variable.name] = _claim(tensors, message.tensor)
                if not variable.persistable or (array.shape, array.dtype) != type_of(variable):
                    raise ValueError(f"the tensor of '{variable.name}' does not fit ({variable})")
        for op in described.ops:
            add_op(block, _op(block, op, tensors))
    return program, state


def _claim(tensors: dict[int, Array], number: int) -> Array:
    """Runs write state in place, so no tensor may serve twice."""
    if number not in tensors:
        raise ValueError(f"tensor {number} is missing, or is referred to twice")
    return tensors.pop(number)


def _shape(sizes: Iterable[int]) -> Shape:
    shape = tuple(sizes)
    if min(shape, default=0) < -1:
        raise ValueError(f"no tensor can have the shape {list(shape)}")
    return tuple(UNKNOWN if size == -1 else size for size in shape)


def _variable(block: Block, message: pb.Variable) -> Variable:
    type = TensorType(_shape(message.shape), decode_dtype(message.dtype))
    variable = (Parameter if message.is_parameter else Variable)(block, message.name, type)
    variable.persistable, variable.is_data = message.is_persistable, message.is_data
    variable.stop_gradient = message.stops_gradient
    set_tensor_array(variable, message.is_array)
    return variable


def _op(block: Block, message: pb.Op, tensors: dict[int, Array]) -> Operator:
    def attribute(stored: pb.Attribute) -> Any:
        match field := stored.WhichOneof("value"):
            case None:
                return None
            case "flag" | "integer" | "large_integer" | "real" | "text":
                return getattr(stored, field)
            case "tensor":
                return _claim(tensors, stored.tensor)
            case "list":
                return list(map(attribute, stored.list.items))
            case "items":
                return tuple(map(attribute, stored.items.items))
        raise ValueError(f"{message.type} has an attribute that is stored as {field}")

    attrs = {x.name: attribute(x.value) for x in message.attributes}
    for name in attrs.keys() & {*LABELS, *BLOCK_ATTRS} - {"op_namescope"}:
        if type(attrs[name]) is not int:
            raise ValueError(f"the {name} of {message.type} is no integer")
    blocks = block.program.blocks
    for index in (attrs[name] for name in BLOCK_ATTRS if name in attrs):
        if not 0 < index < len(blocks) or blocks[index].parent_idx != block.idx:
            raise ValueError(f"{message.type} names a block that is no child of its own")
    inputs, outputs = (
        {x.slot: x.variables for x in side} for side in (message.inputs, message.outputs)
    )
    op = Operator(block, message.type, inputs, outputs, attrs, message.source)
    role_of(op), marked_traits(op)  # Each refuses a value that it does not know.
    return op
