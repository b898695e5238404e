"""Carries out the Exchanges of a rank's share, on the threads of the workers that reach them."""

from __future__ import annotations

import functools
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.runner import LinkedRunner
from staticflow._engine.graph import Array
from staticflow._engine.plan.plan import Exchange
from staticflow._engine.plan.ranks import Layout
from staticflow._engine.plan.shares import AwaitBuckets, Bucket, Collect, Message, Post, Share
from staticflow._engine.runtime.mpi.startup import MPI
from staticflow._engine.runtime.mpi.world import Withdrawn, World


class Exchanges:
    def __init__(self, world: World, share: Share, layout: Layout) -> None:
        self._world, self._plan, self._layout = world, share.plan, layout
        actions = (x for own in share.plan.actions for x in own if isinstance(x, Exchange))
        self._all = list(dict.fromkeys(actions))
        self._lock = threading.Lock()
        self._turns: Counter[tuple[Message, int]] = Counter()
        self._arrivals: Counter[Bucket | None] = Counter()
        self._sends: list[Any] = []
        self._sums: dict[Bucket, tuple[Any, Array]] = {}
        self._columns: list[Any] = []
        self._vote = 0
        self._memory: Callable[[Exchange, int], Array]
        self._is_aborted: Callable[[], bool]

    def attach(self, runner: LinkedRunner) -> None:
        self._memory, self._is_aborted = runner.memory_of, runner.is_aborted

    def begin(self, vote: int) -> None:
        """Get ready for an update, which this vote will commit."""
        rows, columns = self._layout
        if len(rows) > 1 and not self._columns:
            ipus = range(max(map(len, columns)))
            self._columns = [_column(self._world, len(columns), ipu) for ipu in ipus]
        self._vote = vote
        for record in self._turns, self._arrivals, self._sums:
            record.clear()

    def check(self) -> None:
        self._world.check(self._vote)

    def serve(self, exchange: Exchange, replica: int) -> None:
        if isinstance(exchange, Post):
            self._post(exchange, replica, self._memory(exchange, replica).copy())
        elif isinstance(exchange, Collect):
            self._collect(exchange, replica, self._check_workers_too)
        elif isinstance(exchange, Bucket):
            if self._is_last(exchange, self._plan.replicas):
                self._start(exchange)
        elif isinstance(exchange, AwaitBuckets):
            self._await(exchange.buckets)
        elif self._is_last(None, self._plan.replicas * len(self._plan.actions)):
            self._world.agree()  # The other workers wait for this one at their commit.

    def end(self) -> None:
        self._world.finish(self._sends + [request for request, _ in self._sums.values()])
        self._world.is_sending.clear()
        self._sends.clear()

    def clear_up(self) -> None:
        """After a failure, go through the rest of the update's exchanges, so that none is left."""
        for bucket in (x for x in self._all if isinstance(x, Bucket) and x not in self._sums):
            self._start(bucket)
        for post in (x for x in self._all if isinstance(x, Post)):
            for replica in self._missing(post):
                self._post(post, replica, np.empty(0, np.uint8))
        for collect in (x for x in self._all if isinstance(x, Collect)):
            for replica in self._missing(collect):
                self._collect(collect, replica, None)
        self.end()

    def _missing(self, message: Message) -> list[int]:
        replicas, turns = self._plan.replicas, self._plan.micro_batches
        if message.is_per_update:
            replicas = turns = 1
        return [x for x in range(replicas) for _ in range(turns - self._turns[message, x])]

    def _check_workers_too(self) -> None:
        self.check()
        if self._is_aborted():
            raise Withdrawn

    def _is_last(self, meeting: Bucket | None, expected: int) -> bool:
        with self._lock:
            self._arrivals[meeting] += 1
            return self._arrivals[meeting] == expected

    def _tag(self, message: Message, replica: int) -> int:
        return 1 + message.number * self._plan.replicas + replica

    def _post(self, post: Post, replica: int, content: Array) -> None:
        with self._lock:
            self._turns[post, replica] += 1
            self._sends.append(
                self._world.messages.Isend(content, post.peer, self._tag(post, replica))
            )
            while self._sends and self._sends[0].Test():
                del self._sends[0]
        if self._sends:
            self._world.is_sending.set()

    def _collect(self, collect: Collect, replica: int, check: Callable[[], None] | None) -> None:
        """Nothing is received before it has been sent, so no request ever needs cancelling."""
        messages, envelope = self._world.messages, (collect.peer, self._tag(collect, replica))
        self._world.wait(lambda: messages.Iprobe(*envelope), check)
        self._turns[collect, replica] += 1
        self._world.finish([messages.Irecv(self._memory(collect, replica), *envelope)])

    def _start(self, bucket: Bucket) -> None:
        column, total = self._columns[bucket.ipu], self._memory(bucket, 0)
        if bucket.is_sum:
            dtype = bucket.slots[0].type.dtype
            with np.errstate(all="ignore"):  # The gaps between the tensors hold anything.
                total = total.view(dtype).astype(g.wide(dtype), copy=False)
                for replica in range(1, self._plan.replicas):
                    total += self._memory(bucket, replica).view(dtype)
            request = column.Iallreduce(MPI.IN_PLACE, total)
        else:
            request = column.Ibcast(total)
        self._sums[bucket] = request, total
        self._world.is_sending.set()

    def _await(self, buckets: tuple[Bucket, ...]) -> None:
        self._world.wait(lambda: all(x in self._sums for x in buckets), self._check_workers_too)
        self._world.finish([self._sums[x][0] for x in buckets], self._check_workers_too)
        for bucket in buckets:
            if bucket.is_sum and g.is_half(dtype := bucket.slots[0].type.dtype):
                with np.errstate(all="ignore"):
                    self._memory(bucket, 0).view(dtype)[...] = self._sums[bucket][1]


@functools.cache
def _column(world: World, columns: int, ipu: int) -> Any:
    """Return a communicator of the ranks with the same IPUs. Each of those IPUs needs its own."""
    return world.everyone.Split(world.rank % columns, world.rank)
