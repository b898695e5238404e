"""`x[index]` and `static.setitem`.

Integers, slices and None apply first. Arrays and masks then index what is left, as in NumPy.
"""

from __future__ import annotations

import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from staticflow._engine.graph import BOOL, INT64
from staticflow._engine.ops.slicing import FARTHEST
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.tensor.arguments import Size, as_size, as_variable
from staticflow.tensor.attributes import numel, sizes
from staticflow.tensor.building import emit
from staticflow.tensor.creation import arange, clone, converted, to_tensor
from staticflow.tensor.elementwise import select
from staticflow.tensor.gathering import index_put, positions_in
from staticflow.tensor.manipulation import (
    broadcast_tensors,
    expand_as,
    flatten,
    moveaxis,
    reshape,
    stack,
    unsqueeze,
)


@dataclass
class _Index:
    """An index, sorted by kind. The first three count the axes of the tensor that is indexed."""

    integers: dict[int, int] = field(default_factory=dict)
    slices: dict[int, tuple[Size, Size, Size]] = field(default_factory=dict)
    scalars: dict[int, Variable] = field(default_factory=dict)
    new_axes: list[int] = field(default_factory=list)
    """These and the arrays count the axes that there are once all but the arrays have applied."""
    arrays: dict[int, Variable] = field(default_factory=dict)

    @property
    def bounds(self) -> dict[int, tuple[Size, Size, Size]]:
        singles = {axis: (i, i + 1 or FARTHEST, 1) for axis, i in self.integers.items()}
        return dict(sorted({**singles, **self.slices}.items()))


def _as_entry(given: Any) -> Any:
    """Turn everything that indexes like an array into a Variable."""
    if isinstance(given, list | tuple | range | np.ndarray | bool | np.bool_):
        if isinstance(given, range) or (isinstance(given, list | tuple) and not given):
            given = np.array(given, INT64)
        given = to_tensor(given)
    if isinstance(given, Variable) and type_of(given).is_float:
        raise IndexError(f"a tensor that indexes must hold integers or bools, not {given.dtype}")
    if given is None or given is ... or isinstance(given, Variable | slice | numbers.Integral):
        return given
    raise IndexError(
        f"cannot index with {given!r}; use integers, slices, None, ..., lists or tensors"
    )


def _axes_taken(entry: Any) -> int:
    if isinstance(entry, Variable) and entry.dtype == BOOL:
        return entry.ndim
    return int(entry is not None and entry is not ...)


def _slice_bounds(entry: slice) -> tuple[Size, Size, Size]:
    step = as_size("a step", 1 if entry.step is None else entry.step)
    first: Size
    last: Size
    if isinstance(step, Variable):
        first, last = select(step < 0, FARTHEST, 0), select(step < 0, -1, FARTHEST)
    else:
        first, last = (FARTHEST, -1) if step < 0 else (0, FARTHEST)
    return (
        first if entry.start is None else as_size("a bound", entry.start),
        last if entry.stop is None else as_size("a bound", entry.stop),
        step,
    )


def _parse(x: Variable, given: Any) -> _Index:
    entries = [_as_entry(entry) for entry in (given if isinstance(given, tuple) else [given])]
    spare = x.ndim - sum(map(_axes_taken, entries))
    if spare < 0 or sum(entry is ... for entry in entries) > 1:
        problem = "too many entries" if spare < 0 else "more than one ellipsis"
        raise IndexError(f"an index for shape {list(x.shape)} has {problem}")
    index, axis, position = _Index(), 0, 0
    for entry in entries:
        taken = made = spare if entry is ... else _axes_taken(entry)
        if isinstance(entry, numbers.Integral):
            if x.shape[axis] != -1 and not -x.shape[axis] <= int(entry) < x.shape[axis]:
                raise IndexError(f"index {entry} is outside axis {axis} of shape {list(x.shape)}")
            index.integers[axis], made = int(entry), 0
        elif isinstance(entry, slice):
            if any(bound is not None for bound in (entry.start, entry.stop, entry.step)):
                index.slices[axis] = _slice_bounds(entry)
        elif entry is None or (entry is not ... and not taken):
            index.new_axes.append(position)
            made = 1
            if entry is not None:  # A single bool is a mask for an axis of its own.
                index.arrays[position] = reshape(entry, [1])
        elif isinstance(entry, Variable) and not entry.ndim:
            index.scalars[axis], made = entry, 0
        elif isinstance(entry, Variable):
            index.arrays[position] = entry
        axis, position = axis + taken, position + made
    return index


