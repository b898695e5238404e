"""staticflow's ops, and forms of ops, that Paddle spells in another way or composes."""

from __future__ import annotations

from typing import Any

import numpy as np

from staticflow import ops
from staticflow.formats.attributes import FromTensors
from staticflow.formats.dialect.rewriting import Rewriter, Rules
from staticflow.graph import INT32, INT64
from staticflow.program import Operator

EXPORT_RULES = Rules()
rule = EXPORT_RULES.of


def _stating(op_type: str, **attrs: object) -> None:
    """Have the op say what staticflow's always does."""

    @rule(op_type)
    def stated(out: Rewriter, op: Operator) -> None:
        op._attrs |= attrs
        out.keep(op)


_stating("kldiv_loss", reduction="none")
_stating("unique", return_index=True, return_inverse=True, return_counts=True, is_sorted=True)
_stating("unique_consecutive", return_inverse=True, return_counts=True)
_stating("unpool", unpooling_type="max")
_stating("print", tensor_name="")
_stating("assert", tensor_names=())


@rule("cast")
def _cast(out: Rewriter, op: Operator) -> None:
    op._attrs["in_dtype"] = ops.dtype_code(out.type_of(*op.input("X")).dtype)
    out.keep(op)


@rule("fill_constant")
def _fill(out: Rewriter, op: Operator) -> None:
    """Only the text holds all digits."""
    value, dtype = op.attr("value"), ops.dtype_from_code(op.attr("dtype"))
    if not op.attr("str_value") and np.isfinite(float(value)) and np.float32(value).item() != value:
        op._attrs["str_value"] = repr(float(value) if dtype.kind == "f" else int(value))
    if "ValueTensor" in op._inputs:
        op._inputs["ValueTensor"] = [out.cast(op.input("ValueTensor")[0], dtype)]
    out.keep(op)


@rule("expand_as_v2")
def _expand_as(out: Rewriter, op: Operator) -> None:
    shape = out.type_of(*op.input("Y")).shape
    op._attrs["target_shape"] = list(map(int, shape))
    out.keep(op)


@rule("range")
def _range(out: Rewriter, op: Operator) -> None:
    del op._attrs["length"]
    dtype = out.type_of(*op.input("Start")).dtype
    op._inputs = {slot: [out.cast(name, dtype)] for slot, (name,) in op._inputs.items()}
    out.keep(op)


@rule("linspace")
def _linspace(out: Rewriter, op: Operator) -> None:
    count = op._attrs.pop("num", None)
    given = op._inputs.get("Num")
    op._inputs["Num"] = [out.cast(given[0], INT32) if given else out.full([1], count, INT32)]
    out.keep(op)


@rule("slice", "strided_slice")
def _slice(out: Rewriter, op: Operator) -> None:
    is_fixed = set(op._inputs) == {"Input"}
    op._attrs["infer_flags"] = [1 if is_fixed else -1] * len(op.attr("axes"))
    out.keep(op)


@rule("set_value")
def _set_value(out: Rewriter, op: Operator) -> None:
    op._attrs["dtype"] = ops.dtype_code(out.type_of(*op.input("Input")).dtype)
    out.keep(op)


@rule("gather", "gather_nd")
def _gather(out: Rewriter, op: Operator) -> None:
    """Paddle's ops take no index that counts from the end."""
    if op._attrs.pop("from_the_end"):
        (index,), x = op.input("Index"), op.input("X")
        type, rank = out.type_of(index), len(out.type_of(*x).shape)
        start = op.attr("axis") % rank if op.type == "gather" else 0
        count = 1 if op.type == "gather" else type.shape[-1]
        sizes = out.emit(
            "slice",
            {"Input": out.emit("shape", {"Input": x})},
            axes=[0],
            starts=[start],
            ends=[start + count],
            decrease_axis=[0] if op.type == "gather" else [],
        )
        is_negative = out.binary("less_than", index, out.full([], 0, type.dtype))
        wrapped = out.binary("elementwise_add", index, out.cast(sizes, type.dtype))
        op._inputs["Index"] = [
            out.emit("where", {"Condition": is_negative, "X": wrapped, "Y": index})
        ]
    out.keep(op)


@rule("addmv", "baddbmm")
def _scaled_sum(out: Rewriter, op: Operator) -> None:
    product = out.emit("matmul_v2", {slot: op.input(slot) for slot in "XY"})
    terms = [
        out.emit("scale", {"X": x}, scale=factor) if factor else out.emit("fill_any_like", {"X": x})
        for x, factor in ((product, op.attr("Alpha")), (op.input("Input")[0], op.attr("Beta")))
    ]
    out.binary("elementwise_add", terms[0], terms[1], op.output("Out"))


