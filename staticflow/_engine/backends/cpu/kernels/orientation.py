"""Maps a contraction's axes onto a matrix product's, by choosing which fill the vector lanes.

These choices order the sums, so a shape gets the same ones whether its sizes are open or not.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from staticflow._engine.backends.cpu.kernels.tiling import (
    SLICE_MULTIPLE,
    cycles_for_a_term,
    packing_of,
)
from staticflow._engine.graph import wide
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.loop_ops import Factor, Product, ceil_div, round_up
from staticflow._engine.loops.loops import MAX_PARTIALS, MAX_RUN
from staticflow._engine.loops.views import Counting, Dims, View, volume
from staticflow._engine.sizes import decided, for_all_shapes, is_open, per_shape, size_class

Axes = Sequence[int]

MIN_SLICE_DEPTH = 256
SMALL_RESULT = 1 << 16
"""A result with fewer elements than this gives too few chunks, so its sum is sliced as well."""
_TRANSPOSING = 4
"""The extra cycles for each element of a result whose last axis is not innermost."""


class Orientation(NamedTuple):
    """The role that each axis of a contraction has in a matrix product.

    Both views span all the axes: the result's, and then the summed ones.
    """

    a: View
    b: View
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes

    @property
    def unsliced(self) -> Product:
        a, b = self.a, self.b
        with for_all_shapes():
            a_batch, b_batch = a.access(self.batch).dims, b.access(self.batch).dims
            rows, b_depth = a.access(self.rows).dims, b.access(self.depth).dims
        depth, columns = a.access(self.depth).dims, b.access(self.columns).dims
        return Product(
            Factor(a_batch, rows, depth), Factor(b_batch, columns, b_depth), volume(depth)
        )

    @property
    def product(self) -> Product:
        whole = self.unsliced
        if not is_open(whole.depth) and whole.depth < 2 * MIN_SLICE_DEPTH:
            return whole
        results = whole.batches * whole.rows * whole.columns
        return replace(whole, slice_depth=_slice_depth(whole.a.depth, results))


def best_orientation(
    a: View, b: View, are_weights: tuple[bool, bool], axes: Sequence[Axes], target: Target
) -> Orientation:
    """Choose the cheapest way to compute a contraction as a matrix product.

    The `axes` are those of a alone, those of b alone, and the summed ones.
    """
    layouts = tuple([x._replace(base=Counting(), offset=0) for x in (a, b)])
    is_swapped, roles = _cheapest_orientation(layouts, are_weights, tuple(map(tuple, axes)), target)
    return Orientation(b, a, *roles) if is_swapped else Orientation(a, b, *roles)


@decided
@functools.lru_cache(maxsize=4096)
def _cheapest_orientation(
    views: tuple[View, View], are_weights: tuple[bool, bool], axes: tuple[Axes, ...], target: Target
) -> tuple[bool, tuple[Axes, ...]]:
    (a, b), (left, right, summed), dtype = views, axes, wide(views[0].dtype)

    def cycles_for_a_product(candidate: tuple[bool, Orientation]) -> float:
        is_swapped, choice = candidate
        product, last = choice.unsliced, len(a.shape) - len(summed)
        rows, columns, depth = map(size_class, (product.rows, product.columns, product.depth))
        packing = None if are_weights[not is_swapped] else packing_of(product, target.lanes(dtype))
        is_misplaced = any(size > 1 for size in a.shape[choice.columns[-1] + 1 : last])
        cycles = cycles_for_a_term(rows, columns, packing, dtype, target)
        return cycles / (rows * columns) + is_misplaced * _TRANSPOSING / depth

    candidates = [(False, x) for x in _orientations(a, b, left, right, summed)]
    candidates += [(True, x) for x in _orientations(b, a, right, left, summed)]
    is_swapped, best = min(candidates, key=cycles_for_a_product)
    return is_swapped, tuple(map(tuple, (best.batch, best.rows, best.columns, best.depth)))


def _orientations(a: View, b: View, rows: Axes, free: Axes, summed: Axes) -> Iterator[Orientation]:
    """Yield a product for each run of b's `free` axes that is a single dim in memory."""
    depth = sorted(summed, key=lambda axis: -abs(a.strides[axis]))
    runs: list[list[int]] = []
    for axis in free:
        if runs and len(b.access([*runs[-1], axis]).dims) == 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    kept = len(a.shape) - len(summed)
    for columns in runs:
        if max(rows) > columns[-1]:  # The result is transposed anyway, so suit the operand.
            rows = sorted(rows, key=lambda axis: -abs(a.strides[axis]))
        batch = [axis for axis in range(kept) if axis not in (*rows, *columns)]
        yield Orientation(a, b, batch, rows, columns, depth)


@per_shape
def _slice_depth(terms: Dims, results: int) -> int:
    depth = volume(terms)
    wanted = max(SMALL_RESULT // results, min(depth // 2048, 16 * SMALL_RESULT // results))
    slices = max(ceil_div(depth, MAX_RUN), min(wanted, depth // MIN_SLICE_DEPTH, MAX_PARTIALS))
    whole_runs = terms[-1].size if len(terms) > 1 else SLICE_MULTIPLE
    return min(depth, round_up(ceil_div(depth, slices), whole_runs))
