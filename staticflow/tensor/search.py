"""Functions that order, find or count elements. NaN sorts as the largest value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, overload

from numpy.typing import DTypeLike

from staticflow._engine.program import Variable, builder
from staticflow.tensor.arguments import (
    Size,
    as_float,
    as_index_dtype,
    as_int,
    as_ints,
    as_size,
    as_variable,
)
from staticflow.tensor.building import emit, emit_all, method, named
from staticflow.tensor.manipulation import split


def _arg_extremum(kind: str, adjective: str) -> Callable[..., Variable]:
    def function(
        x: Variable,
        axis: Size | None = None,
        keepdim: bool = False,
        dtype: DTypeLike = "int64",
        name: str | None = None,
    ) -> Variable:
        attrs = {
            "axis": 0 if axis is None else as_size("axis", axis),
            "flatten": axis is None,
            "keepdims": bool(keepdim),
            "dtype": as_index_dtype(dtype),
        }
        return emit(f"arg_{kind}", {"X": x}, attrs, name)

    return named(f"arg{kind}", f"Return the position of the first {adjective} element.", function)


argmax = _arg_extremum("max", "largest")
argmin = _arg_extremum("min", "smallest")


def _sorted(x: Variable, axis: int, descending: bool, name: str | None) -> list[Variable]:
    attrs = {"axis": as_int("axis", axis), "descending": bool(descending)}
    return emit_all("argsort", {"X": x}, attrs, name)


@method
def sort(
    x: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> Variable:
    """Return the values in order along `axis`."""
    return _sorted(x, axis, descending, name)[0]


@method
def argsort(
    x: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> Variable:
    """Return the positions in sorted order. Equal elements keep their order."""
    return _sorted(x, axis, descending, name)[1]


@method
def topk(
    x: Variable,
    k: Size,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """Return the `k` largest or smallest elements, always in order, and their positions."""
    attrs = {
        "k": as_size("k", k),
        "axis": -1 if axis is None else as_int("axis", axis),
        "largest": bool(largest),
        "sorted": bool(sorted),
    }
    return tuple(emit_all("top_k_v2", {"X": x}, attrs, name))


@method
def kthvalue(
    x: Variable, k: int, axis: int | None = None, keepdim: bool = False, name: str | None = None
) -> tuple[Variable, ...]:
    """Return the k-th smallest element, counting from 1, and its position."""
    axis = -1 if axis is None else as_int("axis", axis)
    attrs = {"k": as_int("k", k), "axis": axis, "keepdim": bool(keepdim)}
    return tuple(emit_all("kthvalue", {"X": x}, attrs, name))


@method
def mode(
    x: Variable, axis: int = -1, keepdim: bool = False, name: str | None = None
) -> tuple[Variable, ...]:
    """Return the smallest of the most frequent values, and its last position."""
    attrs = {"axis": as_int("axis", axis), "keepdim": bool(keepdim)}
    return tuple(emit_all("mode", {"X": x}, attrs, name))


@builder
def searchsorted(
    sorted_sequence: Variable,
    values: Variable,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
) -> Variable:
    """Return where each value would go in a sorted vector, or in the same row of a batch."""
    attrs = {"out_int32": bool(out_int32), "right": bool(right)}
    return emit("searchsorted", {"SortedSequence": sorted_sequence, "Values": values}, attrs, name)


@method
def bucketize(
    x: Variable,
    sorted_sequence: Variable,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
) -> Variable:
    """Return where each element would go in a sorted vector."""
    if as_variable(sorted_sequence).ndim != 1:
        raise ValueError(f"the sequence must be a vector, not shape {list(sorted_sequence.shape)}")
    return searchsorted(sorted_sequence, x, out_int32, right, name)


@overload
def nonzero(x: Variable, as_tuple: Literal[False] = False) -> Variable: ...
@overload
def nonzero(x: Variable, as_tuple: Literal[True]) -> tuple[Variable, ...]: ...
@method
def nonzero(x: Variable, as_tuple: bool = False) -> Variable | tuple[Variable, ...]:
    """Return a row of positions for each element that is not 0, or that matrix's columns."""
    positions = emit("where_index", {"Condition": x})
    return tuple(split(positions, x.ndim, 1)) if as_tuple else positions


def _distinct(
    op_type: str, x: Variable, axis: int | None, dtype: DTypeLike, name: str | None, **wanted: bool
) -> Variable | tuple[Variable, ...]:
    attrs = {"axis": as_ints("axis", () if axis is None else axis), "dtype": as_index_dtype(dtype)}
    values, *extras = emit_all(op_type, {"X": x}, attrs | wanted, name)
    chosen = [extra for extra, is_wanted in zip(extras, wanted.values(), strict=True) if is_wanted]
    return (values, *chosen) if chosen else values


@method
def unique(
    x: Variable,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Variable | tuple[Variable, ...]:
    """Return the distinct elements, or slices, in order, and the extras that are asked for."""
    wanted = {"index": return_index, "inverse": return_inverse, "counts": return_counts}
    flags = {f"return_{extra}": bool(flag) for extra, flag in wanted.items()}
    return _distinct("unique", x, axis, dtype, name, **flags)


@method
def unique_consecutive(
    x: Variable,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Variable | tuple[Variable, ...]:
    """Like `unique`, but merge only neighbours, and keep the order."""
    flags = {"return_inverse": bool(return_inverse), "return_counts": bool(return_counts)}
    return _distinct("unique_consecutive", x, axis, dtype, name, **flags)


@method
def bincount(
    x: Variable, weights: Variable | None = None, minlength: Size = 0, name: str | None = None
) -> Variable:
    """Count, or add up the weights of, each integer from 0 to the largest."""
    attrs = {"minlength": as_size("minlength", minlength, at_least=0)}
    return emit("bincount", {"X": x, "Weights": weights}, attrs, name)


@method
def histogram(
    input: Variable, bins: int = 100, min: float = 0, max: float = 0, name: str | None = None
) -> Variable:
    """Count the elements in equal bins from `min` to `max`, by default the range of the data."""
    attrs = {"min": as_float("min", min), "max": as_float("max", max)}
    return emit("histogram", {"X": input}, {"bins": as_int("bins", bins, 1), **attrs}, name)
