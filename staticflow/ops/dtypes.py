"""The dtypes, and the integer codes that stand for them in attributes and files."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

import staticflow.graph as g
from staticflow.graph import DType, Value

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
_default_name = "float32"


def as_dtype(dtype: DTypeLike | None) -> DType:
    """Accept any of NumPy's spellings of a dtype that Paddle has. None means the default."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        raise NotImplementedError("bfloat16 is not supported yet; use float32")
    name = _default_name if dtype is None else np.dtype(dtype).name
    if name not in _CODES:
        raise TypeError(f"dtype {name} is not one of {', '.join(_CODES)}")
    return np.dtype(name)


def get_default_dtype() -> str:
    """Return the name of the dtype that new tensors have unless they are given one."""
    return _default_name


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the float dtype of what is made without one."""
    global _default_name
    if as_dtype(d).kind != "f":
        raise TypeError(f"the default dtype must be a float, not {as_dtype(d)}")
    _default_name = as_dtype(d).name


def dtype_code(dtype: DTypeLike | None) -> int:
    return _CODES[as_dtype(dtype).name]


def dtype_from_code(code: int) -> DType:
    if code not in _NAMES:
        raise ValueError(f"{code} is not the code of a dtype")
    return as_dtype(_NAMES[code])


def require_float(x: Value) -> Value:
    if not x.type.is_float:
        raise TypeError(f"the input must be float32 or float64, not {x.dtype}; cast it first")
    return x


def stored_as(x: Value, dtype: DType) -> Value:
    """Cast a float to the dtype of an accumulator. Kernels reach float16 through float32 only."""
    return g.cast(x if dtype == g.FLOAT64 else g.cast(x, g.FLOAT32), dtype)


def as_scalar(x: Value, dtype: DType) -> Value:
    """Return a tensor that stands for a number, without axes and in this dtype."""
    if not g.sizes_agree(x.type.size, 1):
        raise ValueError(f"a tensor in place of a number must have one element, but is {x.type}")
    return g.cast(g.reshape(x, ()), dtype)
