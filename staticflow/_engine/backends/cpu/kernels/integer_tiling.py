"""Cuts a product of bytes into register tiles and chunks. Its sums are exact in any order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from staticflow._engine.llvm.byte_products import TERMS, byte_products
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.loop_ops import Product, ceil_div, round_up
from staticflow._engine.sizes import per_shape

BLOCK_BYTES = 160 * 1024
"""The size of a block of b, which stays in a small L2 cache while the rows of a pass by."""
MAX_BLOCK_ROWS = 256
MIN_CHUNK_PRODUCTS = 1 << 19
CHUNKS_PER_THREAD = 4


@dataclass(frozen=True)
class IntegerProduct(Product):
    """A product of bytes with int32 sums.

    Its b is a buffer of words, each with four signed terms of one column, laid out as [batch,
    panel, word, column]. If the processor's fastest way `needs_small_pairs`, the word before those
    holds the largest sum of two neighbouring terms.
    """

    @property
    def words(self) -> int:
        """Count the words in a column."""
        return ceil_div(self.depth, TERMS)

    def cycles(self, target: Target) -> float:
        method = byte_products(target)[0]
        registers = ceil_div(self.columns, method.columns) * self.words
        return self.batches * self.rows * registers * method.cycles


class Blocks(NamedTuple):
    """The part of the result that is one chunk."""

    rows: int
    columns: int

    def grid(self, product: Product) -> tuple[int, int, int]:
        """Count chunks by batch, column block and row block. Neighbours share a block of b."""
        across, down = ceil_div(product.columns, self.columns), ceil_div(product.rows, self.rows)
        return product.batches, across, down


def tile_vectors(target: Target) -> int:
    return target.vector_registers // 8


def panel_width(target: Target) -> int:
    return tile_vectors(target) * byte_products(target)[0].vector_bytes // TERMS


@per_shape
def choose_blocks(product: Product, target: Target, threads: int) -> Blocks:
    rows, columns = product.rows, product.columns
    height, width = byte_products(target)[0].rows, panel_width(target)
    panels, tiles = ceil_div(columns, width), ceil_div(rows, height)
    across = ceil_div(panels, max(1, BLOCK_BYTES // (product.depth * width)))
    down = ceil_div(rows, MAX_BLOCK_ROWS)
    worthwhile = product.batches * max(rows, height) * columns * product.depth // MIN_CHUNK_PRODUCTS
    wanted = min(worthwhile, threads * CHUNKS_PER_THREAD) if threads > 1 else 1
    while product.batches * across * down < wanted and (across, down) != (panels, tiles):
        # Each block of columns copies a again, and each block of rows fetches b again.
        if across < panels and (down == tiles or columns // across >= rows // down):
            across = min(2 * across, panels)
        else:
            down = min(2 * down, tiles)
    return Blocks(round_up(ceil_div(rows, down), height), ceil_div(panels, across) * width)
