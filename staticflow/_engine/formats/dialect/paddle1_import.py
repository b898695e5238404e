"""Turns the ops of Paddle 1 into those of Paddle 2.6, where they mean something else."""

from __future__ import annotations

from staticflow._engine import ops
from staticflow._engine.formats.dialect.rewriting import Rewriter, Rules, unchanged
from staticflow._engine.formats.program_pb2 import ProgramDesc
from staticflow._engine.graph import INT64, known
from staticflow._engine.program import Operator
from staticflow._engine.program.feeding import feeding_of
from staticflow._engine.program.operator import desc_of

RULES = Rules()
rule = RULES.of

# Attributes for other kernels than the plain one, each with its default.
_UNUSED: dict[str, object] = {
    **dict.fromkeys(["scale_x", "scale_out"], 1),
    "scale_y": [1],
    "@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@": True,
}


def is_of_paddle_1(desc: ProgramDesc) -> bool:
    """A build between releases has the version 0. Only Paddle 2 marks its parameters."""
    if desc.version.number:
        return desc.version.number < 2_000_000
    return not any(var.is_parameter for var in desc.blocks[0].vars)


def respell(out: Rewriter, op: Operator) -> None:
    desc = desc_of(op)
    for name in _UNUSED.keys() & desc.attrs.keys():
        if desc.attrs[name] == _UNUSED[name]:
            del desc.attrs[name]
    desc.inputs = {slot: names for slot, names in desc.inputs.items() if names}
    RULES.get(op.type, unchanged)(out, op)


@rule("sequence_softmax")
def _without_layout(out: Rewriter, op: Operator) -> None:
    desc_of(op).attrs.pop("data_format", None)
    out.keep(op)


@rule("ctc_align")
def _align_sequences(out: Rewriter, op: Operator) -> None:
    (ids,), tables = op.input("Input"), feeding_of(op.block.program).tables
    if "InputLength" in desc_of(op).inputs:
        out.keep(op)
        return
    fill = out.full([1], 0, out.type_of(ids).dtype)
    steps, lengths = out.emit_all("sequence_pad", {"X": ids, "PadValue": fill, "XLod": tables[ids]})
    inputs = {"Input": out.emit("squeeze2", {"X": steps}, axes=[2]), "InputLength": lengths}
    steps, lengths = out.emit_all("ctc_align", inputs, (), **desc_of(op).attrs)
    out.emit("sequence_unpad", {"X": steps, "Length": lengths}, op.output("Output"))


@rule("roi_align")
def _regions_in_sequences(out: Rewriter, op: Operator) -> None:
    inputs, tables = desc_of(op).inputs, feeding_of(op.block.program).tables
    if table := tables.get(inputs["ROIs"][0]):
        is_named = out.binary("greater_equal", table, out.full([], 0, INT64))
        inputs["RoisNum"] = [out.emit("reduce_sum", {"X": out.cast(is_named, INT64)}, dim=[1])]
    out.keep(op)


@rule("warpctc")
def _only_padded(out: Rewriter, op: Operator) -> None:
    if "LogitsLength" not in desc_of(op).inputs:
        raise NotImplementedError("on sequences with LoD")
    out.keep(op)


@rule("flip", "roll")
def _along_dims(out: Rewriter, op: Operator) -> None:
    if op.has_attr("dims"):
        desc_of(op).attrs["axis"] = desc_of(op).attrs.pop("dims")
    out.keep(op)


@rule("reduce_sum")
def _sum_in_own_dtype(out: Rewriter, op: Operator) -> None:
    desc_of(op).attrs["out_dtype"] = ops.dtype_code(out.type_of(*op.output("Out")).dtype)
    out.keep(op)


@rule("elementwise_floordiv", "elementwise_mod")
def _truncated_division(out: Rewriter, op: Operator) -> None:
    (x,), (y,), axis = op.input("X"), op.input("Y"), desc_of(op).attrs.get("axis", -1)
    quotient = out.emit("elementwise_div", {"X": x, "Y": y}, axis=axis)
    quotient = out.emit("trunc", {"X": quotient}) if out.type_of(x).is_float else quotient
    if op.type == "elementwise_floordiv":
        out.emit("assign", {"X": quotient}, op.output("Out"))
        return
    whole = out.emit("elementwise_mul", {"X": quotient, "Y": y}, axis=axis)
    out.binary("elementwise_sub", x, whole, op.output("Out"))


@rule("relu6")
def _bounded(out: Rewriter, op: Operator) -> None:
    top = desc_of(op).attrs.pop("threshold", 6.0)
    out.finish(op, "brelu", desc_of(op).inputs, t_min=0.0, t_max=top)


@rule("soft_relu")
def _soft_relu(out: Rewriter, op: Operator) -> None:
    limit = desc_of(op).attrs.pop("threshold")
    out.finish(
        op, "softplus", {"X": out.emit("brelu", desc_of(op).inputs, t_min=-limit, t_max=limit)}
    )


@rule("expand_as")
def _tile_as(out: Rewriter, op: Operator) -> None:
    wanted, given = (out.emit("shape", {"Input": op.input(x)}) for x in ("target_tensor", "X"))
    counts = out.binary("elementwise_div", wanted, given)
    out.finish(op, "tile", {"X": op.input("X"), "RepeatTimes": counts}, repeat_times=[])


@rule("nearest_interp", "bilinear_interp")
def _interpolate_by_a_fraction(out: Rewriter, op: Operator) -> None:
    attrs, shape = desc_of(op).attrs, out.type_of(*op.input("X")).shape
    sides = shape[1:3] if attrs.get("data_layout") == "NHWC" else shape[2:]
    if attrs.get("scale", 0) % 1 and known(*sides):
        attrs["out_h"], attrs["out_w"] = (int(side * attrs["scale"]) for side in sides)
        attrs["scale"] = 0.0
    out.keep(op)
