"""The ops of PopART's own domain."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from staticflow import static, tensor
from staticflow._engine.graph import FLOAT16, FLOAT32, INT64, DType
from staticflow._engine.program import Parameter, Variable
from staticflow.frontends.onnx.files import dtype_of
from staticflow.frontends.onnx.popart_files import SIGNED, onnx_code
from staticflow.frontends.onnx.registry import GRAPHCORE, RULES, Node, Subgraph, rule
from staticflow.frontends.onnx.rules.elementwise import modulo, round_to_even, unary
from staticflow.frontends.onnx.rules.indexing import scatter_elements
from staticflow.frontends.onnx.rules.losses import NO_LABEL
from staticflow.frontends.onnx.rules.normalization import checked_ratio, uniform
from staticflow.frontends.onnx.sizes import END, counting, rows_at, size, sizes, sliced
from staticflow.tensor.arguments import as_choice
from staticflow.tensor.building import emit, emit_all
from staticflow.tensor.creation import converted, widened

ABORT = "the input of Abort"
"""Is in the message of a run that the op has ended."""

own = functools.partial(rule, domain=GRAPHCORE)

own("Nop")(lambda x: x)
own("Detach")(lambda x: x.detach())
own("CheckpointOutput")(lambda x: static.recomputation_checkpoint(x))
own("Gelu")(lambda x: unary("gelu", x, approximate=True))
own("GeluErf")(lambda x: unary("gelu", x))
own("Swish")(lambda x: unary("silu", x))
own("Expm1")(lambda x: unary("expm1", x))
own("Log1p")(lambda x: unary("log1p", x))
own("Scale")(lambda x, *, scale: tensor.scale(x, scale))
own("Atan2")(lambda y, x: tensor.atan2(y, x))
own("Fmod")(lambda x, y: modulo(x, y, fmod=1))
own("Remainder")(lambda x, y: modulo(x, y))
own("Reverse")(lambda x, *, dimensions: tensor.flip(x, dimensions))
own("Reshape")(lambda x, *, shape=(): tensor.reshape(x, shape))
own("Subsample")(lambda x, *, strides: sliced(x, {i: (0, END, s) for i, s in enumerate(strides)}))
own("BitwiseXnor")(lambda x, y: ~(x ^ y))
own("Round")(lambda x: tensor.round(x))
own("NearbyInt")(round_to_even)
own("TensorRemap")(lambda x, *, remap_type=0: x)
for _name in (
    "Slice",
    "DepthToSpace",
    "BitwiseAnd",
    "BitwiseOr",
    "BitwiseXor",
    "BitwiseNot",
):
    own(_name)(RULES["", _name].function)


@own("ScaledAdd")
def scaled_add(
    x: Variable, y: Variable, scale0: Variable | float = 1.0, scale1: Variable | float = 1.0
) -> Variable:
    return converted(x * scale0 + y * scale1, x.dtype)


@own("Call")
def call(*inputs: Variable, callee: Subgraph) -> tuple[Any, ...]:
    return tuple(callee.call(inputs))


@own("PrintTensor")
def print_tensor(
    x: Variable,
    *,
    print_gradient: int = 1,
    title: str = "",
    summariseThreshold: int = 1000,
    **layout: int,
) -> Variable:
    """The numbers are laid out in staticflow's own way."""
    phase = "both" if print_gradient else "forward"
    return static.Print(x, message=title, summarize=summariseThreshold or -1, print_phase=phase)


@own("Abort")
def abort(flag: Variable | None = None) -> tuple[()]:
    flag = tensor.ones([], INT64) if flag is None else tensor.reshape(flag, [])
    goes_on = tensor.logical_not(converted(flag, "bool"))
    emit_all("assert", {"Cond": goes_on, "Data": [flag]}, {"tensor_names": [ABORT]})
    return ()


@own("Init")
def initial(
    *,
    shape: Sequence[int] = (),
    data_type: int,
    init_type: int,
    tensor_type: int | None = None,
    batch_axis: int = -1,
) -> Variable:
    """Files without a `tensor_type` are early ones of staticflow's, with ONNX's type numbers."""
    code = data_type if tensor_type is None else onnx_code(data_type)
    return tensor.zeros(shape, dtype_of(SIGNED.get(code, code)))


@own("CopyVarUpdate")
def overwrite(weight: Variable, value: Variable) -> Variable:
    if not isinstance(weight, Parameter):
        raise ValueError(f"only an initializer can be overwritten, and '{weight.name}' is none")
    tensor.assign(tensor.reshape(converted(value.detach(), weight.dtype), weight.shape), weight)
    return weight


@own("IncrementMod")
def increment_modulo(x: Variable, *, increment: float, modulus: float) -> Variable:
    step, period = (tensor.full([], n, x.dtype) for n in (increment, modulus))
    return modulo(x + step, period)


@own("ShapedDropout")
def shaped_dropout(
    x: Variable, *, shape: Sequence[int], ratio: float = 0.5, node: Node
) -> Variable:
    checked_ratio(ratio)
    if not node.training:
        return x
    kept = uniform(shape, FLOAT32, 0.0, 1.0, None) >= ratio
    return tensor.where(kept, x / (1 - ratio), 0)


