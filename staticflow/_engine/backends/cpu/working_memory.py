"""Memory that runs borrow. They leave nothing behind, so executables can share a block."""

from __future__ import annotations

import threading
import weakref

import numpy as np

from staticflow._engine.locks import ForkSafeLock
from staticflow._system.memory import offer_pages

WORTHWHILE_BYTES = 1 << 24
"""Before a step that takes less, handing back what compiling has left is not worth the time."""


class Block:
    def __init__(self, nbytes: int) -> None:
        self.memory = np.empty(nbytes, np.uint8)
        self.in_use = threading.Lock()


_blocks: weakref.WeakSet[Block] = weakref.WeakSet()
_adding = ForkSafeLock()


def idle_block(nbytes: int) -> Block:
    """Return the smallest block that fits and that no run is using, or else a new one."""
    with _adding:
        fitting = [x for x in _blocks if len(x.memory) >= nbytes and not x.in_use.locked()]
        if not fitting:
            fitting = [Block(nbytes)]
            _blocks.update(fitting)
        return min(fitting, key=lambda block: len(block.memory))


def release_idle_blocks() -> int:
    """Offer the system the pages of the blocks that no run is using, and return their bytes.

    It takes them only when it is short of memory, so until then a later run pays for no new page.
    """
    released = 0
    with _adding:
        blocks = list(_blocks)
    for block in blocks:
        if block.in_use.acquire(blocking=False):
            released += offer_pages(block.memory.ctypes.data, len(block.memory))
            block.in_use.release()
    return released
