"""Views, each with the way to write through it, and the ops that copy, join and pad."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from staticflow import tensor as sf
from staticflow._engine.graph import TensorType
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.aten.aliasing import detached, unseen_write
from staticflow.frontends.aten.table import inverse, rewrite, rule
from staticflow.static.marks import recomputation_checkpoint
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted

_RESHAPES = "view.default _unsafe_view _reshape_alias squeeze unsqueeze alias"


def reshaped(x: Variable, shape: Sequence[int]) -> Variable:
    if 0 in shape:  # To Paddle, a 0 means the input's size.
        return sf.zeros(shape, x.dtype)
    return x if x.shape == tuple(shape) else sf.reshape(x, shape)


def expanded(x: Variable, shape: Sequence[int]) -> Variable:
    return x if x.shape == tuple(shape) else sf.broadcast_to(x, shape)


@rule(_RESHAPES)
def view(x: Variable, *_: object, out: TensorType) -> Variable:
    return reshaped(x, out.shape)


inverse(_RESHAPES)(lambda new, base, *_: reshaped(new, base.shape))
rule("detach")(lambda x: x)  # The tracer knows it for a view that stops gradients.
inverse("detach")(lambda new, base: new)


@rule("view.dtype")
def same_bits(x: Variable, dtype: object, *, out: TensorType) -> Variable:
    if x.dtype == out.dtype:
        return x
    return emit("view_dtype", {"X": detached(x)}, {"out_dtype": dtype_code(out.dtype)})


inverse("view.dtype")(
    lambda new, base, dtype: (
        unseen_write(same_bits(new, dtype, out=type_of(base)), base)
        if new.dtype != base.dtype
        else new
    )
)


@rule("expand")
def expand(x: Variable, sizes: object, *, implicit: bool = False, out: TensorType) -> Variable:
    return expanded(x, out.shape)


@rule("permute")
def permute(x: Variable, order: Sequence[int]) -> Variable:
    order = [axis % x.ndim for axis in order]
    return x if order == sorted(order) else sf.transpose(x, order)


@inverse("permute")
def permute_back(new: Variable, base: Variable, order: Sequence[int]) -> Variable:
    return permute(new, sorted(range(new.ndim), key=lambda i: order[i] % new.ndim))


@rule("t transpose")
def swap(x: Variable, first: int = 0, second: int = -1) -> Variable:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return permute(x, order)


inverse("t transpose")(lambda new, base, *axes: swap(new, *axes))


def _span(x: Variable, axis: int, *bounds: int | None) -> dict[str, list[int]]:
    start, end, step = slice(*bounds).indices(x.shape[axis])
    return {"axes": [axis % x.ndim], "starts": [start], "ends": [end], "steps": [step]}


@rule("slice")
def sliced(x: Variable, axis: int, start: int | None, end: int | None, step: int = 1) -> Variable:
    axes, starts, ends, steps = _span(x, axis, start, end, step).values()
    if step != 1:
        return sf.strided_slice(x, axes, starts, ends, steps)
    return x if ends[0] - starts[0] == x.shape[axis] else sf.slice(x, axes, starts, ends)


@inverse("slice")
def with_slice(new: Variable, base: Variable, axis: int, *bounds: int | None) -> Variable:
    if new.shape == base.shape:
        return new
    return emit("set_value", {"Input": base, "ValueTensor": new}, _span(base, axis, *bounds))


@rule("select")
def select(x: Variable, axis: int, index: int, *, out: TensorType) -> Variable:
    return reshaped(sliced(x, axis, index, index + 1 or None), out.shape)


@inverse("select")
def with_row(new: Variable, base: Variable, axis: int, index: int) -> Variable:
    return with_slice(sf.unsqueeze(new, axis % base.ndim), base, axis, index, index + 1 or None)


rule("slice_scatter", "result")(lambda x, new, *where: with_slice(new, x, *where))
rule("select_scatter", "result")(lambda x, new, *where: with_row(new, x, *where))
rule("diagonal")(sf.diagonal)


@rewrite("diagonal_scatter")
def with_diagonal(x: torch.Tensor, new: torch.Tensor, *where: int) -> torch.Tensor:
    x = x.clone()
    x.diagonal(*where).copy_(new)
    return x


@rule("unfold")
def windows(x: Variable, axis: int, size: int, step: int, *, out: TensorType) -> Variable:
    if not x.ndim or not out.size:
        return reshaped(x, out.shape)
    axis %= x.ndim
    positions = sf.unsqueeze(sf.arange(out.shape[axis]) * step, 1) + sf.arange(size)
    rows = sf.index_select(x, sf.flatten(positions), axis)
    return sf.moveaxis(sf.unflatten(rows, axis, positions.shape), axis + 1, -1)


@rewrite("as_strided")
def check_dense(x: torch.Tensor, sizes: object, strides: object, offset: int | None) -> Any:
    if not x.is_contiguous() or (x.storage_offset() and offset is not None):
        raise NotImplementedError("its input must be contiguous, from the start of its memory")
    return NotImplemented


@rule("as_strided")
def as_strided(
    x: Variable, sizes: Sequence[int], strides: Sequence[int], offset: int | None
) -> Variable:
    positions = sf.full([], offset or 0, "int64")
    for size, stride in zip(sizes, strides, strict=True):
        positions = sf.unsqueeze(positions, -1) + sf.arange(size) * stride
    return reshaped(
        sf.index_select(reshaped(x, [math.prod(x.shape)]), sf.flatten(positions)), sizes
    )


@rewrite("split_with_sizes unsafe_split_with_sizes")
def split_with_sizes(x: torch.Tensor, sizes: Sequence[int], axis: int) -> list[torch.Tensor]:
    if sum(sizes) != x.shape[axis]:
        raise RuntimeError(f"cannot split a size of {x.shape[axis]} into {list(sizes)}")
    starts = itertools.accumulate(sizes, initial=0)
    return [x.narrow(axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@rewrite("split.Tensor unsafe_split")
def split(x: torch.Tensor, size: int, axis: int) -> list[torch.Tensor]:
    whole, rest = divmod(x.shape[axis], size or 1)
    return split_with_sizes(x, [size] * whole + [rest] * bool(rest or not whole), axis)


rewrite("unbind")(lambda x, axis: [x.select(axis, i) for i in range(x.shape[axis])])

rule("clone _to_copy")(lambda x: x)
rewrite("lift_fresh")(torch.clone)  # What `torch.tensor` makes belongs to this forward pass.
rule("staticflow::checkpoint")(recomputation_checkpoint)


@rule("copy")
def copy(target: Variable, source: Variable | float, _: bool) -> Variable:
    if not isinstance(source, Variable):
        return sf.full(target.shape, source, target.dtype)
    return expanded(converted(source, target.dtype), target.shape)


@rule("cat", "result")
def concatenate(pieces: list[Variable], axis: int, *, out: TensorType) -> Variable:
    filled = [x for x in pieces if 0 not in x.shape]
    return sf.concat(filled, axis) if filled else sf.zeros(out.shape, out.dtype)


rule("stack", "result")(sf.stack)
rule("flip")(lambda x, axes: sf.flip(x, axes) if axes and x.ndim else x)
rule("roll")(lambda x, shifts, axes: sf.roll(x, shifts, axes or None) if x.ndim else x)
rule("repeat")(lambda x, times: sf.tile(x, times) if times else x)
rule("tril")(sf.tril)
rule("triu")(sf.triu)
rule("diag_embed")(sf.diag_embed)


@rule("constant_pad_nd")
def pad_with_constant(x: Variable, widths: Sequence[int], value: float) -> Variable:
    """The widths start with the last axis."""
    pairs = [widths[i : i + 2] or (0, 0) for i in range(0, 2 * x.ndim, 2)]
    paddings = [width for pair in reversed(pairs) for width in pair]
    return emit("pad", {"X": x}, {"paddings": paddings, "pad_value": value})


@rule("pad")
def pad_with_own_elements(
    x: Variable, widths: Sequence[int], mode: str, value: float | None, *, out: TensorType
) -> Any:
    if mode == "constant" or (mode == "circular" and min(widths) < 0):
        return NotImplemented
    space = x.shape[x.ndim - len(widths) // 2 :]
    volumes = sf.reshape(x, [1, -1, *(1, 1, *space)[-3:]])
    attrs = {"paddings": [*widths, 0, 0, 0, 0][:6], "mode": mode}
    return reshaped(emit("pad3d", {"X": volumes}, attrs), out.shape)
