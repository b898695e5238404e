"""How each processor multiplies bytes and adds the products to 32-bit sums.

All take the same operands: four terms of one row of a, and four terms of each of several columns
of b, which are signed bytes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from staticflow._engine.graph import INT32, DType
from staticflow._engine.llvm.builder import Reg
from staticflow._engine.llvm.target import Target

INT8, UINT8, INT16 = np.dtype("int8"), np.dtype("uint8"), np.dtype("int16")
TERMS = 4
MAX_PAIR_SUM = 128
"""If no two neighbouring terms of b add up to more, their products with bytes fit 16 bits."""


class ByteProduct(NamedTuple):
    add_products: Callable[[Reg, Reg, Reg], Reg]
    """(sums, terms of a, terms of b) -> sums. The terms fill a register."""
    vector_bytes: int
    a_dtype: DType
    b_dtype: DType
    cycles: float
    """For one register of b, roughly."""
    needs_small_pairs: bool = False
    """Whether it is exact only under `MAX_PAIR_SUM`."""
    rows: int = 4
    """In a tile: enough to hide the latency, and few enough to leave the registers it needs."""

    @property
    def columns(self) -> int:
        """Count the columns in a register. With widened terms, each has two lanes of sums."""
        return self.vector_bytes // (TERMS * self.b_dtype.itemsize)


def byte_products(target: Target) -> tuple[ByteProduct, ...]:
    """Return the fastest way, and after it, if that is not always exact, one that is."""
    if target.has("dotprod"):
        return (ByteProduct(_sdot, 16, INT8, INT8, 0.5),)
    if not target.is_x86:
        return (ByteProduct(_sadalp if target.is_arm else _portable, 16, INT16, INT16, 1.5),)
    width = 64 if target.has("avx512bw") else 32 if target.has("avx2") else 16
    if target.has("avx512vnni" if width == 64 else "avxvnni"):
        return (ByteProduct(_vpdpbusd, width, UINT8, INT8, 0.5, rows=6),)
    widened = ByteProduct(_pmaddwd, width, INT16, INT16, 0.6)
    if width == 16 and not target.has("ssse3"):
        return (widened,)
    return ByteProduct(_pmaddubsw, width, UINT8, INT8, 1, needs_small_pairs=True), widened


def _sdot(sums: Reg, a: Reg, b: Reg) -> Reg:
    return sums.function.call("llvm.aarch64.neon.sdot.v4i32.v16i8", [sums, b, a], INT32, 4)


def _sadalp(sums: Reg, a: Reg, b: Reg) -> Reg:
    return sums + sums.function.call("llvm.aarch64.neon.saddlp.v4i32.v8i16", [a * b], INT32, 4)


def _vpdpbusd(sums: Reg, a: Reg, b: Reg) -> Reg:
    # LLVM 22 changed the types of the operands, but still upgrades calls in this older form.
    words = [x.reinterpret(INT32) for x in (a, b)]
    name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.lanes}"
    return sums.function.call(name, [sums, *words], INT32, sums.lanes)


def _pmaddwd(sums: Reg, a: Reg, b: Reg) -> Reg:
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[sums.lanes]
    return sums + sums.function.call(f"llvm.x86.{name}", [a, b], INT32, sums.lanes)


def _pmaddubsw(sums: Reg, a: Reg, b: Reg) -> Reg:
    name = {16: "ssse3.pmadd.ub.sw.128", 32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}
    pairs = sums.function.call(f"llvm.x86.{name[a.lanes]}", [a, b], INT16, a.lanes // 2)
    return _pmaddwd(sums, pairs, sums.function.constant(1, INT16).splat(pairs.lanes))


def _portable(sums: Reg, a: Reg, b: Reg) -> Reg:
    """The product of two bytes fits 16 bits."""
    return sums + sum_of_pairs((a * b).cast(INT32))


def sum_of_pairs(x: Reg) -> Reg:
    return x.shuffle(range(0, x.lanes, 2)) + x.shuffle(range(1, x.lanes, 2))
