"""Ops that combine the elements along some axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.axes import part, resized
from staticflow._engine.ops.dtypes import dtype_from_code, require_float
from staticflow._engine.ops.math import is_finite
from staticflow._engine.ops.registry import Fed, op

Axes = Sequence[int] | None
Reduce = Callable[[Value, Axes, bool], Value]


def _named_axes(x: Value, axes: Sequence[int], reduce_all: bool) -> Axes:
    """No axes mean all of them. Paddle lets a scalar name one."""
    return None if reduce_all or not axes or (x.ndim == 0 and list(axes) in ([0], [-1])) else axes


def _dropped(x: Value, axes: tuple[int, ...], keepdim: bool) -> Value:
    return x if keepdim else g.reshape(x, [n for i, n in enumerate(x.shape) if i not in axes])


def product(x: Value, axes: Axes, keepdim: bool = False) -> Value:
    """Multiply halves until one element is left, which keeps gradients exact where some are 0."""
    axes = g.normalize_axes(axes, x.ndim)
    for axis in axes:
        if x.shape[axis] < 1:
            x = g.full(resized(x.shape, axis, 1), 1, x.dtype)
        while (size := x.shape[axis]) > 1:
            half = size // 2
            halves = part(x, axis, 0, half) * part(x, axis, half, half)
            x = g.concat([halves, part(x, axis, size - 1, 1)], axis) if size % 2 else halves
    return _dropped(x, axes, keepdim)


def shared_extremum(extremum: Reduce, x: Value, axes: Axes, keepdim: bool = False) -> Value:
    """Like `extremum`, but ties share the gradient."""
    axes = g.normalize_axes(axes, x.ndim)

    def share(grads: list[Value], results: list[Value], x: Value) -> list[Value]:
        hits = g.cast(g.equal(x, results[0]), x.dtype)
        return [grads[0] * hits / g.reduce_sum(hits, axes, True)]

    return _dropped(g.custom_gradient([extremum(x, axes, True)], [x], share)[0], axes, keepdim)


def _root(total: Value, degree: float) -> Value:
    """The gradient at 0 is 0, where the formula would give NaN."""
    is_zero = g.equal(total, 0)
    safe = g.where(is_zero, 1, total)
    return g.where(is_zero, 0, g.sqrt(safe) if degree == 2 else g.power(safe, 1 / degree))


def p_norm(x: Value, axes: Axes, keepdim: bool, p: float = 2) -> Value:
    size = g.absolute(require_float(x))
    if math.isinf(p):
        return (g.reduce_max if p > 0 else g.reduce_min)(size, axes, keepdim)
    if p in (0, 1):
        return g.reduce_sum(size if p else g.cast(g.not_equal(x, 0), x.dtype), axes, keepdim)
    return _root(g.reduce_sum(x * x if p == 2 else g.power(size, p), axes, keepdim), p)


def _reduction(op_type: str, reduce: Reduce) -> None:
    @op(op_type, dim="AxesTensor AxesTensorList")
    def apply(
        x: Value,
        *,
        dim: Sequence[int] = (),
        keep_dim: bool = False,
        reduce_all: bool = False,
        out_dtype: int = -1,
    ) -> Value:
        if out_dtype != -1:
            x = g.cast(x, dtype_from_code(out_dtype))
        return reduce(x, _named_axes(x, dim, reduce_all), keep_dim)


_reduction("reduce_sum", g.reduce_sum)
_reduction("reduce_mean", lambda x, axes, keepdim: g.reduce_mean(require_float(x), axes, keepdim))
_reduction("reduce_max", g.reduce_max)
_reduction("reduce_min", g.reduce_min)
_reduction("reduce_amax", functools.partial(shared_extremum, g.reduce_max))
_reduction("reduce_amin", functools.partial(shared_extremum, g.reduce_min))
_reduction("reduce_prod", product)
_reduction("reduce_all", lambda x, axes, keepdim: g.reduce_min(g.cast(x, g.BOOL), axes, keepdim))
_reduction("reduce_any", lambda x, axes, keepdim: g.reduce_max(g.cast(x, g.BOOL), axes, keepdim))
_reduction("frobenius_norm", p_norm)


@op("p_norm")
def vector_norm(
    x: Value, *, porder: float, axis: int = -1, keepdim: bool = False, asvector: bool = False
) -> Value:
    return p_norm(x, _named_axes(x, [axis], asvector), keepdim, porder)


@op("dist", "X Y")
def distance(x: Value, y: Value, *, p: float = 2) -> Value:
    return p_norm(x - y, None, False, p)


def safe_shift(largest: Value) -> Value:
    """What to subtract so that exp stays finite. It cancels out, so it needs no gradient."""
    return g.stop_gradient(g.where(is_finite(largest), largest, 0))


@op("logsumexp")
def log_sum_exp(
    x: Value, *, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False
) -> Value:
    axes = g.normalize_axes(_named_axes(x, axis, reduce_all), x.ndim)
    shift = safe_shift(g.reduce_max(require_float(x), axes, True))
    return _dropped(g.log(g.reduce_sum(g.exp(x - shift), axes, True)) + shift, axes, keepdim)


@op("squared_l2_norm")
def squared_norm(x: Value) -> Value:
    return g.reduce_sum(x * x)


@op("clip_by_norm")
def clip_by_norm(x: Value, *, max_norm: Fed) -> Value:
    norm = g.sqrt(squared_norm(x))
    return x * g.where(norm <= max_norm, 1, max_norm / norm)
