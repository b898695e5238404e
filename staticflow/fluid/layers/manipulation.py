"""Functions that reshape, cut, repeat, pad and look up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from staticflow import tensor as T
from staticflow._engine.graph import known
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.fluid._conventions import layer
from staticflow.nn import functional as F
from staticflow.nn.functional.windows import Space, size_entries
from staticflow.tensor.arguments import Ints, Size, Sizes, as_choice, as_int, as_variable
from staticflow.tensor.attributes import sizes
from staticflow.tensor.building import emit
from staticflow.tensor.elementwise import activate

__all__ = [
    "crop",
    "crop_tensor",
    "expand",
    "expand_as",
    "flatten",
    "flip",
    "gather",
    "gather_nd",
    "index_sample",
    "index_select",
    "meshgrid",
    "multiplex",
    "pad",
    "pad2d",
    "pad_constant_like",
    "rank",
    "reshape",
    "roll",
    "scatter",
    "scatter_nd",
    "scatter_nd_add",
    "shape",
    "shard_index",
    "size",
    "slice",
    "split",
    "squeeze",
    "stack",
    "strided_slice",
    "topk",
    "transpose",
    "unbind",
    "unique",
    "unique_with_counts",
    "unsqueeze",
    "unstack",
    "where",
]

transpose, stack, unstack = layer(T.transpose), layer(T.stack), layer(T.unstack)
shape, rank, slice, unbind = layer(T.shape), T.rank, layer(T.slice), layer(T.unbind)
scatter_nd, shard_index = layer(T.scatter_nd), layer(T.shard_index)
multiplex, index_sample = layer(T.multiplex), layer(T.index_sample)
crop_tensor = layer(T.crop)


@layer
def size(input: Variable) -> Variable:
    """Return the number of elements."""
    return T.numel(input)


@layer
def reshape(
    x: Variable,
    shape: Sizes,
    actual_shape: Variable | None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Variable:
    """Give `x` another shape, in which 0 copies a size. A fed `actual_shape` overrides it."""
    return activate(T.reshape(x, shape if actual_shape is None else actual_shape, name), act, name)


@layer
def squeeze(input: Variable, axes: Sequence[int], name: str | None = None) -> Variable:
    """Drop these axes of size 1, or all of them if none is named."""
    ones = [axis for axis, size in enumerate(as_variable(input).shape) if size == 1]
    return T.squeeze(input, axes or ones, name) if axes or ones else T.assign(input)


@layer
def unsqueeze(input: Variable, axes: Sizes, name: str | None = None) -> Variable:
    """Insert axes of size 1."""
    return T.unsqueeze(input, axes, name)


@layer
def flatten(x: Variable, axis: int = 1, name: str | None = None) -> Variable:
    """Return a matrix, whose rows span the axes before `axis`."""
    if not 0 <= as_int("axis", axis) <= as_variable(x).ndim:
        raise ValueError(f"axis must be in [0, {x.ndim}], not {axis}")
    if axis == 1:
        return T.reshape(x, [0, -1], name)
    rows, columns = math.prod(type_of(x).shape[:axis]), math.prod(type_of(x).shape[axis:])
    if known(rows) or known(columns):
        return T.reshape(x, [int(rows), int(columns)], name)
    return T.flatten(T.flatten(x, axis), 0, axis - 1, name)


@layer
def split(
    input: Variable, num_or_sections: int | Sequence[Size], dim: Size = -1, name: str | None = None
) -> list[Variable]:
    """Cut into equal pieces, or into sections, along `dim`."""
    return T.split(input, num_or_sections, dim, name)


@layer
def strided_slice(
    input: Variable, axes: Sequence[int], starts: Sizes, ends: Sizes, strides: Sizes
) -> Variable:
    """Take every so many elements between bounds, along some axes."""
    return T.strided_slice(input, axes, starts, ends, strides)


@layer
def crop(
    x: Variable, shape: Sizes | None = None, offsets: Sizes | None = None, name: str | None = None
) -> Variable:
    """Cut out a part of this shape, or of the shape of a tensor."""
    return T.crop(x, sizes(shape) if isinstance(shape, Variable) else shape, offsets, name)


@layer
def expand(x: Variable, expand_times: Sizes, name: str | None = None) -> Variable:
    """Repeat the tensor so many times along each axis."""
    if not isinstance(expand_times, Variable) and len(size_entries("", expand_times)) != x.ndim:
        raise ValueError(f"{type_of(x)} needs a count for each axis, not {expand_times}")
    return T.tile(x, expand_times, name)


@layer
def expand_as(x: Variable, target_tensor: Variable, name: str | None = None) -> Variable:
    """Repeat the tensor until it has the shape of another."""
    pairs: list[Any] = list(zip(sizes(target_tensor), sizes(x), strict=True))
    if any(isinstance(a, int) and isinstance(b, int) and a % b for a, b in pairs):
        raise ValueError(f"{type_of(target_tensor)} is no multiple of {type_of(x)}")
    return T.tile(x, [a // b for a, b in pairs], name)


@layer
def flip(input: Variable, dims: Ints, name: str | None = None) -> Variable:
    """Reverse the order along some axes."""
    return T.flip(input, dims, name)


@layer
def roll(input: Variable, shifts: Ints, dims: Ints | None = None) -> Variable:
    """Rotate the elements along some axes."""
    return T.roll(input, shifts, dims)


@layer
def meshgrid(input: Sequence[Variable], name: str | None = None) -> list[Variable]:
    """Spread each vector over the grid that they span."""
    return T.meshgrid(input, name=name)


@layer
def pad(
    x: Variable, paddings: Sequence[int], pad_value: float = 0.0, name: str | None = None
) -> Variable:
    """Add elements before and after each axis, starting with the first."""
    if len(paddings) != 2 * as_variable(x).ndim:
        raise ValueError(f"{type_of(x)} needs two widths for each axis, not {paddings}")
    return F.pad(x, paddings, value=pad_value, name=name)


@layer
def pad_constant_like(
    x: Variable, y: Variable, pad_value: float = 0.0, name: str | None = None
) -> Variable:
    """Pad `y` at the end of each axis, up to the shape of `x`."""
    widths = [width for a, b in zip(sizes(x), sizes(y), strict=True) for width in (0, a - b)]
    return F.pad(y, widths, value=pad_value, name=name)


@layer
def pad2d(
    input: Variable,
    paddings: Sizes = (0, 0, 0, 0),
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Pad images at the top, bottom, left and right."""
    top, bottom, left, right = size_entries("paddings", paddings)
    mode = as_choice("mode", mode, ("constant", "reflect", "edge")).replace("edge", "replicate")
    images = Space(2, data_format).checked(input)
    return F.pad(images, [left, right, top, bottom], mode, pad_value, data_format, name)


