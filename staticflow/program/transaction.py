"""Makes a call that builds all or nothing, and its errors point at the user's line."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _Transaction(threading.local):
    undo_log: list[Callable[[], object]] | None = None
    in_builder = False


_current = _Transaction()


def user_line() -> str:
    """Return "file.py:LINE" for the innermost caller outside this package."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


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
        while len(log) > mark:
            log.pop()()
        raise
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
            with atomic():
                return function(*args, **kwargs)
        except (ValueError, TypeError, NotImplementedError) as error:
            name = call.__qualname__.removesuffix(".__init__")
            error.args = (f"{name} ({user_line()}): {error}",)
            raise
        finally:
            _current.in_builder = False

    return call
