"""Functions that read or write at positions held in tensors. None changes its operands."""

from __future__ import annotations

from collections.abc import Sequence

from staticflow._engine.graph import BOOL, normalize_axis
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.block import Operands
from staticflow.tensor.arguments import Number, Size, Sizes, as_choice, as_int, as_size, as_variable
from staticflow.tensor.attributes import numel, sizes
from staticflow.tensor.building import emit, method
from staticflow.tensor.creation import as_tensor, converted, zeros
from staticflow.tensor.elementwise import clip, select
from staticflow.tensor.manipulation import expand, flatten, moveaxis, unbind, unsqueeze
from staticflow.tensor.search import nonzero

_REDUCTIONS = ("assign", "add", "mul", "multiply", "mean", "amax", "amin")


@method
def gather(
    x: Variable, index: Variable, axis: Size | None = None, name: str | None = None
) -> Variable:
    """Return the slices at a vector of positions along an axis. A scalar drops the axis."""
    attrs = {"axis": 0 if axis is None else as_size("axis", axis)}
    return emit("gather", {"X": x, "Index": index}, attrs, name)


@method
def gather_nd(x: Variable, index: Variable, name: str | None = None) -> Variable:
    """Index the leading axes of `x` with each row along the last axis of `index`."""
    return emit("gather_nd", {"X": x, "Index": index}, name=name)


@method
def index_select(x: Variable, index: Variable, axis: int = 0, name: str | None = None) -> Variable:
    """Return the slices at a vector of positions along an axis."""
    return emit("index_select", {"X": x, "Index": index}, {"dim": as_int("axis", axis)}, name)


@method
def index_sample(x: Variable, index: Variable) -> Variable:
    """Pick from each row of a matrix the columns that the same row of `index` names."""
    return emit("index_sample", {"X": x, "Index": index})


@method
def take(x: Variable, index: Variable, mode: str = "raise", name: str | None = None) -> Variable:
    """Index the flattened tensor. `mode` may also "wrap" or "clip" what is out of range."""
    index = converted(index, "int64") if as_variable(index).dtype.kind == "i" else index
    if as_choice("mode", mode, ("raise", "wrap", "clip")) != "raise":
        index = index % numel(x) if mode == "wrap" else clip(index, 0, numel(x) - 1)
    inputs = {"X": flatten(x), "Index": unsqueeze(index, -1)}
    return emit("gather_nd", inputs, {"from_the_end": True}, name)


@builder
def multiplex(inputs: Sequence[Variable], index: Variable, name: str | None = None) -> Variable:
    """Take each row from the input that the same row of `index` names."""
    return emit("multiplex", {"X": inputs, "Ids": index}, name=name)


def _broadcast_off_axis(arr: Variable, indices: Variable, axis: int) -> tuple[Variable, Variable]:
    """Broadcast two tensors against each other on every axis but one."""
    if as_variable(arr).ndim != as_variable(indices).ndim:
        raise ValueError(f"shapes {list(arr.shape)} and {list(indices.shape)} differ in rank")
    pairs = dict(enumerate(zip(arr.shape, indices.shape, strict=True)))
    del pairs[normalize_axis(axis, arr.ndim)]
    if any(a != b and min(a, b) > 1 for a, b in pairs.values()):
        raise ValueError(f"shapes {list(arr.shape)} and {list(indices.shape)} do not broadcast")

    def widened(x: Variable, other: Variable) -> Variable:
        narrow = [i for i in pairs if x.shape[i] != other.shape[i] and x.shape[i] in (1, -1)]
        narrow = [i for i in narrow if other.shape[i] != 1]
        if not narrow:
            return x
        return expand(x, [size if i in narrow else -1 for i, size in enumerate(sizes(other))])

    return widened(arr, indices), widened(indices, arr)


@method
def take_along_axis(
    arr: Variable, indices: Variable, axis: int, broadcast: bool = True
) -> Variable:
    """Replace each element's position along `axis` with the entry of `indices` in its place."""
    axis = as_int("axis", axis)
    if broadcast:
        arr, indices = _broadcast_off_axis(arr, indices, axis)
    return emit("take_along_axis", {"Input": arr, "Index": indices}, {"Axis": axis})


