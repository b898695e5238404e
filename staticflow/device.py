"""The devices there are: the CPU, and virtual IPUs on it."""

from __future__ import annotations

from types import SimpleNamespace

from staticflow._engine.program.transaction import user_line
from staticflow._engine.runtime import CPUPlace, IPUPlace, is_compiled_with_ipu, places

__all__ = [
    "CUDAPinnedPlace",
    "CUDAPlace",
    "IPUPlace",
    "XPUPlace",
    "get_cudnn_version",
    "get_device",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_distribute",
    "is_compiled_with_ipu",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_device",
]


class _AbsentPlace:
    def __init__(self, *device_id: int) -> None:
        raise RuntimeError(
            f"{type(self).__name__} ({user_line()}): there is no such device; "
            "use CPUPlace() or IPUPlace()"
        )


class CUDAPlace(_AbsentPlace):
    """For `isinstance` only. Making one raises RuntimeError."""


class CUDAPinnedPlace(_AbsentPlace):
    """For `isinstance` only. Making one raises RuntimeError."""


class XPUPlace(_AbsentPlace):
    """For `isinstance` only. Making one raises RuntimeError."""


cuda = SimpleNamespace(device_count=lambda: 0, empty_cache=lambda: None)


def get_cudnn_version() -> None:
    """Return None: there is no cuDNN."""


def get_available_device() -> list[str]:
    return ["cpu", "ipu"]


get_all_device_type = get_available_device


def get_available_custom_device() -> list[str]:
    return []


get_all_custom_device_type = get_available_custom_device


def synchronize(device: object = None) -> None:
    """Return at once: a run has finished when it returns."""


def set_device(device: str) -> CPUPlace | IPUPlace:
    """Make "cpu" or "ipu" the place of each later `Executor()`, and return that place."""
    if not isinstance(device, str):
        raise TypeError(f"the device must be 'cpu' or 'ipu', not {device!r}")
    places.default = places.as_place(device)
    return places.default


def get_device() -> str:
    """Return "cpu" or "ipu", whichever `set_device` chose."""
    return "ipu" if isinstance(places.default, IPUPlace) else "cpu"


def is_compiled_with_cuda() -> bool:
    """Return False: only the CPU and virtual IPUs run Programs."""
    return False


is_compiled_with_rocm = is_compiled_with_xpu = is_compiled_with_cuda
is_compiled_with_cinn = is_compiled_with_distribute = is_compiled_with_cuda


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Return False: there are no device plug-ins."""
    return False
