"""PopART's error types."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from staticflow.frontends.onnx.rules.graphcore import ABORT


class popart_exception(Exception):
    """A model, its options or its data cannot be compiled or run."""


class poplar_exception(Exception):
    """A floating-point check failed during a run."""


class popart_runtime_error(popart_exception):
    """Programs catch it. Here every such error is a plain popart_exception."""


class popart_internal_exception(popart_exception):
    """Programs catch it. Here a fault of staticflow's own keeps its Python type."""


class poplar_runtime_error(poplar_exception):
    """An Abort op ended a run."""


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
        if ABORT in str(error):
            raise poplar_runtime_error(f"an Abort op ended the run: {error}") from error
        raise popart_exception(str(error)) from error
