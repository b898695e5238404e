"""Cuts a matrix product into register tiles, cache blocks and chunks.

Every element's terms are added in order whatever is chosen here, so no choice changes a bit.
"""

from __future__ import annotations

import enum
import functools
from typing import NamedTuple

from staticflow._engine.graph import DType, is_half, wide
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.loop_ops import Product, ceil_div, round_up

PACKED_BYTES = 160 * 1024
"""A packed block of b, sized to stay in a small L2 cache beside what streams through."""

MAX_UNPACKED_BYTES = 2 << 20
MAX_UNPACKED_ROWS = 16
MAX_UNBLOCKED_DEPTH = 1024
BLOCK_DEPTH = 256
MAX_BLOCK_ROWS = 264
MIN_CHUNK_PRODUCTS = 1 << 17
CHUNKS_PER_THREAD = 4
FMAS_IN_FLIGHT = 11
"""Independent sums that keep two FMA units busy."""


class Packing(enum.Enum):
    """How b gets into panels; the value is roughly the cycles for an element."""

    COPY = 0.15
    TRANSPOSE = 0.4
    GATHER = 1.2


class Tiling(NamedTuple):
    lanes: int
    tile_rows: int
    tile_vectors: int
    block_rows: int
    block_columns: int
    block_depth: int
    run: int
    """Terms that are evenly spaced in a, or 0 if all are."""
    packs_a: bool
    packs_b: bool

    @property
    def tile_columns(self) -> int:
        return self.tile_vectors * self.lanes

    def grid(self, product: Product) -> tuple[int, int, int, int]:
        """Count chunks by slice, batch, column block and row block. Neighbours share packed b."""
        across = ceil_div(product.columns, self.block_columns)
        return product.slices, product.batches, across, ceil_div(product.rows, self.block_rows)


def packing_of(product: Product, lanes: int) -> Packing:
    if product.b.free[0].stride == 1:
        return Packing.COPY
    if len(product.b.depth) == 1 and product.b.depth[0].stride == 1 and product.depth >= lanes:
        return Packing.TRANSPOSE
    return Packing.GATHER


@functools.lru_cache(maxsize=4096)
def _best_tile(rows: int, vectors: int, target: Target) -> tuple[float, int, int]:
    """Return the cycles for one term of every element, and the tile's rows and vectors."""

    def cycles(r: int, v: int) -> float:
        # Loads cost a little, and those of b, which streams from the L2 cache, by their width.
        loads = (r + v) / 10 + v * target.vector_bytes / 200
        return (max(r * v, r + v, FMAS_IN_FLIGHT) + loads) / 2

    return min(
        (ceil_div(rows, r) * ceil_div(vectors, v) * cycles(r, v), r, v)
        for r in range(1, min(rows, 8) + 1)
        for v in range(1, min(vectors, 4) + 1)
        if r * v + v + 1 <= target.vector_registers
    )


def panel_width(product: Product, dtype: DType, target: Target) -> int:
    lanes = target.lanes(dtype)
    return _best_tile(product.rows, ceil_div(product.columns, lanes), target)[2] * lanes


def estimated_cycles(product: Product, dtype: DType, target: Target) -> float:
    lanes = target.lanes(dtype)
    tiles, _, _ = _best_tile(product.rows, ceil_div(product.columns, lanes), target)
    packing = packing_of(product, lanes).value * max(product.columns, lanes)
    return product.batches * product.depth * (tiles + packing)


def _even_block(total: int, limit: int, multiple: int) -> int:
    """Size equal blocks of whole `multiple`s that cover `total` and stay near or under `limit`."""
    count = ceil_div(ceil_div(total, multiple), max(1, limit // multiple))
    return round_up(ceil_div(total, count), multiple)


def _is_read_in_place(product: Product, dtype: DType, tile_columns: int) -> bool:
    """Whether b is in the cache and read too few times to repay packing, as in an RNN's step."""
    b = product.b
    is_plain = b.free[0].stride == 1 and len(b.depth) == 1 and product.columns % tile_columns == 0
    is_small = product.depth * abs(b.depth[0].stride) * dtype.itemsize <= MAX_UNPACKED_BYTES
    return is_plain and is_small and product.rows <= MAX_UNPACKED_ROWS


def choose_tiling(product: Product, a_dtype: DType, target: Target, threads: int) -> Tiling:
    dtype = wide(a_dtype)
    a, rows, columns, lanes = product.a, product.rows, product.columns, target.lanes(dtype)
    _, tile_rows, vectors = _best_tile(rows, ceil_div(columns, lanes), target)
    tile_columns = vectors * lanes

    # Walking down the columns of a wide matrix would use few cache sets, and little of each line.
    far_apart = abs(a.depth[-1].stride) * dtype.itemsize >= 512
    packs_a = a.free == ((rows, 1),) and (
        is_half(a_dtype) or (far_apart and columns > tile_columns)
    )
    run = 0
    if len(a.depth) > 1:
        inner = a.depth[-1].size
        run = max(n for n in range(1, min(inner, MAX_UNBLOCKED_DEPTH) + 1) if inner % n == 0)
    depth = product.slice_depth
    if depth > (BLOCK_DEPTH if far_apart else MAX_UNBLOCKED_DEPTH):
        depth = _even_block(depth, BLOCK_DEPTH, run or lanes)
    packs_b = not (product.is_packed or _is_read_in_place(product, dtype, tile_columns))
    repacks = packs_a or depth < product.slice_depth

    block_columns = _even_block(columns, PACKED_BYTES // (depth * dtype.itemsize), tile_columns)
    block_rows = _even_block(rows, MAX_BLOCK_ROWS, tile_rows)
    tiling = Tiling(
        lanes, tile_rows, vectors, block_rows, block_columns, depth, run, packs_a, packs_b
    )
    # Each chunk of a deep product packs its operands anew, so fewer and larger ones pack less.
    wanted = threads * CHUNKS_PER_THREAD // (2 if depth < product.slice_depth else 1)
    while threads > 1:
        slices, batches, across, down = tiling.grid(product)
        work = tiling.block_rows * tiling.block_columns * product.slice_depth
        if slices * batches * across * down >= wanted:
            break
        if work < 2 * MIN_CHUNK_PRODUCTS:
            break
        # More row blocks are free as long as a thread can keep using the b that it has packed.
        by_rows = tiling.block_rows > tiling.block_columns or (not repacks and across >= threads)
        if tiling.block_rows > tile_rows and (by_rows or tiling.block_columns == tile_columns):
            half = ceil_div(tiling.block_rows // tile_rows, 2) * tile_rows
            tiling = tiling._replace(block_rows=_even_block(rows, half, tile_rows))
        elif tiling.block_columns > tile_columns:
            half = ceil_div(tiling.block_columns // tile_columns, 2) * tile_columns
            tiling = tiling._replace(block_columns=_even_block(columns, half, tile_columns))
        else:
            break
    return tiling
