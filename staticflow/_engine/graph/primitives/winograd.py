"""3x3 convolutions that may be computed by Winograd's minimal filtering, in tiles of outputs.

They mean what the plain ones mean, but for rounding. A pass puts them in after autodiff.
"""

from __future__ import annotations

from dataclasses import dataclass

from staticflow._engine.graph.core import Array, Value
from staticflow._engine.graph.primitives.convolution import (
    Conv,
    Convolving,
    FilterGradient,
    Padding,
)
from staticflow._engine.graph.types import FLOAT32, TensorType

TILES = 2, 4
TAPS = 3, 3


@dataclass(frozen=True)
class _Tiled(Convolving):
    padding: Padding
    tile: int
    """The side of a tile. It takes (tile + 2)^2 products, and not 9 for each output."""

    @property
    def conv(self) -> Conv:
        return Conv((1, 1), self.padding, (1, 1), 1)

    def _check(self, result: TensorType, filters: TensorType, *operands: TensorType) -> TensorType:
        is_whole = all(x.dtype == FLOAT32 and x.size > 0 for x in (result, *operands))
        if self.tile not in TILES or filters.shape[2:] != TAPS or not is_whole:
            raise ValueError(f"{self} cannot take {', '.join(map(str, operands))}")
        return result


class WinogradConv(_Tiled):
    def infer(self, *operands: TensorType) -> TensorType:
        return self._check(self.conv.infer(*operands), operands[1], *operands)

    def reference(self, x: Array, w: Array) -> Array:
        return self.conv.reference(x, w)

    def expand(self, x: Value, w: Value) -> Value:
        return self.conv.expand(x, w)


class WinogradFilterGradient(_Tiled):
    def infer(self, *operands: TensorType) -> TensorType:
        result = super().infer(*operands)
        return self._check(result, result, *operands)

    def reference(self, x: Array, y: Array) -> Array:
        return FilterGradient(self.conv, TAPS).reference(x, y)

    def expand(self, x: Value, y: Value) -> Value:
        return FilterGradient(self.conv, TAPS).expand(x, y)
