"""The export rules for the ops of layers: pools, dropout, losses and recurrent networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from staticflow._engine import ops
from staticflow._engine.formats.attributes import FromTensors
from staticflow._engine.formats.dialect.foreign_pools import export_foreign_pool
from staticflow._engine.formats.dialect.rewriting import Rewriter, Rules
from staticflow._engine.graph import INT32, INT64, known
from staticflow._engine.program import Operator
from staticflow._engine.program.operator import desc_of

LAYER_RULES = Rules()
rule = LAYER_RULES.of


def _fixed(sizes: Sequence[int]) -> list[int]:
    if not known(*sizes):
        raise NotImplementedError("whose output has a size that only a run can tell")
    return list(sizes)


@rule("pool2d", "pool3d", "max_pool2d_with_index", "max_pool3d_with_index")
def _pool(out: Rewriter, op: Operator) -> None:
    """Paddle has no -1 for "keep the size", and only its op with an index adapts a maximum."""
    is_last = desc_of(op).attrs.get("data_format", "").endswith("C")
    if op.attr("adaptive") and set(desc_of(op).inputs) == {"X"} and -1 in op.attr("ksize"):
        shape = out.type_of(*op.output("Out")).shape
        desc_of(op).attrs["ksize"] = _fixed(shape[1:-1] if is_last else shape[2:])
    if desc_of(op).attrs.pop("starts_inside"):
        export_foreign_pool(out, op)
    elif not op.attr("adaptive") or desc_of(op).attrs.get("pooling_type") != "max":
        out.keep(op)
    elif is_last:
        raise NotImplementedError("for an adaptive maximum with channels last")
    else:
        attrs = {name: op.attr(name) for name in ("ksize", "strides", "paddings", "global_pooling")}
        out.emit(
            f"max_{op.type}_with_index",
            desc_of(op).inputs,
            op.output("Out"),
            adaptive=True,
            **attrs,
        )


@rule("unpool", "unpool3d")
def _unpool(out: Rewriter, op: Operator) -> None:
    desc_of(op).attrs["output_size"] = _fixed(out.type_of(*op.output("Out")).shape[2:])
    desc_of(op).attrs["unpooling_type"] = "max"
    out.keep(op)


@rule("nll_loss")
def _nll_loss(out: Rewriter, op: Operator) -> None:
    """Paddle's takes rows or images."""
    (x,), label = op.input("X"), out.cast(op.input("Label")[0], INT64)
    rank = len(out.type_of(x).shape)
    if len(out.type_of(label).shape) == rank:
        label = out.emit("squeeze2", {"X": label}, axes=[1])
    desc_of(op).inputs["Label"] = [label]
    if rank in (2, 4):
        out.keep(op)
        return
    desc_of(op).inputs["X"] = [out.emit("reshape2", {"X": x}, shape=[0, 0, 1, -1])]
    desc_of(op).inputs["Label"] = [out.emit("reshape2", {"X": label}, shape=[0, 1, -1])]
    if op.attr("reduction") != "none":
        out.keep(op)
        return
    losses, result = out.intercept(op, "Out")
    out.emit("reshape2", {"X": losses, "Shape": out.emit("shape", {"Input": label})}, result)


@rule("dropout", "dropout_nd", "alpha_dropout")
def _dropout(out: Rewriter, op: Operator) -> None:
    if op.attr("is_test"):  # The mask, and so its axes, play no part.
        if op.type == "alpha_dropout":
            desc_of(op).attrs["dropout_implementation"] = "upscale_in_train"
        op.type, desc_of(op).attrs["axis"] = "dropout", ()
    if share := desc_of(op).inputs.pop("DropoutProb", None):
        desc_of(op).attrs["dropout_prob"] = FromTensors(share[0])
    out.keep(op)


@rule("data_norm")
def _data_norm(out: Rewriter, op: Operator) -> None:
    desc_of(op).attrs["enable_scale_and_shift"] = "scale_w" in desc_of(op).inputs
    out.keep(op)


@rule("rnn")
def _rnn(out: Rewriter, op: Operator) -> None:
    from_input, from_state = map(out.type_of, op.input("WeightList")[:2])
    desc_of(op).attrs |= {"input_size": from_input.shape[1], "hidden_size": from_state.shape[1]}
    if lengths := desc_of(op).inputs.get("SequenceLength"):
        desc_of(op).inputs["SequenceLength"] = [out.cast(lengths[0], INT32)]
    out.keep(op)


@rule("cell_scan")
def _cell_scan(out: Rewriter, op: Operator) -> None:
    """Paddle's `rnn` runs backwards only as the second half of a bidirectional layer."""
    (x,), weights, lengths = (
        op.input("Input"),
        op.input("WeightList"),
        desc_of(op).inputs.get("SequenceLength"),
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
