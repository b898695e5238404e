"""Finds offsets for blocks of memory whose lifetimes are known, so that few bytes hold them all."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MOST_PLACED_BY_SIZE = 2048
"""Placing by size takes quadratic time, so any smaller blocks are placed in order of time."""
_NEGLIGIBLE_BYTES = 1 << 18


class Lifetime(NamedTuple):
    """A block that is needed from one step to another, both included."""

    nbytes: int
    first: int
    last: int


def offsets_for(blocks: Sequence[Lifetime]) -> list[int]:
    """Return an offset for each block. Two that are needed at the same step never overlap."""
    in_time = _in_order_of_time(blocks)
    if extent(blocks, in_time) <= most_alive(blocks) + _NEGLIGIBLE_BYTES:
        return in_time
    return min(in_time, _in_order_of_size(blocks), key=lambda offsets: extent(blocks, offsets))


def extent(blocks: Sequence[Lifetime], offsets: Sequence[int]) -> int:
    return max((at + x.nbytes for x, at in zip(blocks, offsets, strict=True)), default=0)


def most_alive(blocks: Sequence[Lifetime]) -> int:
    """Return the bytes that the fullest step needs, which no packing can beat."""
    changes = np.zeros(max((x.last for x in blocks), default=0) + 2, np.int64)
    for nbytes, first, last in blocks:
        changes[first] += nbytes
        changes[last + 1] -= nbytes
    return int(changes.cumsum().max())


def _in_order_of_time(blocks: Sequence[Lifetime]) -> list[int]:
    """Do as an allocator would, which gives each block the smallest hole that fits."""
    starting, ending = defaultdict(list), defaultdict(list)
    for i, block in enumerate(blocks):
        if block.nbytes:
            starting[block.first].append(i)
            ending[block.last].append(i)
    offsets, free = [0] * len(blocks), _FreeList()
    for step in sorted(starting.keys() | ending.keys()):
        for i in starting[step]:
            offsets[i] = free.take(blocks[i].nbytes)
        for i in ending[step]:
            free.give(offsets[i], blocks[i].nbytes)
    return offsets


def _in_order_of_size(blocks: Sequence[Lifetime]) -> list[int]:
    """Put the largest first, each as low as it fits, so that the small ones fill the gaps."""
    order = sorted(range(len(blocks)), key=lambda i: (-blocks[i].nbytes, -blocks[i].last))
    large, small = order[:_MOST_PLACED_BY_SIZE], order[_MOST_PLACED_BY_SIZE:]
    sizes, firsts, lasts = np.array([blocks[i] for i in large], np.int64).T
    starts = np.zeros(len(large), np.int64)
    for n in range(1, len(large)):
        (rivals,) = np.nonzero((firsts[:n] <= lasts[n]) & (lasts[:n] >= firsts[n]))
        rivals = rivals[starts[rivals].argsort()]
        floors = np.maximum.accumulate(np.concatenate([[0], starts[rivals] + sizes[rivals]]))
        (gaps,) = np.nonzero(starts[rivals] - floors[:-1] >= sizes[n])
        starts[n] = floors[gaps[0] if len(gaps) else -1]
    top = int((starts + sizes).max())
    above = [top + at for at in _in_order_of_time([blocks[i] for i in small])]
    offsets = dict(zip(order, starts.tolist() + above, strict=True))
    return [offsets[i] for i in range(len(blocks))]


class _FreeList:
    """The holes in a growing range, as sorted (start, end) pairs."""

    def __init__(self) -> None:
        self._top = 0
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
        top = self._top
        start = self._holes.pop()[0] if self._holes and self._holes[-1][1] == top else top
        self._top = start + nbytes
        return start

    def give(self, start: int, nbytes: int) -> None:
        end, i = start + nbytes, bisect.bisect(self._holes, (start, start))
        if i < len(self._holes) and self._holes[i][0] == end:
            end = self._holes.pop(i)[1]
        if i and self._holes[i - 1][1] == start:
            i -= 1
            start = self._holes.pop(i)[0]
        self._holes.insert(i, (start, end))
