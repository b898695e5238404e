"""Paddle's ops, and forms of ops, that staticflow composes from others."""

from __future__ import annotations

import functools

import numpy as np

from staticflow._engine import ops
from staticflow._engine.formats.attributes import FromTensors
from staticflow._engine.formats.dialect.rewriting import Rewriter, Rules, result_types
from staticflow._engine.graph import BOOL, INT32, INT64, TensorType
from staticflow._engine.ops.slicing import FARTHEST
from staticflow._engine.ops.suppression import COUNT_SLOTS
from staticflow._engine.program import Operator
from staticflow._engine.program.labels import LABELS
from staticflow._engine.program.nesting import (
    BRANCH_OP,
    LOOP_OP,
    SCAN_OP,
    outer_reads,
    outer_writes,
)
from staticflow._engine.program.operator import desc_of, sub_blocks_of
from staticflow._engine.program.variable import is_tensor_array

IMPORT_RULES = Rules()
rule = IMPORT_RULES.of


def _as(new_type: str, *old_types: str, **renamed: str) -> None:
    """Define ops of Paddle 1 as their successor, which may call attributes and slots otherwise."""

    @rule(*old_types)
    def successor(out: Rewriter, op: Operator) -> None:
        op.type = new_type
        desc_of(op).attrs = {
            renamed.get(name, name): value for name, value in desc_of(op).attrs.items()
        }
        desc_of(op).inputs = {
            renamed.get(slot, slot): names for slot, names in desc_of(op).inputs.items()
        }
        out.keep(op)


_as("reduce_mean", "mean")
_as("reshape2", "reshape")
_as("transpose2", "transpose")
_as("squeeze2", "squeeze")
_as("unsqueeze2", "unsqueeze")
_as("top_k_v2", "top_k")
_as("flip", "reverse")
_as("fill_any_like", "fill_zeros_like")
_as("fill_constant", "empty")
_as("channel_shuffle", "shuffle_channel", group="groups")
_as("tile", "expand", expand_times="repeat_times", ExpandTimes="RepeatTimes",
    expand_times_tensor="repeat_times_tensor")  # fmt: skip


@rule("matmul")
def _scaled_matmul(out: Rewriter, op: Operator) -> None:
    alpha = desc_of(op).attrs.pop("alpha")
    op.type = "matmul_v2"
    desc_of(op).attrs |= {
        f"trans_{x.lower()}": desc_of(op).attrs.pop(f"transpose_{x}") for x in "XY"
    }
    if desc_of(op).attrs.pop("head_number") != 1:
        raise NotImplementedError("with several heads")
    if alpha == 1:
        out.keep(op)
        return
    product, result = out.intercept(op, "Out")
    out.emit("scale", {"X": product}, result, scale=alpha)


@rule("flatten2", "flatten")
def _flatten_to_matrix(out: Rewriter, op: Operator) -> None:
    axis = desc_of(op).attrs.pop("axis")
    x = out.emit("unsqueeze2", desc_of(op).inputs, axes=[axis, axis])  # Neither part is empty now.
    x = out.emit("flatten_contiguous_range", {"X": x}, start_axis=axis + 1, stop_axis=-1)
    out.finish(op, "flatten_contiguous_range", {"X": x}, start_axis=0, stop_axis=axis)


@rule("lookup_table")
def _embedding_of_columns(out: Rewriter, op: Operator) -> None:
    ids = out.emit("squeeze2", {"X": op.input("Ids")}, axes=[-1])
    for name in "entry", "table_class":  # For parameter servers.
        desc_of(op).attrs.pop(name, None)
    out.finish(op, "lookup_table_v2", {"Ids": ids, "W": op.input("W")})


@rule("one_hot")
def _one_hot_of_columns(out: Rewriter, op: Operator) -> None:
    ids = out.emit("squeeze2", {"X": op.input("X")}, axes=[-1])
    out.finish(op, "one_hot_v2", desc_of(op).inputs | {"X": [ids]})


@rule("cross_entropy2")
def _cross_entropy_of_hard_labels(out: Rewriter, op: Operator) -> None:
    out.finish(op, "cross_entropy", desc_of(op).inputs)


@rule("nearest_interp", "linear_interp", "bilinear_interp", "bicubic_interp", "trilinear_interp")
def _interpolate_by_one_factor(out: Rewriter, op: Operator) -> None:
    factor, rank = op.attr("scale"), len(out.type_of(*op.input("X")).shape) - 2
    if factor % 1:  # It rounds the sizes first, and derives the step from those.
        raise NotImplementedError("with a fractional scale")
    out.finish(op, f"{op.type}_v2", desc_of(op).inputs, scale=[factor] * rank if factor > 0 else [])


