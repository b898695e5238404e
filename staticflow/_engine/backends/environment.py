"""Chooses the backend by the environment variables."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from staticflow._engine.backends.cpu.backend import CpuBackend
from staticflow._engine.backends.cpu.threads.abi import MAX_THREADS
from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.backends.runner import Backend
from staticflow._system.libc import getenv

_chosen_threads: ContextVar[bytes | None] = ContextVar("threads", default=None)


def current_backend() -> Backend:
    """Equal variables give the same object. Reading them is on every step's path."""
    threads = _chosen_threads.get() or getenv(b"STATICFLOW_NUM_THREADS")
    return _backend(getenv(b"STATICFLOW_BACKEND"), threads)


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Override STATICFLOW_NUM_THREADS for what this thread runs inside, unless `count` is None."""
    token = _chosen_threads.set(None if count is None else b"%d" % count)
    try:
        yield
    finally:
        _chosen_threads.reset(token)


@functools.cache
def _backend(name: bytes | None, thread_count: bytes | None) -> Backend:
    written, count = os.fsdecode(name or b"native"), os.fsdecode(thread_count or b"").strip()
    kind = written.strip().lower()
    if kind not in ("native", "reference"):
        raise ValueError(f"STATICFLOW_BACKEND must be native or reference, not {written!r}")
    if count and not (count.isdecimal() and 1 <= int(count) <= MAX_THREADS):
        raise ValueError(
            f"STATICFLOW_NUM_THREADS must be a count from 1 to {MAX_THREADS}, not {count!r}"
        )
    return CpuBackend(int(count) if count else None) if kind == "native" else REFERENCE
