"""PopTorch's error type, and the checks of arguments that several classes share."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from staticflow._engine.strategy.limits import past_the_limit

Checked = TypeVar("Checked")


class Error(RuntimeError):
    """A model, its options or its arguments cannot be compiled or run."""


class RecoverableError(Error):
    """Programs catch it, to reset a chip. Nothing here raises it."""


class UnrecoverableError(Error):
    """Programs catch it, to take a chip out of service. Nothing here raises it."""


class FloatingPointFailure(Error, FloatingPointError):
    """A check of `enableFloatingPointExceptions`, or of automatic loss scaling, has failed."""


class ConfigFileError(Exception):
    """A line of the file given to `Options.loadFromFile` cannot be run."""


@contextmanager
def as_poptorch_error() -> Iterator[None]:
    """Raise the compiler's refusals as the type that PopTorch programs catch."""
    try:
        yield
    except (ValueError, NotImplementedError) as error:
        raise Error(str(error)) from error


def instance(what: str, given: object, kind: type[Checked]) -> Checked:
    if not isinstance(given, kind):
        raise TypeError(f"{what} must be of type {kind.__name__}, not {given!r}")
    return given


def whole(what: str, given: int, at_least: int, limit: int | None = None) -> int:
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise TypeError(f"{what} must be an integer, not {given!r}")
    if given < at_least:
        raise ValueError(f"{what} must be at least {at_least}, but is {given}")
    if limit is not None and given > limit:
        raise ValueError(past_the_limit(what, operator.index(given), limit))
    return operator.index(given)
