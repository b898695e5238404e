"""Activation functions."""

from __future__ import annotations

from numpy.typing import DTypeLike

from staticflow.program import Variable, builder
from staticflow.tensor.arguments import as_int
from staticflow.tensor.building import emit
from staticflow.tensor.elementwise import cast


@builder
def relu(x: Variable, name: str | None = None) -> Variable:
    return emit("relu", {"X": x}, name=name)


@builder
def sigmoid(x: Variable, name: str | None = None) -> Variable:
    return emit("sigmoid", {"X": x}, name=name)


@builder
def gelu(x: Variable, approximate: bool = False, name: str | None = None) -> Variable:
    """Return x times the normal distribution function of x, or the tanh form that is near it."""
    return emit("gelu", {"X": x}, {"approximate": bool(approximate)}, name)


@builder
def softmax(
    x: Variable, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    x = x if dtype is None else cast(x, dtype)
    return emit("softmax", {"X": x}, {"axis": as_int("axis", axis)}, name)


@builder
def log_softmax(
    x: Variable, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    x = x if dtype is None else cast(x, dtype)
    return emit("log_softmax", {"X": x}, {"axis": as_int("axis", axis)}, name)
