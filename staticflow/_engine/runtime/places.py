"""Where a program runs. Both places are the host's cores, and give the same kernels."""

from __future__ import annotations

import os
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class CPUPlace:
    """Runs a Program as it is written, and ignores its shard annotations."""

    def __repr__(self) -> str:
        return "Place(cpu)"


@dataclass(frozen=True, repr=False)
class IPUPlace:
    """Runs programs from `IpuCompiledProgram.compile` on virtual IPUs, which are threads."""

    def __repr__(self) -> str:
        return "Place(ipu:0)"


def is_compiled_with_ipu() -> bool:
    """Return True: virtual IPUs need no hardware."""
    return True


default: CPUPlace | IPUPlace = CPUPlace()
"""The place of an Executor that is given none."""


def default_count() -> int:
    """Return how many places a script gets that does not say."""
    return int(os.environ.get("CPU_NUM", 1))


def as_place(given: object) -> CPUPlace | IPUPlace:
    """Accept a place, its name, or None for the default."""
    if given is None:
        return default
    if isinstance(given, CPUPlace | IPUPlace):
        return given
    name = given.lower().removesuffix(":0") if isinstance(given, str) else None
    if name not in ("cpu", "ipu"):
        raise ValueError(f"the place must be CPUPlace(), IPUPlace(), 'cpu' or 'ipu', not {given!r}")
    return CPUPlace() if name == "cpu" else IPUPlace()
