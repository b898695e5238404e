"""The ops of PopART's own domain that order, look up or write positions. Indices are int32."""

from __future__ import annotations

from collections.abc import Sequence

from staticflow import tensor
from staticflow._engine.graph import INT32, INT64, normalize_axis
from staticflow._engine.program import Variable
from staticflow.frontends.onnx.rules.graphcore import own
from staticflow.frontends.onnx.rules.indexing import gather, gather_elements
from staticflow.frontends.onnx.sizes import (
    along,
    counting,
    product,
    rows_at,
    size,
    sizes,
    sliced,
)
from staticflow.tensor.arguments import as_axes, as_choice
from staticflow.tensor.creation import converted

_COMBINATIONS = {"sum": "add", "max": "amax", "min": "amin", "mul": "mul", "none": "assign"}


@own("Bucketize")
def bucketize(x: Variable, boundaries: Variable, *, right: int = 0) -> Variable:
    return tensor.bucketize(x, converted(boundaries, x.dtype), out_int32=True, right=bool(right))


@own("Sort")
def sort(
    x: Variable, *, axis: int = -1, descending: int = 0, stable: int = 0
) -> tuple[Variable, Variable]:
    """It is stable either way."""
    order = tensor.argsort(x, axis, bool(descending))
    return gather_elements(x, order, axis=axis), converted(order, INT32)


@own("ReduceMedian")
def median(
    x: Variable, *, axes: Sequence[int] | None = None, keepdims: int = 1
) -> tuple[Variable, ...]:
    """Return the lower median, and its position among the reduced elements."""
    shape = sizes(x)
    reduced = [] if axes == [] else sorted(as_axes("axes", axes, x.ndim))
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    count, outer = product(shape[axis] for axis in reduced), [shape[axis] for axis in kept]
    rows = tensor.reshape(tensor.transpose(x, kept + reduced), [*outer, count])
    middle = (count - 1) // 2
    at = sliced(tensor.argsort(rows, -1), {len(outer): (middle, middle + 1)})
    final = [1 if axis in reduced else n for axis, n in enumerate(shape)] if keepdims else outer
    results = gather_elements(rows, at, axis=-1), converted(at, INT32)
    return tuple(tensor.reshape(y, final) for y in results)


@own("ScatterReduce")
def scatter_reduce(
    source: Variable,
    index: Variable,
    initial: Variable | None = None,
    *,
    axis_size: int,
    axis: int = -1,
    reduction: str = "sum",
    group_size: int = 1,
    enable_index_broadcast: int = 1,
) -> Variable:
    axis, shape = normalize_axis(axis, source.ndim), sizes(source)
    combination = _COMBINATIONS[as_choice("reduction", reduction.lower(), _COMBINATIONS)]
    if enable_index_broadcast:
        index = tensor.expand(_aligned(index, axis, source.ndim, group_size > 1), shape)
    shape[axis] = axis_size
    table = tensor.full(shape, int(combination == "mul"), source.dtype)
    table, counts = (table, False) if initial is None else (initial, True)
    return tensor.put_along_axis(table, index, source, axis, combination, counts, broadcast=False)


def _aligned(index: Variable, axis: int, rank: int, is_grouped: bool) -> Variable:
    """A vector, or one for each group, lies along `axis`. Any other index starts at axis 0."""
    is_vector = index.ndim == 1 + is_grouped
    taken = [0] * is_grouped + [axis] if is_vector else range(index.ndim)
    added = [i for i in range(rank) if i not in taken]
    return tensor.unsqueeze(index, added) if added else index


@own("GroupedGather")
def grouped_gather(
    x: Variable, indices: Variable, *, axis: int = 0, group_size: int = 1
) -> Variable:
    if group_size == 1:
        return gather(x, indices, axis=axis)
    axis, shape = normalize_axis(axis, x.ndim), sizes(x)
    if not axis or not x.shape[0] == indices.shape[0] == group_size:
        raise ValueError(
            f"axis 0 of both inputs holds the {group_size} groups, and is not gathered"
        )
    flat = tensor.reshape(indices, [group_size, -1])
    before, after = shape[:axis], shape[axis + 1 :]
    spread = tensor.expand(_aligned(flat, axis, x.ndim, True), [*before, size(flat, 1), *after])
    picked = gather_elements(x, spread, axis=axis)
    return tensor.reshape(picked, [*before, *sizes(indices)[1:], *after])


@own("SequenceSlice")
def sequence_slice(
    source: Variable,
    destination: Variable,
    counts: Variable,
    source_offsets: Variable,
    offsets: Variable,
    *,
    zeroUnused: int = 0,
) -> Variable:
    count, first, start = (
        tensor.reshape(converted(x, INT64), [-1, 1]) for x in (counts, source_offsets, offsets)
    )
    within = counting(size(destination, 0)) - start
    origins = tensor.max(tensor.where((within >= 0) & (within < count), within + first, -1), 0)
    rows = rows_at(source, tensor.clip(origins, 0), 0)
    rest = tensor.zeros_like(destination) if zeroUnused else destination
    return tensor.where(along(origins >= 0, 0, destination.ndim), rows, rest)
