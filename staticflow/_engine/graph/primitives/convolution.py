"""Convolution and both its gradients, as contractions over sliding windows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from staticflow._engine.graph.core import Array, Composite, Value
from staticflow._engine.graph.primitives.contraction import contract
from staticflow._engine.graph.primitives.elementwise import contiguous
from staticflow._engine.graph.primitives.movement import (
    Assemble,
    Span,
    Window,
    pad,
    region_of,
    reshape,
    slice_axes,
    transpose,
    unfold,
)
from staticflow._engine.graph.primitives.sources import full_like
from staticflow._engine.graph.types import TensorType, sizes_agree

Padding = tuple[tuple[int, int], ...]


class _Residue(NamedTuple):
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


def _residues(size: int, taps: int, stride: int, dilation: int, before: int) -> Iterator[_Residue]:
    for start in range(min(stride, size)):
        met = [tap for tap in range(taps) if (start + before - tap * dilation) % stride == 0]
        if met:
            common = math.gcd(stride, dilation)
            yield _Residue(
                inputs=Span(start, len(range(start, size, stride)), stride),
                taps=Span(met[-1], len(met), -stride // common),
                dilation=dilation // common,
                first_output=(start + before - met[-1] * dilation) // stride,
            )


@dataclass(frozen=True)
class Conv(Composite):
    """Cross-correlates x [batch, *space, channels] with w [out, channels / groups, *taps]."""

    strides: tuple[int, ...]
    padding: Padding
    dilations: tuple[int, ...]
    groups: int

    def infer(self, *operands: TensorType) -> TensorType:
        x, w = operands
        if not len(x.shape) == len(w.shape) == len(self.strides) + 2:
            raise ValueError(f"the input and the filter must have rank {len(self.strides) + 2}")
        if self.groups < 1 or w.shape[0] % self.groups:
            raise ValueError(f"{w.shape[0]} filters do not divide into {self.groups} groups")
        if not sizes_agree(x.shape[-1], w.shape[1] * self.groups):
            raise ValueError(
                f"the input has {x.shape[-1]} channels, but a filter of shape {list(w.shape)} "
                f"in {self.groups} group(s) takes {w.shape[1] * self.groups}"
            )
        return super().infer(x, w)

    def reference(self, x: Array, w: Array) -> Array:
        shape = self.infer(TensorType(x.shape, x.dtype), TensorType(w.shape, w.dtype)).shape
        padded = np.pad(x.astype(np.float64), ((0, 0), *self.padding, (0, 0)))
        result = np.zeros(shape)
        inputs, outputs = np.split(padded, self.groups, -1), np.split(result, self.groups, -1)
        for source, filters, total in zip(inputs, np.split(w, self.groups), outputs, strict=True):
            for tap in np.ndindex(*w.shape[2:]):
                along = zip(tap, self.dilations, self.strides, shape[1:-1], strict=True)
                visited = [slice(t * d, t * d + n * s, s) for t, d, s, n in along]
                total += source[(slice(None), *visited)] @ filters[(..., *tap)].T
        return result.astype(x.dtype)

    def expand(self, x: Value, w: Value) -> Value:
        return _correlate(self._patches(x, w), self._grouped(w), "oc")

    def vjp(self, grad: Value, out: Value, x: Value, w: Value) -> tuple[Value, Value]:
        grad = contiguous(grad)
        space, taps = _letters(len(self.strides))
        formula = f"n{space}gc{taps},n{space}go->goc{taps}"
        by_filter = contract(formula, self._patches(x, w), _split_channels(grad, self.groups))
        return self._input_gradient(grad, x, w), reshape(by_filter, w.shape)

    def _grouped(self, w: Value) -> Value:
        return reshape(w, (self.groups, w.shape[0] // self.groups, *w.shape[1:]))

    def _patches(self, x: Value, w: Value) -> Value:
        padded = pad(contiguous(x), ((0, 0), *self.padding, (0, 0)))
        along = zip(w.shape[2:], self.strides, self.dilations, strict=True)
        windows = [Window(axis, *sizes) for axis, sizes in enumerate(along, 1)]
        return unfold(_split_channels(padded, self.groups), windows)

    def _input_gradient(self, grad: Value, x: Value, w: Value) -> Value:
        befores = [before for before, _ in self.padding]
        along = zip(x.shape[1:-1], w.shape[2:], self.strides, self.dilations, befores, strict=True)
        by_axis = [list(_residues(*sizes)) for sizes in along]
        if not all(by_axis):
            return full_like(x, 0)
        widths = [
            (
                max(0, *[-r.first_output for r in residues]),
                max(0, *[r.first_output + r.outputs_read - size for r in residues]),
            )
            for residues, size in zip(by_axis, grad.shape[1:-1], strict=True)
        ]
        padded = _split_channels(pad(grad, ((0, 0), *widths, (0, 0))), self.groups)
        pieces, regions = [], []
        for combination in itertools.product(*by_axis):
            axes = list(enumerate(combination, 1))
            read = {i: Span(r.first_output + widths[i - 1][0], r.outputs_read) for i, r in axes}
            windows = [Window(i, r.taps.length, 1, r.dilation) for i, r in axes]
            filters = slice_axes(self._grouped(w), {i + 2: r.taps for i, r in axes})
            pieces.append(_correlate(unfold(slice_axes(padded, read), windows), filters, "co"))
            regions.append(region_of(x.shape, {i: r.inputs for i, r in axes}))
        if pieces[0].shape == x.shape:
            return pieces[0]
        return Assemble(x.shape, tuple(regions))(*pieces)


def _letters(rank: int) -> tuple[str, str]:
    return "xyz"[:rank], "uvw"[:rank]


def _split_channels(x: Value, groups: int) -> Value:
    return reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))


def _correlate(patches: Value, filters: Value, channel_order: str) -> Value:
    """Sum over taps and channels c, for a filter whose axes are group, `channel_order`, taps."""
    space, taps = _letters(filters.ndim - 3)
    result = contract(f"n{space}gc{taps},g{channel_order}{taps}->n{space}go", patches, filters)
    return reshape(result, (*result.shape[:-2], math.prod(result.shape[-2:])))


def conv(
    x: Value,
    w: Value,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilations: Sequence[int],
    groups: int = 1,
    channels_last: bool = False,
) -> Value:
    """Convolve over one to three axes. `padding` holds a (before, after) pair for each."""
    primitive = Conv(tuple(strides), tuple(padding), tuple(dilations), groups)
    if channels_last or x.ndim != len(strides) + 2:
        return primitive(x, w)
    result = primitive(transpose(x, (0, *range(2, x.ndim), 1)), w)
    return transpose(result, (0, x.ndim - 1, *range(1, x.ndim - 1)))
