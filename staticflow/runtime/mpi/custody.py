"""Moves each variable of a scope to the ranks that need it. The others keep a way to read it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping
from functools import partial

import numpy as np

from staticflow.compiler.dataflow import Slot
from staticflow.compiler.state_sharding import Keepers
from staticflow.graph import Array, TensorType
from staticflow.program.scope import Absent, Scope, Tensor, aligned_empty
from staticflow.runtime.deferral import LARGE_BYTES
from staticflow.runtime.executable import live_state, state_mismatch
from staticflow.runtime.mpi.startup import MPI
from staticflow.runtime.mpi.world import World, raw

_agreed: weakref.WeakKeyDictionary[Tensor, object] = weakref.WeakKeyDictionary()
"""What each tensor held when the ranks last agreed on it."""
_offered: weakref.WeakKeyDictionary[Tensor, Hashable] = weakref.WeakKeyDictionary()

_SET, _DEFERRED_AND_NEEDED, _DEFERRED, _UNCHANGED = range(4)


class Custody:
    def __init__(self, world: World, keepers: Mapping[Slot, Keepers], read: set[Slot]) -> None:
        self._world, self._keepers, self._read = world, keepers, read
        self._held = {
            slot
            for slot, (holders, writers) in keepers.items()
            if world.rank in holders or (not writers and slot.type.nbytes < LARGE_BYTES)
        }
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
        tensors = {slot: scope.var(slot.name).get_tensor() for slot in self._keepers}
        claims = np.array([self._claim(*pair) for pair in tensors.items()], np.int64)
        world.finish([world.everyone.Iallreduce(MPI.IN_PLACE, claims, MPI.MIN)])
        winners = dict(zip(tensors, (divmod(x, world.size) for x in claims.tolist()), strict=True))
        sources = {slot: rank for slot, (claim, rank) in winners.items() if claim != _UNCHANGED}
        with world.together() as new:
            for slot in (x for x, rank in sources.items() if rank == world.rank):
                if (found := tensors[slot]._type) and found != _declared(slot):
                    raise state_mismatch(slot, found)
                world.offers[new, slot.name] = _reader(tensors[slot])
        with world.together() as current:
            for slot in (x for x in tensors if x in self._held):
                if sources.get(slot, world.rank) != world.rank:
                    tensors[slot]._adopt(self._fetch(sources[slot], (new, slot.name), slot))
                if (array := live_state(scope, slot, is_read=slot in self._read)) is None:
                    tensors[slot]._adopt(array := np.zeros(*slot.type))
                self._state[slot] = array
                world.offers[current, slot.name] = _reader(tensors[slot])
        for slot, tensor in tensors.items():
            world.offers.pop((new, slot.name), None)
            world.offers.pop(_offered.pop(tensor, None), None)
            _offered[tensor] = offer = current, slot.name
            if slot not in self._held:
                fetch = partial(self._fetch, self._keepers[slot].holders[0], offer, slot)
                tensor._defer(Absent(_declared(slot), fetch))
            _agreed[tensor] = tensor._absent or tensor._array
        return self._state

    def refresh(self) -> None:
        """After an update, send each new value to the ranks that read it but did not compute it."""
        messages, state = self._world.messages, self._state
        requests = [messages.Irecv(raw(state[slot]), rank, 0) for slot, rank in self._receives]
        requests += [messages.Isend(raw(state[slot]), rank, 0) for slot, rank in self._sends]
        self._world.finish(requests)

    def _claim(self, slot: Slot, tensor: Tensor) -> int:
        claim = _SET
        if tensor._type is None or _agreed.get(tensor) is (tensor._absent or tensor._array):
            claim = _UNCHANGED
        elif tensor._absent:
            claim = _DEFERRED_AND_NEEDED if slot in self._held else _DEFERRED
        return claim * self._world.size + self._world.rank

    def _fetch(self, rank: int, offer: Hashable, slot: Slot) -> Array:
        return self._world.fetch(rank, offer, aligned_empty(_declared(slot)))


def _declared(slot: Slot) -> TensorType:
    return slot.type._replace(dtype=slot.declared or slot.type.dtype)


def _reader(tensor: Tensor) -> Callable[[], Array]:
    """It reads what the tensor holds now, as updates change it, even if the tensor is set anew."""
    if tensor._absent:
        return tensor._absent.make
    return partial(np.asarray, tensor._array, tensor._dtype)
