"""Turns the ops of Paddle's files into staticflow's. Nothing that changes a result is dropped."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

from staticflow._engine import ops
from staticflow._engine.compiler.tracing.tracer import RULES
from staticflow._engine.formats.attributes import FromTensors
from staticflow._engine.formats.dialect import paddle1_import
from staticflow._engine.formats.dialect.import_rules import IMPORT_RULES
from staticflow._engine.formats.dialect.rewriting import (
    Rewriter,
    Rule,
    result_types,
    rewrite,
    unchanged,
)
from staticflow._engine.formats.dialect.signatures import Signature, signature_of
from staticflow._engine.ops.lod import TABLE_SLOT
from staticflow._engine.program import Operator, Program
from staticflow._engine.program.block import add_op
from staticflow._engine.program.feeding import TABLE_TYPE, feeding_of, table_slots
from staticflow._engine.program.labels import LABELS
from staticflow._engine.program.nesting import SCAN_OP
from staticflow._engine.program.operator import desc_of

# These choose among kernels or devices, describe the op, or matter only to Paddle's gradients.
_HARMLESS = frozenset(
    """op_role_var op_callstack op_device with_quant_attr is_test name use_cudnn use_mkldnn
    use_onednn use_quantizer mkldnn_data_type onednn_data_type force_fp32_output force_cpu
    place_type workspace_size_MB exhaustive_search use_addto x_data_format y_data_format
    fuse_brelu_threshold fuse_alpha fuse_beta skip_eager_deletion_vars out_threshold struct_name
    in_dtype infer_flags numeric_stable_mode is_sparse remote_prefetch grad_inplace trainer_id
    slot inplace fix_seed is_forward""".split()  # noqa: SIM905
)
_HARMLESS_IN = {
    "softmax": {"data_format"},
    "transpose2": {"data_format"},
    "top_k_v2": {"sorted"},  # Sorted results are one of the orders that it allows.
    "unique": {"return_index", "return_inverse", "return_counts"},
    "unique_consecutive": {"return_inverse", "return_counts"},
    "rnn": {"input_size", "hidden_size"},
    "unpool": {"unpooling_type"},
    "unpool3d": {"unpooling_type"},
    "set_value": {"dtype"},
    "p_norm": {"epsilon"},
    "data_norm": {"summary_decay_rate", "sync_stats", "data_layout"},
    "assign_value": {"fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values"},
}
# What staticflow computes, where that is not the default or Paddle 2.6 has no such attribute.
_IMPLEMENTED: dict[str, dict[str, object]] = {
    "hard_swish": {"threshold": 6, "scale": 6, "offset": 3},
    "relu6": {"threshold": 6},
    "swish": {"beta": 1},
    "mish": {"threshold": 20},
    "unique": {"is_sorted": True},
    "kldiv_loss": {"reduction": "none"},
    "conditional_block": {"is_scalar_condition": True},
}
_SCAN_ATTRS = {"rows", "states", "new_states", "outputs", "reverse"}
_LAYOUTS = {"NCHW", "NHWC", "NCDHW", "NDHWC", "NCL", "NLC", "NCW", "NWC", "NC", "AnyLayout"}
_CHOICES = {
    "data_format": _LAYOUTS,
    "data_layout": _LAYOUTS,
    "padding_algorithm": {"EXPLICIT", "SAME", "VALID"},
    "pooling_type": {"max", "avg"},
    "dropout_implementation": {"upscale_in_train", "downgrade_in_infer"},
    "interp_method": {"nearest", "linear", "bilinear", "trilinear", "bicubic"},
    "reduction": {"none", "mean", "sum", "batchmean"},
    "padding_mode": {"zeros", "border", "reflection"},
    "mode": {"all", "channel", "element", "constant", "reflect", "replicate", "edge", "circular"}
    | {"bilinear", "nearest", "LSTM", "GRU", "RNN_TANH", "RNN_RELU"},
}


def from_paddle(program: Program, fetches: Collection[str], respell: Rule = unchanged) -> None:
    """`respell` first turns each op into ops of Paddle 2.6."""
    _translate(program, fetches, respell, _accept)


def from_paddle_1(program: Program, fetches: Collection[str]) -> None:
    _translate(program, fetches, paddle1_import.respell, _accept_with_an_axis)


def _translate(
    program: Program, fetches: Collection[str], respell: Rule, accept: Callable[[Operator], None]
) -> None:
    read = {name for block in program.blocks for op in block.ops for name in op.input_arg_names}
    read.update(fetches)

    translate = functools.partial(translate_op, read=read, accept=accept)
    rewrite(
        program,
        lambda op: respell(Rewriter(op, translate), op),
        "staticflow does not have these ops",
    )


def translate_op(op: Operator, read: Collection[str], accept: Callable[[Operator], None]) -> None:
    """Pass `accept` the ops that stand for `op`. Its spare outputs stay only if they are `read`."""
    signature = signature_of(op.type)
    if op.type not in IMPORT_RULES and op.type not in RULES and not ops.lookup(op.type):
        raise NotImplementedError
    desc_of(op).inputs = {slot: names for slot, names in desc_of(op).inputs.items() if names}
    desc_of(op).attrs = (
        {**signature.defaults, **desc_of(op).attrs} if signature else desc_of(op).attrs
    )
    _check_kinds(op, signature)
    if op.type not in RULES:
        own = getattr(ops.lookup(op.type), "outputs", ["Out", "Y"])
        outputs = desc_of(op).outputs.items()
        desc_of(op).outputs = {
            slot: xs for slot, xs in outputs if slot in own or any(x in read for x in xs)
        }
    IMPORT_RULES.get(op.type, unchanged)(Rewriter(op, accept), op)


def _check_kinds(op: Operator, signature: Signature | None) -> None:
    for name, value in desc_of(op).attrs.items():
        if isinstance(value, FromTensors):
            continue
        if signature and name in signature.attrs and not signature.admits(name, value):
            raise ValueError(f"its attribute {name} must be {signature.attrs[name]}")
        if isinstance(value, str) and value not in _CHOICES.get(name, [value]):
            raise NotImplementedError(f"with {name}={value!r}")
        if name in LABELS and not isinstance(value, str if name == "op_namescope" else int):
            raise ValueError(f"its attribute {name} cannot be {value!r}")


def _accept(op: Operator) -> None:
    check_native(op)
    add_op(op.block, op)


def check_native(op: Operator) -> None:
    """Drop the attributes that change nothing, and raise for what the definition lacks."""
    definition = ops.lookup(op.type)
    used = {*LABELS, *(definition.attributes if definition else ["sub_block", "axis", "use_stack"])}
    used |= _SCAN_ATTRS if op.type == SCAN_OP else set()
    used |= {"seed"} if definition and definition.draws else set()
    used |= (
        {"is_scalar_condition"} if desc_of(op).attrs.get("is_scalar_condition") is True else set()
    )
    for name, value in list(desc_of(op).attrs.items()):
        if isinstance(value, FromTensors):
            _as_stand_in(op, name, value)
        elif name not in used and not _is_neutral(op.type, name, desc_of(op).attrs.pop(name)):
            raise NotImplementedError(f"with {name}={value!r}")
    if definition:
        desc_of(op).outputs = {slot: names for slot, names in desc_of(op).outputs.items() if names}
        slots = {*definition.inputs, *(x for pair in definition.stand_ins.values() for x in pair)}
        if extra := [
            *desc_of(op).inputs.keys() - slots,
            *desc_of(op).outputs.keys() - set(definition.outputs),
        ]:
            raise NotImplementedError(f"with the slot {min(extra)}")
        _add_tables(op, definition.outputs)


def _accept_with_an_axis(op: Operator) -> None:
    """Paddle 1 gives a single value the shape [1]."""
    _accept(op)
    out, outputs = Rewriter(op, _accept), desc_of(op).outputs
    for slot, names in outputs.items() if ops.lookup(op.type) and op.type != "assign" else ():
        type = result_types(op)[slot][0] if out.type_of(names[0]).shape == (1,) else None
        if type and not type.shape:
            result, names[0] = names[0], out.variable("scalar", type)
            out.emit("reshape2", {"X": names[0]}, result, shape=[1])


def _add_tables(op: Operator, outputs: Collection[str]) -> None:
    """Paddle's tensors know their sequences, where staticflow's ops read and write tables."""
    desc, tables = desc_of(op), feeding_of(op.block.program).tables
    for slot, table_slot in table_slots(op.type).items():
        if found := [tables[name] for name in desc.inputs.get(slot, ()) if name in tables]:
            desc.inputs[table_slot] = found
    if (slot := "Out" + TABLE_SLOT) in outputs:
        desc.outputs[slot] = [Rewriter(op, _accept).variable("table", TABLE_TYPE)]


def _is_neutral(op_type: str, name: str, value: Any) -> bool:
    if name in _HARMLESS or name in _HARMLESS_IN.get(op_type, ()):
        return True
    signature = signature_of(op_type)
    known = {**(signature.defaults if signature else {}), **_IMPLEMENTED.get(op_type, {})}
    if name in known:
        return bool(value == known[name])
    if name.startswith("Scale_"):  # For quantized kernels.
        return value in (1, [1])
    return not value


def _as_stand_in(op: Operator, name: str, value: FromTensors) -> None:
    slots = getattr(ops.lookup(op.type), "stand_ins", {}).get(name)
    is_whole = isinstance(value.names, str)
    if not slots or not (slot := slots.whole if is_whole else slots.entries):
        raise NotImplementedError(f"with a tensor for {name}")
    desc_of(op).inputs[slot] = [value.names] if isinstance(value.names, str) else value.names
    del desc_of(op).attrs[name]
