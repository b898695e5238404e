"""Builds a Program from the JSON. Its ops keep Paddle 3's names, and number their slots."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from staticflow._engine import ops
from staticflow._engine.formats.dialect.rewriting import new_variable
from staticflow._engine.graph import UNKNOWN, TensorType
from staticflow._engine.program import Block, Operator, Parameter, Program, Variable
from staticflow._engine.program.block import (
    add_op,
    add_variable,
    declare_variable,
    enclosing_blocks,
)
from staticflow._engine.program.labels import LABELS
from staticflow._engine.program.nesting import BRANCH_OP, LOOP_OP, MAX_NESTING
from staticflow._engine.program.operator import BLOCK_ATTRS
from staticflow._engine.program.variable import is_tensor_array, set_tensor_array, type_of

NEWEST_VERSION = 4
PREFIX = "pd_op."

Json = dict[str, Any]

_DIALECTS = {"0": "builtin.", "1": PREFIX, "2": "cf."}
_DTYPES = {
    "bool": "bool",
    "ui8": "uint8",
    "bf16": "bfloat16",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_NOTES = {"place", "stop_gradient", "persistable", "chunk_id", *LABELS, *BLOCK_ATTRS}
# The operand that each result is. In any other op whose name ends in "_", the firsts are one.
_IN_PLACE = {"batch_norm_": {1: 1, 2: 2}, "assign_out_": {0: 1}, "share_data_": {}}


def parse(data: bytes) -> tuple[Program, list[str], list[str]]:
    """Return the program, its inputs and its outputs."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the JSON is cut short or damaged ({error})") from error
    try:
        header = document.get("base_code", {})
        if header.get("magic") != "pir":
            raise ValueError("it is JSON, but no program of Paddle's")
        if header["version"] > NEWEST_VERSION:
            raise ValueError(f"the version, {header['version']}, is newer than {NEWEST_VERSION}")
        builder = _Builder()
        (body,) = _bodies(document["program"])
        builder.fill(builder.program.global_block(), body)
        return builder.program, builder.feeds, [x for _, x in sorted(builder.fetches.items())]
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"a part of the program is missing or malformed: {error!r}") from error


def _bodies(owner: Json) -> list[Json]:
    return [body for region in owner["regions"] for body in region["blocks"]]


def _attribute(given: Json) -> Any:
    if given["#"] == "0.a_array":
        return list(map(_attribute, given["D"]))
    if given["#"] == "1.a_dtype":
        name = given["D"]
        return -1 if name.startswith("Undefined") else ops.dtype_code(_dtype_name(name))
    return float(given["VD"]) if "VD" in given else given.get("D")  # JSON has no infinity.


def _dtype_name(name: str) -> str:
    if name not in _DTYPES.values():
        raise NotImplementedError(f"staticflow does not have the dtype {name}")
    return name


def _tensor_type(given: Json) -> TensorType:
    element, sizes = given["D"][:2]
    code = element["#"].removeprefix("0.t_")
    sizes = [] if isinstance(sizes, str) else sizes  # Paddle 3.0 gives an array no shape.
    if any(type(size) is not int for size in sizes):
        raise ValueError(f"{sizes} is no shape")
    shape = tuple(UNKNOWN if size < 0 else size for size in sizes)
    return TensorType(shape, ops.as_dtype(_dtype_name(_DTYPES.get(code, code))))


def _name(given: object) -> str:
    if not isinstance(given, str) or not given or not given.isprintable():
        raise ValueError(f"{given!r} is no name")
    return given


