"""What kernels need to know about the processor."""

from __future__ import annotations

import functools
import itertools
import json
import platform
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from staticflow._engine.graph import DType, wide
from staticflow._engine.llvm import cache


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    l2_bytes: int = 512 << 10
    """The cache that a core has to itself. It sizes blocks, and changes no result."""

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or self.has("avx512f") or self.is_arm

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.has("avx512f") or self.is_arm

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // wide(dtype).itemsize


class Toolchain(NamedTuple):
    """With a kernel's description, this determines its machine code."""

    target: Target
    versions: str


def host() -> Target:
    return toolchain().target


@functools.cache
def toolchain() -> Toolchain:
    """Loading LLVM takes tens of megabytes, so its answer for this processor is cached."""
    import llvmlite

    if "llvmlite.binding" in sys.modules or not (processor := _processor()):
        return _ask_llvm()
    name = cache.name_for(processor, llvmlite.__version__, llvmlite.__file__)
    if stored := cache.read(name):
        target, versions = json.loads(stored)
        return Toolchain(Target(*target), versions)
    found = _ask_llvm()
    cache.write(name, json.dumps(found).encode())
    return found


def _ask_llvm() -> Toolchain:
    import llvmlite
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # Some systems do not list them; the CPU's name implies its own.
        features = ""
    target = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    target = target._replace(l2_bytes=_l2_bytes() or target.l2_bytes)
    return Toolchain(target, f"{llvmlite.__version__} {llvm.llvm_version_info}")


def _processor() -> list[object]:
    """Identify an x86 processor under Linux, and return nothing for any other."""
    try:
        with open("/proc/cpuinfo") as file:
            first = list(itertools.takewhile(str.strip, file))
    except OSError:
        return []
    lines = [x for x in first if x.startswith(("vendor_id", "cpu family", "model", "flags"))]
    if not any(x.startswith("flags") for x in lines):
        return []
    # NumPy asks the processor itself, and so sees what an emulator leaves out.
    return [platform.machine(), *lines, np.show_config("dicts").get("SIMD Extensions")]


def _l2_bytes() -> int | None:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return min(max(int(size.strip().removesuffix("K")), 256), 2048) << 10
    except (OSError, ValueError):
        return None