@method
def put_along_axis(
    arr: Variable,
    indices: Variable,
    values: Number,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Variable:
    """Write where `take_along_axis` reads, or combine with what is there as `reduce` says."""
    axis = as_int("axis", axis)
    values = as_tensor("values", values, as_variable(arr).dtype)
    if broadcast:
        arr, indices = _broadcast_off_axis(arr, indices, axis)
    elif values.ndim == as_variable(indices).ndim:
        values = values[tuple(slice(size) for size in sizes(indices))]
    attrs = {
        "Axis": axis,
        "Reduce": as_choice("reduce", reduce, _REDUCTIONS),
        "Include_self": bool(include_self),
    }
    return emit("put_along_axis", {"Input": arr, "Index": indices, "Value": values}, attrs)


@method
def scatter(
    x: Variable, index: Variable, updates: Variable, overwrite: bool = True, name: str | None = None
) -> Variable:
    """Replace rows, each with its last update or, without `overwrite`, with their sum."""
    inputs = {"X": x, "Ids": index, "Updates": updates}
    return emit("scatter", inputs, {"overwrite": bool(overwrite)}, name)


@method
def scatter_nd_add(
    x: Variable, index: Variable, updates: Variable, name: str | None = None
) -> Variable:
    """Add where `gather_nd` reads."""
    return emit("scatter_nd_add", {"X": x, "Index": index, "Updates": updates}, name=name)


@method
def scatter_nd(
    index: Variable, updates: Variable, shape: Sizes, name: str | None = None
) -> Variable:
    """Add to zeros where `gather_nd` reads."""
    return scatter_nd_add(zeros(shape, as_variable(updates).dtype), index, updates, name)


@method
def index_add(
    x: Variable, index: Variable, axis: int, value: Variable, name: str | None = None
) -> Variable:
    """Add where `index_select` reads."""
    inputs = {"X": x, "Index": index, "AddValue": value}
    return emit("index_add", inputs, {"axis": as_int("axis", axis)}, name)


@method
def index_fill(
    x: Variable, index: Variable, axis: int, value: Number, name: str | None = None
) -> Variable:
    """Write one value where `index_select` reads."""
    value = converted(as_tensor("value", value, as_variable(x).dtype), x.dtype)
    return moveaxis(index_put(moveaxis(x, axis, 0), [index], value), 0, axis, name)


def positions_in(mask: Variable, x: Variable, axis: int) -> list[Variable]:
    """Return an index for each axis of `x` that a mask covers, from `axis` on."""
    covered = x.shape[axis : axis + mask.ndim]
    if len(covered) != mask.ndim or any(
        a != b and -1 not in (a, b) for a, b in zip(covered, mask.shape, strict=True)
    ):
        raise IndexError(
            f"a mask of shape {list(mask.shape)} does not fit axis {axis} of {list(x.shape)}"
        )
    if -1 in covered + mask.shape:
        mask = expand(mask, sizes(x)[axis : axis + mask.ndim])
    return unbind(nonzero(mask), 1)


@method
def index_put(
    x: Variable,
    indices: Sequence[Variable],
    value: Variable,
    accumulate: bool = False,
    name: str | None = None,
) -> Variable:
    """Write, or add, at `x[indices]`, for integer tensors and masks."""
    positions: list[Variable] = []
    for index in [indices] if isinstance(indices, Variable) else indices:
        is_mask = as_variable(index).dtype == BOOL
        positions += positions_in(index, x, len(positions)) if is_mask else [index]
    inputs: Operands = {"x": x, "indices": positions, "value": value}
    return emit("index_put", inputs, {"accumulate": bool(accumulate)}, name)


@method
def masked_select(x: Variable, mask: Variable, name: str | None = None) -> Variable:
    """Return, as a vector, the elements where the mask holds."""
    return emit("masked_select", {"X": x, "Mask": mask}, name=name)


@method
def shard_index(
    input: Variable, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Variable:
    """Return each index's offset in one of `nshards` equal ranges, or `ignore_value` outside it."""
    if not 0 <= as_int("shard_id", shard_id) < as_int("nshards", nshards):
        raise ValueError(f"shard_id must be in [0, {nshards}), not {shard_id}")
    size = -(-as_int("index_num", index_num, at_least=1) // nshards)
    offset = as_variable(input) - shard_id * size
    return select((offset >= 0) & (offset < size), offset, as_int("ignore_value", ignore_value))
