"""What kernels need to know about the processor."""

from __future__ import annotations

import enum
import functools
import json
import sys
from typing import NamedTuple

import numpy as np

from staticflow._engine.graph import DType, wide
from staticflow._engine.llvm import cache
from staticflow._system import cores


class System(enum.Enum):
    """Each value is what a triple for that system contains."""

    LINUX = "-linux"
    MACOS = "-apple"
    WINDOWS = "-windows"
    FREEBSD = "-freebsd"


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    l2_bytes: int = 512 << 10
    """The cache that a core has to itself. It sizes blocks, and changes no result."""

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def system(self) -> System:
        for system in System:
            if system.value in self.triple:
                return system
        raise NotImplementedError(f"staticflow has no kernels for the system {self.triple}")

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

    if "llvmlite.binding" in sys.modules or not (processor := cores.x86_identity()):
        return _ask_llvm()
    # NumPy asks the processor itself, and so sees what an emulator leaves out.
    extensions = np.show_config("dicts").get("SIMD Extensions")
    name = cache.name_for(processor, extensions, llvmlite.__version__, llvmlite.__file__)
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
    if target.system is System.WINDOWS:  # Its conventions and stack probes, for our own loader.
        target = target._replace(triple=f"{target.triple}-elf")
    if l2_bytes := cores.l2_bytes():
        target = target._replace(l2_bytes=min(max(l2_bytes, 256 << 10), 2 << 20))
    return Toolchain(target, f"{llvmlite.__version__} {llvm.llvm_version_info}")
