"""The devices there are: the CPU, and virtual IPUs on it."""

from __future__ import annotations

from staticflow._engine.runtime import CPUPlace, IPUPlace, is_compiled_with_ipu, places

__all__ = [
    "IPUPlace",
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