class _Builder:
    def __init__(self) -> None:
        self.program = Program()
        self.feeds: list[str] = []
        self.fetches: dict[int, str] = {}
        self._values: dict[int, list[Variable]] = {0: []}
        """A value is a tensor, a vector of them, or nothing."""

    def fill(self, block: Block, body: Json) -> list[Variable]:
        """Append the ops of `body`, and return what it yields."""
        for node in body["ops"]:
            if node["#"] == "p":
                self._parameter(node["A"][3], node["O"], is_saved=node.get("OA", [1])[0])
                continue
            dialect, _, name = _name(node["#"]).partition(".")
            operands = [self._values[x["%"]] for x in node["I"]]
            if node["#"] == "2.yield":
                return [x for (x,) in operands]
            self._add(block, _DIALECTS.get(dialect, f"{dialect}.") + name, operands, node)
        return []

    def _add(self, block: Block, op_type: str, operands: list[list[Variable]], node: Json) -> None:
        attrs = {_name(x["N"]): _attribute(x["AT"]) for x in node["A"] if x["N"] not in _NOTES}
        flat, results = [x for operand in operands for x in operand], node["O"]
        match op_type:
            case "builtin.parameter":
                self._parameter(attrs["parameter_name"], results[0], is_saved=True)
            case "builtin.combine":
                self._values[results[0]["%"]] = flat
            case "builtin.split":
                self._bind([x["%"] for x in results], flat)
            case "builtin.slice":
                self._bind([results[0]["%"]], [flat[attrs["index"]]])
            case "builtin.shadow_output":  # It only gives a value a name.
                pass
            case "pd_op.create_array":
                self._declare(block, op_type, results[0])
            case "pd_op.data" | "pd_op.feed":
                data = Variable(block, _name(attrs["name"]), _tensor_type(results[0]["TT"]))
                self._bind([results[0]["%"]], [add_variable(block, data)])
                self.feeds.append(data.name)
            case "pd_op.fetch":
                if type(attrs["col"]) is not int or attrs["col"] in self.fetches:
                    raise ValueError("each fetch op needs a column of its own")
                (output,) = self._copies(block, flat, _name(attrs["name"]))
                self.fetches[attrs["col"]] = output.name
            case "pd_op.if":
                self._branch(block, node, *flat)
            case "pd_op.while":
                self._loop(block, node, flat)
            case _:
                name = op_type.partition(".")[2]
                shared = _IN_PLACE.get(name, {0: 0} if name.endswith("_") else {})
                for i, result in enumerate(results):
                    if i in shared:
                        self._values[result["%"]] = operands[shared[i]]
                    else:
                        self._declare(block, op_type, result)
                inputs, outputs = (
                    {str(i): value for i, value in enumerate(values)}
                    for values in (operands, [self._values[x["%"]] for x in results])
                )
                _append(block, op_type.rstrip("_"), inputs, outputs, attrs)

    def _bind(self, numbers: Sequence[int], variables: Sequence[Variable]) -> None:
        if len(numbers) != len(variables):
            raise ValueError(f"{len(variables)} values stand where {len(numbers)} are expected")
        self._values.update((n, [x]) for n, x in zip(numbers, variables, strict=True))

    def _parameter(self, name: object, result: Json, is_saved: object) -> None:
        block, type = self.program.global_block(), _tensor_type(result["TT"])
        kind = Parameter if is_saved else Variable  # The state of an RNN's dropout is not saved.
        self._bind([result["%"]], [declare_variable(block, kind(block, _name(name), type))])

    def _declare(self, block: Block, op_type: str, result: Json) -> list[Variable]:
        given, stem = result["TT"], f"{op_type.partition('.')[2]}_{result['%']:d}.tmp"
        parts = given["D"] if given["#"] == "0.t_vec" else [] if given["#"] == "NULL" else [given]
        variables = self._values[result["%"]] = []
        for i, part in enumerate(parts):
            if part["#"] not in ("0.t_dtensor", "1.t_dense_tensor_array"):
                raise NotImplementedError(f"{op_type} gives a {part['#']}, which is no tensor")
            variables.append(new_variable(block, f"{stem}_{i}", _tensor_type(part)))
            set_tensor_array(variables[-1], part["#"] != "0.t_dtensor")
        return variables

    def _copies(self, block: Block, sources: Sequence[Variable], name: str = "") -> list[Variable]:
        copies = []
        for x in sources:
            copies.append(new_variable(block, name or f"{x.name}.copy", type_of(x)))
            set_tensor_array(copies[-1], is_tensor_array(x))
        _assign(block, copies, sources)
        return copies

    def _inner(self, block: Block) -> Block:
        inner = Block(self.program, len(self.program.blocks), block.idx)
        self.program.blocks.append(inner)
        if len(enclosing_blocks(inner)) > MAX_NESTING:
            raise ValueError(f"blocks are nested more than {MAX_NESTING} deep")
        return inner

    def _branch(self, block: Block, node: Json, condition: Variable) -> None:
        results = [x for result in node["O"] for x in self._declare(block, "pd_op.if", result)]
        opposite = new_variable(block, f"{condition.name}.not", type_of(condition))
        _append(block, "logical_not", {"X": [condition]}, {"Out": [opposite]}, {})
        bodies = _bodies(node)
        if len(bodies) != 2 and (results or len(bodies) != 1):
            raise ValueError("an `if` lacks a branch")
        for flag, body in zip((condition, opposite), bodies, strict=False):
            inner = self._inner(block)
            _assign(inner, results, self.fill(inner, body))
            attrs = {"sub_block": inner.idx, "is_scalar_condition": True}
            _append(block, BRANCH_OP, {"Cond": [flag]}, {}, attrs)

    def _loop(self, block: Block, node: Json, initial: list[Variable]) -> None:
        """The loop gets a variable for its condition, and one for each value that it carries."""
        (body,), (flag,) = _bodies(node), self._copies(block, initial[:1])
        carries = [x for result in node["O"] for x in self._declare(block, "pd_op.while", result)]
        _assign(block, carries, initial[1:])
        self._bind([x["#"] for x in body["args"]], carries)
        inner = self._inner(block)
        # A turn may swap its values, so all are read before any is written.
        _assign(inner, [flag, *carries], self._copies(inner, self.fill(inner, body)))
        _append(block, LOOP_OP, {"Condition": [flag]}, {}, {"sub_block": inner.idx})


def _assign(block: Block, targets: Sequence[Variable], sources: Sequence[Variable]) -> None:
    if len(targets) != len(sources):
        raise ValueError(f"{len(sources)} values stand where {len(targets)} are expected")
    for target, source in zip(targets, sources, strict=True):
        _append(block, "assign", {"X": [source]}, {"Out": [target]}, {})


def _append(block: Block, op_type: str, inputs: Json, outputs: Json, attrs: Json) -> None:
    read, written = (
        {slot: [x.name for x in variables] for slot, variables in side.items()}
        for side in (inputs, outputs)
    )
    add_op(block, Operator(block, op_type, read, written, attrs))
