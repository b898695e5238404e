"""Scalars of the scope that Python decides before each run, such as a scheduled learning rate."""

from __future__ import annotations

from collections.abc import Callable

from staticflow._engine.program.scope import Scope, lock_of, store_of


class HostValues:
    """A Program shares this with its clones and compiled forms, so they see later sources too."""

    def __init__(self) -> None:
        self.sources: dict[str, Callable[[], float]] = {}
        """By the name of the variable. Replaced, never edited, because runs read it unlocked."""

    def write(self, scope: Scope) -> None:
        """Store the current values in place, which keeps every executable bound."""
        with lock_of(scope):
            for name, source in self.sources.items():
                array = store_of(scope).array(name)
                if array is not None:  # The run itself reports a missing startup.
                    array.fill(source())
                    lock_of(scope).changes += 1
