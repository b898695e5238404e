"""Turns staticflow's ops into ops that Paddle 2.6 runs to the same results, or refuses them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow._engine import ops
from staticflow._engine.formats import program_desc
from staticflow._engine.formats.attributes import FromTensors, encode
from staticflow._engine.formats.dialect import paddle1_export
from staticflow._engine.formats.dialect.export_layers import LAYER_RULES
from staticflow._engine.formats.dialect.export_rules import EXPORT_RULES
from staticflow._engine.formats.dialect.paddle1_export import DROPPED
from staticflow._engine.formats.dialect.paddle1_scans import write_scans
from staticflow._engine.formats.dialect.pruning import drop_unused
from staticflow._engine.formats.dialect.rewriting import (
    Rewriter,
    new_variable,
    result_types,
    rewrite,
    unchanged,
)
from staticflow._engine.formats.dialect.signatures import Signature, signature_of
from staticflow._engine.formats.program_pb2 import Attr, BlockDesc, OpDesc, ProgramDesc, VarType
from staticflow._engine.graph import INT32, UNKNOWN, DType
from staticflow._engine.ops.lod import TABLE_SLOT
from staticflow._engine.program import Operator, Program
from staticflow._engine.program.block import add_op
from staticflow._engine.program.feeding import table_slots
from staticflow._engine.program.labels import LABELS
from staticflow._engine.program.nesting import BRANCH_OP, CUSTOM_OP, LOOP_OP, SCAN_OP
from staticflow._engine.program.operator import desc_of, sub_blocks_of
from staticflow._engine.program.transaction import unrecorded, warn_user
from staticflow._engine.program.variable import set_type, type_of

_RULES = EXPORT_RULES | LAYER_RULES
_MAIN_SLOTS = {
    "where": ["X"],
    "lookup_table_v2": ["W"],
    "fill_any_like": ["Out"],
    "linspace": ["Out"],
}
_WIDER = ("int32", "int64", "float32", "float64")
_SLOTS_OF_INT32 = {"OutSize", "SizeTensor", "Paddings", "depth_tensor", "K", "MaxLenTensor"}
"""Paddle reads the sizes in these as no other dtype."""
_SCOPE_SLOTS = {BRANCH_OP: "Scope", LOOP_OP: "StepScopes"}


@unrecorded()
def to_paddle(source: Program, feeds: Sequence[str], fetches: Sequence[str]) -> ProgramDesc:
    return _described(_translated(source, _translate), feeds, fetches)


@unrecorded()
def to_paddle_1(source: Program, feeds: Sequence[str], fetches: Sequence[str]) -> ProgramDesc:
    """Spell the model for Paddle 1.8. If that cannot run it, warn, and spell it for who can."""
    try:
        program = _translated(source, _translate_for_paddle_1)
    except NotImplementedError as error:
        if any(op.type == "py_func" for block in source.blocks for op in block.ops):
            raise
        warn_user(f"only staticflow can load this model, because {error}")
        return _untranslated(source, feeds, fetches)
    older = program.clone()
    rewrite(older, lambda op: paddle1_export.respell(Rewriter(op, _keep), op), "")
    if lacking := {op.type for block in older.blocks for op in block.ops} - paddle1_export.OPS:
        warn_user(f"Paddle 1.8 cannot run this model, because it lacks {sorted(lacking)}")
        if SCAN_OP in {op.type for block in program.blocks for op in block.ops}:
            return _untranslated(source, feeds, fetches)
        return _described(program, feeds, fetches)
    for variable in older.list_vars():
        set_type(variable, type_of(variable).with_shape(type_of(variable).shape or (1,)))
    desc = _described(older, feeds, fetches)
    desc.version.number = paddle1_export.VERSION
    write_scans(desc)
    return desc


def _untranslated(program: Program, feeds: Sequence[str], fetches: Sequence[str]) -> ProgramDesc:
    desc = program_desc.describe(program)
    desc.version.is_untranslated = True
    _add_interface(desc.blocks[0], feeds, fetches)
    return desc


def _translate_for_paddle_1(op: Operator) -> None:
    if op.type == SCAN_OP:
        paddle1_export.with_states_stacked(Rewriter(op, _translate_for_paddle_1), op)
    else:
        (_keep if op.type in DROPPED else _translate)(op)


def _keep(op: Operator) -> None:
    """Append an op with the outputs that Paddle's has, whose tensors know their own sequences."""
    for side in desc_of(op).inputs, desc_of(op).outputs:
        for slot in [slot for slot in side if slot.endswith(TABLE_SLOT)]:
            del side[slot]
    signature = signature_of(op.type)
    for slot in signature.outputs if signature else DROPPED.get(op.type, ()):
        if slot not in desc_of(op).outputs and slot != _SCOPE_SLOTS.get(op.type):
            _add_spare_output(op, slot)
    add_op(op.block, op)


