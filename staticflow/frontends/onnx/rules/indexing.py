"""Ops that look up, write, order or find positions."""

from __future__ import annotations

from staticflow import tensor
from staticflow._engine.graph import INT64, normalize_axis
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Variable
from staticflow._engine.program.block import Operands
from staticflow._engine.program.variable import type_of
from staticflow.frontends.onnx.constants import known
from staticflow.frontends.onnx.registry import rule
from staticflow.frontends.onnx.sizes import (
    along,
    counting,
    fixed_size,
    moved,
    only,
    product,
    rows_at,
    size,
    sizes,
    sliced,
)
from staticflow.tensor.arguments import as_choice
from staticflow.tensor.building import emit, emit_all
from staticflow.tensor.creation import converted, widened

_REDUCTIONS = {"none": "assign", "add": "add", "mul": "mul", "max": "amax", "min": "amin"}


@rule("Gather")
def gather(x: Variable, indices: Variable, *, axis: int = 0) -> Variable:
    axis = normalize_axis(axis, x.ndim)
    if not indices.ndim and (position := known(indices)) is not None:
        at = int(position)
        bounds = {"axes": [axis], "starts": [at], "ends": [at + 1], "decrease_axis": [axis]}
        return emit("slice", {"Input": x}, bounds)
    if indices.ndim < 2:
        return rows_at(x, indices, axis)
    rows, own = rows_at(x, tensor.flatten(indices), axis), sizes(x)
    return tensor.reshape(rows, [*own[:axis], *sizes(indices), *own[axis + 1 :]])


@rule("GatherElements")
def gather_elements(x: Variable, indices: Variable, *, axis: int = 0) -> Variable:
    return emit("take_along_axis", {"Input": x, "Index": indices}, {"Axis": axis})


def _coordinates(indices: Variable) -> list[Variable]:
    return tensor.unstack(indices, -1, fixed_size(indices, -1))


@rule("GatherND")
def gather_nd(x: Variable, indices: Variable, *, batch_dims: int = 0) -> Variable:
    if batch_dims:
        shape = sizes(indices)[:-1]
        batch = [tensor.expand(counting(shape[i], i, len(shape)), shape) for i in range(batch_dims)]
        indices = tensor.stack([*batch, *_coordinates(converted(indices, INT64))], -1)
    return emit("gather_nd", {"X": x, "Index": indices}, {"from_the_end": True})


def _roomy(x: Variable) -> Variable:
    return widened(x) if type_of(x).is_float else converted(x, INT64)


@rule("Scatter", "ScatterElements")
def scatter_elements(
    x: Variable, indices: Variable, updates: Variable, *, axis: int = 0, reduction: str = "none"
) -> Variable:
    if reduction == "mean":
        sums, counts = (
            scatter_elements(table, indices, more, axis=axis, reduction="add")
            for table, more in [
                (_roomy(x), _roomy(updates)),
                (tensor.ones_like(_roomy(x)), tensor.ones_like(_roomy(updates))),
            ]
        )
        return converted(sums / counts if type_of(x).is_float else sums // counts, x.dtype)
    attrs = {"Axis": axis, "Reduce": _REDUCTIONS[as_choice("reduction", reduction, _REDUCTIONS)]}
    return emit("put_along_axis", {"Input": x, "Index": indices, "Value": updates}, attrs)


@rule("ScatterND")
def scatter_nd(
    x: Variable, indices: Variable, updates: Variable, *, reduction: str = "none"
) -> Variable:
    shape, depth = sizes(x), fixed_size(indices, -1)
    if not depth:
        raise NotImplementedError("indices without coordinates are not supported")
    if reduction in ("none", "add"):
        inputs: Operands = {"x": x, "indices": _coordinates(indices), "value": updates}
        return emit("index_put", inputs, {"accumulate": reduction == "add"})
    numbers = tensor.reshape(counting(product(shape[:depth])), shape[:depth])
    rows, width = tensor.reshape(gather_nd(numbers, indices), [-1, 1]), product(shape[depth:])
    table, updates = (tensor.reshape(each, [-1, width]) for each in (x, updates))
    rows = tensor.expand(rows, sizes(updates))
    return tensor.reshape(scatter_elements(table, rows, updates, reduction=reduction), shape)


@rule("TensorScatter")
def write_to_cache(
    cache: Variable,
    update: Variable,
    starts: Variable | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Variable:
    positions = counting(size(update, axis), axis, update.ndim)
    positions = positions if starts is None else positions + along(starts, 0, update.ndim)
    if as_choice("mode", mode, ("linear", "circular")) == "circular":
        positions = positions % size(cache, axis)
    return scatter_elements(cache, tensor.expand(positions, sizes(update)), update, axis=axis)


@rule("OneHot")
def one_hot(indices: Variable, depth: Variable, values: Variable, *, axis: int = -1) -> Variable:
    count, rank = only(converted(depth, INT64)), indices.ndim + 1
    classes = tensor.unsqueeze(converted(indices, INT64), normalize_axis(axis, rank))
    classes = tensor.where(classes < 0, classes + count, classes)
    return tensor.where(classes == counting(count, axis, rank), values[1], values[0])


@rule("ReverseSequence")
def reverse_sequence(
    x: Variable, lengths: Variable, *, batch_axis: int = 1, time_axis: int = 0
) -> Variable:
    time = counting(size(x, time_axis), time_axis, x.ndim)
    ends = along(converted(lengths, INT64), batch_axis, x.ndim)
    source = tensor.where(time < ends, ends - 1 - time, time)
    return gather_elements(x, tensor.expand(source, sizes(x)), axis=time_axis)


@rule("TopK")
def top_k(
    x: Variable, k: Variable | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Variable, ...]:
    """The results are sorted either way."""
    count = only(k)
    if not isinstance(count, Variable) and count == 0:
        none = sliced(x, {normalize_axis(axis, x.ndim): (0, 0)})
        return none, converted(none, INT64)
    return tuple(
        emit_all("top_k_v2", {"X": x}, {"k": count, "axis": axis, "largest": bool(largest)})
    )


@rule("NonZero")
def nonzero(x: Variable) -> Variable:
    return moved(emit("where_index", {"Condition": x}), 0, 1)


@rule("Compress")
def compress(x: Variable, condition: Variable, *, axis: int | None = None) -> Variable:
    kept = tensor.flatten(emit("where_index", {"Condition": condition}))
    return rows_at(tensor.flatten(x) if axis is None else x, kept, axis or 0)


@rule("Unique")
def unique(x: Variable, *, axis: int | None = None, sorted: int = 1) -> tuple[Variable, ...]:
    attrs = {"axis": [] if axis is None else [axis], "dtype": dtype_code(INT64)}
    values, firsts, groups, counts = emit_all("unique", {"X": x}, attrs)
    if sorted:
        return values, firsts, groups, counts
    order = tensor.argsort(firsts)
    return (
        rows_at(values, order, axis or 0),
        rows_at(firsts, order, 0),
        rows_at(tensor.argsort(order), groups, 0),
        rows_at(counts, order, 0),
    )
