"""Building blocks of kernels that work on small matrices in their scratch memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from staticflow._engine.graph import FLOAT32
from staticflow._engine.llvm.builder import Function, Index, Pointer, Reg, Variable, dot, unravel
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.loop_ops import ceil_div
from staticflow._engine.loops.memory import CACHE_LINE
from staticflow._engine.loops.views import Dims

LINE = CACHE_LINE // FLOAT32.itemsize


class Matrix(NamedTuple):
    first: Pointer
    pitch: int
    """The distance from one row to the next, in elements."""
    step: int = 1

    def at(self, row: Index, column: Index = 0) -> Pointer:
        return self.first.at(row * self.pitch + column * self.step)

    def part(self, row: Index, column: Index = 0) -> Matrix:
        return self._replace(first=self.at(row, column))

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.first, self.step, self.pitch)


class Tile(NamedTuple):
    """The float32 sums that a product keeps in registers."""

    lanes: int
    rows: int
    vectors: int

    @staticmethod
    def of(target: Target) -> Tile:
        lanes = target.lanes(FLOAT32)
        if target.vector_registers == 16:
            return Tile(lanes, 6, 2)
        return Tile(lanes, 8, 2) if lanes == 16 else Tile(lanes, 6, 4)

    @property
    def width(self) -> int:
        return self.lanes * self.vectors


Start = Callable[[Pointer, Index], Reg]
"""Gives a vector of sums its first value, from its place in the result and its column."""


def multiply(
    tile: Tile,
    a: Matrix,
    b: Matrix,
    result: Matrix,
    rows: Index,
    vectors: int,
    depth: Index,
    start: Start | None = None,
    ahead: Variable | None = None,
) -> None:
    """Set result[:rows] to a @ b, for a few `vectors` of columns. Terms are added in order.

    A row count that is known only at run time is rounded up to whole tiles, and such a depth must
    be a multiple of four. On the way, cache lines are fetched from the address `ahead` on.
    """
    f, lanes = a.first.address.function, tile.lanes
    unroll = next(n for n in (4, 3, 2, 1) if not isinstance(depth, int) or depth % n == 0)
    for row, height in pieces(f, rows, tile.rows):
        places = {
            (i, j): result.at(row + i, j * lanes) for i in range(height) for j in range(vectors)
        }
        zero = f.constant(0, FLOAT32).splat(lanes)
        totals = {
            (i, j): Variable(start(place, j * lanes) if start else zero)
            for (i, j), place in places.items()
        }
        with f.loop(0, depth, unroll, nonempty=True) as k:
            factors, terms = a.part(row, k), b.part(k)
            if ahead:
                line = ahead.get().pointer_to(FLOAT32)
                line.prefetch()
                ahead.set(line.at(LINE).address)
            for u in range(unroll):
                b_row = [terms.at(u, j * lanes).load(lanes) for j in range(vectors)]
                for i in range(height):
                    factor = factors.at(i, u).load().splat(lanes)
                    for j, vector in enumerate(b_row):
                        totals[i, j].set(factor.fma(vector, totals[i, j].get()))
        for at, total in totals.items():
            places[at].store(total.get())


def spread_pitch(count: int) -> int:
    """Round up to an odd number of cache lines, so that rows share no set of the cache."""
    return (ceil_div(count, LINE) | 1) * LINE


def pieces(f: Function, total: Index, size: int) -> Iterator[tuple[Index, int]]:
    """Yield a loop's index with `size`, and then the start and the size of what is left."""
    rest = total % size if isinstance(total, int) else 0
    whole = total - rest if rest else total
    if not isinstance(whole, int) or whole:
        with f.loop(0, whole, size) as start:
            yield start, size
    if rest:
        yield whole, rest


def transpose(source: Matrix, into: Matrix, rows: Index, columns: int, lanes: int) -> None:
    """Copy whole squares of `lanes`, as many as cover the `rows` and `columns` of `source`."""
    f = source.first.address.function
    with f.loop(0, rows, lanes) as row, f.loop(0, columns, lanes) as column:
        square, place = source.part(row, column), into.part(column, row)
        # Halves are joined as they are loaded, so that no shuffle crosses 16 bytes.
        for at in range(0, lanes, 4):
            quads = [square.at(i, at).load(4) for i in range(lanes)]
            for i, vector in enumerate(transposed([joined(quads[i::4]) for i in range(4)])):
                place.at(at + i).store(vector)


def across_lanes(vector: Reg, combine: Callable[[Reg, Reg], Reg]) -> Reg:
    while vector.lanes > 1:
        middle = vector.lanes // 2
        vector = combine(vector.shuffle(range(middle)), vector.shuffle(range(middle, vector.lanes)))
    return vector


def offset_of(flat: Index, dims: Dims) -> Index:
    return dot(unravel(flat, [dim.size for dim in dims]), [dim.stride for dim in dims])


def transposed(rows: list[Reg]) -> list[Reg]:
    """Transpose vectors of n * m lanes as m separate n-by-n squares, n being their number."""
    n, lanes = len(rows), rows[0].lanes

    def interleave(side: int) -> list[int]:
        return [i // n * n + side * n // 2 + i % n // 2 + i % 2 * lanes for i in range(lanes)]

    for _ in range(n.bit_length() - 1):
        pairs = zip(rows[: n // 2], rows[n // 2 :], strict=True)
        rows = [a.shuffle(interleave(side), b) for a, b in pairs for side in (0, 1)]
    return rows


def joined(pieces: list[Reg]) -> Reg:
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
    return pieces[0]
