"""Conversions between 16-bit floats, which registers hold as integers, and float32.

Where the processor has no instruction for one, LLVM's own would call a runtime routine that does
not resolve. Those are spelled out in integer steps.
"""

from __future__ import annotations

import numpy as np

from staticflow._engine.graph import FLOAT16, FLOAT32, INT32, UINT32, DType, StochasticCast, is_half
from staticflow._engine.llvm.builder import Reg
from staticflow._engine.llvm.target import Target

_UINT16 = np.dtype("uint16")

_DROPPED_BITS = 13
_REBIAS = (127 - 15) << 23
_INFINITY, _QUIET_NAN, _SMALLEST_NORMAL, _SIGN = 0x7C00, 0x7E00, 0x0400, 0x8000
_SUBNORMAL_STEP = 2.0**-24
_BFLOAT16_QUIET_NAN = 0x7FC0


def widen(x: Reg, target: Target) -> Reg:
    """Return a 16-bit float as float32, and anything else as it is."""
    if not is_half(x.dtype):
        return x
    f = x.function
    if x.dtype == FLOAT16 and target.converts_float16:
        half = _half_type(x.lanes)
        name = f.assign(f"bitcast {x} to {half}", FLOAT16, x.lanes).name
        return f.assign(f"fpext {half} {name} to {f.type(FLOAT32, x.lanes)}", FLOAT32, x.lanes)
    bits = x.reinterpret(_UINT16).cast(UINT32)
    return (_from_float16(bits) if x.dtype == FLOAT16 else bits << 16).reinterpret(FLOAT32)


def narrow(x: Reg, dtype: DType, target: Target) -> Reg:
    """Round a float32 to nearest, and ties to even."""
    f = x.function
    if dtype == FLOAT16 and target.converts_float16:
        half = _half_type(x.lanes)
        name = f.assign(f"fptrunc {x} to {half}", dtype, x.lanes).name
        return f.assign(f"bitcast {half} {name} to {f.type(dtype, x.lanes)}", dtype, x.lanes)
    bits = _to_float16(x) if dtype == FLOAT16 else _to_bfloat16(x)
    return bits.cast(_UINT16).reinterpret(dtype)


def narrow_by_chance(cast: StochasticCast, x: Reg, random: Reg, target: Target) -> Reg:
    count, step = cast.dropped_bits, cast.SUBNORMAL_STEP
    noise = random >> 32 - count
    result = ((x.reinterpret(UINT32) + noise) & (1 << 32) - (1 << count)).reinterpret(FLOAT32)
    if cast.dtype == FLOAT16:
        offset = noise.cast(INT32).cast(FLOAT32) * 2.0**-count
        small = (x * (1 / step) + offset).intrinsic("floor") * step
        result = (x.intrinsic("fabs") < cast.SMALLEST_NORMAL).select(small, result)
    return narrow(x.differs(x).select(x, result), cast.dtype, target)


def _half_type(lanes: int) -> str:
    return "half" if lanes == 1 else f"<{lanes} x half>"


def _from_float16(bits: Reg) -> Reg:
    size = bits & (_SIGN - 1)
    normal = (size << _DROPPED_BITS) + _REBIAS
    normal = (size >= _INFINITY).select(normal + _REBIAS, normal)
    subnormal = (size.cast(FLOAT32) * _SUBNORMAL_STEP).reinterpret(UINT32)
    return (size < _SMALLEST_NORMAL).select(subnormal, normal) | ((bits & _SIGN) << 16)


def _without_low_bits(bits: Reg, count: int) -> Reg:
    below_half, is_odd = (1 << count - 1) - 1, (bits >> count) & 1
    return (bits + below_half + is_odd) >> count


def _to_float16(x: Reg) -> Reg:
    size = x.intrinsic("fabs")
    normal = _without_low_bits(size.reinterpret(UINT32) - _REBIAS, _DROPPED_BITS).at_most(_INFINITY)
    # The floats above 0.5 are one subnormal step apart, so the addition does the rounding.
    subnormal = (size + 0.5).reinterpret(UINT32) & 0xFFFF
    magnitude = (size < _SMALLEST_NORMAL * _SUBNORMAL_STEP).select(subnormal, normal)
    return x.differs(x).select(_QUIET_NAN, magnitude) | ((x.reinterpret(UINT32) >> 16) & _SIGN)


def _to_bfloat16(x: Reg) -> Reg:
    return x.differs(x).select(_BFLOAT16_QUIET_NAN, _without_low_bits(x.reinterpret(UINT32), 16))
