"""Arithmetic on sizes, which are numbers where they are fixed, and scalar Variables elsewhere.

Those Variables fold away when the Program is compiled for the shapes of a feed.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from staticflow import tensor
from staticflow._engine.graph import INT64, normalize_axis
from staticflow._engine.ops.slicing import FARTHEST
from staticflow._engine.program import Variable
from staticflow.frontends.onnx.constants import OPEN, NotConstant, current, required
from staticflow.tensor.building import emit
from staticflow.tensor.creation import array_attrs, as_tensor, converted

Size: TypeAlias = Any
"""An int or a Variable. Python's operators work on any mix of them."""

Ints = Variable | Sequence[int]
"""An attribute that later opsets turned into an input."""

END = FARTHEST


def constant(values: ArrayLike) -> Variable:
    array = np.asarray(values)
    return emit("assign_value", {}, array_attrs(array, array.dtype))


def shape_of(x: Variable) -> Variable:
    if -1 not in x.shape:
        return constant(np.array(x.shape, INT64))
    return converted(emit("shape", {"Input": x}), INT64)


def size(x: Variable, axis: int) -> Size:
    axis = normalize_axis(axis, x.ndim)
    return shape_of(x)[axis] if x.shape[axis] == -1 else x.shape[axis]


def sizes(x: Variable) -> list[Size]:
    return [size(x, axis) for axis in range(x.ndim)]


def fixed_size(x: Variable, axis: int) -> int:
    if x.shape[normalize_axis(axis, x.ndim)] == -1:
        raise NotConstant(f"the size of axis {axis}", shape_of(x))
    return x.shape[axis]


def entries(given: Variable | Sequence[float]) -> list[Size]:
    """Return the elements of a short vector, as numbers wherever they are known."""
    if not isinstance(given, Variable):
        return list(given)
    array = current().weights.get(given.name, current().partial(given))
    vector = given if given.ndim == 1 else tensor.reshape(given, [-1])
    numbers = [OPEN] * fixed_size(vector, 0) if array is None else array.ravel().tolist()
    return [vector[i] if n == OPEN else n for i, n in enumerate(numbers)]


def only(given: Variable | float) -> Size:
    found = entries(given) if isinstance(given, Variable) else [given]
    if len(found) != 1:
        raise ValueError(f"one number is expected, not {len(found)}")
    return found[0]


def integers(what: str, given: Ints) -> list[int]:
    return [int(n) for n in (required(what, given).flat if isinstance(given, Variable) else given)]


def are(numbers: Iterable[Size], value: float) -> bool:
    """Whether all are known to be `value`."""
    return all(not isinstance(n, Variable) and n == value for n in numbers)


def are_fixed(numbers: Iterable[Size]) -> bool:
    return not any(isinstance(n, Variable) for n in numbers)


def product(factors: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, factors, 1)


def either(condition: Any, a: Size, b: Size) -> Size:
    if not isinstance(condition, Variable):
        return a if condition else b
    return tensor.where(condition, as_tensor("a size", a, INT64), as_tensor("a size", b, INT64))


def at_least(n: Size, least: Size) -> Size:
    return either(n < least, least, n)


def counting(n: Size, axis: int = 0, rank: int = 1) -> Variable:
    """Return 0 to n - 1, shaped to broadcast along `axis` of `rank` axes."""
    return along(tensor.arange(0, n, 1, INT64), axis, rank)


def along(vector: Variable, axis: int, rank: int) -> Variable:
    following = rank - 1 - normalize_axis(axis, rank)
    return tensor.unsqueeze(vector, list(range(1, following + 1))) if following else vector


def sliced(x: Variable, bounds: Mapping[int, tuple[Size, ...]]) -> Variable:
    """Take (start, end) or (start, end, step) along some axes."""
    starts, ends, steps = zip(*[(*each, 1)[:3] for each in bounds.values()], strict=True)
    attrs = {"axes": list(bounds), "starts": list(starts), "ends": list(ends)}
    if are(steps, 1):
        return emit("slice", {"Input": x}, attrs)
    return emit("strided_slice", {"Input": x}, attrs | {"strides": list(steps)})


def padded(x: Variable, widths: Sequence[tuple[Size, Size]], fill: float = 0) -> Variable:
    """Pad the last axes."""
    flat = [0, 0] * (x.ndim - len(widths)) + [n for pair in widths for n in pair]
    return x if are(flat, 0) else emit("pad", {"X": x}, {"paddings": flat, "pad_value": fill})


def rows_at(x: Variable, index: Variable, axis: int) -> Variable:
    """Look up a scalar or a vector of positions, which may count from the end."""
    return emit("gather", {"X": x, "Index": index}, {"axis": axis, "from_the_end": True})


def moved(x: Variable, source: int, destination: int) -> Variable:
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return x if order == sorted(order) else tensor.transpose(x, order)
