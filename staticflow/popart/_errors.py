"""PopART's error types."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class popart_exception(Exception):
    """A model, its options or its data cannot be compiled or run."""


class poplar_exception(Exception):
    """A floating-point check failed during a run."""


class OutOfMemoryException(popart_exception):
    """There is not enough memory for the model."""


@contextmanager
def as_popart_errors() -> Iterator[None]:
    """Raise the engine's refusals as the types that PopART programs catch."""
    try:
        yield
    except FloatingPointError as error:
        raise poplar_exception(str(error)) from error
    except MemoryError as error:
        raise OutOfMemoryException(str(error)) from error
    except (
        ValueError,
        TypeError,
        IndexError,
        ZeroDivisionError,
        NotImplementedError,
        OSError,
    ) as error:
        raise popart_exception(str(error)) from error
