"""Ops that combine, accumulate or order the elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from staticflow import tensor as sf
from staticflow._engine.graph import BOOL, TensorType
from staticflow._engine.program import Variable
from staticflow.frontends.aten.rules.shapes import reshaped
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.tensor.creation import converted, widened

Axes = int | Sequence[int] | None


def _axes(x: Variable, given: Axes) -> list[int] | None:
    """No axes mean all of them, and a scalar may name one."""
    if isinstance(given, int):
        given = [given]
    return list(given) if given and x.ndim else None


def _reduction(names: str, reduce: Callable[..., Variable]) -> None:
    @rule(names, "result")
    def apply(x: Variable, axes: Axes = None, keepdim: bool = False, *, out: TensorType) -> Any:
        return reshaped(reduce(x, _axes(x, axes)), out.shape)


_reduction("sum", sf.sum)
_reduction("mean", sf.mean)
_reduction("prod", sf.prod)
_reduction("amax max.default", sf.amax)
_reduction("amin min.default", sf.amin)
_reduction("logsumexp", sf.logsumexp)


def _quantifier(name: str, reduce: Callable[..., Variable]) -> None:
    @rule(name)
    def apply(x: Variable, axes: Axes = None, keepdim: bool = False, *, out: TensorType) -> Any:
        x = converted(x, BOOL)
        return x if axes == [] else reshaped(reduce(x, _axes(x, axes)), out.shape)


_quantifier("all", sf.all)
_quantifier("any", sf.any)


@rule("var.correction")
def variance(
    x: Variable,
    axes: Axes,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    out: TensorType,
) -> Variable:
    x, axes = widened(x), _axes(x, axes)
    count = math.prod(x.shape) // max(out.size, 1)
    deviations = x - sf.mean(x, axes, keepdim=True)
    freedom = max(count - (1 if correction is None else correction), 0)
    return reshaped(sf.sum(sf.square(deviations), axes) / freedom, out.shape)


@rule("std.correction")
def deviation(x: Variable, axes: Axes, *, out: TensorType, **options: Any) -> Variable:
    """As in PyTorch, the gradient is 0 where all elements are equal."""
    square = variance(x, axes, out=out, **options)
    return sf.where(square <= 0, 0, sf.sqrt(sf.where(square <= 0, 1, square)))


@rule("linalg_vector_norm", "result")
def vector_norm(x: Variable, p: float, axes: Axes, keepdim: bool, *, out: TensorType) -> Variable:
    named = sorted(axis % x.ndim for axis in _axes(x, axes) or range(x.ndim))
    others = [axis for axis in range(x.ndim) if axis not in named]
    rows = reshaped(
        sf.transpose(x, others + named), [out.size, math.prod(x.shape[i] for i in named)]
    )
    if 0 < p < 1:  # The slope at 0 is infinite, and PyTorch takes it as 0.
        rows = sf.where(sf.abs(rows) <= 0, 0, rows)
    if math.isinf(p):
        return reshaped((sf.amax if p > 0 else sf.amin)(sf.abs(rows), 1), out.shape)
    return reshaped(sf.norm(rows, float(p), 1), out.shape)


def _position_of(name: str, find: Callable[..., Variable]) -> None:
    @rule(f"arg{name}")
    def position(x: Variable, axis: int | None, keepdim: bool, *, out: TensorType) -> Variable:
        x = converted(x, "uint8") if x.dtype == BOOL else x
        return reshaped(find(x, axis), out.shape)

    @rewrite(f"{name}.dim")
    def with_value(x: torch.Tensor, axis: int, keepdim: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """The gradient goes to that one position, though others may tie."""
        index = getattr(x, f"arg{name}")(axis, True)
        value = x.gather(axis, index)
        return (value, index) if keepdim else (value.squeeze(axis), index.squeeze(axis))


_position_of("max", sf.argmax)
_position_of("min", sf.argmin)

rule("cumsum", "result")(lambda x, axis: sf.cumsum(x, axis) if x.ndim else x)
rule("cumprod", "result")(lambda x, axis: sf.cumprod(x, axis) if x.ndim else x)
rule("logcumsumexp")(lambda x, axis: sf.logcumsumexp(x, axis) if x.ndim else x)
rule("cummax")(lambda x, axis: sf.cummax(x, axis) if x.ndim else (x, sf.zeros([], "int64")))
rule("cummin")(lambda x, axis: sf.cummin(x, axis) if x.ndim else (x, sf.zeros([], "int64")))
rule("topk")(sf.topk)
rule("kthvalue")(sf.kthvalue)
rule("mode")(sf.mode)


@rule("sort")
def sort(
    x: Variable, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Variable, Variable]:
    return sf.sort(x, dim, descending), sf.argsort(x, dim, descending)


@rewrite("median")
def median(x: torch.Tensor, axis: int | None = None, keepdim: bool = False) -> Any:
    """Of two middle values, the lower. A NaN wins."""
    if axis is None:
        return median(x.flatten(), 0)[0]
    _, middle = x.kthvalue((x.shape[axis] + 1) // 2 if x.ndim else 1, axis, True)
    has_nan, first_nan = x.isnan().max(axis, True)
    index = torch.where(has_nan, first_nan, middle)
    value = x.gather(axis, index)
    return (value, index) if keepdim else (value.squeeze(axis), index.squeeze(axis))


@rule("searchsorted.Tensor", "operands")
def search_sorted(
    sequence: Variable,
    values: Variable,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Variable | None = None,
) -> Variable:
    if sorter is not None:
        sequence = sf.take_along_axis(sequence, converted(sorter, "int64"), -1)
    return sf.searchsorted(sequence, values, out_int32, right or side == "right")


rewrite("bucketize.Tensor")(lambda x, edges, **options: torch.searchsorted(edges, x, **options))
