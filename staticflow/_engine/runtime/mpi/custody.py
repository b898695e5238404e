"""Moves each variable of a scope to the ranks that need it. The others keep a way to read it."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable, Hashable, Mapping
from functools import partial

import numpy as np

from staticflow._engine.graph import Array, TensorType
from staticflow._engine.plan.slots import Slot
from staticflow._engine.plan.state_sharding import Keepers
from staticflow._engine.program.scope import Scope, store_of
from staticflow._engine.program.store import Absent, Cell, RankStatus, aligned_empty
from staticflow._engine.runtime.deferral import LARGE_BYTES
from staticflow._engine.runtime.executable import live_state, state_mismatch
from staticflow._engine.runtime.mpi.startup import MPI
from staticflow._engine.runtime.mpi.world import World, pieces, raw

_offered: weakref.WeakKeyDictionary[Cell, Hashable] = weakref.WeakKeyDictionary()
"""Each cell's key in `World.offers`."""


class _Claim(enum.IntEnum):
    """Why a rank's value should be everyone's. The least wins, and then the lowest rank."""

    SET = 0
    INITIAL = 1
    TO_BE_MADE_FOR_ITSELF = 2
    TO_BE_MADE_FOR_OTHERS = 3
    NONE = 4


class Custody:
    def __init__(self, world: World, keepers: Mapping[Slot, Keepers], read: set[Slot]) -> None:
        self._world, self._keepers, self._read = world, keepers, read
        self._held = {
            slot
            for slot, (holders, writers) in keepers.items()
            if world.rank in holders or (not writers and slot.type.nbytes < LARGE_BYTES)
        }
        self._scalars = [x for x, own in keepers.items() if not own.writers and x.type.size == 1]
        self._state: dict[Slot, Array] = {}
        self._sends, self._receives = list[tuple[Slot, int]](), list[tuple[Slot, int]]()
        for slot, own in keepers.items():
            for holder in own.holders if own.writers else ():
                if holder not in own.writers and own.supplier(holder) == world.rank:
                    self._sends.append((slot, holder))
                elif holder not in own.writers and holder == world.rank:
                    self._receives.append((slot, own.supplier(holder)))

    def settle(self, scope: Scope) -> dict[Slot, Array]:
        """Return the arrays of this rank. Of the ranks that have set a value, the lowest wins."""
        world = self._world
        cells = {slot: store_of(scope).cell(slot.name) for slot in self._keepers}
        claims = np.array([self._claim(*pair) for pair in cells.items()], np.int64)
        claims = claims * world.size + world.rank
        world.finish([world.everyone.Iallreduce(MPI.IN_PLACE, claims, MPI.MIN)])
        winners = dict(zip(cells, (divmod(x, world.size) for x in claims.tolist()), strict=True))
        sources = {slot: rank for slot, (claim, rank) in winners.items() if claim != _Claim.NONE}
        with world.together() as new:
            for slot in (x for x, rank in sources.items() if rank == world.rank):
                if (found := cells[slot].type) and found != _declared(slot):
                    raise state_mismatch(slot, found)
                world.offers[new, slot.name] = _reader(cells[slot])
        with world.together() as current:
            for slot in (x for x in cells if x in self._held):
                if sources.get(slot, world.rank) != world.rank:
                    cells[slot].adopt(self._fetch(sources[slot], (new, slot.name), slot))
                if (shared := cells[slot].array) is not None and not shared.flags.writeable:
                    cells[slot].set(cells[slot].copied())
                if (array := live_state(scope, slot, is_read=slot in self._read)) is None:
                    cells[slot].adopt(array := np.zeros(*slot.type))
                self._state[slot] = array
                world.offers[current, slot.name] = _reader(cells[slot])
        for slot, cell in cells.items():
            world.offers.pop((new, slot.name), None)
            world.offers.pop(_offered.pop(cell, None), None)
            _offered[cell] = offer = current, slot.name
            if slot not in self._held:
                fetch = partial(self._fetch, self._keepers[slot].holders[0], offer, slot)
                cell.adopt(Absent(_declared(slot), fetch), None, RankStatus.AGREED)
            elif cell.rank_status is not RankStatus.AGREED:
                cell.rank_status = RankStatus.AGREED
                cell.ledger.replacements += 1  # A local run that is bound to it must now detach it.
        return self._state

    def level_scalars(self) -> None:
        """Take rank 0's learning rates and the like, which Python writes in place before a run."""
        own = [raw(self._state[slot]) for slot in self._scalars]
        if own:
            common, start = np.concatenate(own), 0
            self._world.finish([self._world.everyone.Ibcast(common)])
            for scalar in own:
                scalar[:] = common[start : (start := start + len(scalar))]

    def refresh(self) -> None:
        """After an update, send each new value to the ranks that read it but did not compute it."""
        messages, state = self._world.messages, self._state
        requests = [
            start(piece, rank, 0)
            for start, moves in [(messages.Irecv, self._receives), (messages.Isend, self._sends)]
            for slot, rank in moves
            for piece in pieces(state[slot])
        ]
        self._world.finish(requests)

    def _claim(self, slot: Slot, cell: Cell) -> _Claim:
        if cell.type is None or cell.rank_status is RankStatus.AGREED:
            return _Claim.NONE
        if not cell.absent:
            return _Claim.SET if cell.rank_status is RankStatus.SET else _Claim.INITIAL
        return _Claim.TO_BE_MADE_FOR_ITSELF if slot in self._held else _Claim.TO_BE_MADE_FOR_OTHERS

    def _fetch(self, rank: int, offer: Hashable, slot: Slot) -> Array:
        return self._world.fetch(rank, offer, aligned_empty(_declared(slot)))


def _declared(slot: Slot) -> TensorType:
    return slot.type._replace(dtype=slot.declared or slot.type.dtype)


def _reader(cell: Cell) -> Callable[[], Array]:
    """It reads what the cell holds now, as updates change it, even if the cell is set anew."""
    if cell.absent:
        return cell.absent.make
    return partial(np.asarray, cell.array, cell.dtype)
