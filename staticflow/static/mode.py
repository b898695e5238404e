"""The calls with which a Paddle script sets itself up."""

from __future__ import annotations

from staticflow.runtime import CPUPlace, IPUPlace


def enable_static() -> None:
    """Do nothing: static mode is the only mode."""


def set_device(device: str) -> CPUPlace | IPUPlace:
    """Return the place for "cpu" or "ipu". A Program that is not compiled runs alike on both."""
    if device not in ("cpu", "ipu"):
        raise ValueError(f"the device must be 'cpu' or 'ipu', not {device!r}")
    return CPUPlace() if device == "cpu" else IPUPlace()
