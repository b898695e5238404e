"""How tensors with any strides are the row-major feeds and fetches of a Program, as they lie."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from staticflow._engine.graph import Array, Shape, TensorType
from staticflow._engine.program import Variable, default_main_program
from staticflow._engine.program.block import unused_name
from staticflow._engine.runtime.recycling import Recycler
from staticflow.frontends.aten.rules.shapes import expanded, permute, permute_back, sliced
from staticflow.frontends.aten.tensors import dtype_of
from staticflow.static.inputs import data
from staticflow.tensor import clone

Order = tuple[int, ...]
"""The axes, from the outermost in memory."""

_Memory = ctypes.c_char * (1 << 48)
"""Longer than any tensor. A type for each size would be kept for ever."""
_RECYCLED_BYTES = 1 << 16
"""The allocator itself keeps smaller blocks for reuse."""


def order_of(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """An axis that has one element, or repeats it, keeps its place."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return tuple(next(ranked) if axis in moving else axis for axis in range(len(shape)))


@dataclass(frozen=True)
class Layout:
    shape: Shape
    strides: Shape
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> Layout:
        return Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @property
    def order(self) -> Order:
        return order_of(self.shape, self.strides)

    @cached_property
    def extent(self) -> int:
        """Count the bytes from its first element to the end of its last."""
        reach = sum((n - 1) * x for n, x in zip(self.shape, self.strides, strict=True))
        return (reach + 1) * self.dtype.itemsize if all(self.shape) else 0

    def dense(self, order: Order | None = None) -> Layout:
        """Return the layout without gaps or repeats."""
        strides, stride = [0] * len(self.shape), 1
        for axis in reversed(self.order if order is None else order):
            strides[axis] = stride
            stride *= max(self.shape[axis], 1)
        dense = replace(self, strides=tuple(strides))
        return self if dense.matches(self.strides) else dense

    def matches(self, strides: Shape) -> bool:
        """Whether these strides put each element in the same place."""
        if strides == self.strides or not all(self.shape):
            return True
        triples = zip(self.shape, self.strides, strides, strict=True)
        return all(size == 1 or ours == theirs for size, ours, theirs in triples)

    def empty(self, recycler: Recycler) -> torch.Tensor:
        if (nbytes := self.extent) < _RECYCLED_BYTES:
            return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")
        flat = torch.frombuffer(recycler.lend(nbytes), dtype=self.dtype)
        return flat.as_strided_(self.shape, self.strides)

    def holding(self, tensor: torch.Tensor, recycler: Recycler) -> torch.Tensor:
        """Return the tensor if it lies this way, or else a copy that does."""
        if self.matches(tensor.stride()) and not tensor.is_neg():
            return tensor
        return self.copy_of(tensor, recycler)

    def copy_of(self, tensor: torch.Tensor, recycler: Recycler) -> torch.Tensor:
        copy, distinct = self.empty(recycler), tuple(slice(None if x else 1) for x in self.strides)
        copy[distinct] = tensor[distinct]
        return copy

    def block(self) -> tuple[Shape, Shape] | None:
        """Return the sizes of a dense block that it is a slice of, and the slice's steps.

        Both are by the tensor's own axes. Overlapping windows have no such block.
        """
        sizes, steps = [min(n, 1) for n in self.shape], [1] * len(self.shape)
        moving = [axis for axis in self.order if self.shape[axis] > 1 and self.strides[axis]]
        outer = 0
        for axis in moving:
            pitch = 1 if axis == moving[-1] else math.gcd(outer, self.strides[axis])
            steps[axis] = self.strides[axis] // pitch
            reach = (self.shape[axis] - 1) * steps[axis] + 1
            sizes[axis] = outer // pitch or reach
            if reach > sizes[axis]:
                return None
            outer = pitch
        return tuple(sizes), tuple(steps)


class Stream(NamedTuple):
    """A feed or a fetch, and the tensor whose memory it is."""

    name: str
    type: TensorType
    layout: Layout

    def array_over(self, tensor: torch.Tensor) -> Array:
        return array_at(tensor, self.type)


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """A complex tensor is fed as pairs."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def array_at(tensor: torch.Tensor, type: TensorType) -> Array:
    """The array is valid while the tensor lives. `numpy()` would fix the storage's size."""
    if not (nbytes := type.nbytes):
        return np.empty(*type)
    if not (address := tensor.const_data_ptr()):
        raise ValueError(f"a tensor of shape {list(tensor.shape)} has no memory")
    return np.ndarray(type.shape, type.dtype, memoryview(_Memory.from_address(address))[:nbytes])


def declare_feed(layout: Layout) -> tuple[Stream, Variable]:
    """Return a new feed, and the tensor as views of it, which the kernels take as strides."""
    layout = layout if layout.block() else layout.dense()
    block, order = layout.block(), layout.order
    assert block
    sizes, steps = block
    type = TensorType(tuple(sizes[axis] for axis in order), dtype_of(layout.dtype))
    feed = data(unused_name(default_main_program().global_block(), "input"), *type)
    x = permute_back(feed, feed, order)
    for axis, (size, step) in enumerate(zip(layout.shape, steps, strict=True)):
        if sizes[axis] > size:
            x = sliced(x, axis, 0, (size - 1) * step + 1, step)
    return Stream(feed.name, type, layout), expanded(x, layout.shape)


def declare_fetch(x: Variable, layout: Layout) -> Stream:
    """Return a new fetch, which writes `x` as a dense tensor with that order of axes."""
    layout = layout.dense()
    fetch = clone(permute(x, layout.order))
    return Stream(fetch.name, TensorType(tuple(fetch.shape), dtype_of(layout.dtype)), layout)
