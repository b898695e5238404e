"""Functions that rearrange or select elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from staticflow._engine.graph import UNKNOWN, broadcast_shapes, normalize_axis
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import is_tensor_array
from staticflow.tensor.arguments import (
    Ints,
    Size,
    Sizes,
    as_axes,
    as_int,
    as_ints,
    as_size,
    as_sizes,
    as_variable,
)
from staticflow.tensor.array import tensor_array_to_tensor
from staticflow.tensor.attributes import sizes
from staticflow.tensor.building import emit, emit_all, method, named


@method
def reshape(x: Variable, shape: Sizes, name: str | None = None) -> Variable:
    """Reshape. A 0 copies the size that `x` has on that axis, and one -1 takes what is left."""
    return emit("reshape2", {"X": x}, {"shape": as_sizes("shape", shape)}, name)


@method
def flatten(
    x: Variable, start_axis: int = 0, stop_axis: int = -1, name: str | None = None
) -> Variable:
    """Merge the axes from `start_axis` to `stop_axis`, both included."""
    attrs = {
        "start_axis": as_int("start_axis", start_axis),
        "stop_axis": as_int("stop_axis", stop_axis),
    }
    return emit("flatten_contiguous_range", {"X": x}, attrs, name)


@method
def unflatten(x: Variable, axis: int, shape: Sizes, name: str | None = None) -> Variable:
    """Split an axis into several, of which one size may be -1."""
    axis = normalize_axis(as_int("axis", axis), as_variable(x).ndim)
    return reshape(x, [*[0] * axis, *as_sizes("shape", shape), *sizes(x)[axis + 1 :]], name)


@method
def squeeze(x: Variable, axis: Sizes | None = None, name: str | None = None) -> Variable:
    """Drop those of the axes whose size is 1; by default all that are declared so."""
    shape, axes = as_variable(x).shape, as_sizes("axis", () if axis is None else axis)
    if not isinstance(axes, Variable) and not axes:
        # Named now, or a batch that happens to hold one sample would lose its axis in the run.
        axes = [i for i, n in enumerate(shape) if n != -1]
        if shape and not axes:
            return emit("assign", {"X": x}, name=name)
    return emit("squeeze2", {"X": x}, {"axes": axes}, name)


@method
def unsqueeze(x: Variable, axis: Sizes, name: str | None = None) -> Variable:
    """Insert axes of size 1, one after another."""
    return emit("unsqueeze2", {"X": x}, {"axes": as_sizes("axis", axis)}, name)


def _at_least(
    rank: int, new_axes: Sequence[Sequence[int]]
) -> Callable[..., Variable | list[Variable]]:
    def function(*inputs: Variable, name: str | None = None) -> Variable | list[Variable]:
        results = [
            unsqueeze(x, new_axes[x.ndim], name) if as_variable(x).ndim < rank else x
            for x in inputs
        ]
        return results[0] if len(results) == 1 else results

    return named(
        f"atleast_{rank}d", f"Give each input at least {rank} axes, as NumPy does.", function
    )


atleast_1d = _at_least(1, [[0]])
atleast_2d = _at_least(2, [[0, 1], [0]])
atleast_3d = _at_least(3, [[0, 1, 2], [0, 2], [2]])


@method
def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    """Reorder the axes: axis i of the result is axis `perm[i]`."""
    return emit("transpose2", {"X": x}, {"axis": as_ints("perm", perm)}, name)


@method
def t(input: Variable, name: str | None = None) -> Variable:
    """Transpose a matrix. A vector or a scalar stays as it is."""
    if as_variable(input).ndim > 2:
        raise ValueError(f"shape {list(input.shape)} has more than two axes; use transpose")
    return transpose(input, range(input.ndim)[::-1], name)


@method
def moveaxis(x: Variable, source: Ints, destination: Ints, name: str | None = None) -> Variable:
    """Move the `source` axes to `destination`, and keep the order of the others."""
    rank = as_variable(x).ndim
    sources, destinations = (
        as_axes("source", source, rank),
        as_axes("destination", destination, rank),
    )
    if len(sources) != len(destinations):
        raise ValueError(f"source {source} and destination {destination} must be equally long")
    order = [axis for axis in range(rank) if axis not in sources]
    for to, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(to, axis)
    return transpose(x, order, name)


@builder
def concat(x: Sequence[Variable] | Variable, axis: Size = 0, name: str | None = None) -> Variable:
    """Join the variables along an axis that they have."""
    if isinstance(x, Variable) and is_tensor_array(x):
        return tensor_array_to_tensor(x, as_int("axis", axis), False, name)[0]
    return emit("concat", {"X": x}, {"axis": as_size("axis", axis)}, name)


@builder
def stack(x: Sequence[Variable] | Variable, axis: int = 0, name: str | None = None) -> Variable:
    """Join tensors of one shape along a new axis."""
    if isinstance(x, Variable) and is_tensor_array(x):
        return tensor_array_to_tensor(x, axis, True, name)[0]
    return emit("stack", {"X": x}, {"axis": as_int("axis", axis)}, name)


@method
def split(
    x: Variable, num_or_sections: int | Sequence[Size], axis: Size = 0, name: str | None = None
) -> list[Variable]:
    """Cut into a number of equal pieces, or into sections of which one size may be -1."""
    if isinstance(num_or_sections, Sequence):
        pieces = {"num": 0, "sections": as_sizes("num_or_sections", num_or_sections)}
    else:
        pieces = {"num": as_int("num_or_sections", num_or_sections), "sections": []}
    return emit_all("split", {"X": x}, {"axis": as_size("axis", axis), **pieces}, name)


@method
def chunk(x: Variable, chunks: int, axis: Size = 0, name: str | None = None) -> list[Variable]:
    """Cut into equal pieces."""
    return split(x, chunks, axis, name)


@method
def vsplit(
    x: Variable, num_or_sections: int | Sequence[Size], name: str | None = None
) -> list[Variable]:
    """Split the first of two or more axes."""
    if as_variable(x).ndim < 2:
        raise ValueError(f"shape {list(x.shape)} has fewer than two axes; use split")
    return split(x, num_or_sections, 0, name)


@method
def unstack(x: Variable, axis: int = 0, num: int | None = None) -> list[Variable]:
    """Return the slices along an axis. `num` gives their number if the axis is declared as -1."""
    attrs = {"axis": as_int("axis", axis), "num": -1 if num is None else as_int("num", num, 0)}
    return emit_all("unstack", {"X": x}, attrs)


@method
def unbind(input: Variable, axis: int = 0) -> list[Variable]:
    """Return the slices along an axis."""
    return emit_all("unbind", {"X": input}, {"axis": as_int("axis", axis)})


@method
def expand(x: Variable, shape: Sizes, name: str | None = None) -> Variable:
    """Broadcast to `shape`, in which -1 keeps a size."""
    wanted = as_sizes("shape", shape, at_least=-1)
    if not isinstance(wanted, Variable):
        for axis in range(-min(as_variable(x).ndim, len(wanted)), 0):
            if isinstance(wanted[axis], int) and wanted[axis] == -1:
                wanted[axis] = x.shape[axis]
    return emit("expand_v2", {"X": x}, {"shape": wanted}, name)


@method
def broadcast_to(x: Variable, shape: Sizes, name: str | None = None) -> Variable:
    """Repeat `x` along its axes of size 1, and new leading ones, up to `shape`."""
    return expand(x, shape, name)


@method
def expand_as(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Broadcast to the shape of `y`."""
    return emit("expand_as_v2", {"X": x, "Y": y}, name=name)


