"""Convolution, pooling, and their windows as columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

import staticflow.nn.functional as F
from staticflow import tensor as sf
from staticflow._engine.graph import INT64, TensorType
from staticflow._engine.program import Variable
from staticflow.frontends.aten.rules.shapes import reshaped
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.tensor.building import emit, emit_all
from staticflow.tensor.creation import converted, widened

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


def _sliding(
    rank: int, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, rounds_up: bool
) -> dict[str, Any]:
    given = {"ksize": size, "strides": stride or size, "paddings": padding, "dilations": dilation}
    attrs = {name: _per_axis(each, rank) for name, each in given.items()}
    return {**attrs, "ceil_mode": bool(rounds_up), "starts_inside": True}


def _enter_pools(rank: int) -> None:
    @rule(f"max_pool{rank}d")
    def max_pool(x: Variable, *geometry: Any, out: TensorType) -> Variable:
        return reshaped(_pool(_batched(x, rank), "max", **_sliding(rank, *geometry)), out.shape)

    @rule(f"max_pool{rank}d_with_indices")
    def max_pool_with_indices(x: Variable, *geometry: Any, out: TensorType) -> list[Variable]:
        attrs = _sliding(rank, *geometry)
        maxima, places = emit_all(f"max_pool{rank}d_with_index", {"X": _batched(x, rank)}, attrs)
        return [reshaped(maxima, out.shape), reshaped(converted(places, INT64), out.shape)]

    @rule(f"avg_pool{rank}d")
    def average_pool(x: Variable, *options: Any, out: TensorType) -> Variable:
        size, stride, padding, rounds_up, counts_padding, divisor = options
        attrs = _sliding(rank, size, stride, padding, [1], rounds_up)
        if divisor:
            return reshaped(_pool(_batched(widened(x), rank), "sum", **attrs) / divisor, out.shape)
        return reshaped(
            _pool(_batched(x, rank), "avg", exclusive=not counts_padding, **attrs), out.shape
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
