"""Runs kernels with each buffer between pages that no access survives."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

from staticflow._engine.backends.cpu import runner
from staticflow._engine.backends.cpu.threads.abi import Job
from staticflow._engine.backends.cpu.threads.tapes import address_of
from staticflow._engine.loops import plan_memory as routines
from staticflow._engine.loops.loop_ops import round_up
from staticflow._engine.loops.memory import CACHE_LINE
from staticflow._engine.loops.routine import Routine, compile_graph
from staticflow._engine.loops.views import Storage
from staticflow._engine.sizes import expected
from staticflow._system.memory import forbid_access

GUARD = 16 * mmap.PAGESIZE
POISON = 0xFF
"""Memory that nothing has written reads as NaN, or -1."""
_UNWRITTEN = np.empty(0, np.uint8)


def guarded(nbytes: int, at_end: bool, copies: int = 1) -> np.ndarray:
    """Return rows of bytes that each end at a guard, or else start at one."""
    room = round_up(nbytes, mmap.PAGESIZE)
    whole = np.frombuffer(mmap.mmap(-1, GUARD + copies * (room + GUARD)), np.uint8)
    for start in range(0, len(whole), room + GUARD):
        forbid_access(address_of(whole) + start, GUARD)
    start = room - nbytes if at_end else 0
    rows = whole[GUARD:].reshape(copies, -1)[:, start : start + nbytes]
    rows[...] = POISON
    return rows


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _compile_apart(*arguments: Any) -> Routine:
    """Take temporaries out of the arena. Those that had the very same bytes still share them."""
    routine = compile_graph(*arguments)
    storages: dict[tuple[int, int], Storage] = {}
    for buffer, _ in [argument for part in routine.parts for argument in part.arguments]:
        if buffer.storage is routine.arena:
            nbytes = buffer.type.nbytes
            place, own = (expected(buffer.offset), nbytes), Storage(nbytes, _UNWRITTEN)
            buffer.storage, buffer.offset = storages.setdefault(place, own), 0
    return routine


class GuardedRunner(runner.NativeRunner):
    """Runs a plan that has no state twice, since a buffer can touch only one guard at a time."""

    def run(self, arrays: Sequence[np.ndarray]) -> None:
        first, second = (self._run_beside_guards(arrays, at_end) for at_end in (True, False))
        for array, one, other in zip(arrays, first, second, strict=True):
            assert np.array_equal(one, other), "the result depends on where the buffers lie"
            if not np.array_equal(_bytes_of(array), one):
                _bytes_of(array)[...] = one

    def _run_beside_guards(self, arrays: Sequence[np.ndarray], at_end: bool) -> list[np.ndarray]:
        def moved(array: np.ndarray) -> np.ndarray:
            (copy,) = guarded(array.nbytes, at_end)
            copy[...] = _bytes_of(array)
            return copy

        inner = {
            region: guarded(int(owner.nbytes), at_end)[0]
            if owner.contents is _UNWRITTEN
            else moved(owner.contents)
            for owner, region in self._writer.regions.items()
            if isinstance(owner, Storage) and owner.contents is not None
        }
        for region, copy in inner.items():
            self._regions[region] = address_of(copy)
        nbytes = max([CACHE_LINE, *map(int, self._scratch_needs)])
        scratch = guarded(round_up(nbytes, CACHE_LINE), at_end, self.threads + 1)
        self._job[[Job.SCRATCH, Job.SCRATCH_PITCH]] = address_of(scratch), scratch.strides[0]
        copies = [moved(array) for array in arrays]
        super().run(copies)
        return copies


@contextlib.contextmanager
def guard_pages() -> Iterator[None]:
    with (
        mock.patch.object(routines, "compile_graph", _compile_apart),
        mock.patch.object(runner, "NativeRunner", GuardedRunner),
    ):
        yield
