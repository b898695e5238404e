"""How the compiler avoids assuming more about an open size than it has to.

A plain comparison is always right, and limits the result to the shapes that compare alike. Each of
these costs next to nothing while no size is open.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from staticflow._engine.sizes.numbers import Size
from staticflow._engine.sizes.recording import ACTIVE, Mode
from staticflow._engine.sizes.trees import Lookup, filler_of

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

EXACT_SIZES = 16
_present = operator.attrgetter("value")


def per_shape(function: Function) -> Function:
    """Call a pure function again for each shape, with plain numbers. What it returns is open.

    Its arguments are hashable and positional. If it returns a tuple, the length never changes.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        recording = ACTIVE.get()
        return recording.derive(function, arguments) if recording else function(*arguments)

    return cast("Function", call)


def decided(function: Function) -> Function:
    """As `per_shape`, but the result is plain: only shapes that give the same one are served."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        recording = ACTIVE.get()
        return recording.assume(function, arguments) if recording else function(*arguments)

    return cast("Function", call)


@contextmanager
def for_all_shapes() -> Iterator[None]:
    """Inside, nothing is assumed: open sizes equal and divide only what they do in all shapes.

    It suits choices that change no bit, and that are safe wherever two sizes are taken to differ.
    """
    recording = ACTIVE.get()
    if not recording or recording.mode is not Mode.ASSUMING:
        yield
        return
    recording.mode = Mode.GENERAL
    try:
        yield
    finally:
        recording.mode = Mode.ASSUMING


def is_open(tree: object) -> bool:
    """Whether a number, or any within tuples and frozen dataclasses, differs between shapes."""
    return ACTIVE.get() is not None and filler_of(tree) is not None


def substituted(tree: T, lookup: Lookup) -> T:
    fill = filler_of(tree)
    return cast("T", fill(lookup)) if fill else tree


def expected(tree: T) -> T:
    """Return `tree` with its present values, for a choice that only speed depends on."""
    return substituted(tree, _present) if ACTIVE.get() else tree


def pinned(tree: T) -> T:
    """Return `tree` with its present values, and serve only the shapes that have those values."""
    recording = ACTIVE.get()
    return substituted(tree, recording.pin) if recording else tree


def recognized(number: T) -> T:
    """Take a size of unclear origin for an input, or an earlier such size, that it equals now.

    Loops fuse only over sizes that are the same polynomial.
    """
    return cast("T", number.recording.recognized(number)) if isinstance(number, Size) else number


@per_shape
def largest(*numbers: int) -> int:
    return max(numbers)


@per_shape
def size_class(size: int) -> int:
    """Round up to a power of two. A choice that changes bits looks at this, so it seldom flips."""
    return size if size <= EXACT_SIZES else 1 << (size - 1).bit_length()
