"""Finds the micro-batches in a run's feed: their open sizes, and whether they lie as declared."""

from __future__ import annotations

import math

from staticflow._engine.graph import Shape, known, shapes_agree


def rows_in(fed: Shape, row: Shape) -> tuple[int, Shape] | None:
    """Return the count and the shape of the rows in an array, or None if they are not like `row`.

    Any axes may count the rows. Rows of fixed sizes may have other axes too, or lie in a vector.
    """
    leading = len(fed) - len(row)
    if leading >= 0 and shapes_agree(fed[leading:], row):
        return math.prod(fed[:leading]), fed[leading:]
    if not known(*row) or not (size := math.prod(row)):
        return None
    count, rest = divmod(math.prod(fed), size)
    tears_no_row = len(fed) == 1 or any(math.prod(fed[i:]) == size for i in range(len(fed) + 1))
    return (count, row) if tears_no_row and not rest else None


def looks_transposed(fed: Shape, micro_batch: Shape, count: int) -> bool:
    """Whether an array for `count` micro-batches has the expected axes in another order."""
    run = (count * math.prod(micro_batch[:1]), *micro_batch[1:])
    given, *expected = (
        [size for size in shape if size != 1] for shape in (fed, micro_batch[1:], micro_batch, run)
    )
    ends = [(given[max(len(given) - len(axes), 0) :], axes) for axes in expected]
    has_rows_last = ends[0][0] == ends[0][1]
    return not has_rows_last and any(sorted(end) == sorted(axes) for end, axes in ends)
