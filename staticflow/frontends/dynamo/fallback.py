"""Says which operations run in PyTorch, once for each."""

from __future__ import annotations

from staticflow.frontends.dynamo.operations import Operation

_announced: set[tuple[str, object]] = set()
"""Names with their lines, since Dynamo makes a new graph of the same code for a new size."""


def forget() -> None:
    _announced.clear()


class Announcer:
    """Speaks for one graph."""

    def __init__(self, is_allowed: bool) -> None:
        self._is_allowed = is_allowed
        self._named: set[str] = set()

    def announce(self, operation: Operation, reason: str, subject: str = "") -> None:
        """Warn or raise at the user's line. A `subject` stands for many operations."""
        name = subject or operation.name
        if not self._is_allowed:
            raise NotImplementedError(
                f"staticflow cannot run {name} ({operation.where()}), and the option 'fallback' "
                f"is False: {reason}"
            )
        if name not in self._named and (name, operation.line) not in _announced:
            operation.warn(f"staticflow falls back to PyTorch for {name}: {reason}")
        self._named.add(name)
        _announced.add((name, operation.line))
