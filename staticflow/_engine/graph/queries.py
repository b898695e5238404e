"""Lets an op ask for the value of a small tensor, so that tensors can stand for sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from staticflow._engine.graph.core import Array, Value
from staticflow._engine.graph.types import UNKNOWN, known

_answer: ContextVar[Callable[[Value], Array] | None] = ContextVar("answer", default=None)


@contextmanager
def answering(answer: Callable[[Value], Array] | None) -> Iterator[None]:
    """Have `answer` find the values that are asked for inside. With None, they stay unknown."""
    token = _answer.set(answer)
    try:
        yield
    finally:
        _answer.reset(token)


def value_of(x: Value) -> Array | None:
    """Return what `x` holds in the run that is being compiled, or None while a Program is built.

    It costs a run of all that `x` follows from, so ask for a size, never for the data itself.
    An array with open numbers holds objects.
    """
    answer = _answer.get()
    return None if answer is None else answer(x)


def sizes_of(x: Value) -> list[int]:
    """Return the elements of an integer tensor, each UNKNOWN while a Program is built."""
    if x.dtype.kind not in "iu":
        raise TypeError(f"a size or position must be an integer, not {x.dtype}")
    array = value_of(x)
    if array is not None:
        return list(array.ravel().tolist())
    if not known(x.type.size):
        raise ValueError(f"a tensor of sizes must have a fixed length, not shape {list(x.shape)}")
    return [UNKNOWN] * x.type.size
