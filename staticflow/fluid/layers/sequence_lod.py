"""Functions of sequences: variables with `lod_level=1`, whose rows are the steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from staticflow._engine.ops import lookup
from staticflow._engine.ops.lod import POOLS
from staticflow._engine.program import Variable, default_main_program, names
from staticflow._engine.program.block import Operands, own_variable
from staticflow._engine.program.feeding import feeding_of, table_slots
from staticflow.fluid._conventions import layer
from staticflow.nn import functional as F
from staticflow.nn.functional.windows import per_axis
from staticflow.nn.parameters import AttrLike, make_bias, make_parameter
from staticflow.tensor import add
from staticflow.tensor.arguments import (
    Ints,
    as_choice,
    as_float,
    as_int,
    as_ints,
    as_variable,
    reject_unsupported,
)
from staticflow.tensor.building import emit_all
from staticflow.tensor.elementwise import activate

__all__ = [
    "im2sequence",
    "lod_reset",
    "row_conv",
    "sequence_concat",
    "sequence_conv",
    "sequence_enumerate",
    "sequence_expand",
    "sequence_expand_as",
    "sequence_first_step",
    "sequence_last_step",
    "sequence_mask",
    "sequence_pad",
    "sequence_pool",
    "sequence_reshape",
    "sequence_reverse",
    "sequence_scatter",
    "sequence_slice",
    "sequence_softmax",
    "sequence_unpad",
]

sequence_mask = layer(F.sequence_mask)


def emit_on_sequences(
    op_type: str, inputs: Operands, attrs: Mapping[str, Any] | None = None, name: str | None = None
) -> list[Variable]:
    """Append an op, with the tables of the inputs that hold sequences."""
    block, definition, inputs = default_main_program().current_block(), lookup(op_type), {**inputs}
    assert definition
    tables = feeding_of(block.program).tables
    for slot, table_slot in table_slots(op_type).items():
        given = inputs.get(slot)
        listed: Any = [] if given is None else given if isinstance(given, list | tuple) else [given]
        plain = [x.name for x in listed if own_variable(block, x).name not in tables]
        if not plain:
            inputs[table_slot] = [block._var_recursive(tables[x.name]) for x in listed] or None
        elif "?" not in definition.inputs[table_slot]:
            raise ValueError(
                f"'{plain[0]}' holds no sequences; declare the input that it comes from with "
                "lod_level=1, or give it the sequences of another variable with lod_reset"
            )
    return emit_all(op_type, inputs, attrs, name)


@layer
def sequence_pool(
    input: Variable, pool_type: str, is_test: bool = False, pad_value: float = 0.0
) -> Variable:
    """Reduce each sequence to a row: its "average", "sum", "sqrt", "max", "first" or "last"."""
    kind = as_choice("pool_type", pool_type.upper(), POOLS)
    attrs = {"pooltype": kind, "pad_value": as_float("pad_value", pad_value)}
    return emit_on_sequences("sequence_pool", {"X": input}, attrs)[0]


@layer
def sequence_first_step(input: Variable) -> Variable:
    """Return the first row of each sequence."""
    return sequence_pool(input, "first")


@layer
def sequence_last_step(input: Variable) -> Variable:
    """Return the last row of each sequence."""
    return sequence_pool(input, "last")


@layer
def sequence_softmax(input: Variable, use_cudnn: bool = False, name: str | None = None) -> Variable:
    """Turn a score for each step into probabilities within each sequence."""
    return emit_on_sequences("sequence_softmax", {"X": input}, name=name)[0]


@layer
def sequence_conv(
    input: Variable,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: bool = True,
    padding_start: int | None = None,
    bias_attr: AttrLike = None,
    param_attr: AttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Map each window of steps, with zeros past a sequence's ends, to `num_filters` features."""
    reject_unsupported(filter_stride=filter_stride != 1)
    name, size = name or names.generate("sequence_conv"), as_int("filter_size", filter_size, 1)
    shape = [size * as_variable(input).shape[-1], num_filters]
    inputs = {"X": input, "Filter": make_parameter(name, shape, input.dtype, param_attr)}
    start = -(size // 2) if padding_start is None else as_int("padding_start", padding_start)
    attrs = {"contextLength": size, "contextStart": start}
    (result,) = emit_on_sequences("sequence_conv", inputs, attrs, name)
    bias = make_bias(name, num_filters, input.dtype, bias_attr)
    return activate(result if bias is None else add(result, bias, name), act, name)


@layer
def row_conv(
    input: Variable, future_context_size: int, param_attr: AttrLike = None, act: str | None = None
) -> Variable:
    """Add up each feature over a step and those that follow it, with new weights."""
    name, shape = names.generate("row_conv"), [future_context_size + 1, input.shape[-1]]
    inputs = {"X": input, "Filter": make_parameter(name, shape, input.dtype, param_attr)}
    return activate(emit_on_sequences("row_conv", inputs, name=name)[0], act, name)


@layer
def sequence_expand(
    x: Variable, y: Variable, ref_level: int = -1, name: str | None = None
) -> Variable:
    """Repeat each sequence of `x`, or each row if it has none, for each step of one in `y`."""
    attrs = {"ref_level": as_int("ref_level", ref_level)}
    return emit_on_sequences("sequence_expand", {"X": x, "Y": y}, attrs, name)[0]


@layer
def sequence_expand_as(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Repeat each row of `x` for each step of a sequence in `y`."""
    return emit_on_sequences("sequence_expand_as", {"X": x, "Y": y}, name=name)[0]


@layer
def sequence_concat(input: Sequence[Variable], name: str | None = None) -> Variable:
    """Join the first sequences of all inputs, then the second ones, and so on."""
    return emit_on_sequences("sequence_concat", {"X": input}, name=name)[0]


@layer
def sequence_slice(
    input: Variable, offset: Variable, length: Variable, name: str | None = None
) -> Variable:
    """Keep a stretch of each sequence."""
    inputs = {"X": input, "Offset": offset, "Length": length}
    return emit_on_sequences("sequence_slice", inputs, name=name)[0]


@layer
def sequence_pad(
    x: Variable, pad_value: Variable, maxlen: int | None = None, name: str | None = None
) -> tuple[Variable, Variable]:
    """Return the sequences as [sequences, steps, ...], and their lengths."""
    attrs = {"padded_length": -1 if maxlen is None else as_int("maxlen", maxlen, 1)}
    steps, lengths = emit_on_sequences("sequence_pad", {"X": x, "PadValue": pad_value}, attrs, name)
    return steps, lengths


@layer
def sequence_unpad(x: Variable, length: Variable, name: str | None = None) -> Variable:
    """Undo `sequence_pad`."""
    return emit_on_sequences("sequence_unpad", {"X": x, "Length": length}, name=name)[0]


@layer
def sequence_reshape(input: Variable, new_dim: int) -> Variable:
    """Cut the elements of each sequence into rows of another width."""
    attrs = {"new_dim": as_int("new_dim", new_dim, 1)}
    return emit_on_sequences("sequence_reshape", {"X": input}, attrs)[0]


@layer
def sequence_reverse(x: Variable, name: str | None = None) -> Variable:
    """Reverse each sequence."""
    return emit_on_sequences("sequence_reverse", {"X": x}, name=name)[0]


@layer
def sequence_enumerate(
    input: Variable, win_size: int, pad_value: int = 0, name: str | None = None
) -> Variable:
    """Return, for each step, its id and those that follow it."""
    attrs = {
        "win_size": as_int("win_size", win_size, 1),
        "pad_value": as_int("pad_value", pad_value),
    }
    return emit_on_sequences("sequence_enumerate", {"X": input}, attrs, name)[0]


@layer
def sequence_scatter(
    input: Variable, index: Variable, updates: Variable, name: str | None = None
) -> Variable:
    """Add each sequence of updates to a row of `input`, in the columns of `index`."""
    inputs = {"X": input, "Ids": index, "Updates": updates}
    return emit_on_sequences("sequence_scatter", inputs, name=name)[0]


@layer
def lod_reset(
    x: Variable, y: Variable | None = None, target_lod: Sequence[int] | None = None
) -> Variable:
    """Group the rows as in `y`, or at the offsets that `y` or `target_lod` holds."""
    if y is None and target_lod is None:
        raise ValueError("give y or target_lod")
    attrs = {"target_lod": as_ints("target_lod", target_lod, 0)} if y is None else {}
    return emit_on_sequences("lod_reset", {"X": x, "Y": y}, attrs)[0]


@layer
def im2sequence(
    input: Variable,
    filter_size: Ints = 1,
    stride: Ints = 1,
    padding: Ints = 0,
    input_image_size: Variable | None = None,
    out_stride: Ints = 1,
    name: str | None = None,
) -> Variable:
    """Turn each image into the sequence of its patches."""
    reject_unsupported(input_image_size=input_image_size is not None)
    widths = as_ints("padding", padding, 0)
    attrs = {
        "kernels": per_axis("filter_size", filter_size, 2),
        "strides": per_axis("stride", stride, 2),
        "paddings": widths * (4 // len(widths)),
    }
    return emit_on_sequences("im2sequence", {"X": input}, attrs, name)[0]
