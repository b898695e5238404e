"""Ops that make tensors, or rearrange, cut and join them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from staticflow import tensor
from staticflow._engine.graph import FLOAT32, INT64, Array, normalize_axes, normalize_axis
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.onnx.choices import Undecided, assumed
from staticflow.frontends.onnx.constants import known, required
from staticflow.frontends.onnx.files import dtype_of
from staticflow.frontends.onnx.registry import Node, rule
from staticflow.frontends.onnx.sizes import (
    END,
    Ints,
    Size,
    are,
    are_fixed,
    at_least,
    constant,
    counting,
    either,
    entries,
    fixed_size,
    integers,
    only,
    padded,
    product,
    rows_at,
    shape_of,
    size,
    sizes,
    sliced,
)
from staticflow.tensor.arguments import as_axes, as_choice
from staticflow.tensor.building import emit_all
from staticflow.tensor.creation import as_tensor, converted


@rule("Constant")
def literal(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Variable:
    kinds = [(value, None), (sparse_value, None), (value_float, FLOAT32), (value_floats, FLOAT32)]
    kinds += [(value_int, INT64), (value_ints, INT64)]
    arrays = [np.asarray(given, dtype) for given, dtype in kinds if given is not None]
    if len(arrays) != 1:
        raise ValueError(f"it needs one value, not {len(arrays)}")
    return constant(arrays[0])


@rule("ConstantOfShape")
def filled(shape: Variable, *, value: Array | None = None) -> Variable:
    value = np.zeros(1, FLOAT32) if value is None else value
    return tensor.full(entries(shape), value.item(), value.dtype)


@rule("Range")
def arange(start: Variable, limit: Variable, delta: Variable, *, stash_type: int = 1) -> Variable:
    return tensor.arange(only(start), only(limit), only(delta), start.dtype)


def _above_diagonal(x: Variable) -> Variable:
    return counting(size(x, -1)) - counting(size(x, -2), 0, 2)


@rule("EyeLike")
def eye_like(x: Variable, *, dtype: int = 0, k: int = 0) -> Variable:
    return converted(_above_diagonal(x) == k, dtype_of(dtype) if dtype else x.dtype)


@rule("Trilu")
def triangle(x: Variable, k: Variable | None = None, *, upper: int = 1) -> Variable:
    offset, diagonal = _above_diagonal(x), 0 if k is None else only(k)
    return tensor.where(offset >= diagonal if upper else offset <= diagonal, x, 0)


@rule("Shape")
def shape(x: Variable, *, start: int = 0, end: int = END) -> Variable:
    return shape_of(x) if (start, end) == (0, END) else sliced(shape_of(x), {0: (start, end)})


@rule("Size")
def element_count(x: Variable) -> Variable:
    return as_tensor("the size", product(sizes(x)), INT64)


@rule("Reshape")
def reshape(x: Variable, shape: Variable, *, allowzero: int = 0) -> Variable:
    wanted = entries(shape)
    if allowzero and any(are([n], 0) for n in wanted):
        if -1 not in x.shape and type_of(x).size:
            raise ValueError(f"cannot reshape {list(x.shape)} to a shape without elements")
        return tensor.full(wanted, 0, x.dtype)
    return tensor.reshape(x, wanted)


@rule("Flatten")
def flatten(x: Variable, *, axis: int = 1) -> Variable:
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {x.ndim}")
    return tensor.reshape(x, [product(sizes(x)[:axis]), product(sizes(x)[axis:])])


def _is_one(x: Variable, axis: int) -> bool:
    key = x.name, axis
    if (answer := assumed(key) if x.shape[axis] == -1 else x.shape[axis] == 1) is None:
        what = f"the size of axis {axis}"
        raise Undecided(what, shape_of(x), key, lambda: size(x, axis) == 1, likely=False)
    return answer


@rule("Squeeze")
def squeeze(x: Variable, axes: Ints | None = None) -> Variable:
    named = [] if axes is None else integers("the axes", axes)
    chosen = named or [axis for axis in range(x.ndim) if _is_one(x, axis)]
    if any(x.shape[axis] not in (1, -1) for axis in normalize_axes(chosen, x.ndim)):
        raise ValueError(f"axes {chosen} of shape {list(x.shape)} do not all have size 1")
    return tensor.squeeze(x, chosen) if chosen else x


@rule("Unsqueeze")
def unsqueeze(x: Variable, axes: Ints) -> Variable:
    new = integers("the axes", axes)
    return tensor.unsqueeze(x, list(normalize_axes(new, x.ndim + len(new)))) if new else x


@rule("Transpose")
def transpose(x: Variable, *, perm: Sequence[int] | None = None) -> Variable:
    return tensor.transpose(x, range(x.ndim)[::-1] if perm is None else perm)


@rule("Concat")
def concat(*pieces: Variable, axis: int) -> Variable:
    return tensor.concat(list(pieces), axis)


@rule("Split")
def split(
    x: Variable, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, node: Node
) -> tuple[Variable, ...]:
    if split is not None:
        sections = entries(split)
    else:
        count, whole = num_outputs or node.outputs, size(x, axis)
        each = (whole + count - 1) // count
        sections = [*[each] * (count - 1), whole - each * (count - 1)]
    return tuple(emit_all("split", {"X": x}, {"axis": axis, "num": 0, "sections": sections}))


@rule("Expand")
def expand(x: Variable, shape: Variable) -> Variable:
    wanted = entries(shape)
    rank = max(len(wanted), x.ndim)
    own, wanted = ([1] * (rank - len(each)) + each for each in (sizes(x), wanted))
    both = [
        a if are([b], 1) else either(a == 1, b, a) if not are_fixed([b]) else b
        for a, b in zip(own, wanted, strict=True)
    ]
    return tensor.expand(x, both) if rank else x


@rule("Tile")
def tile(x: Variable, repeats: Variable) -> Variable:
    return tensor.tile(x, entries(repeats))


@rule("Slice")
def strided_slice(
    x: Variable, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Variable:
    firsts, lasts = entries(starts), entries(ends)
    chosen = range(len(firsts)) if axes is None else integers("the axes", axes)
    strides = [1] * len(firsts) if steps is None else integers("the steps", steps)
    bounds: dict[int, tuple[Size, ...]] = {}
    for axis, start, end, step in zip(
        as_axes("axes", chosen, x.ndim), firsts, lasts, strides, strict=True
    ):
        start, end = (min(max(n, -END), END) if are_fixed([n]) else n for n in (start, end))
        if step < 0:  # In the engine, an end of -1 lies before the first element.
            length = size(x, axis)
            start = at_least(either(start < 0, start + length, start), 0)
            end = at_least(either(end < 0, end + length, end), -1)
        bounds[axis] = start, end, step
    return sliced(x, bounds) if bounds else x


@rule("Pad")
def pad(
    x: Variable,
    pads: Ints,
    value: Variable | float | None = None,
    axes: Variable | None = None,
    *,
    mode: str = "constant",
) -> Variable:
    chosen = as_axes("axes", None if axes is None else integers("the axes", axes), x.ndim)
    flat = entries(pads)
    if len(flat) != 2 * len(chosen):
        raise ValueError(f"{len(chosen)} axes need {2 * len(chosen)} pads, not {len(flat)}")
    widths = dict(zip(chosen, zip(flat, flat[len(chosen) :], strict=False), strict=True))
    if as_choice("mode", mode, ("constant", "reflect", "edge", "wrap")) != "constant":
        for axis, width in widths.items():
            x = x if are(width, 0) else _extended(x, axis, *width, mode)
        return x
    every = [widths.get(axis, (0, 0)) for axis in range(x.ndim)]
    framed = _framed(x, [(at_least(a, 0), at_least(b, 0)) for a, b in every], value)
    return padded(framed, [(-at_least(-a, 0), -at_least(-b, 0)) for a, b in every])


def _framed(
    x: Variable, widths: list[tuple[Size, Size]], value: Variable | float | None
) -> Variable:
    if not isinstance(value, Variable) or not type_of(value).size:
        return padded(x, widths, value if isinstance(value, float) else 0)
    if (fill := known(value)) is not None:
        return padded(x, widths, fill.item())
    inside = padded(tensor.full_like(x, True, "bool"), widths, False)
    return tensor.where(inside, padded(x, widths), tensor.reshape(value, []))


def _extended(x: Variable, axis: int, before: Size, after: Size, mode: str) -> Variable:
    """Negative widths crop first, and what is left is extended."""
    first = at_least(-before, 0)
    kept = size(x, axis) - first - at_least(-after, 0)
    position = tensor.arange(-at_least(before, 0), kept + at_least(after, 0), 1, INT64)
    if mode == "edge":
        position = tensor.clip(position, 0, kept - 1)
    elif mode == "wrap":
        position = position % kept
    else:
        period = at_least(2 * kept - 2, 1)
        position = tensor.minimum(position % period, period - position % period)
    return rows_at(x, position + first, axis)


@rule("DepthToSpace")
def depth_to_space(x: Variable, *, blocksize: int, mode: str = "DCR") -> Variable:
    (n, depth, h, w), k = sizes(x), blocksize
    c = depth // (k * k)
    if as_choice("mode", mode, ("DCR", "CRD")) == "DCR":
        blocks = tensor.transpose(tensor.reshape(x, [n, k, k, c, h, w]), [0, 3, 4, 1, 5, 2])
    else:
        blocks = tensor.transpose(tensor.reshape(x, [n, c, k, k, h, w]), [0, 1, 4, 2, 5, 3])
    return tensor.reshape(blocks, [n, c, h * k, w * k])


@rule("SpaceToDepth")
def space_to_depth(x: Variable, *, blocksize: int, mode: str = "DCR") -> Variable:
    (n, c, h, w), k = sizes(x), blocksize
    is_dcr = as_choice("mode", mode, ("DCR", "CRD")) == "DCR"
    blocks = tensor.reshape(x, [n, c, h // k, k, w // k, k])
    blocks = tensor.transpose(blocks, [0, 3, 5, 1, 2, 4] if is_dcr else [0, 1, 3, 5, 2, 4])
    return tensor.reshape(blocks, [n, c * k * k, h // k, w // k])


rule("SequenceEmpty")(lambda *, dtype=1: [])
rule("SequenceConstruct")(lambda *tensors: list(tensors))
rule("SequenceLength")(lambda sequence: constant(np.int64(len(sequence))))
rule("SequenceAt")(lambda sequence, position: sequence[_position(position)])


def _position(position: Variable) -> int:
    return int(required("a position in a sequence", position).item())


@rule("SequenceInsert")
def insert(
    sequence: list[Variable], x: Variable, position: Variable | None = None
) -> list[Variable]:
    at = len(sequence) if position is None else _position(position)
    return [*sequence[:at], x, *sequence[at:]]


@rule("SequenceErase")
def erase(sequence: list[Variable], position: Variable | None = None) -> list[Variable]:
    rest = list(sequence)
    del rest[-1 if position is None else _position(position)]
    return rest


@rule("ConcatFromSequence")
def join(sequence: list[Variable], *, axis: int, new_axis: int = 0) -> Variable:
    return tensor.stack(sequence, axis) if new_axis else tensor.concat(sequence, axis)


@rule("SplitToSequence")
def split_to_sequence(
    x: Variable, split: Variable | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Variable]:
    axis = normalize_axis(axis, x.ndim)
    if split is not None and split.ndim:
        return emit_all("split", {"X": x}, {"axis": axis, "num": 0, "sections": entries(split)})
    (length,) = [1] if split is None else integers("the length of the pieces", split)
    pieces = [sliced(x, {axis: (i, i + length)}) for i in range(0, fixed_size(x, axis), length)]
    return [tensor.squeeze(y, axis) for y in pieces] if split is None and not keepdims else pieces
