"""Memory that runs borrow. They leave nothing behind, so executables can share a block."""

from __future__ import annotations

import threading
import weakref

import numpy as np

from staticflow._engine.locks import ForkSafeLock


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
