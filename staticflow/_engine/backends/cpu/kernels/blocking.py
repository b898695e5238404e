"""Reorders the loops of a kernel that reads or writes some tensor across its layout.

Unblocked, such a loop uses one element of each cache line that it fetches.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from staticflow._engine.graph import Shape
from staticflow._engine.sizes import is_open

LINE_ELEMENTS = 16
MAX_BLOCK = 4 * LINE_ELEMENTS
MIN_BLOCKED_SIZE = 1 << 13


class Loop(NamedTuple):
    """Takes `size` steps of `step` iterations of the original loop `axis`."""

    axis: int
    size: int
    step: int = 1


def blocked_loops(sizes: Shape, accesses: Collection[Shape]) -> list[Loop] | None:
    """Return loops whose innermost few use whole cache lines, or None if no blocking is needed.

    The iterations must be independent of each other. An access is a stride for each of `sizes`.
    """
    crossing = [x for x in accesses if any(0 < abs(stride) < abs(x[-1]) for stride in x)]
    if not crossing or (not is_open(sizes) and math.prod(sizes) < MIN_BLOCKED_SIZE):
        return None
    strides = [abs(stride) for stride in crossing[0]]
    blocks = {len(sizes) - 1: _block_of(sizes[-1], LINE_ELEMENTS) or sizes[-1]}
    for axis in sorted(range(len(sizes) - 1), key=strides.__getitem__):
        is_near = 0 < strides[axis] < min(strides[-1], LINE_ELEMENTS)
        if is_near and (block := _block_of(sizes[axis], MAX_BLOCK)):
            blocks[axis] = block
    outer = [Loop(i, n // blocks.get(i, 1), blocks.get(i, 1)) for i, n in enumerate(sizes)]
    vector, *others = (Loop(axis, block) for axis, block in blocks.items())
    return [loop for loop in (*outer, *reversed(others), vector) if loop.size > 1]


def _block_of(size: int, wanted: int) -> int | None:
    """Return the divisor of `size` that is nearest to `wanted`, preferring larger ones.

    An open size has only itself.
    """
    if is_open(size):
        return size
    candidates = (*range(wanted, MAX_BLOCK + 1), *range(wanted - 1, 1, -1))
    return next((n for n in candidates if size % n == 0), None)