@rule("pad2d")
def _pad_image(out: Rewriter, op: Operator) -> None:
    if "Paddings" in desc_of(op).inputs:
        raise NotImplementedError("with a tensor for paddings")
    top, bottom, left, right = desc_of(op).attrs.pop("paddings")
    is_last, mode = desc_of(op).attrs.pop("data_format") == "NHWC", desc_of(op).attrs.pop("mode")
    depth = [1 if is_last else 2]
    padded = out.emit(
        "pad3d",
        {"X": out.emit("unsqueeze2", desc_of(op).inputs, axes=depth)},
        paddings=[left, right, top, bottom, 0, 0],
        mode="replicate" if mode == "edge" else mode,
        value=desc_of(op).attrs.pop("pad_value"),
        data_format="NDHWC" if is_last else "NCDHW",
    )
    out.finish(op, "squeeze2", {"X": padded}, axes=depth)


@rule("fill_constant_batch_size_like")
def _fill_like_batch(out: Rewriter, op: Operator) -> None:
    source, target = desc_of(op).attrs.pop("input_dim_idx"), desc_of(op).attrs.pop("output_dim_idx")
    shape = out.emit("shape", desc_of(op).inputs)
    sizes = [out.full([1], size, INT32) for size in op.attr("shape")]
    sizes[target] = out.emit(
        "slice", {"Input": shape}, axes=[0], starts=[source], ends=[source + 1]
    )
    desc_of(op).attrs["shape"][target] = -1
    out.finish(op, "fill_constant", {"ShapeTensorList": sizes})


@rule("affine_channel")
def _affine_channel(out: Rewriter, op: Operator) -> None:
    axis = -1 if desc_of(op).attrs.pop("data_layout") == "NHWC" else 1
    scaled = out.emit("elementwise_mul", {"X": op.input("X"), "Y": op.input("Scale")}, axis=axis)
    out.finish(op, "elementwise_add", {"X": scaled, "Y": op.input("Bias")}, axis=axis)


@rule("norm")
def _to_unit_length(out: Rewriter, op: Operator) -> None:
    squares = out.emit("square", desc_of(op).inputs)
    total = out.emit(
        "reduce_sum", {"X": squares}, dim=[desc_of(op).attrs.pop("axis")], keep_dim=True
    )
    length = out.emit(
        "sqrt", {"X": out.emit("scale", {"X": total}, bias=desc_of(op).attrs.pop("epsilon"))}
    )
    out.finish(op, "elementwise_div", {"X": op.input("X"), "Y": length})


@rule("pow")
def _power(out: Rewriter, op: Operator) -> None:
    if "FactorTensor" not in desc_of(op).inputs:
        out.keep(op)
        return
    del desc_of(op).attrs["factor"]
    factor = out.cast(op.input("FactorTensor")[0], out.type_of(*op.input("X")).dtype)
    out.finish(op, "elementwise_pow", {"X": op.input("X"), "Y": factor})


@rule("expand_as_v2")
def _expand_as(out: Rewriter, op: Operator) -> None:
    shape = desc_of(op).attrs.pop("target_shape")
    if "Y" in desc_of(op).inputs:
        out.keep(op)
        return
    out.finish(op, "expand_v2", desc_of(op).inputs, shape=shape)


@rule("fill_any_like")
def _fill_like(out: Rewriter, op: Operator) -> None:
    if not isinstance(value := op.attr("value"), FromTensors):
        out.keep(op)
        return
    del desc_of(op).attrs["value"]
    if op.attr("dtype") == -1:
        desc_of(op).attrs["dtype"] = ops.dtype_code(out.type_of(*op.input("X")).dtype)
    inputs = {
        "ValueTensor": value.names,
        "ShapeTensor": out.emit("shape", {"Input": op.input("X")}),
    }
    out.finish(op, "fill_constant", inputs)


@rule("dropout", "dropout_nd")
def _dropout(out: Rewriter, op: Operator) -> None:
    if isinstance(share := op.attr("dropout_prob"), FromTensors):
        desc_of(op).inputs["DropoutProb"], desc_of(op).attrs["dropout_prob"] = (
            [str(share.names)],
            0.5,
        )
    if op.attr("is_test"):
        desc_of(op).inputs.pop("Seed", None)
    if not desc_of(op).attrs.get("fix_seed"):
        desc_of(op).attrs.pop("seed", None)
    out.keep(op)


