"""Scalars of the scope that Python decides before each run, such as a scheduled learning rate."""

from __future__ import annotations

from collections.abc import Callable

from staticflow._engine.program.scope import Scope, StateLock, Tensor


class HostValues:
    """A Program shares this with its clones and compiled forms, so they see later sources too."""

    def __init__(self) -> None:
        self.sources: dict[str, Callable[[], float]] = {}
        """By the name of the variable. Replaced, never edited, because runs read it unlocked."""

    def write(self, scope: Scope) -> None:
        """Store the current values in place, which keeps every executable bound."""
        with StateLock.lock:
            for name, source in self.sources.items():
                array = scope._array(name)
                if array is not None:  # The run itself reports a missing startup.
                    array.fill(source())
                    Tensor._changes += 1
