"""Convolution, pooling, and their windows as columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

import staticflow.nn.functional as F
from staticflow import tensor as sf
from staticflow._engine.graph import TensorType
from staticflow._engine.program import Variable
from staticflow.frontends.aten.rules.shapes import reshaped
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.tensor.building import emit, emit_all

Sizes = Sequence[int]


def _per_axis(sizes: Sizes, rank: int) -> list[int]:
    return list(sizes) * (rank // len(sizes))


@rule("convolution")
def convolution(
    x: Variable,
    weight: Variable,
    bias: Variable | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Any:
    rank = weight.ndim - 2
    given = {"stride": stride, "padding": padding, "dilation": dilation}
    given |= {"output_padding": output_padding} if is_transposed else {}
    sizes = {name: _per_axis(each, rank) for name, each in given.items()}
    function = getattr(F, f"conv{rank}d" + "_transpose" * is_transposed)
    return function(x, weight, bias, groups=groups, **sizes)


def _batched(x: Variable, rank: int) -> Variable:
    return x if x.ndim == rank + 2 else sf.unsqueeze(x, 0)


def _pool(x: Variable, kind: str, **attrs: Any) -> Variable:
    return emit(f"pool{x.ndim - 2}d", {"X": x}, {"pooling_type": kind, **attrs})


def _overhang(size: int, count: int, window: int, stride: int, padding: int) -> int:
    """Return how far past the input and its padding the last of `count` windows reaches."""
    return max((count - 1) * stride + window - size - 2 * padding, 0)


class _Windows:
    """Sliding windows over the last axes of `x`, as many as the result has."""

    def __init__(
        self,
        x: Variable,
        out: TensorType,
        rank: int,
        size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes = (1,),
    ) -> None:
        self.x, self.counts = _batched(x, rank), out.shape[-rank:]
        self.size, self.stride, self.padding, self.dilation = (
            _per_axis(each, rank) for each in (size, stride or size, padding, dilation)
        )
        spans = [(n - 1) * step + 1 for n, step in zip(self.size, self.dilation, strict=True)]
        self.overhang = list(
            map(_overhang, x.shape[-rank:], self.counts, spans, self.stride, self.padding)
        )

    def widths(self) -> list[int]:
        pairs = zip(self.padding, self.overhang, strict=True)
        return [width for padding, extra in pairs for width in (padding, padding + extra)]

    def pooled(self, x: Variable, kind: str, widths: Sizes, **attrs: Any) -> Variable:
        return _pool(x, kind, ksize=self.size, strides=self.stride, paddings=widths, **attrs)

    def taps(self, x: Variable, fill: float) -> Variable:
        """Return the elements of each window, on a new last axis."""
        x = _padded(x, self.widths(), fill)
        taps = [x]
        for axis, (count, size, stride, step) in enumerate(
            zip(self.counts, self.size, self.stride, self.dilation, strict=True), 2
        ):
            reach = (count - 1) * stride + 1
            taps = [
                sf.strided_slice(tap, [axis], [start], [start + reach], [stride])
                for tap in taps
                for start in range(0, size * step, step)
            ]
        return sf.stack(taps, -1)


def _padded(x: Variable, widths: Sizes, fill: float) -> Variable:
    return emit("pad", {"X": x}, {"paddings": [0, 0, 0, 0, *widths], "pad_value": fill})


def _enter_pools(rank: int) -> None:
    @rule(f"max_pool{rank}d")
    def max_pool(x: Variable, *geometry: Any, out: TensorType) -> Any:
        windows = _Windows(x, out, rank, *geometry[:4])
        if max(windows.dilation) > 1:
            return NotImplemented
        return reshaped(windows.pooled(windows.x, "max", windows.widths()), out.shape)

    @rule(f"max_pool{rank}d_with_indices")
    def max_pool_with_indices(x: Variable, *geometry: Any, out: TensorType) -> list[Variable]:
        windows, space = _Windows(x, out, rank, *geometry[:4]), x.shape[-rank:]
        values = windows.taps(windows.x, -math.inf)
        places = windows.taps(sf.reshape(sf.arange(math.prod(space)), [1, 1, *space]), 0)
        best = sf.argmax(values, -1, keepdim=True)
        tables = values, sf.broadcast_to(places, values.shape)
        return [reshaped(sf.take_along_axis(each, best, -1), out.shape) for each in tables]

    @rule(f"avg_pool{rank}d")
    def average_pool(x: Variable, *options: Any, out: TensorType) -> Variable:
        *geometry, _, counts_padding, divisor = options
        windows = _Windows(x, out, rank, *geometry)
        x, widths = windows.x, windows.widths()
        if counts_padding and not divisor and any(windows.overhang):  # The overhang never counts.
            x = _padded(x, [width for width in windows.padding for _ in range(2)], 0)
            widths, counts_padding = [n for extra in windows.overhang for n in (0, extra)], False
        means = windows.pooled(x, "avg", widths, exclusive=not (counts_padding or divisor))
        return reshaped(
            means * (math.prod(windows.size) / divisor) if divisor else means, out.shape
        )

    def adaptive(sizes: Sizes) -> dict[str, Any]:
        return {"ksize": sizes, "adaptive": True, "strides": [1] * rank, "paddings": [0] * rank}

    @rule(f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d")
    def adaptive_average_pool(x: Variable, sizes: Sizes, *, out: TensorType) -> Variable:
        return reshaped(_pool(_batched(x, rank), "avg", **adaptive(sizes)), out.shape)

    @rule(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(x: Variable, sizes: Sizes, *, out: TensorType) -> list[Variable]:
        found = emit_all(f"max_pool{rank}d_with_index", {"X": _batched(x, rank)}, adaptive(sizes))
        return [reshaped(each, out.shape) for each in found]

    @rewrite(f"max_unpool{rank}d")
    def unpool(x: torch.Tensor, indices: torch.Tensor, sizes: Sizes, *_: object) -> torch.Tensor:
        """Elements that name one position each get its whole gradient."""
        zeros = x.new_zeros(*x.shape[:-rank], math.prod(sizes))
        x, indices = x.flatten(-rank), indices.flatten(-rank)
        placed = zeros.scatter(-1, indices, x.detach())
        return placed.scatter_add(-1, indices, x - x.detach()).unflatten(-1, sizes)


_enter_pools(2)
_enter_pools(3)


@rewrite("max_pool1d")
def max_pool_1d(x: torch.Tensor, *options: Any) -> torch.Tensor:
    size, stride, padding, dilation, rounds_up = options
    geometry = [1, *size], [1, *(stride or size)], [0, *padding], [1, *dilation]
    return torch.max_pool2d(x.unsqueeze(-2), *geometry, rounds_up).squeeze(-2)


@rule("im2col")
def unfold(
    x: Variable, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes, *, out: TensorType
) -> Variable:
    return reshaped(F.unfold(_batched(x, 2), size, stride, padding, dilation), out.shape)


@rule("col2im")
def fold(x: Variable, image: Sizes, size: Sizes, *geometry: Sizes, out: TensorType) -> Variable:
    dilation, padding, stride = geometry
    return reshaped(F.fold(_batched(x, 1), image, size, stride, padding, dilation), out.shape)
