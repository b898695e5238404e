"""Exact products of bytes that count from a zero point. The sums are int32, and wrap around.

Subtracting a zero point would take a ninth bit. So the bytes are multiplied as they are, and sums
of each operand make up for it: (a - p)(b - q) = ab - pb - q(a - p).
"""

from __future__ import annotations

from collections.abc import Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import INT32, Value, Window
from staticflow._engine.graph.primitives.contraction import require_bytes
from staticflow._engine.graph.primitives.convolution import Conv
from staticflow._engine.ops.registry import op


def _centred(x: Value, zero: Value | None) -> Value:
    return g.cast(x, INT32) if zero is None else g.cast(x, INT32) - g.cast(zero, INT32)


def _check_zero(zero: Value | None, x: Value, shared_axes: Sequence[int]) -> None:
    if zero is None:
        return
    varies = any(
        not g.sizes_agree(zero.shape[axis], 1) for axis in shared_axes if -axis <= zero.ndim
    )
    if varies or not g.shapes_agree(g.broadcast_shapes(zero.shape, x.shape), x.shape):
        raise ValueError(f"the zero point {zero.type} must be one for each sum over {x.type}")
    if zero.dtype != x.dtype:
        raise TypeError(f"the zero point of {x.type} must have its dtype, not {zero.dtype}")


@op("integer_matmul", "X Y XZero? YZero?", traits=g.Trait.MATMUL)
def integer_matmul(
    x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    """Each zero point broadcasts to its operand."""
    if 1 in (x.ndim, y.ndim):
        matrices = (
            g.reshape(x, (1, *x.shape)) if x.ndim == 1 else x,
            g.reshape(y, (*y.shape, 1)) if y.ndim == 1 else y,
        )
        result = integer_matmul(*matrices, x_zero, y_zero)
        *batch, rows, columns = result.shape
        return g.reshape(result, batch + [rows] * (x.ndim > 1) + [columns] * (y.ndim > 1))
    _check_zero(x_zero, x, [-1])
    _check_zero(y_zero, y, [-2])
    # Sums that come before the product leave the kernel that follows it to its epilogue.
    by_column = x_zero and g.reduce_sum(g.cast(y, INT32), -2, keepdim=True)
    by_row = y_zero and g.reduce_sum(_centred(x, x_zero), -1, keepdim=True)
    excess = [g.cast(z, INT32) * s for z, s in ((x_zero, by_column), (y_zero, by_row)) if z and s]
    result = g.matmul(x, y, sum_dtype=INT32)
    for terms in excess:
        result = result - terms
    return result


@op("integer_conv", "Input Filter InputZero? FilterZero?", "Output", traits=g.Trait.CONVOLUTION)
def integer_conv(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Value:
    """Convolve without padding, channels first. Each zero point broadcasts to its operand."""
    require_bytes(x.type, w.type)
    _check_zero(x_zero, x, range(-x.ndim, 0))
    _check_zero(w_zero, w, range(1 - w.ndim, 0))
    rank = len(strides)
    x = g.transpose(x, (0, *range(2, x.ndim), 1))
    conv = Conv(tuple(strides), ((0, 0),) * rank, tuple(dilations), groups)
    result = conv(_centred(x, x_zero), _centred(w, w_zero))
    if groups == 1 or w.shape[1] > 1:  # A filter for one channel has too few terms to gain.
        by_group = g.reshape(g.contiguous(x), (*x.shape[:-1], groups, w.shape[1]))
        windows = list(map(Window, range(1, rank + 1), w.shape[2:], strides, dilations))
        result = g.reshape(_correlated(by_group, w, x_zero, w_zero, windows), result.shape)
    return g.transpose(result, (0, rank + 1, *range(1, rank + 1)))


def _correlated(
    x: Value, w: Value, x_zero: Value | None, w_zero: Value | None, windows: Sequence[Window]
) -> Value:
    """Return [batch, *space, group, filter] for x of [batch, *space, group, channel]."""
    rank, by_group = len(windows), (x.shape[-2], w.shape[0] // x.shape[-2])
    excess = []
    if x_zero is not None:
        by_filter = g.reshape(g.reduce_sum(g.cast(w, INT32), range(1, w.ndim)), by_group)
        excess.append(g.cast(g.reshape(x_zero, ()), INT32) * by_filter)
    if w_zero is not None:
        by_pixel = g.reduce_sum(_centred(x, x_zero and g.reshape(x_zero, ())), -1, keepdim=True)
        by_window = g.reduce_sum(g.unfold(by_pixel, windows), range(-rank, 0))
        zeros = g.broadcast_to(g.reshape(w_zero, (w_zero.type.size,)), w.shape[:1])
        excess.append(g.cast(g.reshape(zeros, by_group), INT32) * by_window)
    space, taps = "xyz"[:rank], "uvw"[:rank]
    product = g.Contract(f"n{space}gc{taps}", f"goc{taps}", f"n{space}go", sum_dtype=INT32)
    result = product(g.unfold(x, windows), g.reshape(w, (*by_group, *w.shape[1:])))
    for terms in excess:
        result = result - terms
    return result