def _translated(source: Program, translate: Callable[[Operator], None]) -> Program:
    program = source.clone()
    for block in reversed(program.blocks):
        block.ops = [inner for op in block.ops for inner in _inlined(op)]
    rewrite(program, translate, "Paddle's files cannot hold these ops")
    return program


def _described(program: Program, feeds: Sequence[str], fetches: Sequence[str]) -> ProgramDesc:
    weights = [x.name for x in program.list_vars() if x.persistable]
    drop_unused(program, [*feeds, *fetches, *weights])
    for op in (op for block in program.blocks for op in block.ops):
        desc_of(op).source = ""  # Equal models give equal bytes, wherever their code stands.
    desc = program_desc.describe(program, _attr_types)
    for described in desc.blocks:
        _add_scopes(described)
    _add_interface(desc.blocks[0], feeds, fetches)
    return desc


def _inlined(op: Operator) -> list[Operator]:
    """Without its gradient, a custom op is no more than the ops in its block."""
    if op.type != CUSTOM_OP:
        return [op]
    inner, outer = sub_blocks_of(op)[0], op.block
    for part in (*inner.vars.values(), *inner.ops):
        part.block = outer  # type: ignore[attr-defined]
    outer.vars, inner.vars = outer.vars | inner.vars, {}
    for block in outer.program.blocks:
        block.parent_idx = outer.idx if block.parent_idx == inner.idx else block.parent_idx
    return inner.ops


def _attr_types(op: Operator) -> Mapping[str, Attr.Type]:
    signature = signature_of(op.type)
    return signature.attr_types if signature else {}


def _translate(op: Operator) -> None:
    """A rule emits simpler ops, which are translated in turn, or keeps the op that it was given."""
    desc_of(op).attrs = _own_defaults(op.type) | desc_of(op).attrs
    writer = Rewriter(op, lambda x: _accept(x) if x is op else _translate(x))
    _RULES.get(op.type, unchanged)(writer, op)


def _own_defaults(op_type: str) -> dict[str, Any]:
    definition = ops.lookup(op_type)
    parameters = inspect.signature(definition.function).parameters.values() if definition else ()
    keywords = [x for x in parameters if x.kind is x.KEYWORD_ONLY]
    return {
        x.name: x.default for x in keywords if x.default is not x.empty and x.default is not None
    }


def _accept(op: Operator) -> None:
    signature, definition = signature_of(op.type), ops.lookup(op.type)
    if signature is None:
        raise NotImplementedError
    dtype = _kernel_dtype(op)
    if definition and signature.dtypes and dtype.name not in signature.dtypes:
        _widen(op, dtype, signature)
        return
    for slot in sorted(desc_of(op).inputs.keys() & _SLOTS_OF_INT32):
        desc_of(op).inputs[slot] = [Rewriter(op, _translate).cast(x, INT32) for x in op.input(slot)]
    for name, slots in definition.stand_ins.items() if definition else ():
        for slot in set(slots).intersection(desc_of(op).inputs).difference(signature.inputs):
            names = desc_of(op).inputs.pop(slot)
            if name in signature.from_tensors:
                desc_of(op).attrs[name] = FromTensors(names[0] if slot == slots.whole else names)
            elif slots.whole in signature.inputs:
                desc_of(op).inputs[slots.whole] = [_joined(Rewriter(op, _translate), names)]
            else:
                raise NotImplementedError(f"with a tensor for {name}")
    known = {*signature.inputs, *table_slots(op.type).values()}
    if extra := [slot for slot, xs in desc_of(op).inputs.items() if xs and slot not in known]:
        raise NotImplementedError(f"with the input {extra[0]}")
    _fit_attributes(op, signature)
    _keep(op)


def _kernel_dtype(op: Operator) -> DType:
    """Return the dtype by which Paddle chooses the op's kernel."""
    definition = ops.lookup(op.type)
    slots = _MAIN_SLOTS.get(op.type) or list(definition.inputs if definition else ())[:1]
    names = [
        name for slot in slots for name in desc_of(op).inputs.get(slot, ())
    ] or op.output_arg_names
    return op.block._var_recursive(names[0]).dtype if names else INT32