def _slice_attrs(bounds: dict[int, tuple[Size, Size, Size]], steps_name: str) -> dict[str, Any]:
    columns = enumerate(("starts", "ends", steps_name))
    return {"axes": list(bounds)} | {name: [x[i] for x in bounds.values()] for i, name in columns}


def _sliced(
    x: Variable, bounds: dict[int, tuple[Size, Size, Size]], dropped: list[int]
) -> Variable:
    if not bounds:
        return x
    attrs = _slice_attrs(bounds, "strides") | {"decrease_axis": dropped}
    if all(isinstance(step, int) and step == 1 for step in attrs["strides"]):
        del attrs["strides"]
    return emit("strided_slice" if "strides" in attrs else "slice", {"Input": x}, attrs)


def _gathered(x: Variable, arrays: dict[int, Variable]) -> Variable:
    indices: dict[int, Variable] = {}
    for axis, array in arrays.items():
        indices |= enumerate(positions_in(array, x, axis) if array.dtype == BOOL else [array], axis)
    axes = list(indices)
    if len(axes) == 1 and indices[axes[0]].ndim == 1:
        return _taken(x, indices[axes[0]], axes[0])
    rows = stack(broadcast_tensors([converted(index, INT64) for index in indices.values()]), -1)
    leading = x if axes[-1] < len(axes) else moveaxis(x, axes, range(len(axes)))
    result = emit("gather_nd", {"X": leading, "Index": rows}, {"from_the_end": True})
    if not axes[0] or axes[-1] - axes[0] >= len(axes):  # Axes that are not adjacent go first.
        return result
    return moveaxis(result, range(rows.ndim - 1), range(axes[0], axes[0] + rows.ndim - 1))


def _taken(x: Variable, index: Variable, axis: int) -> Variable:
    return emit("gather", {"X": x, "Index": index}, {"axis": axis, "from_the_end": True})


def _apply(x: Variable, index: _Index) -> Variable:
    # Bounds from tensors get an op of their own, which keeps the other sizes known.
    bounds = index.bounds
    fed = {i: b for i, b in bounds.items() if any(isinstance(bound, Variable) for bound in b)}
    fixed = {axis: bound for axis, bound in bounds.items() if axis not in fed}
    x = _sliced(_sliced(x, fed, []), fixed, list(index.integers))
    for axis, scalar in reversed(index.scalars.items()):
        x = _taken(x, scalar, axis - sum(other < axis for other in index.integers))
    if index.new_axes:
        x = unsqueeze(x, index.new_axes)
    return _gathered(x, index.arrays) if index.arrays else x


def getitem(x: Variable, index: Any) -> Variable:
    result = _apply(x, _parse(x, index))
    return clone(x) if result is x else result


@builder
def setitem(x: Variable, index: Any, value: Variable | ArrayLike) -> Variable:
    """Return a copy of `x` with `value`, in the dtype of `x`, at `x[index]`."""
    parsed = _parse(as_variable(x), index)
    value = converted(value, x.dtype) if isinstance(value, Variable) else to_tensor(value, x.dtype)
    if not (parsed.scalars or parsed.new_axes or parsed.arrays):
        attrs = _slice_attrs(parsed.bounds, "steps") | {"decrease_axes": list(parsed.integers)}
        return emit("set_value", {"Input": x, "ValueTensor": value}, attrs)
    is_one_mask = isinstance(index, Variable) and index.dtype == BOOL and index.ndim
    if is_one_mask and index.shape == x.shape[: index.ndim] and value.ndim <= x.ndim - index.ndim:
        mask = unsqueeze(index, range(index.ndim, x.ndim))  # No size depends on the data.
        return select(expand_as(mask, x), expand_as(value, x), x)
    entries = index if isinstance(index, tuple) else (index,)
    if all(isinstance(entry, Variable) and entry.dtype != BOOL for entry in entries):
        return index_put(x, entries, value)
    positions = _apply(reshape(arange(numel(x)), sizes(x)), parsed)
    return reshape(index_put(flatten(x), [positions], value), sizes(x))
