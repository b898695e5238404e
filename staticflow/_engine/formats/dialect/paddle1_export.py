"""Spells a model for Paddle 1.8, which lacks some ops of Paddle 2, and 0-d tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from staticflow._engine.formats.dialect.rewriting import Rewriter, Rules, unchanged
from staticflow._engine.graph import BOOL, INT32, DType, known
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Operator
from staticflow._engine.program.block import add_op
from staticflow._engine.program.operator import desc_of, sub_blocks_of

VERSION = 1_008_005

RULES = Rules()
rule = RULES.of

_WITHOUT_BOOLS = ("flatten_contiguous_range", "reshape2", "squeeze2", "transpose2", "unsqueeze2")
DROPPED = {
    "cos_sim": ["XNorm", "YNorm"],
    "lstm_unit": [],
    "lstmp": ["BatchGate", "BatchCellPreAct", "BatchHidden"],
}
"""The ops that only Paddle 1 has, each with the outputs that staticflow's lacks."""
OPS = frozenset(
    """abs accuracy acos add_position_encoding addmm affine_grid allclose arg_max arg_min
    argsort asin assert assign assign_value atan batch_norm bce_loss bicubic_interp
    bilinear_interp bmm box_coder brelu cast ceil clip clip_by_norm concat conditional_block
    conv2d conv2d_transpose conv3d conv3d_transpose cos cos_sim crf_decoding crop_tensor
    cross_entropy ctc_align cumsum data_norm depthwise_conv2d depthwise_conv2d_transpose
    dist dot dropout elementwise_add elementwise_div elementwise_floordiv elementwise_max
    elementwise_min elementwise_mod elementwise_mul elementwise_pow elementwise_sub elu
    equal erf exp expand eye fill_any_like fill_constant flatten2 floor gather gather_nd
    gaussian_random gelu greater_equal greater_than grid_sampler group_norm gru gru_unit
    hard_shrink hard_sigmoid hard_swish huber_loss im2sequence increment index_sample
    index_select instance_norm kldiv_loss label_smooth layer_norm leaky_relu less_equal
    less_than linear_chain_crf linspace lod_array_length lod_reset log log1p log_loss
    logical_and logical_not logical_or logical_xor logsigmoid lookup_table_v2 lrn lstm
    lstm_unit lstmp matmul max_pool2d_with_index max_pool3d_with_index maxout meshgrid mish
    mul multiclass_nms multiplex nearest_interp not_equal one_hot_v2 pad pad2d pixel_shuffle
    pool2d pool3d pow prelu print prior_box range read_from_array reciprocal reduce_all
    reduce_any reduce_max reduce_mean reduce_min reduce_prod reduce_sum relu relu6 reshape2
    reverse round row_conv rsqrt scale scan scatter scatter_nd_add select_input selu
    sequence_concat sequence_conv sequence_enumerate sequence_expand sequence_expand_as
    sequence_mask sequence_pad sequence_pool sequence_reshape sequence_reverse
    sequence_scatter sequence_slice sequence_softmax sequence_unpad shape shuffle_channel
    sigmoid sigmoid_cross_entropy_with_logits sign sin size slice softmax
    softmax_with_cross_entropy softplus softshrink softsign split sqrt square
    squared_l2_norm squeeze2 stack stanh strided_slice sum swish tanh tanh_shrink
    tensor_array_to_tensor thresholded_relu top_k transpose2 tril_triu trilinear_interp
    unfold uniform_random unsqueeze2 unstack warpctc where where_index while write_to_array
    yolo_box""".split()  # noqa: SIM905
)
"""Those that the rules leave, and that Paddle 1.8 has."""


def respell(out: Rewriter, op: Operator) -> None:
    """Take an op of Paddle 2.6. It stays as it is, if Paddle 1.8 has nothing like it."""
    desc, apply = desc_of(op), RULES.get(op.type, unchanged)
    given = out.type_of(*op.input("X")) if op.type in _WITHOUT_BOOLS else None
    if not (given and given.shape and given.dtype == BOOL):
        apply(out, op)
        return
    result = op.output("Out")
    moved = out.variable("moved", out.type_of(*result)._replace(dtype=INT32))
    desc.inputs["X"], desc.outputs["Out"] = [_cast(out, op.input("X")[0], INT32)], [moved]
    apply(out, op)
    _cast(out, moved, BOOL, result)


