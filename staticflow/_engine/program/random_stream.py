"""The stream of keys from which runs draw their random numbers."""

from __future__ import annotations

import operator

import numpy as np

from staticflow._engine.graph import Array
from staticflow._engine.locks import ForkSafeLock

_taking = ForkSafeLock()


class RandomStream:
    """Gives one key to each micro-batch. A run that fails takes none that it did not commit."""

    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed
        self._next_key: int | None = None

    def reseed(self, seed: int) -> None:
        self._seed, self._next_key = seed % 2**64, None

    def peek(self, count: int) -> Array:
        # Consecutive keys will do, because every op hashes the key before it uses it.
        return np.arange(count, dtype=np.uint64) + np.uint64(self.position())

    def take(self, count: int) -> Array:
        with _taking:
            keys = self.peek(count)
            self.advance(count)
        return keys

    def give_back(self, keys: Array) -> None:
        """Return the last keys that were taken, unless another run has taken more since."""
        with _taking:
            if len(keys) and self.position() == (int(keys[-1]) + 1) % 2**64:
                self._next_key = int(keys[0])

    def advance(self, count: int) -> None:
        self._next_key = (self.position() + count) % 2**64

    @staticmethod
    def at(next_key: int) -> RandomStream:
        stream = RandomStream()
        stream._next_key = next_key
        return stream

    def copy(self) -> RandomStream:
        return RandomStream.at(self.position())

    def position(self) -> int:
        if self._next_key is None:
            self._next_key = int(np.random.SeedSequence(self._seed).generate_state(1, np.uint64)[0])
        return self._next_key


GLOBAL_STREAM = RandomStream()
DYNAMIC_STREAM = RandomStream()
"""Gives one key to each random op of dynamic mode, as it is recorded."""


def seed(seed: int) -> None:
    """Restart the random stream that initializers and dropout draw from at run time."""
    GLOBAL_STREAM.reseed(operator.index(seed))
    DYNAMIC_STREAM.reseed(~operator.index(seed))


def get_rng_state(device: str | None = None) -> list[int]:
    """Return where the random streams stand, for `set_rng_state`."""
    return [stream.position() for stream in (GLOBAL_STREAM, DYNAMIC_STREAM)]


def set_rng_state(state_list: list[int], device: str | None = None) -> None:
    """Have the random streams go on from where `get_rng_state` found them."""
    if not isinstance(state_list, list | tuple) or len(state_list) != 2:
        raise ValueError(f"expected what get_rng_state returns, not {state_list!r}")
    for stream, position in zip((GLOBAL_STREAM, DYNAMIC_STREAM), state_list, strict=True):
        stream.advance(operator.index(position) - stream.position())
