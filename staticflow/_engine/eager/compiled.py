"""Runs recorded work as a Program, which is kept by the work's structure."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Hashable, Sequence

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.backends.runner import Backend
from staticflow._engine.compiler.request import Request
from staticflow._engine.eager.programs import Spot, Writer, fed_number
from staticflow._engine.eager.values import LEDGER, live_array
from staticflow._engine.eager.work import Work
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import Scope, store_of
from staticflow._engine.program.store import Cell
from staticflow._engine.runtime.executables import Executables

MAX_PROGRAMS = 128

_NO_KEYS = RandomStream(0)
"""Each random node brings its own key, so that it draws alike in whichever run it is."""


class _Compiled:
    def __init__(self, work: Work, varying: Sequence[Spot], backend: Backend, reason: str) -> None:
        writer = Writer(work, varying)
        self.varying, self.numbers = varying, [x.signature.numbers for x in work.nodes]
        self._block, self._feeds, self._fetches = writer.block, writer.feeds, writer.fetches
        self._executables, self._scope = Executables(backend, reason), Scope()
        store_of(self._scope).ledger = LEDGER
        self._cells = [store_of(self._scope).cell(name) for name in writer.state]
        self._foreign_changes = 0
        self._owners: list[weakref.ref[Cell]] = []

    @property
    def holds_dead_state(self) -> bool:
        return any(owner() is None for owner in self._owners)

    def newly_varying(self, work: Work) -> list[Spot]:
        numbers = [x.signature.numbers for x in work.nodes]
        if numbers == self.numbers:
            return []
        spots = {
            (position, i)
            for position, (olds, news) in enumerate(zip(self.numbers, numbers, strict=True))
            if olds != news
            for i, (old, new) in enumerate(zip(olds, news, strict=True))
            if old != new and (old == old or new == new)
        }
        return sorted(spots.difference(self.varying))

    def run(self, work: Work) -> list[Array]:
        feeds = [x.array for x in work.inputs if x.array is not None]
        for position, i in self.varying:
            signature = work.nodes[position].signature
            feeds.append(fed_number(signature.places[i], signature.numbers[i]))
        cells = [x.cell for x in work.inputs if x.cell]
        self._bind(cells)
        executable = self._executables.known(feeds) or self._executables.find(
            lambda: self._request(feeds), feeds, self._scope, _NO_KEYS
        )
        replacements = LEDGER.replacements
        arrays = executable.run(feeds, self._scope, _NO_KEYS)
        for own, cell in zip(self._cells, cells, strict=True) if work.writes else ():
            if LEDGER.replacements != replacements and own.array is not cell.array:
                assert own.array is not None
                cell.adopt(own.array)  # A run that reads nothing makes its state anew.
            elif cell.ledger is not LEDGER:
                cell.ledger.changes += 1
        fetched = {
            slot.name: array.reshape(slot.type.shape)
            for slot, array in zip(executable.fetches, arrays, strict=True)
        }
        return [fetched[name] for name in self._fetches]

    def _bind(self, cells: Sequence[Cell]) -> None:
        """Have the Program's state be the tensors' own arrays."""
        foreign_changes, is_new = 0, False
        for own, cell in zip(self._cells, cells, strict=True):
            if own.array is not cell.array or cell.array is None:
                own.adopt(live_array(cell))
                is_new = True
            if cell.ledger is not LEDGER:
                foreign_changes += cell.ledger.changes
        if is_new:
            self._owners = list(map(weakref.ref, cells))
        if foreign_changes != self._foreign_changes:  # A static run has changed shared weights.
            self._foreign_changes = foreign_changes
            LEDGER.changes += 1

    def _request(self, feeds: Sequence[Array]) -> Request:
        pairs = zip(self._feeds, feeds, strict=True)
        types = {name: TensorType(array.shape, array.dtype) for name, array in pairs}
        return Request(self._block, self._block.ops, types, self._fetches)


_programs: OrderedDict[tuple[Hashable, Backend], _Compiled] = OrderedDict()


def run_compiled(work: Work) -> list[Array]:
    """Return the fetches, and write the state. A number that varies is fed from then on."""
    backend = current_backend()
    key = work.key, backend
    compiled = _programs.pop(key, None)
    if compiled is None:
        compiled = _Compiled(work, [], backend, f"{len(work.nodes)} recorded op(s) are new")
        for stale in [x for x, other in _programs.items() if other.holds_dead_state]:
            del _programs[stale]
    elif spots := compiled.newly_varying(work):
        node = work.nodes[spots[0][0]]
        reason = f"a number of {node.signature.op_type} ({node.source}) varies, and is now fed"
        compiled = _Compiled(work, [*compiled.varying, *spots], backend, reason)
    _programs[key] = compiled
    if len(_programs) > MAX_PROGRAMS:
        _programs.popitem(last=False)
    return compiled.run(work)
