"""The ops of PopART's own domain that are layers of a network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from staticflow import tensor
from staticflow._engine.graph import FLOAT16, FLOAT32, INT64, Trait
from staticflow._engine.ops.registry import traits_of
from staticflow._engine.program import Parameter, Variable, default_main_program, marks
from staticflow._engine.program.variable import type_of
from staticflow.frontends.onnx.files import dtype_of
from staticflow.frontends.onnx.registry import Node
from staticflow.frontends.onnx.rules import normalization
from staticflow.frontends.onnx.rules.graphcore import own, reduced_loss
from staticflow.frontends.onnx.rules.windows import conv
from staticflow.frontends.onnx.sizes import (
    along,
    counting,
    fixed_size,
    padded,
    product,
    size,
    sizes,
    sliced,
)
from staticflow.nn.functional.sequences import ctc_loss
from staticflow.nn.layers.stepping import step_through
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened


@own("GroupNormalization")
def group_norm(
    x: Variable,
    scale: Variable,
    bias: Variable,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    node: Node,
) -> tuple[Variable, ...]:
    """Also return the mean and the inverse deviation of each sample's groups."""
    attrs = {"groups": num_groups, "epsilon": epsilon}
    y = emit("group_norm", {"X": x, "Scale": scale, "Bias": bias}, attrs)
    members = size(x, 1) // num_groups
    split = [members, num_groups] if node.strides_groups else [num_groups, members]
    groups = tensor.reshape(x, [size(x, 0), *split, -1])
    centre, variance = normalization.moments(groups, [1 if node.strides_groups else 2, 3], False)
    statistics = centre, tensor.rsqrt(variance + epsilon)
    return y, *[converted(tensor.flatten(each), x.dtype) for each in statistics]


@own("BatchNormalization")
def batch_norm(
    x: Variable, *vectors: Variable, epsilon: float = 1e-5, momentum: float = 0.9, node: Node
) -> tuple[Variable, ...]:
    """The running variance takes the unbiased one of the batch."""
    unwritten = node._replace(version=9, training=False)
    y, *statistics = normalization.batch_norm(
        x, *vectors, epsilon=epsilon, momentum=momentum, node=unwritten
    )
    if not statistics:
        return (y,)
    mean, variance, batch_mean, batch_variance = statistics
    count = product(n for axis, n in enumerate(sizes(x)) if axis != 1)
    excess = widened(batch_variance).detach() * (1 - momentum) / (count - 1 or 1)
    variance = converted(widened(variance) + excess, variance.dtype)
    for running, new in zip(vectors[2:], (mean, variance), strict=True):
        if node.training and isinstance(running, Parameter):
            tensor.assign(new, running)
    return y, mean, variance, batch_mean, batch_variance


@own("Ctc")
def connectionist_loss(
    log_probs: Variable,
    targets: Variable,
    lengths: Variable,
    target_lengths: Variable,
    *,
    reduction: str = "Mean",
    blank: int = 0,
    outDataType: int = 0,
    zeroInfinity: int = 0,
) -> Variable:
    integers = [converted(x, INT64) for x in (targets, lengths, target_lengths)]
    losses = ctc_loss(widened(log_probs), integers[0], integers[1], integers[2], blank, "none")
    losses = tensor.where(tensor.isinf(losses), 0, losses) if zeroInfinity else losses
    if reduction == "Mean":
        losses = losses / converted(tensor.clip(integers[2], 1), losses.dtype)
    dtype = dtype_of(outDataType) if outDataType else log_probs.dtype
    return reduced_loss(losses, reduction, dtype)