@rule("arg_max", "arg_min")
def _position_of_extremum(out: Rewriter, op: Operator) -> None:
    if op.attr("dtype") == -1:
        desc_of(op).attrs["dtype"] = ops.dtype_code(INT64)
    out.keep(op)


@rule("eye")
def _eye(out: Rewriter, op: Operator) -> None:
    if op.attr("num_columns") == -1:
        desc_of(op).attrs["num_columns"] = op.attr("num_rows")
    out.keep(op)


@rule("reduce_all", "reduce_any", "reduce_amax", "reduce_amin")
def _reduction(out: Rewriter, op: Operator) -> None:
    desc_of(op).inputs = {
        slot.replace("Axis", "Axes"): names for slot, names in desc_of(op).inputs.items()
    }
    out.keep(op)


@rule("reduce_sum")
def _sum(out: Rewriter, op: Operator) -> None:
    if op.attr("out_dtype") == -1 and out.type_of(*op.input("X")).dtype in (BOOL, INT32):
        desc_of(op).attrs["out_dtype"] = ops.dtype_code(INT64)
    out.keep(op)


@rule("slice", "strided_slice")
def _open_bounds(out: Rewriter, op: Operator) -> None:
    """Paddle writes the ends of int32 for a bound that is open."""
    if is_tensor_array(op.block._var_recursive(op.input("Input")[0])):
        _item_of_array(out, op)
        return
    attrs, meant = desc_of(op).attrs, {2**31 - 1: FARTHEST, -(2**31): -FARTHEST}
    for name in ("starts", "ends"):
        if isinstance(attrs.get(name), list):
            attrs[name] = [meant.get(bound, bound) for bound in attrs[name]]
    out.keep(op)


def _item_of_array(out: Rewriter, op: Operator) -> None:
    """Paddle's converted code indexes a list by slicing its array."""
    desc, array = desc_of(op), op.input("Input")
    if desc.attrs.get("decrease_axis") != [0]:
        raise NotImplementedError("for a range of an array")
    given = desc.inputs.get("StartsTensor") or desc.inputs.get("StartsTensorList")
    start = out.cast(given[0], INT64) if given else out.full([1], desc.attrs["starts"][0], INT64)
    length = out.variable("length", TensorType((1,), INT64))
    out.keep(
        Operator(op.block, "lod_array_length", {"X": array}, {"Out": [length]}, {}, desc.source)
    )
    is_negative = out.cast(out.binary("less_than", start, out.full([1], 0, INT64)), INT64)
    shift = out.binary("elementwise_mul", is_negative, length)
    desc.attrs = {name: x for name, x in desc.attrs.items() if name in LABELS}
    out.finish(
        op, "read_from_array", {"X": array, "I": out.binary("elementwise_add", start, shift)}
    )


@rule("set_value")
def _set_value(out: Rewriter, op: Operator) -> None:
    numbers, shape, new_axes = (desc_of(op).attrs.pop(x) for x in ("values", "shape", "none_axes"))
    dtype = out.type_of(*op.input("Input")).dtype
    if "ValueTensor" not in desc_of(op).inputs:
        for name in [x for x in desc_of(op).attrs if x.endswith("_values")]:  # Before Paddle 2.5.
            numbers = desc_of(op).attrs.pop(name) or numbers
        values = np.array(numbers, dtype).reshape(shape or -1)
        desc_of(op).inputs["ValueTensor"] = [out.constant(values)]
    # The value may have the axes that `None` adds to the region. Both end at the same axis.
    is_new = []
    for axis in range(len(out.type_of(*op.input("Input")).shape)):
        is_new += [True] * new_axes.count(axis) + [False] * (axis not in op.attr("decrease_axes"))
    is_new += [True] * (len(new_axes) - sum(is_new))
    rank = min(len(out.type_of(*op.input("ValueTensor")).shape), len(is_new))
    if axes := [axis for axis in range(-rank, 0) if is_new[axis]]:
        desc_of(op).inputs["ValueTensor"] = [
            out.emit("squeeze2", {"X": op.input("ValueTensor")}, axes=axes)
        ]
    _open_bounds(out, op)


