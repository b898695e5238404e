"""Holds the records that tapes point to, and rewrites the words that follow from open sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from staticflow._engine.backends.cpu.threads.tapes import address_of
from staticflow._engine.graph import Array
from staticflow._engine.sizes import Open, is_open


class Records:
    def __init__(self) -> None:
        self._arrays: list[Array] = []
        self._numbers: dict[Open, int] = {}
        self._holes: list[tuple[Array, Array, Array]] = []
        """An array, places in it, and which of the numbers goes to each."""

    def keep(self, words: Sequence[Any]) -> int:
        """Return the address of a copy that lasts as long as this object."""
        holes = {}
        if is_open(tuple(words)):
            numbers = self._numbers
            holes = {
                i: numbers.setdefault(x, len(numbers))
                for i, x in enumerate(words)
                if isinstance(x, Open)
            }
            words = [0 if i in holes else x for i, x in enumerate(words)]
        array = np.array(words, np.int64)
        self._arrays.append(array)
        if holes:
            self._holes.append((array, np.array([*holes]), np.array([*holes.values()])))
        return address_of(array)

    def numbers_at(self, values: Sequence[Any]) -> Array:
        return np.array([x.at(values) for x in self._numbers], np.int64)

    def write(self, numbers: Array) -> None:
        for array, places, chosen in self._holes:
            array[places] = numbers[chosen]