@rule("dropout", "dropout_nd", "alpha_dropout")
def _dropout(out: Rewriter, op: Operator) -> None:
    if op.attr("is_test"):  # The mask, and so its axes, play no part.
        if op.type == "alpha_dropout":
            op._attrs["dropout_implementation"] = "upscale_in_train"
        op.type, op._attrs["axis"] = "dropout", ()
    if share := op._inputs.pop("DropoutProb", None):
        op._attrs["dropout_prob"] = FromTensors(share[0])
    out.keep(op)


@rule("data_norm")
def _data_norm(out: Rewriter, op: Operator) -> None:
    op._attrs["enable_scale_and_shift"] = "scale_w" in op._inputs
    out.keep(op)


@rule("reduce_all", "reduce_any", "reduce_amax", "reduce_amin")
def _reduction(out: Rewriter, op: Operator) -> None:
    op._inputs = {slot.replace("Axes", "Axis"): names for slot, names in op._inputs.items()}
    out.keep(op)


@rule("write_to_array")
def _write_to_array(out: Rewriter, op: Operator) -> None:
    del op._inputs["Array"]
    out.keep(op)


@rule("rnn")
def _rnn(out: Rewriter, op: Operator) -> None:
    from_input, from_state = map(out.type_of, op.input("WeightList")[:2])
    op._attrs |= {"input_size": from_input.shape[1], "hidden_size": from_state.shape[1]}
    if lengths := op._inputs.get("SequenceLength"):
        op._inputs["SequenceLength"] = [out.cast(lengths[0], INT32)]
    out.keep(op)


@rule("cell_scan")
def _cell_scan(out: Rewriter, op: Operator) -> None:
    """Paddle's `rnn` runs backwards only as the second half of a bidirectional layer."""
    (x,), weights, lengths = (
        op.input("Input"),
        op.input("WeightList"),
        op._inputs.get("SequenceLength"),
    )
    copies, width = 1 + op.attr("is_reverse"), out.type_of(weights[1]).shape[1]

    def run(x: str, states: list[str], copies: int, lengths: list[str] | None) -> list[str]:
        inputs = {
            "Input": x,
            "PreState": [out.emit("stack", {"X": [state] * copies}) for state in states],
            "WeightList": weights[:2] * copies + weights[2:] * copies,
            "SequenceLength": lengths or [],
        }
        attrs: dict[str, Any] = {
            "num_layers": 1,
            "is_bidirec": copies == 2,
            "dropout_prob": 0.0,
            "is_test": True,
        }
        return out.emit_all("rnn", inputs, mode=op.attr("mode"), **attrs)

    outputs, *finals = run(x, op.input("PreState"), copies, lengths)
    last = {"axes": [0], "starts": [copies - 1], "ends": [copies], "decrease_axis": [0]}
    for final, result in zip(finals, op.output("State"), strict=True):
        out.emit("slice", {"Input": final}, result, **last)
    half = {"axes": [2], "starts": [(copies - 1) * width], "ends": [copies * width]}
    outputs = out.emit("slice", {"Input": outputs}, () if lengths else op.output("Out"), **half)
    if not lengths:
        return

    # At padding, `rnn` gives zeros. The cell gives one step from the state that is being held.
    def rows(x: str) -> str:
        return out.emit("flatten_contiguous_range", {"X": x}, start_axis=0, stop_axis=1)

    zeros = out.emit("fill_any_like", {"X": outputs})
    held = op.input("PreState") if op.attr("is_reverse") else op.output("State")
    states = [rows(out.binary("elementwise_add", zeros, state)) for state in held]
    padded = run(out.emit("unsqueeze2", {"X": rows(x)}, axes=[0]), states, 1, None)[0]
    padded = out.emit("reshape2", {"X": padded, "Shape": out.emit("shape", {"Input": outputs})})
    ones = out.emit("fill_any_like", {"X": outputs}, value=1, dtype=ops.dtype_code(INT64))
    limits = out.cast(out.emit("unsqueeze2", {"X": lengths}, axes=[1]), INT64)
    is_live = out.binary("less_equal", out.emit("cumsum", {"X": ones}, axis=0), limits)
    out.emit("where", {"Condition": is_live, "X": outputs, "Y": padded}, op.output("Out"))
