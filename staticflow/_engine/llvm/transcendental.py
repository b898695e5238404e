"""float32 exp, log, tanh and erf in vector arithmetic; LLVM's own call the C library lane by lane.

docs/performance.md states their error bounds. tools/generate/approximations.py fits the
coefficients, which are listed from the constant term up.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from staticflow._engine.graph import FLOAT32, INT32
from staticflow._engine.llvm.builder import Reg

_MANTISSA_BITS = 23
_SMALLEST_NORMAL = 2.0**-126
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
"""Adding it leaves the nearest integer in a float's low bits."""
_LN2_HIGH = 355 / 512
"""So short that its product with an exponent is exact."""
_LN2_LOW = math.log(2) - _LN2_HIGH

_EXP = (1, 1, 0.499999996, 0.166665773, 0.0416668534, 0.00836314038, 0.00139012844)
_TANH = (
    (1, 0.133744753, 0.00348781114, 2.04811884e-05, 1.31775253e-08),
    (1, 0.467077891, 0.0258473889, 0.000327292034, 7.70404717e-07),
)
_ERF = (
    (1.12837915, 0.190404136, 0.0527484387, 0.00376552537, 0.000284882038, 2.05012143e-06),
    (1, 0.502074013, 0.11410817, 0.0149690297, 0.00116251603, 3.80920375e-05),
)


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    total = x.function.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = x.fma(total, coefficient)
    return total


def exp(x: Reg) -> Reg:
    """2^n * exp(r) for x = n ln 2 + r. A result that would be subnormal is 0."""
    rounded = x.fma(1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    bits = _polynomial(r, _EXP).reinterpret(INT32) + (rounded.reinterpret(INT32) << _MANTISSA_BITS)
    result = (x < -87.33654).select(0, bits.reinterpret(FLOAT32))
    return (x <= 88.72283).select(result, x + math.inf)


def log(x: Reg) -> Reg:
    """n ln 2 + 2 atanh((m - 1) / (m + 1)) for x = 2^n * m, with m near 1."""
    subnormal = x < _SMALLEST_NORMAL
    bits = subnormal.select(x * 2.0**_MANTISSA_BITS, x).reinterpret(INT32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(INT32))) >> _MANTISSA_BITS
    f = (bits - (exponent << _MANTISSA_BITS)).reinterpret(FLOAT32) - 1
    n = subnormal.select(exponent - _MANTISSA_BITS, exponent).cast(FLOAT32)
    s = f / (f + 2)
    # 2s = f - fs, which keeps the leading term exact.
    series = (s * s).fma(_polynomial(s * s, (2 / 3, 2 / 5, 2 / 7, 2 / 9)), -f)
    result = n.fma(_LN2_HIGH, n.fma(_LN2_LOW, s.fma(series, f)))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def _sigmoidal(x: Reg, ratio: tuple[Sequence[float], Sequence[float]], limit: float) -> Reg:
    """x P(x^2) / Q(x^2), for an odd function that rounds to 1 from `limit` on."""
    square = x * x
    result = x * _polynomial(square, ratio[0]) / _polynomial(square, ratio[1])
    one = x.function.constant(1, x.dtype).intrinsic("copysign", x)
    return (square >= limit * limit).select(one, result.at_most(1).at_least(-1))


def tanh(x: Reg) -> Reg:
    return _sigmoidal(x, _TANH, 9.02)


def erf(x: Reg) -> Reg:
    return _sigmoidal(x, _ERF, 3.92)
