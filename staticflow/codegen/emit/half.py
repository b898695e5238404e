"""Conversions between float16 and float32, in integer steps.

LLVM's own call runtime routines, which do not resolve, on processors without such instructions.
"""

from __future__ import annotations

import numpy as np

from staticflow.codegen.emit.builder import Reg
from staticflow.graph import FLOAT32

FLOAT16 = np.dtype("float16")
_UINT16, _UINT32 = np.dtype("uint16"), np.dtype("uint32")

_DROPPED_BITS = 13
_REBIAS = (127 - 15) << 23
_INFINITY, _QUIET_NAN, _SMALLEST_NORMAL, _SIGN = 0x7C00, 0x7E00, 0x0400, 0x8000
_SUBNORMAL_STEP = 2.0**-24


def widen(x: Reg) -> Reg:
    bits = x.reinterpret(_UINT16).cast(_UINT32)
    size = bits & (_SIGN - 1)
    normal = (size << _DROPPED_BITS) + _REBIAS
    normal = (size >= _INFINITY).select(normal + _REBIAS, normal)
    subnormal = (size.cast(FLOAT32) * _SUBNORMAL_STEP).reinterpret(_UINT32)
    magnitude = (size < _SMALLEST_NORMAL).select(subnormal, normal)
    return (magnitude | ((bits & _SIGN) << 16)).reinterpret(FLOAT32)


def narrow(x: Reg) -> Reg:
    """Round to nearest, and ties to even."""
    size = x.intrinsic("fabs")
    bits = size.reinterpret(_UINT32)
    below_half, is_odd = (1 << _DROPPED_BITS - 1) - 1, (bits >> _DROPPED_BITS) & 1
    normal = ((bits - _REBIAS + below_half + is_odd) >> _DROPPED_BITS).at_most(_INFINITY)
    # The floats above 0.5 are one subnormal step apart, so the addition does the rounding.
    subnormal = (size + 0.5).reinterpret(_UINT32) & 0xFFFF
    magnitude = (size < _SMALLEST_NORMAL * _SUBNORMAL_STEP).select(subnormal, normal)
    magnitude = x.differs(x).select(_QUIET_NAN, magnitude)
    sign = (x.reinterpret(_UINT32) >> 16) & _SIGN
    return (magnitude | sign).cast(_UINT16).reinterpret(FLOAT16)
