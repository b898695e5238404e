"""Large blocks that outlive a run, and come back for reuse when their last holder lets go.

The system takes freed memory away, and hands it out again a page fault at a time.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict

import numpy as np

from staticflow._engine.graph import Array, TensorType
from staticflow._engine.locks import ForkSafeLock
from staticflow._engine.program.store import aligned_empty

_BYTE = np.dtype("uint8")
_SIZES_PER_DOUBLING = 8


class Recycler:
    """Lends blocks of memory. It never holds more than twice the most that was on loan at once."""

    def __init__(self) -> None:
        self._idle: OrderedDict[int, list[Array]] = OrderedDict()
        """The idle blocks by size, with the size that came back last at the end."""
        self._returned: list[Array] = []
        """Blocks that have come back.

        A finalizer may interrupt any code, so it only appends here.
        """
        self._lock = ForkSafeLock()
        self.held_bytes = self._lent_bytes = self._peak_bytes = 0

    def lend(self, nbytes: int, is_brief: bool = False) -> Array:
        """Return aligned bytes, which are the caller's while this very array lives; views are not.

        A brief loan may take a block of any larger size.
        """
        grain = max((1 << nbytes.bit_length()) // (2 * _SIZES_PER_DOUBLING), 1)
        size = -(-nbytes // grain) * grain
        with self._lock:
            self._take_back()
            if is_brief:
                size = min((x for x in self._idle if x >= size), default=size)
            self._peak_bytes = max(self._peak_bytes, self._lent_bytes + size)
            block = self._take(size) if size in self._idle else self._allocate(size)
            self._lent_bytes += size
        loan = block[:nbytes]
        weakref.finalize(loan, self._returned.append, block).atexit = False
        return loan

    def _take_back(self) -> None:
        while self._returned:
            block = self._returned.pop()
            self._idle.setdefault(len(block), []).append(block)
            self._idle.move_to_end(len(block))
            self._lent_bytes -= len(block)

    def _take(self, size: int) -> Array:
        blocks = self._idle[size]
        if len(blocks) == 1:
            del self._idle[size]
        return blocks.pop()

    def _allocate(self, size: int) -> Array:
        while self._idle and self.held_bytes + size > 2 * self._peak_bytes:
            self.held_bytes -= len(self._take(next(iter(self._idle))))
        block = aligned_empty(TensorType((size,), _BYTE))
        self.held_bytes += size
        return block


_shared: weakref.WeakValueDictionary[None, Recycler] = weakref.WeakValueDictionary()


def shared_recycler() -> Recycler:
    """Return the process's Recycler. Its idle blocks are freed once nobody refers to it."""
    return _shared.setdefault(None, Recycler())
