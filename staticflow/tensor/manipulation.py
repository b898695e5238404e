"""Functions that rearrange or select elements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from staticflow.program import Variable, builder
from staticflow.tensor.arguments import Ints, as_int, as_ints, as_variable
from staticflow.tensor.building import emit, emit_all, method


@method
def reshape(x: Variable, shape: Sequence[int], name: str | None = None) -> Variable:
    """Reshape. A 0 copies the size that `x` has on that axis, and one -1 takes what is left."""
    return emit("reshape2", {"X": x}, {"shape": as_ints("shape", shape)}, name)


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
def squeeze(x: Variable, axis: Ints | None = None, name: str | None = None) -> Variable:
    """Drop those of the axes, by default all, whose declared size is 1."""
    shape = as_variable(x).shape
    # Named now, or a batch that happens to hold one sample would lose its axis in the run.
    axes = as_ints("axis", () if axis is None else axis) or range(len(shape))
    fixed = [i for i in axes if not -len(shape) <= i < len(shape) or shape[i] != -1]
    if shape and not fixed:
        return emit("assign", {"X": x}, name=name)
    return emit("squeeze2", {"X": x}, {"axes": fixed}, name)


@method
def unsqueeze(x: Variable, axis: Ints, name: str | None = None) -> Variable:
    """Insert axes of size 1, one after another."""
    return emit("unsqueeze2", {"X": x}, {"axes": as_ints("axis", axis)}, name)


@method
def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    return emit("transpose2", {"X": x}, {"axis": as_ints("perm", perm)}, name)


@builder
def concat(x: Sequence[Variable], axis: int = 0, name: str | None = None) -> Variable:
    return emit("concat", {"X": x}, {"axis": as_int("axis", axis)}, name)


@method
def split(
    x: Variable, num_or_sections: Ints, axis: int = 0, name: str | None = None
) -> list[Variable]:
    """Cut into a number of equal pieces, or into sections of which one size may be -1."""
    sizes = as_ints("num_or_sections", num_or_sections)
    num, sections = (0, sizes) if isinstance(num_or_sections, Iterable) else (sizes[0], [])
    attrs = {"axis": as_int("axis", axis), "num": num, "sections": sections}
    return emit_all("split", {"X": x}, attrs, name)


@method
def tril(x: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Zero what is above a diagonal of the last two axes."""
    attrs = {"diagonal": as_int("diagonal", diagonal), "lower": True}
    return emit("tril_triu", {"X": x}, attrs, name)


@method
def triu(x: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Zero what is below a diagonal of the last two axes."""
    attrs = {"diagonal": as_int("diagonal", diagonal), "lower": False}
    return emit("tril_triu", {"X": x}, attrs, name)
