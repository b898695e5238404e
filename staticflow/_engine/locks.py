"""A lock that a forked child, or a copy, finds free."""

from __future__ import annotations

import os
import threading
import weakref


class ForkSafeLock:
    """Re-entrant. A child has none of the threads that may have held it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _all.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


_all: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _renew() -> None:
    for lock in _all:
        lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew)
