"""Turns the ops of Paddle 3 into those of Paddle 2.6, and so into staticflow's."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

from staticflow._engine import ops
from staticflow._engine.formats.attributes import FromTensors
from staticflow._engine.formats.dialect.importing import from_paddle
from staticflow._engine.formats.dialect.rewriting import Rewriter, Rules, unchanged
from staticflow._engine.formats.dialect.signatures import signature_of
from staticflow._engine.formats.pir.document import PREFIX
from staticflow._engine.formats.pir.spellings import SPELLINGS, Spelling
from staticflow._engine.graph import INT64, Array
from staticflow._engine.program import Operator, Program
from staticflow._engine.program.operator import desc_of

_LONGEST_ATTRIBUTE = 64
_CONSTANT_OPS = ("fill_constant", "assign_value")

_RULES = Rules()
"""Each gets an op that is respelled already, if Paddle 2.6 has it."""
rule = _RULES.of


def translate(program: Program, fetches: Collection[str]) -> None:
    every_op = [op for block in program.blocks for op in block.ops]
    writers = Counter(name for op in every_op for name in op.output_arg_names)
    constants: dict[str, Array] = {}

    def as_paddle_2(out: Rewriter, op: Operator) -> None:
        name = op.type.removeprefix(PREFIX) if op.type.startswith(PREFIX) else ""
        if name in SPELLINGS:
            _respell(op, SPELLINGS[name], constants)
        _RULES.get(name, unchanged)(out, op)
        if (value := _constant_of(op)) is not None and writers[op.output("Out")[0]] == 1:
            constants[op.output("Out")[0]] = value

    from_paddle(program, fetches, as_paddle_2)
    read = {name for block in program.blocks for op in block.ops for name in op.input_arg_names}
    unread = constants.keys() - read
    for block in program.blocks:
        block.ops = [op for op in block.ops if unread.isdisjoint(op.output_arg_names)]


def _constant_of(op: Operator) -> Array | None:
    """Paddle 3 gives most sizes and axes as operands, which such ops make."""
    if op.type not in _CONSTANT_OPS or desc_of(op).inputs:
        return None
    shape, dtype = op.attr("shape"), ops.dtype_from_code(op.attr("dtype"))
    if math.prod(shape) > _LONGEST_ATTRIBUTE:
        return None
    with np.errstate(all="ignore"):
        return np.full(shape, op.attr("values" if op.type == "assign_value" else "value"), dtype)


def _respell(op: Operator, spelling: Spelling, constants: dict[str, Array]) -> None:
    signature = signature_of(spelling.op_type)
    assert signature, f"{spelling.op_type} is not recorded"
    operands, results = list(desc_of(op).inputs.values()), list(desc_of(op).outputs.values())
    roles = spelling.operands or signature.inputs
    if any(operands[len(roles) :]) or any(results[len(signature.outputs) :]):
        raise NotImplementedError(f"with {len(operands)} operands and {len(results)} results")
    op.type, desc_of(op).inputs = spelling.op_type, {}
    desc_of(op).outputs = dict(zip(signature.outputs, results, strict=False))
    desc_of(op).attrs = {
        spelling.renamed.get(name, name): value for name, value in desc_of(op).attrs.items()
    }
    desc_of(op).attrs.pop("-", None)
    for role, names in zip(roles, operands, strict=False):
        attribute, _, slot = role.partition("/")
        if role == "-" or not names:
            continue
        if attribute not in signature.attrs:
            desc_of(op).inputs[role] = names
        elif all(name in constants for name in names):
            numbers = [x for name in names for x in constants[name].ravel().tolist()]
            desc_of(op).attrs[attribute] = _as_attribute(numbers, signature.attrs[attribute])
        elif slot:
            desc_of(op).inputs[slot], desc_of(op).attrs[attribute] = (
                names,
                signature.defaults.get(attribute, 0),
            )
        else:
            desc_of(op).attrs[attribute] = FromTensors(names if names[1:] else names[0])


def _as_attribute(numbers: list[Any], kind: str) -> Any:
    if kind in ("INTS", "LONGS"):
        return list(map(int, numbers))
    (number,) = numbers
    return int(number) if kind in ("INT", "LONG") else str(number) if kind == "STRING" else number


@rule("assign_value", "full_int_array")
def _constant(out: Rewriter, op: Operator) -> None:
    shape = desc_of(op).attrs.setdefault("shape", [len(op.attr("values"))])
    values = np.array(op.attr("values"), ops.dtype_from_code(op.attr("dtype")))
    desc_of(op).attrs["values"] = values.reshape(shape)
    out.keep(op)


@rule("tril")
def _lower_triangle(out: Rewriter, op: Operator) -> None:
    out.finish(op, op.type, desc_of(op).inputs, lower=True)


@rule("triu")
def _upper_triangle(out: Rewriter, op: Operator) -> None:
    out.finish(op, op.type, desc_of(op).inputs, lower=False)


@rule("arange")
def _range(out: Rewriter, op: Operator) -> None:
    dtype = ops.dtype_from_code(desc_of(op).attrs.pop("dtype"))
    out.finish(op, "range", {slot: out.cast(x, dtype) for slot, (x,) in desc_of(op).inputs.items()})


@rule("shape64")
def _shape(out: Rewriter, op: Operator) -> None:
    out.cast(out.emit("shape", {"Input": op.input("0")}), INT64, op.output("0"))


@rule("masked_fill")
def _masked_fill(out: Rewriter, op: Operator) -> None:
    (x,), mask, (value,) = desc_of(op).inputs.values()
    value = out.cast(value, out.type_of(x).dtype)
    out.emit("where", {"Condition": mask, "X": value, "Y": x}, op.output("0"))


@rule("gather", "gather_nd")
def _gather(out: Rewriter, op: Operator) -> None:
    out.finish(op, op.type, desc_of(op).inputs, from_the_end=True)


@rule("histogram")
def _histogram(out: Rewriter, op: Operator) -> None:
    if op.attr("min") % 1 or op.attr("max") % 1:
        raise NotImplementedError("with a fractional bound")
    out.finish(op, op.type, desc_of(op).inputs, min=int(op.attr("min")), max=int(op.attr("max")))


@rule("round")
def _round_half_to_even(out: Rewriter, op: Operator) -> None:
    """Paddle 2.6 rounds halves away from zero."""
    if desc_of(op).attrs.pop("decimals", 0):
        raise NotImplementedError("with decimals")
    (x,) = op.input("X")
    nearest = out.emit("round", {"X": x})
    half = out.emit("round", {"X": out.emit("scale", {"X": x}, scale=0.5)})
    distance = out.emit("abs", {"X": out.binary("elementwise_sub", nearest, x)})
    is_tie = out.binary("equal", distance, out.full([], 0.5, out.type_of(x).dtype))
    even = out.emit("scale", {"X": half}, scale=2.0)
    out.finish(op, "where", {"Condition": is_tie, "X": even, "Y": nearest})


@rule("strided_slice", "set_value", "set_value_with_tensor")
def _slice_as_python_does(out: Rewriter, op: Operator) -> None:
    """Going backwards, Paddle 2.6 takes an end of -1, and no other, to lie before the start."""

    def vector(given: list[int] | FromTensors) -> str:
        if not isinstance(given, FromTensors):
            return out.constant(np.array(given, INT64))
        if isinstance(given.names, str):
            return out.cast(given.names, INT64)
        return out.emit("stack", {"X": [out.cast(name, INT64) for name in given.names]})

    def where(condition: str, x: str, y: str) -> str:
        return out.emit("where", {"Condition": condition, "X": x, "Y": y})

    steps = op.attr("strides" if op.type == "strided_slice" else "steps")
    if isinstance(steps, FromTensors) or min(steps, default=0) < 0:
        shape = out.cast(out.emit("shape", {"Input": op.input("Input")}), INT64)
        axes = vector(op.attr("axes"))
        sizes = out.emit("gather", {"X": shape, "Index": axes}, from_the_end=True)
        ends, zero, last = vector(op.attr("ends")), vector([0]), vector([-1])
        is_before = out.binary("less_than", out.binary("elementwise_add", ends, sizes), zero)
        backwards = where(is_before, last, where(out.binary("equal", ends, last), sizes, ends))
        is_backwards = out.binary("less_than", vector(steps), zero)
        desc_of(op).attrs["ends"] = FromTensors(where(is_backwards, backwards, ends))
    out.keep(op)
