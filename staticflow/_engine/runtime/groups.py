"""Collectives on arrays, outside a run. The collectives of every API are built on these."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, Protocol

import numpy as np

from staticflow._engine.graph import Array, TensorType

Reduction = Literal["sum", "mean", "max", "min", "prod"]


class RankGroup:
    """Some ranks of a job. This class serves a group of one, which needs no MPI.

    Members go by their place in `ranks`. Each gives a `purpose`, such as "in all_reduce", and all
    raise ValueError if those differ. Arguments are only read, and results are new arrays.
    """

    def __init__(self, ranks: Sequence[int], place: int) -> None:
        self.ranks, self.place, self.size = list(ranks), place, len(ranks)

    def meet(self, purpose: str) -> None:
        """Return once every member has come."""

    def subgroup(self, places: Sequence[int]) -> RankGroup | None:
        """Return a group of the members at `places`, or None to the others. All must call it."""
        return RankGroup(self.ranks, 0) if places else None

    def close(self) -> None:
        """Free what MPI holds for the group."""

    def reduced(self, purpose: str, own: Array, reduction: Reduction) -> Array:
        """Combine arrays of one type, element by element. A mean of integers rounds down."""
        return own.copy()

    def broadcast(self, purpose: str, own: Array, root: int) -> Array:
        """Return the root's array. All must have one type."""
        return own.copy()

    def exchanged(self, purpose: str, outgoing: Sequence[Array | None]) -> list[Array]:
        """Give each member an array of any type, or none. Return those that came, in order."""
        return [x.copy() for x in outgoing if x is not None]

    def raise_together(self, own: Exception | None) -> NoReturn:
        """Raise a failed member's error on all. Each calls this once it knows of the failure."""
        assert own
        raise own

    def start_sending(self, array: Array, to: int) -> Transfer:
        raise self._no_peer()

    def start_receiving(self, type: TensorType, source: int) -> Transfer:
        raise self._no_peer()

    def gathered(self, purpose: str, own: Array) -> list[Array]:
        """Return each member's array. All must have one type."""
        typed = f"{purpose} of {TensorType(own.shape, own.dtype)}"
        return self.exchanged(typed, [own] * self.size)

    def gathered_objects(self, purpose: str, own: object) -> list[Any]:
        return list(map(unpickled, self.exchanged(purpose, [pickled(own)] * self.size)))

    def broadcast_object(self, purpose: str, own: object, root: int) -> Any:
        outgoing = [pickled(own) if self.place == root else None] * self.size
        return unpickled(*self.exchanged(f"{purpose} from rank {self.ranks[root]}", outgoing))

    def _no_peer(self) -> ValueError:
        return ValueError(f"rank {self.ranks[self.place]} cannot send to itself")


class Transfer(Protocol):
    """A message on its way between two ranks."""

    def is_done(self) -> bool: ...

    def finish(self) -> Array: ...


def pickled(value: object) -> Array:
    return np.frombuffer(pickle.dumps(value), np.uint8)


def unpickled(array: Array) -> Any:
    return pickle.loads(array.data)
