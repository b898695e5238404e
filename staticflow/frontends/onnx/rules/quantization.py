"""Quantization to 8 and 16 bits. Products of bytes are exact."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from staticflow import tensor
from staticflow._engine.graph import FLOAT32, DType, normalize_axis
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.onnx.constants import Quantized, current, known
from staticflow.frontends.onnx.files import dtype_of
from staticflow.frontends.onnx.registry import Node, rule, shortcut
from staticflow.frontends.onnx.rules.elementwise import round_to_even
from staticflow.frontends.onnx.rules.reductions import scaled_sum
from staticflow.frontends.onnx.rules.windows import Windows, taps_of
from staticflow.frontends.onnx.sizes import along, are, padded, size, sliced
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened

_UINT8 = np.dtype("uint8")
_BYTES = np.dtype("int8"), _UINT8
_MAX_TERMS = 2**31 // 255**2
"""A longer sum might not fit 32 bits."""


def _spread(factor: Variable, x: Variable, axis: int, block_size: int = 0) -> Variable:
    """Shape a scale or a zero point, which serves a tensor, a slice or a block, to fit `x`."""
    if block_size:
        axis = normalize_axis(axis, x.ndim)
        return sliced(
            tensor.repeat_interleave(factor, block_size, axis), {axis: (0, size(x, axis))}
        )
    if type_of(factor).size == 1:
        return tensor.reshape(factor, [])
    return along(factor, axis, x.ndim) if factor.ndim == 1 else factor


def _centred(
    x: Variable, zero: Variable | None, axis: int, dtype: DType, block: int = 0
) -> Variable:
    y = converted(x, dtype)
    return y if zero is None else y - _spread(converted(zero, dtype), x, axis, block)


def _stored(
    real: Variable, zero: Variable | None, dtype: DType, axis: int = 1, block: int = 0
) -> Variable:
    """The engine's cast saturates."""
    whole = widened(real if dtype.itemsize <= 2 else round_to_even(real))
    if dtype.itemsize <= 2:
        # The sum has no bits left for a fraction, or else it is far out of range.
        rounder = 1.5 * 2.0 ** np.finfo(whole.dtype).nmant
        whole = whole + rounder - rounder
    if zero is not None:
        whole = whole + _spread(converted(zero, whole.dtype), real, axis, block)
    return converted(whole, dtype)