@own("LSTM")
def lstm(
    x: Variable,
    weights: Variable,
    biases: Variable | None = None,
    initial: Variable | None = None,
    lengths: Variable | None = None,
    *,
    outputFullSequence: int = 1,
) -> tuple[Variable, Variable]:
    """The gates are forget, input, cell and output, and the rows for `x` come first."""
    inputs, hidden = fixed_size(x, 2), fixed_size(weights, 2)
    joined = tensor.reshape(tensor.transpose(weights, [1, 0, 2]), [-1, 4 * hidden])
    from_input, from_state = tensor.split(joined, [inputs, hidden])
    projected = tensor.matmul(x, from_input)
    projected = projected if biases is None else projected + tensor.flatten(biases)
    if initial is None:
        initial = tensor.zeros([2, size(x, 1), hidden], x.dtype)

    def step(row: Variable, old: list[Variable]) -> tuple[Variable, list[Variable]]:
        kept, admitted, new, shown = tensor.split(row + tensor.matmul(old[0], from_state), 4, 1)
        memory = tensor.sigmoid(kept) * old[1] + tensor.sigmoid(admitted) * tensor.tanh(new)
        output = tensor.sigmoid(shown) * tensor.tanh(memory)
        return output, [output, memory]

    states = [initial[0], initial[1]]
    outputs, (last, memory) = step_through(step, projected, states, lengths, True, False)
    if lengths is not None:
        is_live = counting(size(x, 0), 0, 3) < along(converted(lengths, INT64), 1, 3)
        outputs = tensor.where(is_live, outputs, 0)
    return outputs if outputFullSequence else last, memory


@own("MultiConv")
def several_convolutions(
    *inputs: Any,
    dilations: Sequence[int] = (),
    inDilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    outPads: Sequence[int] = (),
    strides: Sequence[int] = (),
    partialsTypes: Sequence[str] = (),
    numConvs: int = 0,
    availableMemoryProportions: Sequence[float] = (),
    planType: str = "",
    perConvReservedTiles: int = 0,
    cycleBackOff: float = 0,
    enableConvDithering: Sequence[int] = (),
) -> tuple[Variable, ...]:
    """Each has three inputs, and the next entries of each setting. The last four are hints."""
    settings = [list(each) for each in (dilations, inDilations, strides, pads, outPads)]
    block, results = default_main_program().current_block(), []
    for i in range(0, len(inputs), 3):
        x, w, bias = inputs[i], inputs[i + 1], inputs[i + 2] if i + 2 < len(inputs) else None
        rank, first = x.ndim - 2, len(block.ops)
        gaps, spacing, steps = ([each.pop(0) for _ in range(rank) if each] for each in settings[:3])
        margins, frame = ([each.pop(0) for _ in range(2 * rank) if each] for each in settings[3:])
        for axis, distance in enumerate(spacing, 2):
            x = _dilated(x, axis, distance)
        groups = fixed_size(x, 1) // fixed_size(w, 1)
        y = conv(x, w, dilations=gaps, group=groups, pads=margins, strides=steps)
        for op in block.ops[first:] if partialsTypes else ():
            if Trait.CONVOLUTION in traits_of(op.type):
                op._set_attr(marks.PARTIALS_TYPE, partialsTypes[i // 3].lower())
        y = padded(y, list(zip(frame, frame[rank:], strict=False)))
        results.append(y if bias is None else y + along(bias, 1, y.ndim))
    if any(settings):
        raise ValueError("a setting has more entries than the convolutions have axes")
    return tuple(results)


def _dilated(x: Variable, axis: int, distance: int) -> Variable:
    """Put zeros between the elements."""
    if distance == 1:
        return x
    widths = [(0, distance - 1), *[(0, 0)] * (x.ndim - 1 - axis)]
    spaced = tensor.flatten(padded(tensor.unsqueeze(x, axis + 1), widths), axis, axis + 1)
    return sliced(spaced, {axis: (0, (size(x, axis) - 1) * distance + 1)})


@own("NormalizeImage")
def normalize_image(
    image: Variable, offsets: Variable, scales: Variable, *, scale: float = 1.0
) -> Variable:
    """The three channels are last, and get a fourth of zeros."""
    if fixed_size(image, -1) != 3:
        raise ValueError(f"an image has 3 channels on its last axis, not shape {list(image.shape)}")
    x, offsets, scales = (converted(each, FLOAT32) for each in (image, offsets, scales))
    dtype = image.dtype if type_of(image).is_float else FLOAT16
    return converted(padded((x * scale - offsets) * scales, [(0, 1)]), dtype)