def _widen(op: Operator, narrow: DType, signature: Signature) -> None:
    """Compute in a dtype that Paddle has a kernel for, and that holds every value exactly."""
    exact = [x for x in _WIDER if x in signature.dtypes and np.can_cast(narrow, x)]
    if not exact or (np.dtype(exact[0]).kind == "f" and narrow.kind != "f"):
        raise NotImplementedError(f"of {narrow}")
    out, wide, casts = Rewriter(op, _translate), np.dtype(exact[0]), []
    for slot, names in desc_of(op).inputs.items():
        if slot not in ("Mask", "Condition"):
            desc_of(op).inputs[slot] = [
                out.cast(x, wide) if out.type_of(x).dtype == narrow else x for x in names
            ]
    for name in {"dtype", "out_dtype"}.intersection(desc_of(op).attrs):
        if desc_of(op).attrs[name] == ops.dtype_code(narrow):
            desc_of(op).attrs[name] = ops.dtype_code(wide)
    for slot, types in result_types(op).items():
        for i, (name, type) in enumerate(
            zip(desc_of(op).outputs.get(slot, ()), types, strict=False)
        ):
            if type.dtype != out.type_of(name).dtype:
                desc_of(op).outputs[slot][i] = out.variable("wide", type)
                casts.append((desc_of(op).outputs[slot][i], out.type_of(name).dtype, name))
    _accept(op)
    for cast in casts:
        out.cast(*cast)


def _joined(out: Rewriter, entries: Sequence[str]) -> str:
    pieces = [out.emit("reshape2", {"X": out.cast(x, INT32)}, shape=[1]) for x in entries]
    return out.emit("concat", {"X": pieces})


def _fit_attributes(op: Operator, signature: Signature) -> None:
    definition, defaults = ops.lookup(op.type), _own_defaults(op.type)
    for name, value in list(desc_of(op).attrs.items()):
        if name in signature.attrs:
            desc_of(op).attrs[name] = _converted(name, value, signature.attrs[name])
        elif name not in LABELS and (op.type, name) != ("assign_value", "values"):
            del desc_of(op).attrs[name]
            is_used = definition is not None and name in definition.attributes
            if is_used and (name not in defaults or not np.array_equal(value, defaults[name])):
                raise NotImplementedError(f"with {name}={value!r}")
    for name in signature.attrs.keys() - desc_of(op).attrs.keys() - signature.defaults.keys():
        if signature.attrs[name] not in ("INTS", "LONGS"):
            raise NotImplementedError(f"without {name}")
        desc_of(op).attrs[name] = []  # A tensor stands in for it.
    desc_of(op).attrs = dict(sorted(desc_of(op).attrs.items()))


def _converted(name: str, value: Any, type: str) -> Any:
    if isinstance(value, FromTensors):
        return value
    plain = np.asarray(value)
    if type in ("INT", "INTS") and plain.size and np.abs(plain).max() >= 2**31:
        if name in ("starts", "ends"):  # These stand for an open bound, in Paddle too.
            return plain.clip(-(2**31), 2**31 - 1).tolist()
        raise NotImplementedError(f"with {name}={value}, which needs more than 32 bits")
    return plain.astype({"BOOL": bool, "INT": int}.get(type, plain.dtype)).tolist()


def _add_spare_output(op: Operator, slot: str) -> None:
    """Paddle's op also writes what its gradient needs, into variables that nothing reads."""
    first = op.block._var_recursive(op.output_arg_names[0])
    type = type_of(first).with_shape([UNKNOWN])
    if slot == "XShape":
        type = type.with_shape(
            (0, *type_of(op.block._var_recursive(op.input_arg_names[0])).shape[:8])
        )
    desc_of(op).outputs[slot] = [new_variable(op.block, f"{first.name}.{slot}", type).name]


def _add_scopes(block: BlockDesc) -> None:
    for position, op in enumerate(block.ops):
        if op.type in _SCOPE_SLOTS:
            name = f"@SCOPE_{block.index}_{position}"
            block.vars.add(name=name, type={"kind": VarType.STEP_SCOPES})
            op.outputs.add(name=_SCOPE_SLOTS[op.type], vars=[name])


def _add_interface(block: BlockDesc, feeds: Sequence[str], fetches: Sequence[str]) -> None:
    def port(type: str, source: str, target: str, column: int) -> OpDesc:
        return OpDesc(
            type=type,
            inputs=[OpDesc.Slot(name="X", vars=[source])],
            outputs=[OpDesc.Slot(name="Out", vars=[target])],
            attrs=[encode("col", column), encode("op_role", 0)],
        )

    if taken := [var.name for var in block.vars if var.name in ("feed", "fetch")]:
        raise ValueError(f"Paddle's files reserve the name '{taken[0]}'; rename that variable")
    block.vars.add(name="feed", type={"kind": VarType.FEED}, persistable=True)
    block.vars.add(name="fetch", type={"kind": VarType.FETCH}, persistable=True)
    for column, name in enumerate(feeds):
        block.ops.insert(column, port("feed", "feed", name, column))
    block.ops.extend(port("fetch", name, "fetch", column) for column, name in enumerate(fetches))
