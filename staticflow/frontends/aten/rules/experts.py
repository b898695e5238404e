"""What a mixture of experts routes with: counts of tokens, and a product for each group of rows."""

from __future__ import annotations

from typing import Any

import torch

from staticflow.frontends.aten.table import rewrite


@rewrite("histc")
def histogram(x: torch.Tensor, bins: int, low: Any, high: Any) -> torch.Tensor:
    """Equal bounds stand for those of the data. What lies outside goes to one more bin, to drop."""
    if bins <= 0 or high < low:
        raise ValueError(f"histc cannot make {bins} bins from {low} to {high}")
    x = x.detach().flatten()
    if low == high and len(x):
        low, high = x.min(), x.max()
        is_flat = (low == high).to(x.dtype)
        low, high = low - is_flat, high + is_flat
    places = ((x - low) * bins / (high - low)).clamp(0, bins - 1)
    places = torch.where((x >= low) & (x <= high), places, bins).long()
    counts = places.new_zeros(bins + 1).index_add(0, places, torch.ones_like(places))
    return counts[:bins].to(x.dtype)


@rewrite("transformers::grouped_mm_fallback")
def grouped_product(rows: torch.Tensor, weights: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    """Multiply the rows up to each of `ends` by their own matrix. Any rows after them give zeros.

    Each group is padded to whole blocks of rows, so that one batched product does the work. With
    a mean group's size for a block, that is at most twice the work of the rows themselves.
    """
    count, groups = len(rows), len(weights)
    size = max(-(-count // groups), 1)
    blocks = min(count, (count + groups * (size - 1)) // size)
    ends = ends.long()
    starts = torch.cat([ends.new_zeros(1), ends[:-1]])
    needed = (ends - starts + size - 1) // size
    first_blocks = needed.cumsum(0) - needed
    shifts = first_blocks * size - starts  # From a row's position to its place in the blocks.

    owners = (torch.arange(blocks)[:, None] >= first_blocks[1:]).sum(1)
    sources = torch.arange(blocks * size).view(blocks, size) - shifts[owners][:, None]
    is_row = (sources < ends[owners][:, None])[..., None]
    padded = torch.where(is_row, rows[sources.clamp(max=count - 1)], 0)
    products = torch.bmm(padded, weights[owners]).flatten(0, 1)

    positions = torch.arange(count)
    places = positions + shifts[(positions[:, None] >= ends[:-1]).sum(1)]
    is_grouped = (positions < ends[-1])[:, None]
    return torch.where(is_grouped, products[places.clamp(max=len(products) - 1)], 0)


@rewrite("_grouped_mm")
def grouped_mm(x: torch.Tensor, y: torch.Tensor, ends: Any, bias: Any, dtype: Any) -> Any:
    if bias is not None or y.ndim != 3:
        return NotImplemented
    product = torch.bmm(x, y) if x.ndim == 3 else grouped_product(x, y, ends)
    return product.to(dtype or x.dtype)
