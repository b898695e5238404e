"""The collectives of several ranks, which time out and name a failed rank as a run does."""

from __future__ import annotations

import functools
import json
import zlib
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from staticflow._engine.graph import Array, TensorType, bfloat16, kind_of, reworded
from staticflow._engine.runtime.groups import RankGroup, Reduction, pickled, unpickled
from staticflow._engine.runtime.mpi.startup import MPI
from staticflow._engine.runtime.mpi.world import Ballot, error_of, pieces, portable, world
from staticflow._launcher import named

_OPERATIONS = {"sum": MPI.SUM, "mean": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN, "prod": MPI.PROD}
_ON_BOOLEANS = {"sum": MPI.LOR, "mean": MPI.LAND, "max": MPI.LOR, "min": MPI.LAND, "prod": MPI.LAND}
_EXCHANGE_TAG, _MESSAGE_TAG = range(2)
_LABEL = np.dtype("S256")
"""The text that goes ahead of an array, with its type. NumPy's 64 axes fit."""
_FIRST_PURPOSE = 1 << 32
"""No other vote has so large a number, so a tally shows whether all came for some collective."""


class MpiGroup(RankGroup):
    def __init__(self, ranks: Sequence[int], communicator: Any) -> None:
        world().check()  # After MPI.Finalize, even asking for the rank ends the process.
        super().__init__(ranks, communicator.rank)
        self._world, self._communicator = world(), communicator

    def meet(self, purpose: str) -> None:
        code = _FIRST_PURPOSE + zlib.crc32(ascii(purpose).encode())
        with self._world.in_step():
            tally = self._vote(Ballot(data=code, negated_data=-code))
            if -tally.negated_data < _FIRST_PURPOSE:
                other = "is starting a run" if tally.plan else "is not"
                raise self._world.refusal(
                    f"rank {self._world.rank} is {purpose}, but another {other}"
                )
            if tally.data != -tally.negated_data:
                raise self._world.refusal(self._disagreement(purpose))

    def _vote(self, ballot: Ballot) -> Ballot:
        if self.size == self._world.size:  # So it also meets a rank that starts a run instead.
            return self._world.vote(ballot)
        self._world.check()
        tally = np.array(ballot, np.int64)
        request = self._communicator.Iallreduce(MPI.IN_PLACE, tally, MPI.MAX)
        self._world.finish([request], self._world.watching(self.ranks))
        return Ballot(*tally.tolist())

    def _disagreement(self, own: str) -> str:
        ranks: dict[str, set[int]] = {}
        told = self._exchanged([pickled(own)] * self.size)
        for rank, purpose in zip(self.ranks, told, strict=True):
            ranks.setdefault(unpickled(purpose), set()).add(rank)
        each = "; ".join(f"{named(x)} {purpose}" for purpose, x in ranks.items())
        return f"the ranks must make the same calls in the same order, but have {each}"

    def subgroup(self, places: Sequence[int]) -> RankGroup | None:
        ranks = [self.ranks[x] for x in sorted(places)]
        self.meet(f"making a group of the ranks {ranks}")
        if ranks == self.ranks:
            return self
        is_member = self.place in places
        with self._world.in_step():  # It blocks, but every rank is known to be here.
            part = self._communicator.Split(0 if is_member else MPI.UNDEFINED, self.place)
        return MpiGroup(ranks, part) if is_member else None

    def close(self) -> None:
        if self.size < self._world.size:
            self._communicator.Free()

    def reduced(self, purpose: str, own: Array, reduction: Reduction) -> Array:
        self.meet(f"{purpose} ({reduction}) of {_type_of(own)}")
        total = np.array(own, _summed_as(own.dtype, reduction), order="C")
        operation = (_ON_BOOLEANS if own.dtype == bool else _OPERATIONS)[reduction]
        parts = [x.view(total.dtype) for x in pieces(total)]
        self._finish([self._communicator.Iallreduce(MPI.IN_PLACE, x, operation) for x in parts])
        if reduction == "mean" and own.dtype != bool:
            (np.floor_divide if total.dtype.kind in "iu" else np.divide)(total, self.size, total)
        return total.astype(own.dtype, copy=False)

    def broadcast(self, purpose: str, own: Array, root: int) -> Array:
        self.meet(f"{purpose} of {_type_of(own)} from rank {self.ranks[root]}")
        common = own.copy() if self.place == root else np.empty(own.shape, own.dtype)
        self._finish([self._communicator.Ibcast(x, root) for x in pieces(common)])
        return common

    def exchanged(self, purpose: str, outgoing: Sequence[Array | None]) -> list[Array]:
        self.meet(purpose)
        with self._world.in_step():
            return self._exchanged(outgoing)

    def _exchanged(self, outgoing: Sequence[Array | None]) -> list[Array]:
        communicator = self._communicator
        own = np.array([b"" if x is None else _label(_type_of(x)) for x in outgoing], _LABEL)
        labels = np.empty_like(own)
        self._world.finish([communicator.Ialltoall(own.view(np.uint8), labels.view(np.uint8))])
        incoming = {i: np.empty(*_labelled(x)) for i, x in enumerate(labels) if x}
        sent = {i: np.ascontiguousarray(x) for i, x in enumerate(outgoing) if x is not None}
        self._world.finish(
            [
                start(piece, place, _EXCHANGE_TAG)
                for start, arrays in [(communicator.Irecv, incoming), (communicator.Isend, sent)]
                for place, array in arrays.items()
                for piece in pieces(array)
            ]
        )
        return list(incoming.values())

    def raise_together(self, own: Exception | None) -> NoReturn:
        errors = self.gathered_objects("sharing an error", own and portable(own))
        if own:
            raise reworded(own, after=f" [rank {self._world.rank}]") from own.__cause__
        raise next(error_of(rank, *x) for rank, x in zip(self.ranks, errors, strict=True) if x)

    def _finish(self, requests: Sequence[Any]) -> None:
        with self._world.in_step():
            self._world.finish(requests)

    def start_sending(self, array: Array, to: int) -> _Message:
        return self._started(self._communicator.Isend, array.copy(), to)

    def start_receiving(self, type: TensorType, source: int) -> _Message:
        return self._started(self._communicator.Irecv, np.empty(*type), source)

    def _started(self, start: Any, array: Array, peer: int) -> _Message:
        if peer == self.place:
            raise self._no_peer()
        self._world.check()
        label = np.array([_label(_type_of(array))], _LABEL)
        requests = [start(x, peer, _MESSAGE_TAG) for x in (label.view(np.uint8), *pieces(array))]
        return _Message(array, label, requests, self.ranks[peer])