def with_states_stacked(out: Rewriter, op: Operator) -> None:
    """Paddle's `recurrent` gives no last states, so cut them from stacks of all the states."""
    desc, (body,) = desc_of(op), sub_blocks_of(op)
    read = desc.inputs["Sequences"] + desc.inputs["X"]
    if desc.outputs["Out"] or len(set(read)) < len(read):
        raise NotImplementedError("that writes outer variables, or reads a sequence twice")
    inner, steps = (
        Rewriter(body.ops[-1], partial(add_op, body)),
        out.type_of(op.input("Sequences")[0]).shape[0],
    )
    types = list(map(out.type_of, lasts := desc.outputs["LastStates"]))
    stacks = [out.variable("states", type.with_shape((steps, *type.shape))) for type in types]
    copies = [inner.emit("assign", {"X": name}) for name in desc.attrs["new_states"]]
    desc.attrs["outputs"] = [*desc.attrs["outputs"], *copies]
    desc.outputs |= {"Stacks": desc.outputs["Stacks"] + stacks, "LastStates": []}
    add_op(op.block, op)
    start, end = (0, 1) if op.attr("reverse") else (-1, 2**31 - 1)
    for stack, last in zip(stacks, lasts, strict=True):
        row = out.emit("slice", {"Input": stack}, axes=[0], starts=[start], ends=[end])
        out.emit("squeeze2", {"X": row}, last, axes=[0])


def _rename(op: Operator, op_type: str, *dropped: str, **renamed: str) -> None:
    desc, op.type = desc_of(op), op_type
    desc.attrs = {
        renamed.get(name, name): x for name, x in desc.attrs.items() if name not in dropped
    }
    desc.inputs = {renamed.get(slot, slot): names for slot, names in desc.inputs.items()}


def _as(old_type: str, new_type: str, *dropped: str, **renamed: str) -> None:
    @rule(new_type)
    def predecessor(out: Rewriter, op: Operator) -> None:
        _rename(op, old_type, *dropped, **renamed)
        out.keep(op)


_as("matmul", "matmul_v2", trans_x="transpose_X", trans_y="transpose_Y")
_as("shuffle_channel", "channel_shuffle", "data_format", groups="group")
_as("assign", "share_data")


@rule("flip")
def _reverse(out: Rewriter, op: Operator) -> None:
    rank = len(out.type_of(*op.input("X")).shape)
    out.finish(op, "reverse", desc_of(op).inputs, axis=[axis % rank for axis in op.attr("axis")])


@rule("tile")
def _expand(out: Rewriter, op: Operator) -> None:
    shape, given = out.type_of(*op.output("Out")).shape, out.type_of(*op.input("X")).shape
    if len(shape) > len(given):
        axes = list(range(len(shape) - len(given)))
        desc_of(op).inputs["X"] = [out.emit("unsqueeze2", {"X": op.input("X")}, axes=axes)]
    slots = {"RepeatTimes": "ExpandTimes", "repeat_times_tensor": "expand_times_tensor"}
    _rename(op, "expand", repeat_times="expand_times", **slots)
    out.keep(_with_int32_sizes(out, op))


@rule("top_k_v2")
def _top_k(out: Rewriter, op: Operator) -> None:
    if op.attr("largest") and op.attr("axis") in (-1, len(out.type_of(*op.input("X")).shape) - 1):
        _rename(op, "top_k", "largest", "axis", "sorted")
    out.keep(op)


@rule("nearest_interp_v2", "bilinear_interp_v2", "trilinear_interp_v2", "bicubic_interp_v2")
def _interpolate(out: Rewriter, op: Operator) -> None:
    factor, *others = op.attr("scale") or [0.0]
    if not factor % 1 and all(other == factor for other in others):
        op.type, desc_of(op).attrs["scale"] = op.type.removesuffix("_v2"), float(factor)
    out.keep(op if "Scale" in desc_of(op).inputs else _with_int32_sizes(out, op))


@rule("pad3d")
def _pad_image(out: Rewriter, op: Operator) -> None:
    attrs, depth = desc_of(op).attrs, [op.attr("data_format").index("D")]
    is_flat = out.type_of(*op.output("Out")).shape[depth[0]] == 1
    if not is_flat or "Paddings" in desc_of(op).inputs or attrs["mode"] == "circular":
        out.keep(op)
        return
    (result,), (left, right, top, bottom, _, _) = op.output("Out"), attrs["paddings"]
    type = out.type_of(result)
    image = out.variable("image", type.with_shape(_without(type.shape, depth[0])))
    desc_of(op).inputs["X"] = [out.emit("squeeze2", desc_of(op).inputs, axes=depth)]
    desc_of(op).outputs["Out"] = [image]
    attrs["paddings"] = [top, bottom, left, right]
    attrs["mode"] = attrs["mode"].replace("replicate", "edge")
    attrs["data_format"] = attrs["data_format"].replace("D", "")
    _rename(op, "pad2d", value="pad_value")
    out.keep(op)
    out.emit("unsqueeze2", {"X": image}, result, axes=depth)


def _without(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], *shape[axis + 1 :])


@rule("flatten_contiguous_range")
def _flatten(out: Rewriter, op: Operator) -> None:
    shape = out.type_of(*op.output("Out")).shape
    start = op.attr("start_axis") % max(len(out.type_of(*op.input("X")).shape), 1)
    if known(*shape[start + 1 :]):
        _rename(op, "reshape2", "start_axis", "stop_axis")
        desc_of(op).attrs["shape"] = [*[0] * start, -1, *shape[start + 1 :]]
    out.keep(op)


