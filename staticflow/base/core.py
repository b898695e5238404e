"""The names that scripts take from Paddle's compiled core."""

from __future__ import annotations

from types import SimpleNamespace

from staticflow._engine.ops import as_dtype
from staticflow._engine.program import Scope
from staticflow._engine.program.variable import VariableKind
from staticflow._engine.runtime import CPUPlace, IPUPlace
from staticflow._engine.runtime.ipu_backend import IpuBackend
from staticflow.device import is_compiled_with_cuda, is_compiled_with_ipu

__all__ = [
    "CPUPlace",
    "IPUPlace",
    "IpuBackend",
    "Scope",
    "VarDesc",
    "is_compiled_with_cuda",
    "is_compiled_with_ipu",
]


class _VarTypes(SimpleNamespace):
    BF16 = property(lambda _: as_dtype("bfloat16"))


class VarDesc:
    """Holds `VarType`: the dtypes under the names FP32, INT64, BOOL and so on."""

    VarType = _VarTypes(
        **VariableKind.__members__,
        **{f"FP{bits}": as_dtype(f"float{bits}") for bits in (16, 32, 64)},
        **{x.upper(): as_dtype(x) for x in ("bool", "uint8", "int8", "int16", "int32", "int64")},
    )
