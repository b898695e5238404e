"""Exchanges tensors with other libraries. Each way makes a copy, since a value never changes."""

from __future__ import annotations

from typing import Any

import numpy as np

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import Variable, builder
from staticflow.tensor.creation import to_tensor

__all__ = ["from_dlpack", "to_dlpack"]

_HOST_MEMORY = 1, 0


class _Capsule:
    """NumPy takes only an object that hands a capsule out."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: object) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST_MEMORY


@builder
def to_dlpack(x: Variable) -> object:
    """Return a DLPack capsule with the values of a dynamic tensor."""
    if not isinstance(x, Tensor):
        raise TypeError(f"expected a Tensor of dynamic mode, not a {type(x).__name__}")
    return np.array(x).__dlpack__()


@builder
def from_dlpack(dlpack: Any) -> Variable:
    """Return a tensor with the values of a capsule, or of an object that has `__dlpack__`."""
    if not hasattr(dlpack, "__dlpack__") and type(dlpack).__name__ != "PyCapsule":
        raise TypeError(f"expected a DLPack capsule, not a {type(dlpack).__name__}")
    source: Any = dlpack if hasattr(dlpack, "__dlpack__") else _Capsule(dlpack)
    return to_tensor(np.from_dlpack(source))