@rule("index_put")
def _index_put(out: Rewriter, op: Operator) -> None:
    """A mask stands for the positions at which it is true, along each of its axes."""
    indices = []
    for name in op.input("indices"):
        if out.type_of(name).dtype == BOOL:
            positions = out.emit("where_index", {"Condition": name})
            indices += out.emit_all("unbind", {"X": positions}, axis=1)
        else:
            indices.append(name)
    desc_of(op).inputs["indices"] = indices
    out.keep(op)


@rule("expand_v2")
def _expand(out: Rewriter, op: Operator) -> None:
    if "expand_shapes_tensor" in desc_of(op).inputs:  # Paddle marks their places with -2.
        desc_of(op).attrs["shape"] = [max(size, -1) for size in op.attr("shape")]
    out.keep(op)


@rule("multi_dot")
def _multi_dot(out: Rewriter, op: Operator) -> None:
    *others, last = op.input("X")
    product = functools.reduce(functools.partial(out.binary, "matmul_v2"), others)
    out.finish(op, "matmul_v2", {"X": product, "Y": last})


@rule("bilinear_tensor_product")
def _bilinear(out: Rewriter, op: Operator) -> None:
    operands = {"Operands": [*op.input("X"), *op.input("Weight"), *op.input("Y")]}
    if "Bias" not in desc_of(op).inputs:
        out.finish(op, "einsum", operands, equation="ni,kij,nj->nk")
        return
    product = out.emit("einsum", operands, equation="ni,kij,nj->nk")
    out.finish(op, "elementwise_add", {"X": product, "Y": op.input("Bias")})


@rule("is_empty")
def _is_empty(out: Rewriter, op: Operator) -> None:
    count = out.emit("size", {"Input": op.input("X")})
    out.finish(op, "equal", {"X": count, "Y": out.full([], 0, INT64)})


@rule("softmax_with_cross_entropy")
def _cross_entropy(out: Rewriter, op: Operator) -> None:
    if result := desc_of(op).outputs.pop("Softmax", None):
        op_type = "softmax" if op.attr("use_softmax") else "assign"
        attrs = {"axis": op.attr("axis")} if op.attr("use_softmax") else {}
        out.emit(op_type, {"X": op.input("Logits")}, result, **attrs)
    out.keep(op)


@rule("kldiv_loss")
def _divergence(out: Rewriter, op: Operator) -> None:
    how, desc_of(op).attrs["reduction"] = op.attr("reduction"), "none"
    if how == "none":
        out.keep(op)
        return
    if how == "batchmean":
        raise NotImplementedError("with reduction='batchmean'")
    losses, result = out.intercept(op, "Loss")
    out.emit(f"reduce_{how}", {"X": losses}, result)


@rule("data_norm")
def _data_norm(out: Rewriter, op: Operator) -> None:
    if not desc_of(op).attrs.pop("enable_scale_and_shift"):
        desc_of(op).inputs = {
            x: names for x, names in desc_of(op).inputs.items() if x not in ("scale_w", "bias")
        }
    out.keep(op)


@rule("multiclass_nms", "multiclass_nms2", "multiclass_nms3", "matrix_nms")
def _detections(out: Rewriter, op: Operator) -> None:
    """The older forms count each image's detections only in a LoD."""
    if len(out.type_of(*op.input("Scores")).shape) != 3:
        raise NotImplementedError("with a box for each class")
    op.type = op.type if op.type in COUNT_SLOTS else "multiclass_nms3"
    slot = COUNT_SLOTS[op.type]
    if not desc_of(op).outputs.get(slot):
        desc_of(op).outputs[slot] = [out.variable("counts", result_types(op)[slot][0])]
    out.keep(op)


@rule("write_to_array")
def _write_to_array(out: Rewriter, op: Operator) -> None:
    desc_of(op).inputs["Array"] = op.output("Out")
    out.keep(op)


@rule(BRANCH_OP, LOOP_OP, SCAN_OP)
def _owner(out: Rewriter, op: Operator) -> None:
    """Paddle's lists of what a block reads and writes are loose, so they are made anew."""
    (block,) = sub_blocks_of(op)
    desc_of(op).inputs["Input" if op.type == BRANCH_OP else "X"] = [
        x.name for x in outer_reads(block)
    ]
    for slot in ("Sequences", "States") if op.type == SCAN_OP else ():
        desc_of(op).inputs.setdefault(slot, [])
    desc_of(op).outputs["Out"] = [x.name for x in outer_writes(block)]
    out.keep(op)
