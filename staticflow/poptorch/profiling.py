"""Trace points for a chip's profiler. They record nothing: see staticflow.profiler."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

__all__ = ["Channel"]

Traced = TypeVar("Traced")


class Channel:
    """A hardware hint."""

    def __init__(self, name: str) -> None:
        self.name = name

    def instrument(self, obj: Traced, *methods: str) -> Traced:
        """Return the object as it is."""
        return obj

    def tracepoint(self, name: str) -> AbstractContextManager[None]:
        """Return a context that does nothing."""
        return nullcontext()
