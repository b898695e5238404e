"""Keeps a command from writing over a file that it has read."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import sys
from collections.abc import Iterator
from typing import Any

_read: set[str] = set()
_is_noting = False


@contextlib.contextmanager
def noting_reads() -> Iterator[None]:
    """Count as inputs the files that are opened inside, such as weights that a script loads."""
    global _is_noting
    _listen()
    outer, _is_noting = _is_noting, True
    try:
        yield
    finally:
        _is_noting = outer


@functools.cache
def _listen() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _is_noting:
        path, _, flags = arguments
        if not isinstance(path, int) and not flags & os.O_WRONLY:
            with contextlib.suppress(OSError):  # The working folder may be gone.
                _read.add(os.path.join(os.getcwd(), os.fsdecode(path)))


def spare_inputs(outputs: list[str], inputs: list[str | None]) -> None:
    """Refuse an output that is, under any name, one of `inputs`, a noted file or a module."""
    # The source of a module is not opened if its bytecode is cached.
    modules = [getattr(x, "__dict__", {}).get("__file__") for x in list(sys.modules.values())]
    paths = [x for x in (*inputs, *sorted(_read), *modules) if isinstance(x, str)]
    for output in outputs:
        identity = _identity(os.path.realpath(output))
        for path in paths if identity else ():
            if _identity(path) == identity:
                same = "" if os.path.abspath(path) == os.path.abspath(output) else f", as {path}"
                raise ValueError(
                    f"cannot write {output}: this command reads it{same}; choose another output"
                )


def _identity(path: str) -> tuple[int, int] | None:
    """Return None for a device or a pipe, which writing does not destroy."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
