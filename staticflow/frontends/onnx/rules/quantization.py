"""Quantization to 8 and 16 bits. Products of such integers are exact, but no faster than floats."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from staticflow import tensor
from staticflow._engine.graph import FLOAT32, FLOAT64, INT32, DType, normalize_axis
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.onnx.files import dtype_of
from staticflow.frontends.onnx.registry import rule
from staticflow.frontends.onnx.rules.elementwise import round_to_even
from staticflow.frontends.onnx.rules.windows import conv
from staticflow.frontends.onnx.sizes import along, size, sliced
from staticflow.tensor.creation import converted, widened

_UINT8 = np.dtype("uint8")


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
    whole = widened(round_to_even(real))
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
) -> Variable:
    y = _centred(x, zero, axis, FLOAT32, block_size) * _spread(widened(scale), x, axis, block_size)
    return converted(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


@rule("DynamicQuantizeLinear")
def quantize_to_range(x: Variable) -> tuple[Variable, Variable, Variable]:
    low, high = tensor.clip(tensor.min(x), max=0), tensor.clip(tensor.max(x), 0)
    scale = tensor.where(high == low, 1, (high - low) / tensor.full([], 255, x.dtype))
    zero = _stored(-low / scale, None, _UINT8)
    return quantize(x, scale, zero), scale, zero


@rule("MatMulInteger")
def integer_matmul(
    a: Variable, b: Variable, a_zero: Variable | None = None, b_zero: Variable | None = None
) -> Variable:
    product = tensor.matmul(_centred(a, a_zero, -2, FLOAT64), _centred(b, b_zero, -1, FLOAT64))
    return converted(product, INT32)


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
    product = converted(integer_matmul(a, b, a_zero, b_zero), FLOAT64)
    gain = _spread(a_scale, a, -2) * _spread(b_scale, b, -1) / _spread(y_scale, product, -2)
    return _stored(product * converted(gain, FLOAT64), y_zero, y_zero.dtype, -2)


@rule("ConvInteger")
def integer_conv(
    x: Variable,
    w: Variable,
    x_zero: Variable | None = None,
    w_zero: Variable | None = None,
    **windows: Sequence[int],
) -> Variable:
    operands = _centred(x, x_zero, 1, FLOAT64), _centred(w, w_zero, 0, FLOAT64)
    return converted(conv(*operands, **windows), INT32)  # type: ignore[arg-type]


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
    **windows: Sequence[int],
) -> Variable:
    sums = integer_conv(x, w, x_zero, w_zero, **windows)
    sums = sums if bias is None else sums + along(bias, 1, x.ndim)
    gain = _spread(x_scale * w_scale / y_scale, sums, 1)
    return _stored(converted(sums, FLOAT64) * converted(gain, FLOAT64), y_zero, y_zero.dtype)