def reduced_loss(losses: Variable, reduction: str, dtype: DType, count: Any = None) -> Variable:
    if as_choice("reduction", reduction, ("Sum", "Mean", "None")) == "Sum":
        losses = tensor.sum(losses)
    elif reduction == "Mean":
        losses = tensor.mean(losses) if count is None else tensor.sum(losses) / count
    return converted(losses, dtype)


@own("IdentityLoss")
def identity_loss(x: Variable, *, reduction: str = "Mean") -> Variable:
    return reduced_loss(widened(x), reduction, x.dtype)


@own("L1")
def l1_loss(x: Variable, *, reduction: str = "Mean", **factor: float) -> Variable:
    """Python reserves the factor's name, `lambda`."""
    return reduced_loss(tensor.abs(widened(x)) * factor.get("lambda", 1.0), reduction, x.dtype)


def _bounded(x: Variable, low: float, high: float) -> Variable:
    """Clip the value, and leave the gradient."""
    return tensor.add(tensor.clip(x, low, high).detach(), x - x.detach())


@own("Nll")
def nll_loss(
    x: Variable,
    labels: Variable,
    *,
    reduction: str = "Mean",
    ignoreIndex: int = NO_LABEL,
    inputIsLogProbability: int = 0,
    fuses: int = 1,
) -> Variable:
    """The classes are on the last axis. If it `fuses`, a softmax before it shares its gradient."""
    floor = 6.104e-5 if x.dtype == FLOAT16 else 1e-7
    is_fused = fuses and x.op and x.op.type == "softmax" and not inputIsLogProbability
    source = x.block._var_recursive(x.op.input("X")[0]) if x.op and is_fused else x
    rows = widened(tensor.reshape(source, [-1, size(x, -1)]))
    classes = tensor.reshape(converted(labels, INT64), [-1, 1])
    if is_fused:
        inputs, attrs = {"Logits": rows, "Label": classes}, {"ignore_index": ignoreIndex}
        losses = _bounded(emit("softmax_with_cross_entropy", inputs, attrs), 0, -math.log(floor))
    else:
        logs = rows if inputIsLogProbability else tensor.log(_bounded(rows, floor, math.inf))
        settings = {"ignore_index": ignoreIndex, "reduction": "none"}
        losses = emit("nll_loss", {"X": logs, "Label": classes}, settings)
    count = tensor.clip(tensor.sum(converted(classes != ignoreIndex, rows.dtype)), 1)
    return reduced_loss(tensor.reshape(losses, sizes(labels)), reduction, x.dtype, count)


def _offsets(offset: Variable, axes: Sequence[int]) -> list[Variable]:
    return tensor.unstack(tensor.reshape(converted(offset, INT64), [len(axes)]))


@own("DynamicSlice")
def dynamic_slice(
    x: Variable,
    offset: Variable,
    like: Variable | None = None,
    *,
    axes: Sequence[int],
    sizes: Sequence[int],
    noOverlap: int = 0,
) -> Variable:
    """The result has the shape of `like`, whose values do not count."""
    for axis, length, start in zip(axes, sizes, _offsets(offset, axes), strict=True):
        x = rows_at(x, counting(length) + start, axis)
    return x if like is None else tensor.reshape(x, like.shape)


def _spread_out(piece: Variable, like: Variable, offset: Variable, axes: Sequence[int]) -> Variable:
    """Return `piece` at `offset`, among zeros."""
    piece = piece if piece.ndim == like.ndim else tensor.unsqueeze(piece, sorted(axes))
    for axis, start in zip(axes, _offsets(offset, axes), strict=True):
        shape = sizes(piece)
        places = tensor.expand(counting(shape[axis], axis, piece.ndim) + start, shape)
        shape[axis] = size(like, axis)
        piece = scatter_elements(tensor.zeros(shape, piece.dtype), places, piece, axis=axis)
    return piece


@own("DynamicUpdate")
def dynamic_update(
    x: Variable,
    offset: Variable,
    piece: Variable,
    *,
    axes: Sequence[int],
    sizes: Sequence[int],
    noOverlap: int = 0,
) -> Variable:
    covered = _spread_out(tensor.ones_like(piece, "int32"), x, offset, axes)
    return tensor.where(covered > 0, _spread_out(piece, x, offset, axes), x)


@own("DynamicAdd")
def dynamic_add(
    x: Variable, offset: Variable, piece: Variable, *, axes: Sequence[int], sizes: Sequence[int]
) -> Variable:
    return x + _spread_out(piece, x, offset, axes)


@own("DynamicZero")
def dynamic_zero(
    x: Variable, offset: Variable, *, axes: Sequence[int], sizes: Sequence[int]
) -> Variable:
    zeros = tensor.zeros_like(dynamic_slice(x, offset, axes=axes, sizes=sizes))
    return dynamic_update(x, offset, zeros, axes=axes, sizes=sizes)
