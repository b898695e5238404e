"""Convolution and both its gradients, as contractions over sliding windows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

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
from staticflow._engine.graph.primitives.residues import Residue, residues_of
from staticflow._engine.graph.primitives.sources import full
from staticflow._engine.graph.reference import evaluate_function
from staticflow._engine.graph.types import Shape, TensorType, shapes_agree, sizes_agree

Padding = tuple[tuple[int, int], ...]


class Convolving(Composite):
    """A convolution or one of its gradients. Each is linear in both of its operands."""


@dataclass(frozen=True)
class Conv(Convolving):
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
        return _correlate(_patches(self, x, w.shape[2:]), _grouped(self, w), "oc")

    def vjp(self, grad: Value, out: Value, x: Value, w: Value) -> tuple[Value, Value]:
        by_input = InputGradient(self, x.shape[1:-1])(grad, w)
        return by_input, FilterGradient(self, w.shape[2:])(x, grad)


@dataclass(frozen=True)
class InputGradient(Convolving):
    """Spreads y [batch, *space, filters] back over the input of `conv`, of the sizes `space`.

    It pads y with zeros, and multiplies those too.
    """

    conv: Conv
    space: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        y, w = operands
        result = y.with_shape((y.shape[0], *self.space, w.shape[1] * self.conv.groups))
        if not shapes_agree(self.conv.infer(result, w).shape, y.shape):
            raise ValueError(f"convolving {result} with {w} does not give {y}")
        return result

    def reference(self, y: Array, w: Array) -> Array:
        return evaluate_function(lambda *operands: [self.expand(*operands)], y, w)[0]

    def residues(self, axis: int, taps: int, outputs: int) -> list[Residue]:
        conv, size = self.conv, self.space[axis]
        stride, dilation, (before, _) = conv.strides[axis], conv.dilations[axis], conv.padding[axis]
        return list(residues_of(size, taps, stride, dilation, before))

    def expand(self, y: Value, w: Value) -> Value:
        shape, outputs = self.infer(y.type, w.type).shape, y.shape[1:-1]
        by_axis = list(map(self.residues, range(len(outputs)), w.shape[2:], outputs))
        if not all(by_axis):
            return full(shape, 0, y.dtype)
        widths = [
            (
                max(0, *[-r.first_output for r in residues]),
                max(0, *[r.first_output + r.outputs_read - size for r in residues]),
            )
            for residues, size in zip(by_axis, outputs, strict=True)
        ]
        padded = _split_channels(pad(contiguous(y), ((0, 0), *widths, (0, 0))), self.conv.groups)
        pieces, regions = [], []
        for combination in itertools.product(*by_axis):
            axes = list(enumerate(combination, 1))
            read = {i: Span(r.first_output + widths[i - 1][0], r.outputs_read) for i, r in axes}
            windows = [Window(i, r.taps.length, 1, r.dilation) for i, r in axes]
            filters = slice_axes(_grouped(self.conv, w), {i + 2: r.taps for i, r in axes})
            pieces.append(_correlate(unfold(slice_axes(padded, read), windows), filters, "co"))
            regions.append(region_of(shape, {i: r.inputs for i, r in axes}))
        return pieces[0] if pieces[0].shape == shape else Assemble(shape, tuple(regions))(*pieces)

    def vjp(self, grad: Value, out: Value, y: Value, w: Value) -> tuple[Value, Value]:
        return self.conv(grad, w), FilterGradient(self.conv, w.shape[2:])(grad, y)


@dataclass(frozen=True)
class FilterGradient(Convolving):
    """The gradient for a filter of so many `taps`, from the input of `conv` and its result's."""

    conv: Conv
    taps: Shape

    def reference(self, x: Array, y: Array) -> Array:
        return evaluate_function(lambda *operands: [self.expand(*operands)], x, y)[0]

    def expand(self, x: Value, y: Value) -> Value:
        groups, (space, taps) = self.conv.groups, _letters(len(self.taps))
        operands = _patches(self.conv, x, self.taps), _split_channels(contiguous(y), groups)
        result = contract(f"n{space}gc{taps},n{space}go->goc{taps}", *operands)
        return reshape(result, (y.shape[-1], *result.shape[2:]))

    def vjp(self, grad: Value, out: Value, x: Value, y: Value) -> tuple[Value, Value]:
        return InputGradient(self.conv, x.shape[1:-1])(y, grad), self.conv(x, grad)


def _grouped(conv: Conv, w: Value) -> Value:
    return reshape(w, (conv.groups, w.shape[0] // conv.groups, *w.shape[1:]))


def _patches(conv: Conv, x: Value, taps: Shape) -> Value:
    padded = pad(contiguous(x), ((0, 0), *conv.padding, (0, 0)))
    along = zip(taps, conv.strides, conv.dilations, strict=True)
    windows = [Window(axis, *sizes) for axis, sizes in enumerate(along, 1)]
    return unfold(_split_channels(padded, conv.groups), windows)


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
