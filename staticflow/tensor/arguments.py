"""Checks that turn the user's arguments into plain attribute values."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import normalize_axes
from staticflow._engine.ops import as_dtype, dtype_code
from staticflow._engine.program import Variable

Ints = int | Sequence[int]
Size = int | Variable
Sizes = Size | Sequence[Size]
Number = float | Variable


def as_variable(x: object) -> Variable:
    if not isinstance(x, Variable):
        raise TypeError(f"expected a Variable, not {type(x).__name__}")
    return x


def _require(name: str, given: object, kind: Any, description: str) -> Any:
    """Return a number of this kind. A dynamic tensor gives its own, unless a gradient needs it."""
    if isinstance(given, Tensor) and given.stop_gradient:
        given = given.item()
    if isinstance(given, Variable):
        raise NotImplementedError(f"a Variable as {name} is not supported yet; pass {description}")
    if not isinstance(given, kind):
        raise TypeError(f"{name} must be {description}, not {given!r}")
    return given


def as_int(name: str, given: Any, at_least: int | None = None) -> int:
    given = _require(name, given, numbers.Integral, "an integer")
    if at_least is not None and given < at_least:
        raise ValueError(f"{name} must be at least {at_least}, not {given}")
    return int(given)


def _entries(given: Any) -> Iterable[Any]:
    if isinstance(given, np.ndarray | Tensor):
        return np.atleast_1d(np.asarray(given))
    return given if isinstance(given, list | tuple | range) else [given]


def as_ints(name: str, given: Any, at_least: int | None = None) -> list[int]:
    """Accept one integer or a sequence of them."""
    return [as_int(name, entry, at_least) for entry in _entries(given)]


def as_size(name: str, given: Any, at_least: int | None = None) -> Size:
    """Accept an integer, or a Variable that holds one when the Program runs."""
    return given if isinstance(given, Variable) else as_int(name, given, at_least)


def as_sizes(name: str, given: Any, at_least: int | None = None) -> list[Size] | Variable:
    """Accept what `as_size` does, a sequence of that, or a Variable that holds them all."""
    if isinstance(given, Variable):
        return given
    return [as_size(name, entry, at_least) for entry in _entries(given)]


def as_axes(name: str, given: Any, rank: int) -> list[int]:
    """Return the axes in the given order, counted from 0. None means all of them."""
    axes = range(rank) if given is None else as_ints(name, given)
    normalize_axes(axes, rank)
    return [axis % rank for axis in axes]


def as_index_dtype(dtype: DTypeLike) -> int:
    return dtype_code(as_choice("dtype", as_dtype(dtype).name, ("int32", "int64")))


def as_number(name: str, given: Any) -> float:
    """Return a Python float, or an int if that is what was given: a float would round it."""
    given = _require(name, given, numbers.Real | np.bool_, "a number")
    return int(given) if isinstance(given, numbers.Integral | np.bool_) else float(given)


def as_float(name: str, given: Any, low: float = -np.inf, high: float = np.inf) -> float:
    number = float(as_number(name, given))
    if number < low or number > high:
        raise ValueError(f"{name} must be in [{low}, {high}], not {given}")
    return number


def as_choice(name: str, given: str, choices: Collection[str]) -> str:
    if given not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {given!r}")
    return given


def reject_unsupported(**used: object) -> None:
    """Raise for the first argument whose keyword is true here."""
    for name, is_used in used.items():
        if is_used:
            raise NotImplementedError(f"{name} is not supported yet; leave it at its default")
