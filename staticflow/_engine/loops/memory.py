"""Gives each temporary a fixed offset, reusing memory as soon as its last reader has run."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence

from staticflow._engine.loops.instructions import Nested
from staticflow._engine.loops.loop_ops import round_up
from staticflow._engine.loops.nests import Call
from staticflow._engine.loops.views import Buffer, Storage

CACHE_LINE = 64
PAGE = 4096


def footprint(nbytes: int) -> int:
    """Round up to cache lines. Whole pages get a few more, or streams would share cache sets."""
    nbytes = round_up(nbytes, CACHE_LINE)
    return nbytes + 5 * CACHE_LINE if nbytes and nbytes % PAGE == 0 else nbytes


def pack(buffers: Iterable[Buffer]) -> Storage:
    """Place buffers side by side in a new storage."""
    storage = Storage(0)
    for buffer in buffers:
        buffer.storage, buffer.offset = storage, storage.nbytes
        storage.nbytes += footprint(buffer.type.nbytes)
    return storage


class _FreeList:
    """The holes in a growing storage, as sorted (start, end) pairs."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._holes: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        fits = [
            (end - start, i) for i, (start, end) in enumerate(self._holes) if end - start >= nbytes
        ]
        if fits:
            i = min(fits)[1]
            start, end = self._holes[i]
            self._holes[i : i + 1] = [(start + nbytes, end)] if start + nbytes < end else []
            return start
        top = self._storage.nbytes
        start = self._holes.pop()[0] if self._holes and self._holes[-1][1] == top else top
        self._storage.nbytes = start + nbytes
        return start

    def give(self, start: int, nbytes: int) -> None:
        end, i = start + nbytes, bisect.bisect(self._holes, (start, start))
        if i < len(self._holes) and self._holes[i][0] == end:
            end = self._holes.pop(i)[1]
        if i and self._holes[i - 1][1] == start:
            i -= 1
            start = self._holes.pop(i)[0]
        self._holes.insert(i, (start, end))


def plan_arena(calls: Sequence[Call | Nested]) -> Storage:
    """Place every buffer that has no storage yet in a new one."""
    arena = Storage(0)
    free = _FreeList(arena)
    last_use = {b: i for i, call in enumerate(calls) for b, _ in call.arguments if not b.storage}
    for i, call in enumerate(calls):
        dying = list(dict.fromkeys(b for b, _ in call.arguments if last_use.get(b) == i))
        for new in call.writes:
            if new.storage:
                continue
            # Writing over an operand touches lines that are in the cache already.
            spent = (b for b in dying if b not in call.writes)
            old = next(
                (b for b in spent if b.type.nbytes > PAGE and call.may_overwrite(b, new)), None
            )
            if old:
                dying.remove(old)
            new.storage = arena
            new.offset = old.offset if old else free.take(footprint(new.type.nbytes))
        for buffer in dying:
            free.give(buffer.offset, footprint(buffer.type.nbytes))
    return arena
