"""A line on the terminal that says how far a long compilation has come."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from time import monotonic
from typing import TextIO

QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_UPDATES = 0.1


class _Line:
    def __init__(self, terminal: TextIO | None) -> None:
        self._terminal, self._start, self._width = terminal, monotonic(), 0
        self._due = self._start + QUIET_SECONDS

    def show(self, work: str, done: int, count: int) -> None:
        if self._terminal and (now := monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN_UPDATES
            share = f" {done}/{count}" if count else ""
            self._write(f"staticflow: {work}{share}, {now - self._start:.0f} s")

    def erase(self) -> None:
        if self._width:
            self._write("")

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError):  # The terminal may have gone.
            print(text.ljust(self._width), end="\r", file=self._terminal, flush=True)
        self._width = len(text)


_line: ContextVar[_Line | None] = ContextVar("progress", default=None)


@contextmanager
def showing_progress(is_wanted: bool = True) -> Iterator[None]:
    """Show what is reported inside, if stderr is a terminal. The outermost use decides."""
    if _line.get():
        yield
        return
    line = _Line(_terminal() if is_wanted else None)
    token = _line.set(line)
    try:
        yield
    finally:
        _line.reset(token)
        line.erase()


def report(work: str, done: int = 0, count: int = 0) -> None:
    if line := _line.get():
        line.show(work, done, count)


def _terminal() -> TextIO | None:
    try:
        return sys.stderr if sys.stderr.isatty() else None
    except (AttributeError, OSError, ValueError):  # It is absent, or closed.
        return None
