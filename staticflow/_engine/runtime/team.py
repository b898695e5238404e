"""Work that all ranks do together outside a run, written once for a job and for a lone process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any


class Team:
    """The ranks of a job. This base class serves a process on its own, and needs no MPI."""

    rank, size = 0, 1

    @contextmanager
    def meeting(self, purpose: str, flag: bool = False) -> Iterator[bool]:
        """Raise unless all ranks come for the same purpose. Yield whether any has its flag set.

        The other methods belong inside this block.
        """
        yield flag

    def together(self) -> AbstractContextManager[object]:
        """End the block once all ranks have, and raise on all of them what one has raised."""
        return nullcontext()

    def shared(self, value: Any) -> list[Any]:
        """Return each rank's value, which must be data that JSON can hold."""
        return [value]