@builder
def broadcast_tensors(input: Sequence[Variable], name: str | None = None) -> list[Variable]:
    """Return the variables, each broadcast to their common shape."""
    return emit_all("broadcast_tensors", {"X": input}, name=name)


def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[int]:
    """Return the shape that two shapes broadcast to."""
    shapes = [tuple(UNKNOWN if n == -1 else n for n in shape) for shape in (x_shape, y_shape)]
    return list(map(int, broadcast_shapes(*shapes)))


@method
def tile(x: Variable, repeat_times: Sizes, name: str | None = None) -> Variable:
    """Repeat the last axes, each as a whole."""
    attrs = {"repeat_times": as_sizes("repeat_times", repeat_times, at_least=0)}
    return emit("tile", {"X": x}, attrs, name)


@method
def repeat_interleave(
    x: Variable, repeats: Size, axis: int | None = None, name: str | None = None
) -> Variable:
    """Repeat each slice in turn, by one count or by its own. With no axis, `x` is flattened."""
    counts = repeats if isinstance(repeats, Variable) else None
    attrs = {
        "dim": 0 if axis is None else as_int("axis", axis),
        "Repeats": as_int("repeats", repeats, at_least=0) if counts is None else 0,
    }
    inputs = {"X": flatten(x) if axis is None else x, "RepeatsTensor": counts}
    return emit("repeat_interleave", inputs, attrs, name)


@method
def flip(x: Variable, axis: Ints, name: str | None = None) -> Variable:
    """Reverse the order along some axes."""
    return emit("flip", {"X": x}, {"axis": as_ints("axis", axis)}, name)


@method
def reverse(x: Variable, axis: Ints, name: str | None = None) -> Variable:
    """Do `flip`."""
    return flip(x, axis, name)


@method
def rot90(
    x: Variable, k: int = 1, axes: Sequence[int] = (0, 1), name: str | None = None
) -> Variable:
    """Turn by `k` right angles, from the first of two axes towards the second."""
    plane, turns = as_axes("axes", axes, as_variable(x).ndim), as_int("k", k) % 4
    if len(plane) != 2:
        raise ValueError(f"axes must name two axes, not {axes}")
    flipped = flip(x, [[], plane[1:], plane, plane[:1]][turns], name)
    return moveaxis(flipped, plane, plane[::-1], name) if turns % 2 else flipped


@method
def roll(x: Variable, shifts: Sizes, axis: Ints | None = None, name: str | None = None) -> Variable:
    """Shift around some axes, or in row-major order."""
    attrs = {
        "shifts": as_sizes("shifts", shifts),
        "axis": as_ints("axis", () if axis is None else axis),
    }
    return emit("roll", {"X": x}, attrs, name)
