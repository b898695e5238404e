"""The transposed convolution, which is a convolution's gradient for its input."""

from __future__ import annotations

import numpy as np

from staticflow._engine.graph.core import Array
from staticflow._engine.graph.primitives.convolution import InputGradient
from staticflow._engine.graph.primitives.residues import Residue, without_padding
from staticflow._engine.graph.types import TensorType


class ConvTranspose(InputGradient):
    """An InputGradient that multiplies no padding, so infinite weights give no NaN at borders."""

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

    def residues(self, axis: int, taps: int, outputs: int) -> list[Residue]:
        whole = super().residues(axis, taps, outputs)
        return [part for residue in whole for part in without_padding(residue, outputs)]
