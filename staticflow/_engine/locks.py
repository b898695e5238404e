"""A lock that a forked child, or a copy, finds free."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from staticflow._system.processes import at_fork

_RLock: Any = type(threading.RLock())


class ForkSafeLock(_RLock):  # type: ignore[misc]
    """Re-entrant. No Python runs as it is taken or freed, so Ctrl-C cannot leave it held."""

    def __init__(self) -> None:
        _all.add(self)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


_all: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _renew() -> None:
    """A child has none of the threads that may have held them."""
    for lock in _all:
        lock._at_fork_reinit()


at_fork(after_in_child=_renew)
