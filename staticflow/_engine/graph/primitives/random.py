"""Random numbers as a pure function of a key and a position, so that any schedule draws alike."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from staticflow._engine.graph.core import Array, Composite, Value
from staticflow._engine.graph.primitives.elementwise import cast, cos, log, sqrt
from staticflow._engine.graph.primitives.sources import full, iota
from staticflow._engine.graph.reference import evaluate_function
from staticflow._engine.graph.types import FLOAT32, UINT32, UINT64, Shape, TensorType

KEY = TensorType((), UINT64)
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def key_from_seed(seed: int) -> Value:
    return fold_in(full((), seed % 2**64, UINT64), 0)


def fold_in(key: Value, number: int) -> Value:
    """Derive a key that is independent for each `number` (the SplitMix64 generator)."""
    x = key + (number + 1) * _GOLDEN_RATIO % 2**64
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def _scramble(x: Any) -> Any:
    """MurmurHash3's finaliser: 32-bit products vectorise on every target."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


def hashed(position: Any, low: Any, high: Any) -> Any:
    """Mix a position with the halves of a key, all uint32, in a graph or in a kernel."""
    return _scramble(_scramble(position ^ low) + high)


def bits(key: Value, shape: Iterable[int]) -> Value:
    low, high = cast(key, UINT32), cast(key >> 32, UINT32)
    result: Value = hashed(iota(shape, UINT32), low, high)
    return result


def uniform(key: Value, shape: Iterable[int], dtype: DTypeLike) -> Value:
    """Draw multiples of 2^-24 from [0, 1)."""
    return cast(cast(bits(key, shape) >> 8, "int32"), dtype) * 2.0**-24


@dataclass(frozen=True)
class Survivors(Composite):
    """The elements that dropout keeps. It stays whole so that attention can draw them itself."""

    shape: Shape
    probability: float

    def reference(self, key: Array) -> Array:
        return evaluate_function(lambda key: [self.expand(key)], key)[0]

    def expand(self, key: Value) -> Value:
        return uniform(key, self.shape, FLOAT32) >= self.probability


def normal(key: Value, shape: Iterable[int], dtype: DTypeLike) -> Value:
    """Draw from the standard normal distribution (Box-Muller)."""
    shape = tuple(shape)
    radius = sqrt(log(1 - uniform(fold_in(key, 0), shape, dtype)) * -2)
    return radius * cos(uniform(fold_in(key, 1), shape, dtype) * (2 * math.pi))
