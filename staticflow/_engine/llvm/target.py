"""What kernels need to know about the processor."""

from __future__ import annotations

import functools
from typing import NamedTuple

from staticflow._engine.graph import DType, wide


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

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
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.has("avx512f") or self.is_arm

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // wide(dtype).itemsize


@functools.cache
def host() -> Target:
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # Some systems do not list them; the CPU's name implies its own.
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
