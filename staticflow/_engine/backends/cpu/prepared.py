"""Keeps what an inference plan derives from its weights, for as long as they are unchanged."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Hashable, Mapping

import numpy as np

from staticflow._engine.backends.cpu.threads.tapes import address_of
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.loops.memory import footprint
from staticflow._engine.loops.plan_memory import Routines
from staticflow._engine.loops.views import Storage
from staticflow._engine.plan.slots import Slot
from staticflow._engine.program.store import Ledger, aligned_empty


class _Block:
    """Shared by the plans of one model and scope, so that a new input size costs no copy of it."""

    def __init__(self, nbytes: int) -> None:
        self.memory = aligned_empty(TensorType((nbytes,), np.dtype("uint8")))
        self.holds: Hashable = None


_blocks: weakref.WeakValueDictionary[Hashable, _Block] = weakref.WeakValueDictionary()


class PreparedWeights:
    def __init__(self, routines: Routines) -> None:
        self._offsets: dict[Storage, int] = {}
        nbytes = 0
        for preparation in routines.preparations:
            self._offsets[preparation.storage] = nbytes
            nbytes += footprint(preparation.storage.nbytes)
        self._flags = list(self._offsets.values())
        self._recipe = _recipe(routines, self._offsets)
        size = 1 << nbytes.bit_length()  # Pages that no plan touches cost nothing.
        self._model = frozenset(slot.name for slot in routines.weights), size

    def bind(self, state: Mapping[Slot, Array], ledger: Ledger) -> dict[Storage, int]:
        """Return the address of each preparation's storage."""
        key, self._ledger = (ledger, *self._model), ledger
        self._block = _blocks.get(key) or _blocks.setdefault(key, _Block(key[-1]))
        self._source = self._recipe, frozenset((x.name, address_of(y)) for x, y in state.items())
        start = address_of(self._block.memory)
        return {storage: start + offset for storage, offset in self._offsets.items()}

    def expire(self) -> Hashable:
        """Have the next run prepare the weights if they are stale, and then return a stamp."""
        stamp = self._source, self._ledger.changes
        if self._block.holds == stamp:
            self._block.holds = stamp  # From now on they compare by identity, not weight by weight.
            return None
        self._block.holds = None
        self._block.memory[self._flags] = False
        return stamp

    def renew(self, stamp: Hashable) -> None:
        """Note that a run has succeeded."""
        self._block.memory[self._flags] = True
        self._block.holds = stamp


def _recipe(routines: Routines, offsets: Mapping[Storage, int]) -> bytes:
    """Plans with equal recipes make the same bytes of the same weights."""
    homes: dict[Storage | None, str | int] = {x: slot.name for x, slot in routines.slots.items()}
    homes.update(offsets.items())
    calls = [
        (call.nest.key, [(homes.get(x.storage), x.offset + at) for x, at in call.arguments])
        for preparation in routines.preparations
        for call in preparation.calls
    ]
    return hashlib.sha256(repr(calls).encode()).digest()
