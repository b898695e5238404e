"""Ops that combine each element with those before it along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.axes import counting_along, flattened, moved, part, with_an_axis
from staticflow._engine.ops.dtypes import as_positions, dtype_from_code, require_float
from staticflow._engine.ops.math import is_nan
from staticflow._engine.ops.reduction import safe_shift
from staticflow._engine.ops.registry import op
from staticflow._engine.sizes import per_shape

Combine = Callable[[Value, Value], Value]

_LONGEST_SCAN = 4096
"""A longer axis is cut into blocks, which a scan then advances side by side."""
_square_root = per_shape(math.isqrt)


def _scanned(
    combine: Combine, neutral: float, rows: Value, exclusive: bool, reverse: bool
) -> Value:
    def step(totals: list[Value], row: list[Value]) -> tuple[list[Value], list[Value]]:
        updated = [combine(totals[0], row[0])]
        return updated, totals if exclusive else updated

    length, *rest = rows.shape
    if length <= _LONGEST_SCAN or exclusive or reverse:
        return g.scan(step, [g.full(rest, neutral, rows.dtype)], [rows], reverse)[1][0]
    side = _square_root(length - 1) + 1
    padded = g.pad(rows, [(0, side * side - length), *[(0, 0)] * len(rest)], neutral)
    within = _scanned(
        combine, neutral, moved(g.reshape(padded, (side, side, *rest)), 1, 0), False, False
    )
    totals = g.reshape(part(within, 0, side - 1, 1), (side, *rest))
    before = g.broadcast_to(_scanned(combine, neutral, totals, True, False), within.shape)
    return part(g.reshape(moved(combine(before, within), 0, 1), padded.shape), 0, 0, length)


def running(
    combine: Combine,
    neutral: float,
    x: Value,
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    rows = moved(*with_an_axis(x, axis), 0)
    return g.reshape(moved(_scanned(combine, neutral, rows, exclusive, reverse), 0, axis), x.shape)


def _log_add_exp(a: Value, b: Value) -> Value:
    shift = safe_shift(g.maximum(require_float(a), b))
    return g.log(g.exp(a - shift) + g.exp(b - shift)) + shift


def _cumulative(op_type: str, combine: Combine, neutral: float) -> None:
    @op(op_type, axis="AxisTensor")
    def apply(
        x: Value,
        *,
        axis: int = -1,
        flatten: bool = False,
        exclusive: bool = False,
        reverse: bool = False,
    ) -> Value:
        return running(combine, neutral, flattened(x) if flatten else x, axis, exclusive, reverse)


_cumulative("cumsum", g.Add(), 0)
_cumulative("logcumsumexp", _log_add_exp, -math.inf)


@op("cumprod")
def cumulative_product(x: Value, *, dim: int) -> Value:
    return running(g.Mul(), 1, x, dim)


def _running_extremum(op_type: str, combine: Combine, end: int) -> None:
    @op(op_type, "x", "out indices")
    def apply(x: Value, *, axis: int, dtype: int) -> tuple[Value, Value]:
        """A tie's position, and its gradient, is the last one's."""
        values, axis = with_an_axis(x, axis)
        best = running(combine, g.value_range(x.dtype)[end], values, axis)
        is_best = g.equal(values, best) | is_nan(values)
        index = running(g.maximum, 0, g.where(is_best, counting_along(values.shape, axis), 0), axis)
        index = as_positions(index, values.shape[axis] - 1, dtype_from_code(dtype))
        return g.reshape(best, x.shape), g.reshape(index, x.shape)


_running_extremum("cummax", g.maximum, 0)
_running_extremum("cummin", g.minimum, 1)
