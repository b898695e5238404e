"""Turns the Exchanges of a rank's share into MPI calls, which the workers' tapes then make."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from staticflow._engine.backends.cpu.threads.tapes import address_of
from staticflow._engine.backends.runner import LinkedRunner
from staticflow._engine.graph import Array
from staticflow._engine.plan.plan import Exchange
from staticflow._engine.plan.ranks import Layout
from staticflow._engine.plan.shares import (
    AwaitBuckets,
    AwaitPost,
    Bucket,
    Collect,
    Message,
    Post,
    Share,
    Vote,
)
from staticflow._engine.runtime.mpi.startup import MPI
from staticflow._engine.runtime.mpi.transfers import ALL, NONE, Leg, Request, Ring, Step, Traffic
from staticflow._engine.runtime.mpi.world import Ballot, Withdrawn, World, pieces

_FEW_RANKS = 3
"""So many send their terms straight to the rank that needs a sum. MPI's own reduction takes fresh
memory each time, but its tree pays among more."""
_YES = np.array(Ballot(), np.int64)


class Exchanges:
    def __init__(self, world: World, share: Share, layout: Layout) -> None:
        self._world, self._plan, self._layout = world, share.plan, layout
        self.first_replica = layout.replicas(world.rank).start
        tags = share.messages * max(map(len, layout.rows))
        if tags > world.largest_tag:
            raise ValueError(
                f"the plan needs {tags} kinds of message between ranks, but this MPI has only "
                f"{world.largest_tag} tags; use fewer stages, or fewer replicas on each rank"
            )
        self._traffic = Traffic(world.rank, world.messages.handle)
        self.background = address_of(self._traffic.words)
        self._steps: dict[tuple[Exchange, int], Step] = {}
        self._rings: dict[tuple[Exchange, int], Ring] = {}
        buckets = (x for own in share.plan.actions for x in own if isinstance(x, Bucket))
        self._tags = {bucket: tag for tag, bucket in enumerate(buckets)}
        self._inboxes: list[Array] = []
        self._tally = _YES.copy()
        ballot = int(MPI.IN_PLACE), address_of(self._tally), self._tally.size, MPI.INT64_T.handle
        vote = Request("Iallreduce", (*ballot, MPI.MAX.handle, world.everyone.handle))
        self._ballot, self._vote = Ring(1, [[vote]]), 0
        self._waits: dict[tuple[Step, int], float] = {}
        """When each wait that is going on was first seen."""
        self._last_step: Step | None = None
        self._runner: LinkedRunner

    def record_of(self, exchange: Exchange, replica: int) -> int:
        legs = len(exchange.buckets) if isinstance(exchange, AwaitBuckets) else 1
        step = self._steps.setdefault((exchange, replica), Step(self._traffic, legs))
        return address_of(step.words)

    def attach(self, runner: LinkedRunner) -> None:
        self._runner = runner

    def begin(self, vote: int) -> None:
        """Get ready for an update, which this vote will commit."""
        self._last_step = self._last_step or self._connect()
        self._vote, self._tally[:] = vote, _YES
        for ring in self._ballot, *self._rings.values():
            ring.rewind()
        self._world.lenders.add(self)

    def check(self) -> None:
        now, steps = time.monotonic(), self._steps.values()
        waits = [(step, wait) for step in steps if (wait := step.wait) is not None]
        self._waits = {wait: self._waits.get(wait, now) for wait in waits}
        self._world.endure(now - min(self._waits.values()) if waits else None)
        self._world.check(self._vote)

    def failure(self, exchange: Exchange, replica: int) -> Exception:
        code = self._steps[exchange, replica].error
        return self._world.breakdown(MPI.Exception(code)) if code else Withdrawn()

    def leave_tapes(self) -> None:
        """Tell the world what the workers did, however far they came."""
        self._world.endure(None)
        if self._ballot.has_started:
            self._world.votes = self._vote

    def end(self) -> None:
        """Finish every transfer. After a failure, start the rest too, so that none is left."""
        assert self._last_step
        self._world.wait(self._last_step.poll)
        self._world.lenders.discard(self)

    def clear_up(self) -> None:
        if self._ballot.has_started:
            step = Step(self._traffic, 1)
            step.aim([Leg(self._ballot, ALL, ALL)])
            self._world.wait(step.poll)
        self.end()
        self._waits.clear()
        for step in self._steps.values():
            step.forget_wait()

    def _connect(self) -> Step:
        """Aim the steps, and return one that ends an update. All ranks must do so together."""
        rows, columns = self._layout
        ipus = range(max(map(len, columns)) if len(rows) > 1 else 0)
        communicators = [_column(self._world, len(columns), ipu) for ipu in ipus]
        for exchange, replica in self._steps:  # Collectives must start in the tapes' order.
            buffers = self._runner.memory_of(exchange, replica)
            if isinstance(exchange, Message):
                turns = 1 if exchange.is_per_update else self._plan.micro_batches
                copies = [list(self._moves(exchange, replica, x)) for x in buffers]
                self._rings[exchange, replica] = Ring(turns, copies, len(copies))
            elif isinstance(exchange, Bucket):
                phases = self._phases(exchange, buffers[0], communicators[exchange.ipu])
                self._rings[exchange, replica] = Ring(len(phases), phases)
        for (exchange, replica), step in self._steps.items():
            veto = self._tally if isinstance(exchange, Vote) else None
            step.aim(self._legs(exchange, replica), veto)
        last = Step(self._traffic, len(self._rings))
        last.aim([Leg(ring, ALL, ALL) for ring in self._rings.values()])
        return last

    def _legs(self, exchange: Exchange, replica: int) -> list[Leg]:
        rings = self._rings
        match exchange:
            case Collect():  # The buffers that are free wait for the micro-batches to come.
                return [Leg(rings[exchange, replica], exchange.copies, 1)]
            case Bucket(closes_its_task=True):  # Only its first phase, in the last micro-batch.
                return [Leg(rings[exchange, replica], 2 - self._plan.micro_batches, NONE)]
            case Post() | Bucket():
                return [Leg(rings[exchange, replica], 1, NONE)]
            case AwaitPost(post=post):
                return [Leg(rings[post, replica], NONE, 1 - post.copies)]
            case AwaitBuckets(buckets=buckets):
                return [Leg(rings[bucket, replica], ALL, ALL) for bucket in buckets]
        return [Leg(self._ballot, ALL, ALL)]

    def _moves(self, message: Message, replica: int, buffer: Array) -> Iterator[Request]:
        tag = 1 + message.number * self._plan.replicas + replica
        envelope = message.peer, tag, self._world.messages.handle
        function = "Isend" if isinstance(message, Post) else "Irecv"
        return (Request(function, (*_bytes(x), *envelope)) for x in pieces(buffer))

    def _phases(self, bucket: Bucket, buffer: Array, column: Any) -> list[list[Request]]:
        """Return the calls that combine a bucket. Each phase waits for the one before it."""
        reader, tag, parts = bucket.reader, self._tags[bucket], pieces(buffer)
        if not bucket.is_sum:
            return [[Request("Ibcast", (*_bytes(x), 0, column.handle)) for x in parts]]
        dtype, in_place = bucket.slots[0].type.dtype, int(MPI.IN_PLACE)
        operation = MPI.Datatype.fromcode(dtype.char).handle, MPI.SUM.handle

        def adding(function: str, terms: int, sums: int, piece: Array, *rest: int) -> Request:
            return Request(function, (terms, sums, piece.size // dtype.itemsize, *operation, *rest))

        if reader is None:
            return [
                [adding("Iallreduce", in_place, address_of(x), x, column.handle) for x in parts]
            ]
        if column.size > _FEW_RANKS or tag > self._world.largest_tag:
            is_own = reader == column.rank
            ends = [
                (in_place, address_of(x), x) if is_own else (address_of(x), 0, x) for x in parts
            ]
            return [[adding("Ireduce", *x, reader, column.handle) for x in ends]]
        if reader != column.rank:
            return [[Request("Isend", (*_bytes(x), reader, tag, column.handle)) for x in parts]]
        inbox = pieces(np.empty_like(buffer))
        self._inboxes += inbox
        pairs, phases = zip(inbox, parts, strict=True), []
        additions = [adding("Reduce_local", address_of(x), address_of(y), y) for x, y in pairs]
        for rank in (x for x in range(column.size) if x != reader):
            phases.append([Request("Irecv", (*_bytes(x), rank, tag, column.handle)) for x in inbox])
            phases.append(additions)
        return phases


def _bytes(piece: Array) -> tuple[int, int, int]:
    return address_of(piece), piece.size, MPI.BYTE.handle


@functools.cache
def _column(world: World, columns: int, ipu: int) -> Any:
    """Return a communicator of the ranks with the same IPUs. Each of those IPUs needs its own."""
    return world.everyone.Split(world.rank % columns, world.rank)
