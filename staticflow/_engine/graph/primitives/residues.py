"""Splits a convolution's gradient for its input into plain convolutions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from staticflow._engine.graph.primitives.movement import Span


class Residue(NamedTuple):
    """Along one axis, the input positions that are equal modulo the stride.

    They all meet the same taps, so their gradient is a convolution of stride 1 without zeros.
    """

    inputs: Span
    taps: Span
    dilation: int
    first_output: int

    @property
    def outputs_read(self) -> int:
        return self.inputs.length + (self.taps.length - 1) * self.dilation


def residues_of(size: int, taps: int, stride: int, dilation: int, before: int) -> Iterator[Residue]:
    for start in range(min(stride, size)):
        met = [tap for tap in range(taps) if (start + before - tap * dilation) % stride == 0]
        if met:
            common = math.gcd(stride, dilation)
            yield Residue(
                inputs=Span(start, (size - start + stride - 1) // stride, stride),
                taps=Span(met[-1], len(met), -stride // common),
                dilation=dilation // common,
                first_output=(start + before - met[-1] * dilation) // stride,
            )


def without_padding(residue: Residue, outputs: int) -> Iterator[Residue]:
    """Split a residue so that no tap of any part reads outside the `outputs`."""
    inputs, taps, dilation, first = residue
    reads = [first + tap * dilation for tap in range(taps.length)]
    edges = {min(max(edge - read, 0), inputs.length) for read in reads for edge in (0, outputs)}
    for start, stop in itertools.pairwise(sorted(edges)):
        if met := [tap for tap, read in enumerate(reads) if 0 <= read + start < outputs]:
            yield Residue(
                Span(inputs.start + start * inputs.step, stop - start, inputs.step),
                Span(taps.start + met[0] * taps.step, len(met), taps.step),
                dilation,
                reads[met[0]] + start,
            )