@rule("QuantizeLinear")
def quantize(
    x: Variable,
    scale: Variable,
    zero: Variable | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Variable:
    dtype = dtype_of(output_dtype) if output_dtype else _UINT8 if zero is None else zero.dtype
    real = dtype_of(precision) if precision else scale.dtype if type_of(scale).is_float else FLOAT32
    steps = converted(x, real) / _spread(converted(scale, real), x, axis, block_size)
    return _stored(steps, zero, dtype, axis, block_size)


@rule("DequantizeLinear")
def dequantize(
    x: Variable,
    scale: Variable,
    zero: Variable | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    node: Node,
) -> Variable:
    y = _centred(x, zero, axis, FLOAT32, block_size) * _spread(widened(scale), x, axis, block_size)
    y = converted(y, dtype_of(output_dtype) if output_dtype else scale.dtype)
    is_plain = y.dtype == FLOAT32 and not block_size and scale.ndim <= 1 and not node.training
    if is_plain and x.dtype in _BYTES and (zero is None or zero.dtype == x.dtype):
        is_uniform = all(type_of(each).size == 1 for each in (scale, zero) if each is not None)
        varies = None if is_uniform else normalize_axis(axis, x.ndim)
        current().quantized[y.name] = Quantized(x, widened(scale), zero, varies)
    return y


@rule("DynamicQuantizeLinear")
def quantize_to_range(x: Variable) -> tuple[Variable, Variable, Variable]:
    low, high = tensor.clip(tensor.min(x), max=0), tensor.clip(tensor.max(x), 0)
    scale = tensor.where(high == low, 1, (high - low) / tensor.full([], 255, x.dtype))
    zero = _stored(-low / scale, None, _UINT8)
    return quantize(x, scale, zero), scale, zero


def _nonzero(**zeros: Variable | None) -> dict[str, Variable]:
    """Leave out the zero points that are known to be 0, each of which would cost a sum."""
    given = {slot: x for slot, x in zeros.items() if x is not None}
    return {slot: x for slot, x in given.items() if (value := known(x)) is None or value.any()}


@rule("MatMulInteger")
def integer_matmul(
    a: Variable, b: Variable, a_zero: Variable | None = None, b_zero: Variable | None = None
) -> Variable:
    zeros = _nonzero(XZero=a_zero, YZero=b_zero)
    for slot, x, axis in ("XZero", a, -2), ("YZero", b, -1):
        if slot in zeros and x.ndim > 1:
            zeros[slot] = _spread(zeros[slot], x, axis)
    return emit("integer_matmul", {"X": a, "Y": b, **zeros})


@rule("QLinearMatMul")
def quantized_matmul(
    a: Variable,
    a_scale: Variable,
    a_zero: Variable,
    b: Variable,
    b_scale: Variable,
    b_zero: Variable,
    y_scale: Variable,
    y_zero: Variable,
) -> Variable:
    product = converted(integer_matmul(a, b, a_zero, b_zero), FLOAT32)
    gain = _spread(a_scale, a, -2) * _spread(b_scale, b, -1) / _spread(y_scale, product, -2)
    return _stored(product * converted(gain, FLOAT32), y_zero, y_zero.dtype, -2)


@rule("ConvInteger")
def integer_conv(
    x: Variable,
    w: Variable,
    x_zero: Variable | None = None,
    w_zero: Variable | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Variable:
    windows = Windows(taps_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    widths, fill = windows.widths(x), np.zeros(()) if x_zero is None else known(x_zero)
    if fill is not None and fill.size == 1:
        x = padded(x, widths, fill.item())
    elif x_zero is not None and not all(are(pair, 0) for pair in widths):
        x = tensor.bitwise_xor(padded(tensor.bitwise_xor(x, x_zero), widths), x_zero)
    inputs = {"Input": x, "Filter": w, **_nonzero(InputZero=x_zero, FilterZero=w_zero)}
    if "FilterZero" in inputs:
        inputs["FilterZero"] = tensor.reshape(inputs["FilterZero"], [-1] + [1] * (w.ndim - 1))
    attrs = {"strides": list(windows.strides), "dilations": list(windows.dilations)}
    return emit("integer_conv", inputs, {**attrs, "groups": group})


@rule("QLinearConv")
def quantized_conv(
    x: Variable,
    x_scale: Variable,
    x_zero: Variable,
    w: Variable,
    w_scale: Variable,
    w_zero: Variable,
    y_scale: Variable,
    y_zero: Variable,
    bias: Variable | None = None,
    **windows: Any,
) -> Variable:
    sums = integer_conv(x, w, x_zero, w_zero, **windows)
    sums = sums if bias is None else sums + along(bias, 1, x.ndim)
    gain = _spread(x_scale * w_scale / y_scale, sums, 1)
    return _stored(converted(sums, FLOAT32) * converted(gain, FLOAT32), y_zero, y_zero.dtype)


def _factors(x: Variable, w: Variable, w_axis: int, terms: Sequence[int]) -> list[Quantized]:
    """Return both operands as integers, if each sum over `terms` has one scale, or else neither."""
    a, b = (current().quantized.get(each.name) for each in (x, w))
    if a is None or b is None or -1 in terms or math.prod(terms) > _MAX_TERMS:
        return []
    return [a, b] if a.axis is None and b.axis in (None, w_axis) else []


def _real(sums: Variable, a: Quantized, b: Quantized, axis: int) -> Variable:
    gain = tensor.reshape(a.scale, []) * _spread(b.scale, sums, axis)
    return converted(sums, FLOAT32) * gain


@shortcut("MatMul")
def dequantized_matmul(x: Variable, w: Variable) -> Variable | None:
    if w.ndim < 2 or not (factors := _factors(x, w, w.ndim - 1, w.shape[-2:-1])):
        return None
    a, b = factors
    return _real(integer_matmul(a.integers, b.integers, a.zero, b.zero), a, b, -1)


@shortcut("Gemm")
def dequantized_gemm(
    x: Variable,
    w: Variable,
    c: Variable | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Variable | None:
    summed = int(bool(transB))
    if (x.ndim, w.ndim) != (2, 2) or not (factors := _factors(x, w, 1 - summed, [w.shape[summed]])):
        return None
    a, b = factors
    left, right = (
        tensor.transpose(each.integers, [1, 0]) if transposes else each.integers
        for each, transposes in ((a, transA), (b, transB))
    )
    return scaled_sum(_real(integer_matmul(left, right, a.zero, b.zero), a, b, -1), c, alpha, beta)


@shortcut("Conv")
def dequantized_conv(
    x: Variable, w: Variable, bias: Variable | None = None, **windows: Any
) -> Variable | None:
    if not (factors := _factors(x, w, 0, w.shape[1:])):
        return None
    a, b = factors
    y = _real(integer_conv(a.integers, b.integers, a.zero, b.zero, **windows), a, b, 1)
    return y if bias is None else y + along(bias, 1, y.ndim)
