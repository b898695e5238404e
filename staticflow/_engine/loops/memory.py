"""Gives each temporary a fixed offset, reusing memory as soon as its last reader has run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from staticflow._engine.loops.instructions import Nested
from staticflow._engine.loops.loop_ops import round_up
from staticflow._engine.loops.nests import Call
from staticflow._engine.loops.packing import Lifetime, offsets_for
from staticflow._engine.loops.views import Buffer, Storage
from staticflow._engine.sizes import for_all_shapes, per_shape

CACHE_LINE = 64
PAGE = 4096
STAGGER = 5 * CACHE_LINE


@per_shape
def footprint(nbytes: int) -> int:
    """Round up to cache lines. Whole pages get a few more, or streams would share cache sets."""
    nbytes = round_up(nbytes, CACHE_LINE)
    return nbytes + STAGGER if nbytes and nbytes % PAGE == 0 else nbytes


def pack(buffers: Iterable[Buffer]) -> Storage:
    """Place buffers side by side in a new storage."""
    storage = Storage(0)
    for buffer in buffers:
        buffer.storage, buffer.offset = storage, storage.nbytes
        storage.nbytes += footprint(buffer.type.nbytes)
    return storage


def plan_arena(calls: Sequence[Call | Nested]) -> Storage:
    """Place every buffer that has no storage yet in a new one."""
    arena = Storage(0)
    for call in calls:
        for buffer in call.writes:
            buffer.storage = buffer.storage or arena
    overlay(calls, {arena})
    return arena


def overlay(calls: Sequence[Call | Nested], storages: Collection[Storage]) -> None:
    """Lay out storages that start at one address, and whose buffers only `calls` use."""
    with for_all_shapes():
        blocks, block_of = _lifetimes(calls, storages)
    members = [{i for x, i in block_of.items() if x.storage is storage} for storage in storages]
    offsets, extents = _placed(tuple(blocks), tuple(map(frozenset, members)))
    for storage, nbytes in zip(storages, extents, strict=True):
        storage.nbytes = nbytes
    for buffer, block in block_of.items():
        buffer.offset = offsets[block]


@per_shape
def _placed(
    blocks: tuple[Lifetime, ...], groups: tuple[frozenset[int], ...]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the offset of each block, and where the last of each group ends."""
    offsets = offsets_for(blocks)
    ends = [max((offsets[i] + blocks[i].nbytes for i in group), default=0) for group in groups]
    return tuple(offsets), tuple(ends)


def _lifetimes(
    calls: Sequence[Call | Nested], storages: Collection[Storage]
) -> tuple[list[Lifetime], dict[Buffer, int]]:
    last_use = {
        buffer: i
        for i, call in enumerate(calls)
        for buffer, _ in call.arguments
        if buffer.storage in storages
    }
    blocks: list[Lifetime] = []
    block_of: dict[Buffer, int] = {}
    for i, call in enumerate(calls):
        # Writing over an operand touches lines that are in the cache already.
        dying = dict.fromkeys(x for x, _ in call.arguments if last_use.get(x) == i)
        spent = [x for x in dying if x not in call.writes and x.type.nbytes > PAGE]
        for new in call.writes:
            if new in block_of or new not in last_use:
                continue
            if old := next((x for x in spent if call.may_overwrite(x, new)), None):
                spent.remove(old)
                block_of[new] = block_of[old]
                blocks[block_of[new]] = blocks[block_of[old]]._replace(last=last_use[new])
            else:
                block_of[new] = len(blocks)
                blocks.append(Lifetime(footprint(new.type.nbytes), i, last_use[new]))
    return blocks, block_of
