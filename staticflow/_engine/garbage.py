"""Keeps the garbage collector out of a compilation, of which it would take a quarter.

Graphs and loops are millions of objects, in no cycles, and each collection would visit them all.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from staticflow._system.processes import at_fork

_is_paused = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """Whoever finds it running pauses it, and resumes it afterwards."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume()


def collect_recent() -> None:
    """Free the cycles that were made since the last call. That visits each object only once."""
    if _is_paused:
        gc.collect(0)


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


at_fork(after_in_child=_resume)  # A child lacks the thread that would do it.