@layer
def gather(input: Variable, index: Variable, overwrite: bool = True) -> Variable:
    """Look up rows. With `overwrite`, only the last copy of a row sends its gradient back."""
    return emit("gather", {"X": input, "Index": index}, {"overwrite": bool(overwrite)})


@layer
def gather_nd(input: Variable, index: Variable, name: str | None = None) -> Variable:
    """Look up what the last axis of `index` points at."""
    return T.gather_nd(input, index, name)


@layer
def index_select(input: Variable, index: Variable, dim: int = 0) -> Variable:
    """Look up along `dim`."""
    return T.index_select(input, index, dim)


@layer
def scatter(
    input: Variable,
    index: Variable,
    updates: Variable,
    name: str | None = None,
    overwrite: bool = True,
) -> Variable:
    """Return a copy with some rows replaced by their last update, or else by the sum of them."""
    return T.scatter(input, index, updates, overwrite, name)


@layer
def scatter_nd_add(
    ref: Variable, index: Variable, updates: Variable, name: str | None = None
) -> Variable:
    """Return a copy with the updates added where the last axis of `index` points."""
    return T.scatter_nd_add(ref, index, updates, name)


@layer
def topk(input: Variable, k: Size, name: str | None = None) -> tuple[Variable, Variable]:
    """Return the `k` largest along the last axis, which have no gradient, and their positions."""
    values, positions = T.topk(input, k, name=name)
    values.stop_gradient = True
    return values, positions


@layer
def where(condition: Variable) -> Variable:
    """Return the positions at which the condition holds, as one [count, rank] tensor."""
    return as_variable(T.nonzero(condition))


@layer
def unique_with_counts(
    x: Variable, dtype: DTypeLike = "int32"
) -> tuple[Variable, Variable, Variable]:
    """Return a vector's values in the order met, each element's place among them, and counts."""
    values, firsts, places, counts = T.unique(x, True, True, True)
    order = T.argsort(firsts)
    places, counts = T.gather(T.argsort(order), places), T.gather(counts, order)
    return T.gather(values, order), T.cast(places, dtype), T.cast(counts, dtype)


@layer
def unique(x: Variable, dtype: DTypeLike = "int32") -> tuple[Variable, Variable]:
    """Return a vector's values in the order met, and each element's place among them."""
    return unique_with_counts(x, dtype)[:2]
