"""Text for the terminal."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence


def model_prints_aside() -> contextlib.AbstractContextManager[object]:
    """Keep what a model prints as it runs apart from the command's report."""
    return contextlib.redirect_stdout(sys.stderr)


@contextlib.contextmanager
def status(text: str) -> Iterator[None]:
    """Tell someone at a terminal what is going on, for as long as it does."""
    shown = text * sys.stderr.isatty()
    print(shown, end="\r" * bool(shown), file=sys.stderr, flush=True)
    try:
        yield
    finally:
        print(" " * len(shown), end="\r" * bool(shown), file=sys.stderr, flush=True)


def table(rows: Sequence[Sequence[str]], align: str = "<") -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"  {cell:{align}{width}}" for cell, width in zip(row, widths, strict=True))
        yield "".join(cells).rstrip()


def printable(text: str) -> str:
    """Names come from a file, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
