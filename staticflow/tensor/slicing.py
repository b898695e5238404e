"""Functions that select a regular part of a tensor: slices, triangles and diagonals."""

from __future__ import annotations

from collections.abc import Sequence

from staticflow._engine.program import Variable, builder
from staticflow.tensor.arguments import Sizes, as_int, as_ints, as_number, as_sizes, as_variable
from staticflow.tensor.building import emit, method
from staticflow.tensor.manipulation import flatten


@method
def slice(input: Variable, axes: Sequence[int], starts: Sizes, ends: Sizes) -> Variable:
    """Keep [start, end) of some axes. Bounds count from the end if negative, and are clamped."""
    attrs = {"starts": as_sizes("starts", starts), "ends": as_sizes("ends", ends)}
    return emit("slice", {"Input": input}, {"axes": as_ints("axes", axes), **attrs})


@method
def strided_slice(
    x: Variable,
    axes: Sequence[int],
    starts: Sizes,
    ends: Sizes,
    strides: Sizes,
    name: str | None = None,
) -> Variable:
    """Like `slice`, with steps. For a negative step, an end of -1 lies before the first element."""
    bounds = {"starts": starts, "ends": ends, "strides": strides}
    attrs = {key: as_sizes(key, given) for key, given in bounds.items()}
    return emit("strided_slice", {"Input": x}, {"axes": as_ints("axes", axes), **attrs}, name)


@builder
def crop(
    x: Variable, shape: Sizes | None = None, offsets: Sizes | None = None, name: str | None = None
) -> Variable:
    """Keep a block that starts at `offsets`. A size of -1 takes the rest of its axis."""
    rank = as_variable(x).ndim
    attrs = {
        "shape": as_sizes("shape", [-1] * rank if shape is None else shape, at_least=-1),
        "offsets": as_sizes("offsets", [0] * rank if offsets is None else offsets, at_least=0),
    }
    return emit("crop_tensor", {"X": x}, attrs, name)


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


def _integers(**given: int) -> dict[str, int]:
    return {name: as_int(name, value) for name, value in given.items()}


@method
def diagonal(
    x: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Variable:
    """Replace two axes with a last one that holds their diagonal."""
    return emit("diagonal", {"Input": x}, _integers(offset=offset, axis1=axis1, axis2=axis2), name)


@method
def trace(
    x: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Variable:
    """Add up a diagonal."""
    return emit("trace", {"Input": x}, _integers(offset=offset, axis1=axis1, axis2=axis2), name)


@method
def diag(
    x: Variable, offset: int = 0, padding_value: float = 0, name: str | None = None
) -> Variable:
    """Return a matrix's diagonal, or the matrix that has a vector on its diagonal."""
    padding = float(as_number("padding_value", padding_value))
    return emit("diag_v2", {"X": x}, {**_integers(offset=offset), "padding_value": padding}, name)


@method
def diagflat(x: Variable, offset: int = 0, name: str | None = None) -> Variable:
    """Return the matrix that has all elements on its diagonal."""
    return diag(flatten(x), offset, name=name)


@method
def diag_embed(input: Variable, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Variable:
    """Put the last axis on the diagonal of two new ones."""
    return emit("diag_embed", {"Input": input}, _integers(offset=offset, dim1=dim1, dim2=dim2))
