"""Makes a call that builds all or nothing, and its errors point at the user's line."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_libraries: tuple[str, ...] = (os.path.join(Path(__file__).parents[2], ""), contextlib.__file__)


class _Transaction(threading.local):
    undo_log: list[Callable[[], object]] | None = None
    in_builder = False


_current = _Transaction()
_file_name: Callable[[str], str] = functools.lru_cache(os.path.basename)


def count_as_library(directory: str) -> None:
    """Look past the files under `directory` for the user's line, as past this package's."""
    global _libraries
    _libraries += (os.path.join(directory, ""),)


def _user_frame() -> tuple[FrameType, int]:
    """Return the innermost caller outside this package, and how many calls away it is."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_libraries):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn_user(message: str) -> None:
    """Warn at the user's line, which Python does once for each."""
    warnings.warn(message, stacklevel=_user_frame()[1])


def user_line() -> str:
    """Return "file.py:LINE" for the innermost caller outside this package."""
    frame, _ = _user_frame()
    return f"{_file_name(frame.f_code.co_filename)}:{frame.f_lineno}"


def on_failure(undo: Callable[[], object]) -> None:
    """Have `undo` called if an enclosing `atomic` block fails."""
    if _current.undo_log is not None:
        _current.undo_log.append(undo)


@contextmanager
def atomic() -> Iterator[None]:
    """Take back what was built inside, if it raises."""
    outer = _current.undo_log
    log = _current.undo_log = [] if outer is None else outer
    mark = len(log)
    try:
        yield
    except BaseException:
        _undo(log, mark)
        raise
    finally:
        _current.undo_log = outer


def atomically(
    function: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Make a call inside `atomic`, at a fraction of the cost. Dynamic mode pays it for each op."""
    outer = _current.undo_log
    log = _current.undo_log = [] if outer is None else outer
    mark = len(log)
    try:
        return function(*args, **kwargs)
    except BaseException:
        _undo(log, mark)
        raise
    finally:
        _current.undo_log = outer


def _undo(log: list[Callable[[], object]], mark: int) -> None:
    while len(log) > mark:
        log.pop()()


def call_user(function: Callable[..., Result], *args: object) -> Result:
    """Call the user's function from a builder. Errors of the builders inside name their lines."""
    outer, _current.in_builder = _current.in_builder, False
    try:
        return function(*args)
    finally:
        _current.in_builder = outer


@contextmanager
def unblamed() -> Iterator[None]:
    """Keep the builders inside from adding a line to their errors, as when a file is at fault."""
    outer, _current.in_builder = _current.in_builder, True
    try:
        yield
    finally:
        _current.in_builder = outer


@contextmanager
def unrecorded() -> Iterator[None]:
    """Build a Program that nobody else can see yet, so that a failure leaves nothing to undo."""
    outer, _current.undo_log = _current.undo_log, None
    try:
        yield
    finally:
        _current.undo_log = outer


def builder(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark an API function: it is atomic, and its errors name it and the line that called it."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if _current.in_builder:
            return function(*args, **kwargs)
        _current.in_builder = True
        try:
            return atomically(function, *args, **kwargs)
        except (ValueError, TypeError, IndexError, NotImplementedError) as error:
            name = call.__qualname__.removesuffix(".__init__")
            if name.startswith("_") and name != call.__name__:  # A method of a private base class.
                name = f"{type(args[0]).__name__}.{call.__name__}".removesuffix(".__init__")
            error.args = (f"{name} ({user_line()}): {error}",)
            raise
        finally:
            _current.in_builder = False

    return call
