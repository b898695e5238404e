"""The names that scripts take from Paddle's compiled core."""

from __future__ import annotations

from staticflow._engine.program import Scope, scope
from staticflow._engine.program.store import Cell, Ledger
from staticflow.base.core import (
    CPUPlace,
    IpuBackend,
    IPUPlace,
    VarDesc,
    is_compiled_with_cuda,
    is_compiled_with_ipu,
)
from staticflow.device import CUDAPinnedPlace, CUDAPlace
from staticflow.inference import Config as AnalysisConfig
from staticflow.inference import create_predictor as create_paddle_predictor
from staticflow.io.generators import EOFException

__all__ = [
    "AnalysisConfig",
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "EOFException",
    "IPUPlace",
    "IpuBackend",
    "LoDTensor",
    "Scope",
    "Tensor",
    "VarDesc",
    "create_paddle_predictor",
    "get_cuda_device_count",
    "is_compiled_with_cuda",
    "is_compiled_with_ipu",
]


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, scope.Tensor)


class LoDTensor(scope.Tensor, metaclass=_AnyTensor):
    """A value to `set` and feed, whose rows may form sequences."""

    def __init__(self) -> None:
        super().__init__(Cell("LoDTensor", Ledger()))


Tensor = LoDTensor


def get_cuda_device_count() -> int:
    """Return 0."""
    return 0
