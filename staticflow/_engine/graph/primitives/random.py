"""Random numbers as a pure function of a key and a position, so that any schedule draws alike."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from staticflow._engine.graph.core import Array, Composite, Value
from staticflow._engine.graph.primitives.elementwise import Elementwise, cast, cos, log, sqrt
from staticflow._engine.graph.primitives.sources import Constant, full, iota
from staticflow._engine.graph.reference import evaluate_function
from staticflow._engine.graph.types import (
    FLOAT16,
    FLOAT32,
    UINT32,
    UINT64,
    DType,
    Shape,
    TensorType,
    is_half,
    types_agree,
)

KEY = TensorType((), UINT64)
PERIOD = 2**32
"""After so many positions, the bits of one key repeat."""
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def key_from_seed(seed: int) -> Value:
    return fold_in(full((), seed % 2**64, UINT64), 0)


def _require(operands: Sequence[TensorType], *dtypes: DType) -> Shape:
    shape = operands[0].shape
    if not all(types_agree(x, TensorType(shape, y)) for x, y in zip(operands, dtypes, strict=True)):
        wanted, given = (" and ".join(map(str, x)) for x in (dtypes, operands))
        raise TypeError(f"operands must be {wanted} of one shape, but are {given}")
    return shape


def mixed(x: Any) -> Any:
    """The output function of the SplitMix64 generator, on arrays or in a kernel."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


class DeriveKey(Elementwise):
    """Operands (key, offset): a key that is independent of those at other offsets."""

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(_require(operands, UINT64, UINT64), UINT64)

    def reference(self, key: Array, offset: Array) -> Any:
        return mixed(key.ravel() + offset.ravel()).reshape(key.shape)


def fold_in(key: Value, number: int) -> Value:
    """Derive a key that is independent for each `number`."""
    # As a literal, each number would give the kernel that reads it a code of its own.
    offset = Constant(np.array((number + 1) * _GOLDEN_RATIO % 2**64, UINT64))()
    return DeriveKey().of(key, offset)


def _scramble(x: Any) -> Any:
    """MurmurHash3's finaliser: 32-bit products vectorise on every target."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


def hashed(position: Any, low: Any, high: Any) -> Any:
    """Mix a position with the halves of a key, all uint32, on arrays or in a kernel."""
    return _scramble(_scramble(position ^ low) + high)


def key_at(position: Any, key: Any) -> Any:
    """Give each `PERIOD` of uint64 positions a key of its own, in a graph or in a kernel."""
    return (position >> 32) * _GOLDEN_RATIO + key


class RandomBits(Elementwise):
    """Operands (position, key): the 32 bits that the key gives to each position."""

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(_require(operands, UINT32, UINT64), UINT32)

    def reference(self, position: Array, key: Array) -> Any:
        keys = key.ravel() if any(key.strides) else key.flat[:1]  # Mostly it is one, repeated.
        low, high = keys.astype(UINT32), (keys >> 32).astype(UINT32)
        return hashed(position.ravel(), low, high).reshape(position.shape)


def bits(key: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    if math.prod(shape) > PERIOD:
        key = key_at(iota(shape, UINT64), key)
    return RandomBits().of(iota(shape, UINT32), key)


@dataclass(frozen=True)
class StochasticCast(Elementwise):
    """Operands (x, random bits): one of a float32's two neighbours in 16 bits.

    The odds make the mean exact.
    """

    dtype: DType

    SMALLEST_NORMAL: ClassVar = 2.0**-14
    SUBNORMAL_STEP: ClassVar = 2.0**-24
    """The spacing of float16's smallest numbers. bfloat16 has float32's range, and needs none."""

    @property
    def dropped_bits(self) -> int:
        return 13 if self.dtype == FLOAT16 else 16

    def infer(self, *operands: TensorType) -> TensorType:
        if not is_half(self.dtype):
            raise TypeError(f"only 16-bit floats are rounded stochastically, not {self.dtype}")
        return TensorType(_require(operands, FLOAT32, UINT32), self.dtype)

    def reference(self, x: Array, random: Array) -> Any:
        count, step = np.uint32(self.dropped_bits), np.float32(self.SUBNORMAL_STEP)
        noise = random >> np.uint32(32) - count
        result = np.asarray((x.view(UINT32) + noise) >> count << count).view(FLOAT32)
        if self.dtype == FLOAT16:
            offset = noise.astype(FLOAT32) * np.float32(2.0**-self.dropped_bits)
            small = np.floor(x / step + offset) * step
            result = np.where(np.abs(x) < self.SMALLEST_NORMAL, small, result)
        return np.where(np.isnan(x), x, result).astype(self.dtype)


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