@rule("reshape2")
def _reshape(out: Rewriter, op: Operator) -> None:
    if not out.type_of(*op.input("X")).shape and op.attr("shape") == [1]:  # It may be a bool.
        out.emit("assign", {"X": op.input("X")}, op.output("Out"))
        return
    desc_of(op).attrs["shape"] = op.attr("shape") or [1]
    out.keep(_with_int32_sizes(out, op))


@rule("fill_constant", "assign_value", "uniform_random", "gaussian_random")
def _create(out: Rewriter, op: Operator) -> None:
    if not desc_of(op).inputs.keys() & {"ShapeTensor", "ShapeTensorList"}:
        desc_of(op).attrs["shape"] = op.attr("shape") or [1]
    out.keep(op)


@rule("slice", "strided_slice", "crop_tensor")
def _slice(out: Rewriter, op: Operator) -> None:
    rank = len(out.type_of(desc_of(op).inputs.get("Input", op.input_arg_names)[0]).shape)
    if op.has_attr("axes"):
        desc_of(op).attrs["axes"] = [axis % rank for axis in op.attr("axes")]
    out.keep(_with_int32_sizes(out, op))


def _with_int32_sizes(out: Rewriter, op: Operator) -> Operator:
    inputs = desc_of(op).inputs
    for slot in inputs.keys() - {"X", "Input"}:
        inputs[slot] = [_as_int32_vector(out, name) for name in inputs[slot]]
    return op


def _as_int32_vector(out: Rewriter, name: str) -> str:
    type = out.type_of(name)
    name = name if type.shape else out.emit("reshape2", {"X": name}, shape=[1])
    return name if type.dtype == INT32 else _cast(out, name, INT32)


@rule(*[f"reduce_{x}" for x in ("sum", "mean", "max", "min", "prod", "all", "any")])
def _reduce(out: Rewriter, op: Operator) -> None:
    if not op.attr("dim"):
        desc_of(op).attrs |= {"dim": [0], "reduce_all": True}
    out.keep(op)


@rule("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
def _compare(out: Rewriter, op: Operator) -> None:
    """Only the second operand is broadcast."""
    (x,), (y,) = op.input("X"), op.input("Y")
    if out.type_of(x).shape != out.type_of(*op.output("Out")).shape:
        zeros = out.emit("fill_any_like", {"X": y}, value=0.0)
        desc_of(op).inputs["X"] = [out.binary("elementwise_add", x, zeros)]
    out.keep(op)


@rule("conv3d_transpose")
def _layout_of_images(out: Rewriter, op: Operator) -> None:
    desc_of(op).attrs["data_format"] = op.attr("data_format").replace("D", "")
    out.keep(op)


@rule("log_softmax")
def _log_softmax(out: Rewriter, op: Operator) -> None:
    (x,), over = op.input("X"), {"dim": [op.attr("axis")], "keep_dim": True}
    x = out.binary("elementwise_sub", x, out.emit("reduce_max", {"X": x}, (), **over))
    total = out.emit("reduce_sum", {"X": out.emit("exp", {"X": x})}, (), **over)
    out.binary("elementwise_sub", x, out.emit("log", {"X": total}), op.output("Out"))


@rule("arg_max", "arg_min")
def _position(out: Rewriter, op: Operator) -> None:
    if not desc_of(op).attrs.pop("keepdims"):
        out.keep(op)
        return
    position, result = out.intercept(op, "Out")
    out.emit("unsqueeze2", {"X": position}, result, axes=[op.attr("axis")])


@rule("expand_v2")
def _broadcast(out: Rewriter, op: Operator) -> None:
    """Add zeros of the shape."""
    (x,), inputs, dtype = op.input("X"), desc_of(op).inputs, out.type_of(*op.input("X")).dtype
    if "expand_shapes_tensor" in inputs:
        out.keep(op)
        return
    summed, sizes = INT32 if dtype == BOOL else dtype, [abs(size) for size in op.attr("shape")]
    zeros = out.variable("zeros", out.type_of(*op.output("Out"))._replace(dtype=summed))
    shape = {"ShapeTensor": inputs.get("Shape", [])}
    out.emit("fill_constant", shape, zeros, shape=sizes, dtype=dtype_code(summed), value=0.0)
    _cast(out, out.binary("elementwise_add", zeros, _cast(out, x, summed)), dtype, op.output("Out"))


def _cast(out: Rewriter, x: str, dtype: DType, into: Sequence[str] = ()) -> str:
    codes = {"in_dtype": dtype_code(out.type_of(x).dtype), "out_dtype": dtype_code(dtype)}
    return out.emit("cast", {"X": x}, into, **codes)
