"""Writes out each stage of a compilation, if STATICFLOW_DUMP_DIR names a folder."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_compilations = itertools.count(1)
_open: ContextVar[tuple[Path, Iterator[int]] | None] = ContextVar("dumps", default=None)


@contextmanager
def dumping() -> Iterator[None]:
    """Gather the dumps made inside in a new folder, unless one is open already."""
    root = os.environ.get("STATICFLOW_DUMP_DIR")
    if not root or _open.get():
        yield
        return
    root = os.path.expanduser(root)
    os.makedirs(root, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=f"{os.getpid()}-{next(_compilations):03}-", dir=root)
    token = _open.set((Path(folder), itertools.count()))
    try:
        yield
    finally:
        _open.reset(token)


def dump(name: str, describe: Callable[[], object]) -> None:
    """Write a numbered file. Without an open folder, `describe` is not called."""
    if opened := _open.get():
        folder, numbers = opened
        (folder / f"{next(numbers):03}-{name}").write_text(f"{describe()}\n", "utf-8")
