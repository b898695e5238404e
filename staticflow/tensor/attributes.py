"""What there is to know about a tensor besides its values."""

from __future__ import annotations

from importlib import import_module
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from staticflow._engine.ops import as_dtype
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.tensor.arguments import Size, as_variable
from staticflow.tensor.building import emit, emit_integer, method


@builder
def shape(input: Variable) -> Variable:
    """Return the sizes that a tensor has in each run: as int32, unless one is too large."""
    return emit("shape", {"Input": input})


def sizes(x: Variable) -> list[Size]:
    """Return the declared sizes, with a scalar Variable for each that is -1."""
    if -1 not in as_variable(x).shape:
        return list(x.shape)
    actual = shape(x)
    return [actual[axis] if size == -1 else size for axis, size in enumerate(x.shape)]


@method
def numel(x: Variable, name: str | None = None) -> Variable:
    """Return the number of elements."""
    return emit("size", {"Input": x}, name=name)


@method
def size(x: Variable) -> Variable:
    """Return the number of elements."""
    return numel(x)


@method
def rank(input: Variable) -> Variable:
    """Return the number of axes, as int32."""
    return emit_integer(as_variable(input).ndim, "int32")


@method
def is_empty(x: Variable, name: str | None = None) -> Variable:
    """Return a bool variable that says whether `x` has no elements."""
    return emit("logical_not", {"X": numel(x)}, name=name)


@method
def item(x: Variable) -> Variable:
    """Return a variable of one element as it is: it has no value before the Program runs."""
    if any(size not in (1, -1) for size in x.shape):
        raise ValueError(f"shape {list(x.shape)} is not that of a single element")
    return x


def is_tensor(x: object) -> bool:
    """Return whether `x` is a tensor."""
    return isinstance(x, Variable)


@method
def is_floating_point(x: Variable) -> bool:
    """Return whether `x` holds floats."""
    return type_of(as_variable(x)).is_float


@method
def is_integer(x: Variable) -> bool:
    """Return whether `x` holds integers."""
    return as_variable(x).dtype.kind in "iu"


@method
def is_complex(x: Variable) -> bool:
    """Return False: there are no complex dtypes."""
    return as_variable(x).dtype.kind == "c"


class _FloatLimits(NamedTuple):
    dtype: str
    bits: int
    min: float
    max: float
    eps: float
    resolution: float
    tiny: float
    smallest_normal: float


class _IntegerLimits(NamedTuple):
    dtype: str
    bits: int
    min: int
    max: int


def finfo(dtype: DTypeLike) -> _FloatLimits:
    """Return the range and precision of a float dtype, as Python numbers."""
    dtype = as_dtype(dtype)
    limits = (import_module("ml_dtypes") if dtype.name == "bfloat16" else np).finfo(dtype)
    numbers = [float(getattr(limits, field)) for field in _FloatLimits._fields[2:]]
    return _FloatLimits(limits.dtype.name, limits.bits, *numbers)


def iinfo(dtype: DTypeLike) -> _IntegerLimits:
    """Return the range of an integer dtype."""
    limits = np.iinfo(as_dtype(dtype))
    return _IntegerLimits(limits.dtype.name, limits.bits, limits.min, limits.max)
