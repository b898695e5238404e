"""The dtypes, and the integer codes that stand for them in attributes and files."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import DTypeLike

import staticflow._engine.graph as g
from staticflow._engine.graph import DType, Value

_NAMES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
}
_CODES = {name: code for code, name in _NAMES.items()}
HALF_CODES = (_CODES["float16"], _CODES["bfloat16"])
_default_name = "float32"


def as_dtype(dtype: DTypeLike | None) -> DType:
    """Accept any of NumPy's spellings of a dtype that Paddle has. None means the default."""
    given = _default_name if dtype is None else dtype
    if isinstance(given, str) and given in ("bfloat16", "uint16"):  # Paddle has both names for it.
        return g.bfloat16()
    return _described(np.dtype(given))[0]


@functools.cache
def _described(dtype: DType) -> tuple[DType, int]:
    """NumPy takes longer to name a dtype than dynamic mode should take for an op."""
    if dtype.name not in _CODES:
        raise TypeError(f"dtype {dtype.name} is not one of {', '.join(_CODES)}")
    return np.dtype(dtype.name), _CODES[dtype.name]


def get_default_dtype() -> str:
    """Return the name of the dtype that new tensors have unless they are given one."""
    return _default_name


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the float dtype of what is made without one."""
    global _default_name
    if g.kind_of(as_dtype(d)) != "f":
        raise TypeError(f"the default dtype must be a float, not {as_dtype(d)}")
    _default_name = as_dtype(d).name


def dtype_code(dtype: DTypeLike | None) -> int:
    return _described(as_dtype(dtype))[1]


def dtype_from_code(code: int) -> DType:
    if code not in _NAMES:
        raise ValueError(f"{code} is not the code of a dtype")
    return as_dtype(_NAMES[code])


def require_float(x: Value) -> Value:
    if not x.type.is_float:
        raise TypeError(f"the input must be a float, not {x.dtype}; cast it first")
    return x


def as_scalar(x: Value, dtype: DType) -> Value:
    """Return a tensor that stands for a number, without axes and in this dtype."""
    if not g.sizes_agree(x.type.size, 1):
        raise ValueError(f"a tensor in place of a number must have one element, but is {x.type}")
    return g.cast(g.reshape(x, ()), dtype)


def as_positions(x: Value, largest: int, dtype: DType) -> Value:
    """Give positions or counts the dtype that was asked for, which must hold the `largest`."""
    if dtype == g.INT32 and largest > np.iinfo(dtype).max:
        raise ValueError(f"int32 cannot hold positions or counts up to {largest}; ask for int64")
    return g.cast(x, dtype)
