"""Guesses how sizes depend on each other, from the values that they have had.

Loops fuse only over sizes that are one polynomial, so `length + 1` must be known for what it is.
A guess is checked for each shape, and a wrong one costs a compilation.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

MAX_OFFSET = 4
"""Any two sizes that have once grown alike differ by a constant, so believe only small ones."""
MAX_FACTORS = 2

History = tuple[int, ...]


class Relation(NamedTuple):
    """A multiple of a product of other sizes, or one of them and an offset."""

    factors: tuple[str, ...]
    scale: int = 1
    offset: int = 0

    def of(self, sizes: Mapping[str, int]) -> int:
        return self.scale * math.prod(sizes[name] for name in self.factors) + self.offset


def relations_among(histories: Mapping[str, History]) -> dict[str, Relation]:
    """Guess how each size follows from smaller ones. Any other size is its own only factor."""
    free: dict[str, History] = {}
    found: dict[History, Relation] = {}
    for name, history in sorted(histories.items(), key=lambda item: item[1][-1]):
        if history not in found:
            found[history] = next(_fitting(history, free), Relation((name,)))
            if found[history].factors == (name,):
                free[name] = history
    return {name: found[history] for name, history in histories.items()}


def _fitting(history: History, free: Mapping[str, History]) -> Iterator[Relation]:
    """Yield the relations that explain `history`. One that has never varied proves nothing."""
    for count in range(1, MAX_FACTORS + 1) if len(set(history)) > 1 else ():
        for factors in itertools.combinations_with_replacement(free, count):
            products = list(map(math.prod, zip(*map(free.__getitem__, factors), strict=True)))
            scale, offset = history[-1] // products[-1], history[-1] - products[-1]
            if history == tuple(scale * x for x in products):
                yield Relation(factors, scale)
            is_near = count == 1 and offset <= MAX_OFFSET
            if is_near and history == tuple(x + offset for x in products):
                yield Relation(factors, offset=offset)
