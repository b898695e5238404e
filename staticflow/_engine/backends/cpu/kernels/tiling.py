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
from staticflow._engine.sizes import expected, is_open, per_shape

MAX_UNPACKED_BYTES = 2 << 20
MAX_REPACKED = 1 << 14
MAX_UNPACKED_ROWS = 16
MAX_UNBLOCKED_DEPTH = 1024
BLOCK_DEPTH = 384
MAX_SUMS_BYTES = 2 << 20
"""The limit on a block's unfinished sums in a deep product, which wait in the shared cache."""
MAX_BLOCK_ROWS = 264
MIN_CHUNK_PRODUCTS = 1 << 17
CHUNKS_PER_THREAD = 4
FMAS_IN_FLIGHT = 11
"""Independent sums that keep two FMA units busy."""
SLICE_MULTIPLE = 8
"""When a sum over one axis is sliced, a slice's count of terms is a multiple of this."""
TYPICAL_SIZE = 384
"""The size for which tiles are chosen where the real one is open. Every tile divides it."""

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
    """The length of a run of terms that are evenly spaced in a, or 0 if all are."""
    packs_a: bool
    packing: Packing | None
    """How b is packed, or None if it is read where it lies."""
    is_blocked: bool
    """Whether a slice may have several blocks of terms."""
    is_batch_inner: bool = False
    """Whether neighbouring chunks differ in their batch, which share cache lines of a."""

    @property
    def packs_b(self) -> bool:
        return self.packing is not None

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


def _typical(size: int) -> int:
    return TYPICAL_SIZE if is_open(size) else size


def _tile_of(product: Product, lanes: int, target: Target) -> tuple[int, int]:
    vectors = ceil_div(_typical(product.columns), lanes)
    return _best_tile(_typical(product.rows), vectors, target)[1:]


def panel_width(product: Product, dtype: DType, target: Target) -> int:
    return _tile_of(product, target.lanes(dtype), target)[1] * target.lanes(dtype)


def cycles_for_a_term(
    rows: int, columns: int, packing: Packing | None, dtype: DType, target: Target
) -> float:
    lanes = target.lanes(dtype)
    tiles, _, _ = _best_tile(rows, ceil_div(columns, lanes), target)
    return tiles + (packing.value * max(columns, lanes) if packing else 0)


def estimated_cycles(product: Product, dtype: DType, target: Target) -> float:
    packing = None if product.is_packed else packing_of(product, target.lanes(dtype))
    cycles = cycles_for_a_term(product.rows, product.columns, packing, dtype, target)
    return product.batches * product.depth * cycles


def even_block(total: int, limit: int, multiple: int) -> int:
    """Size equal blocks of whole `multiple`s that cover `total` and stay near or under `limit`."""
    count = ceil_div(ceil_div(total, multiple), max(1, limit // multiple))
    return round_up(ceil_div(total, count), multiple)


def _is_read_in_place(product: Product, dtype: DType, tile_columns: int) -> bool:
    """Whether b is in the cache and read too few times to repay packing, as in an RNN's step."""
    b = product.b
    if is_open((product.rows, b.free, b.depth)):
        return False
    is_plain = b.free[0].stride == 1 and len(b.depth) == 1 and product.columns % tile_columns == 0
    is_small = product.depth * abs(b.depth[0].stride) * dtype.itemsize <= MAX_UNPACKED_BYTES
    return is_plain and is_small and product.rows <= MAX_UNPACKED_ROWS


def choose_tiling(product: Product, a_dtype: DType, target: Target, threads: int) -> Tiling:
    """Choose the register tile, the packing and the blocks of a product.

    Only the blocks depend on open sizes, so that one kernel serves all shapes.
    """
    dtype = wide(a_dtype)
    a, columns, lanes = product.a, _typical(product.columns), target.lanes(dtype)
    tile_rows, vectors = _tile_of(product, lanes, target)

    # Walking down the columns of a wide matrix would use few cache sets, and little of each line.
    far_apart = abs(_typical(a.depth[-1].stride)) * dtype.itemsize >= 512
    packs_a = a.free == ((product.rows, 1),) and (
        is_half(a_dtype) or (far_apart and columns > vectors * lanes)
    )
    run = _longest_run(a.depth[-1].size) if len(a.depth) > 1 else 0
    limit = BLOCK_DEPTH if far_apart else MAX_UNBLOCKED_DEPTH
    depth = product.depth if is_open(product.slice_depth) else product.slice_depth
    if is_blocked := is_open(depth) or depth > limit:
        depth = _block_depth(product.slice_depth, limit, run or lanes)
    packing: Packing | None = packing_of(expected(product), lanes)
    if product.is_packed or _is_read_in_place(product, dtype, vectors * lanes):
        packing = None
    tiling = Tiling(lanes, tile_rows, vectors, 0, 0, depth, 0, run, packs_a, packing, is_blocked)
    is_interleaved = bool(a.batch) and 0 < abs(a.batch[-1].stride) < abs(a.free[-1].stride)
    has_groups = packs_a or is_blocked
    if is_interleaved and not has_groups and depth * columns <= MAX_REPACKED:
        tiling = tiling._replace(is_batch_inner=True)
    rows, columns, group = _blocks(tiling, product, dtype, target.l2_bytes, threads)
    group = group if has_groups else columns
    return tiling._replace(block_rows=rows, block_columns=columns, group_columns=group)


@per_shape
def _longest_run(inner: int) -> int:
    return next(n for n in range(min(inner, MAX_UNBLOCKED_DEPTH), 0, -1) if inner % n == 0)


@per_shape
def _block_depth(depth: int, limit: int, multiple: int) -> int:
    return even_block(depth, BLOCK_DEPTH, multiple) if depth > limit else depth


@per_shape
def _blocks(
    tiling: Tiling, product: Product, dtype: DType, l2_bytes: int, threads: int
) -> tuple[int, int, int]:
    """Return the rows and the columns of a block, and the columns of a group."""
    # The rest of the cache is for what streams through.
    room = l2_bytes * 3 // 8 // (tiling.block_depth * dtype.itemsize)
    group = even_block(product.columns, room, tiling.tile_columns)
    rows = even_block(product.rows, MAX_BLOCK_ROWS, tiling.tile_rows)
    tiling = tiling._replace(block_rows=rows, block_columns=group, group_columns=group)
    if tiling.packs_a or tiling.is_blocked:
        tiling = _with_least_packing(tiling, product, dtype, threads)
    else:
        tiling = _with_enough_chunks(tiling, product, threads)
    return tiling.block_rows, tiling.block_columns, tiling.group_columns


def _with_least_packing(tiling: Tiling, product: Product, dtype: DType, threads: int) -> Tiling:
    """Take the largest blocks that keep all threads busy, since each packs its operands anew."""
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
