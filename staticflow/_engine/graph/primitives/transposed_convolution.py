"""The transposed convolution, which is a convolution's gradient for its input."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from staticflow._engine.graph.core import Array, Composite, Value
from staticflow._engine.graph.primitives.convolution import Conv
from staticflow._engine.graph.primitives.sources import full
from staticflow._engine.graph.types import Shape, TensorType, shapes_agree


@dataclass(frozen=True)
class ConvTranspose(Composite):
    """Spreads y [batch, *space, filters] back over the input of `conv`, of the sizes `space`."""

    conv: Conv
    space: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        y, w = operands
        result = y.with_shape((y.shape[0], *self.space, w.shape[1] * self.conv.groups))
        if not shapes_agree(self.conv.infer(result, w).shape, y.shape):
            raise ValueError(f"convolving {result} with {w} does not give {y}")
        return result

    def reference(self, y: Array, w: Array) -> Array:
        conv = self.conv
        shape = self.infer(TensorType(y.shape, y.dtype), TensorType(w.shape, w.dtype)).shape
        padded = np.pad(np.zeros(shape), ((0, 0), *conv.padding, (0, 0)))
        parts = (np.split(a, conv.groups, axis) for a, axis in [(y, -1), (w, 0), (padded, -1)])
        for source, filters, total in zip(*parts, strict=True):
            for tap in np.ndindex(*w.shape[2:]):
                along = zip(tap, conv.dilations, conv.strides, y.shape[1:-1], strict=True)
                visited = [slice(t * d, t * d + n * s, s) for t, d, s, n in along]
                total[(slice(None), *visited)] += source.astype(np.float64) @ filters[(..., *tap)]
        inside = [slice(a, a + n) for (a, _), n in zip(conv.padding, self.space, strict=True)]
        return padded[(slice(None), *inside)].astype(y.dtype)

    def expand(self, y: Value, w: Value) -> Value:
        unread = full(self.infer(y.type, w.type).shape, 0, y.dtype)
        return self.conv.vjp(y, y, unread, w)[0]

    def vjp(self, grad: Value, out: Value, y: Value, w: Value) -> tuple[Value, Value]:
        return self.conv(grad, w), self.conv.vjp(y, y, grad, w)[1]
