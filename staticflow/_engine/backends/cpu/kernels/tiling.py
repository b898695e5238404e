"""Cuts a matrix product into register tiles, cache blocks and chunks.

Every element's terms are added in order whatever is chosen here, so no choice changes a bit.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math
from typing import NamedTuple

from staticflow._engine.graph import DType, is_half, wide
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.loop_ops import Product, ceil_div, round_up

MAX_UNPACKED_BYTES = 2 << 20
MAX_REPACKED = 1 << 14
MAX_UNPACKED_ROWS = 16
MAX_UNBLOCKED_DEPTH = 1024
BLOCK_DEPTH = 384
MAX_SUMS_BYTES = 2 << 20
"""Of the unfinished sums of a deep product, which wait in the shared cache."""
MAX_BLOCK_ROWS = 264
MIN_CHUNK_PRODUCTS = 1 << 17
CHUNKS_PER_THREAD = 4
FMAS_IN_FLIGHT = 11
"""Independent sums that keep two FMA units busy."""

# In cycles for an element, which comes from beyond the L2 cache.
_PACKING_A, _PACKING_B, _READING_A = 0.7, 0.7, 0.1
_STRAGGLING = 0.05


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
    group_columns: int
    """How many of a block's columns are packed at once, to stay in the L2 cache."""
    run: int
    """Terms that are evenly spaced in a, or 0 if all are."""
    packs_a: bool
    packs_b: bool
    is_batch_inner: bool = False
    """Whether neighbouring chunks differ in their batch, which share cache lines of a."""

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
    packing *= not product.is_packed
    return product.batches * product.depth * (tiles + packing)


def even_block(total: int, limit: int, multiple: int) -> int:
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
        depth = even_block(depth, BLOCK_DEPTH, run or lanes)
    packs_b = not (product.is_packed or _is_read_in_place(product, dtype, tile_columns))
    # The rest of the cache is for what streams through.
    room = target.l2_bytes * 3 // 8 // (depth * dtype.itemsize)
    group = even_block(columns, room, tile_columns)
    block_rows = even_block(rows, MAX_BLOCK_ROWS, tile_rows)
    tiling = Tiling(
        lanes, tile_rows, vectors, block_rows, group, depth, group, run, packs_a, packs_b
    )
    if packs_a or depth < product.slice_depth:
        return _with_least_packing(tiling, product, dtype, threads)
    is_interleaved = bool(a.batch) and 0 < abs(a.batch[-1].stride) < abs(a.free[-1].stride)
    is_batch_inner = is_interleaved and depth * columns <= MAX_REPACKED
    return _with_enough_chunks(tiling._replace(is_batch_inner=is_batch_inner), product, threads)


def _with_least_packing(tiling: Tiling, product: Product, dtype: DType, threads: int) -> Tiling:
    """Each chunk packs its operands anew, so take the largest that keep all threads busy."""
    width, others = tiling.tile_columns, product.slices * product.batches

    def sizes(total: int, multiple: int) -> set[int]:
        return {round_up(ceil_div(total, n), multiple) for n in _cut_counts(total // multiple)}

    def cycles(block: tuple[int, int]) -> float:
        rows, columns = block
        chunks = others * ceil_div(product.rows, rows) * ceil_div(product.columns, columns)
        groups = ceil_div(columns, tiling.group_columns)
        reading_a = _PACKING_A * tiling.packs_a + _READING_A * groups
        work = rows * columns / (2 * tiling.lanes) + rows * reading_a + columns * _PACKING_B
        # Threads seldom run evenly, so some share of the last chunk is waited for.
        return work * (ceil_div(chunks, threads) + _STRAGGLING * (threads > 1))

    blocks = itertools.product(sizes(product.rows, tiling.tile_rows), sizes(product.columns, width))
    fitting = [x for x in blocks if math.prod(x) * dtype.itemsize <= MAX_SUMS_BYTES]
    rows, columns = min(sorted(fitting), key=cycles)
    group = even_block(columns, tiling.group_columns, width)
    return tiling._replace(block_rows=rows, block_columns=columns, group_columns=group)


def _cut_counts(most: int) -> list[int]:
    """Return 1, 2, 3, 4, 6, 8, 12 and so on."""
    counts = (n << shift for shift in range(most.bit_length() + 1) for n in (1, 3))
    return [n for n in counts if n <= most + 1]


def _with_enough_chunks(tiling: Tiling, product: Product, threads: int) -> Tiling:
    tile_rows, width = tiling.tile_rows, tiling.tile_columns
    while threads > 1:
        slices, batches, across, down = tiling.grid(product)
        work = tiling.block_rows * tiling.block_columns * product.slice_depth
        if slices * batches * across * down >= threads * CHUNKS_PER_THREAD:
            break
        if work < 2 * MIN_CHUNK_PRODUCTS:
            break
        # More row blocks are free as long as a thread can keep using the b that it has packed.
        by_rows = tiling.block_rows > tiling.block_columns or across >= threads
        if tiling.block_rows > tile_rows and (by_rows or tiling.block_columns == width):
            half = ceil_div(tiling.block_rows // tile_rows, 2) * tile_rows
            tiling = tiling._replace(block_rows=even_block(product.rows, half, tile_rows))
        elif tiling.block_columns > width:
            half = ceil_div(tiling.block_columns // width, 2) * width
            columns = even_block(product.columns, half, width)
            tiling = tiling._replace(block_columns=columns, group_columns=columns)
        else:
            break
    return tiling