class _Message:
    """A label and then an array. If it is being received, the sender's label replaces its own."""

    def __init__(self, array: Array, label: Array, requests: Sequence[Any], peer: int) -> None:
        self._array, self._label, self._requests, self._peer = array, label, requests, peer
        _unfinished[:] = [x for x in _unfinished if not x.is_done()]
        _unfinished.append(self)

    def is_done(self) -> bool:
        return bool(self._requests[0].Test() and self._fits and MPI.Request.Testall(self._requests))

    @property
    def _fits(self) -> bool:
        return _labelled(self._label[0]) == _type_of(self._array)

    def finish(self) -> Array:
        with world().in_step():
            world().finish(self._requests[:1], check := world().watching([self._peer]))
            if not self._fits:
                raise ValueError(
                    f"rank {self._peer} has sent {_labelled(self._label[0])}, but rank "
                    f"{world().rank} receives {_type_of(self._array)}"
                )
            world().finish(self._requests, check)
        return self._array


_unfinished: list[_Message] = []
"""MPI uses their buffers, even if the script has let go of them."""


def _summed_as(dtype: np.dtype[Any], reduction: Reduction) -> np.dtype[Any]:
    """MPI has no 16-bit floats, and the sum behind a mean must not wrap round."""
    if kind_of(dtype) == "f" and dtype.itemsize == 2:
        return np.dtype(np.float32)
    return np.dtype(np.int64) if reduction == "mean" and dtype.kind in "iu" else dtype


def _type_of(array: Array) -> TensorType:
    return TensorType(array.shape, array.dtype)


def _label(type: TensorType) -> bytes:
    name = type.dtype.name if type.dtype.name == "bfloat16" else type.dtype.str
    return json.dumps([name, *map(int, type.shape)]).encode()


def _labelled(label: bytes) -> TensorType:
    name, *shape = json.loads(label)
    return TensorType(tuple(shape), bfloat16() if name == "bfloat16" else np.dtype(name))


@functools.cache
def job() -> MpiGroup:
    return MpiGroup(range(world().size), world().collectives)
