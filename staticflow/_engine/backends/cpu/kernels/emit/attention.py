"""What the two kernels of attention share: blocks of scores, and their masks.

Scores lie transposed, with a row for each key and the queries along the vectors. So a softmax needs
no sum across lanes, and the keys and the values are multiplied as they are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction
from staticflow._engine.backends.cpu.kernels.emit.rows import vector_loop
from staticflow._engine.backends.cpu.kernels.emit.tiles import (
    LINE,
    Matrix,
    Tile,
    across_lanes,
    multiply,
    offset_of,
    pieces,
    spread_pitch,
    transpose,
)
from staticflow._engine.graph import FLOAT32, INT32, INT64, UINT32
from staticflow._engine.graph.primitives.attention import HIDING
from staticflow._engine.graph.primitives.random import hashed, key_at
from staticflow._engine.llvm import half
from staticflow._engine.llvm.builder import Index, Pointer, Reg, Variable, smaller
from staticflow._engine.loops.loop_ops import ceil_div, round_up
from staticflow._engine.loops.views import Dims

MAX_BLOCK_ROWS, MAX_BLOCK_COLUMNS = 128, 72
_WIDEST_TILE = 32


class Strides(NamedTuple):
    batch: Dims
    pitch: int
    step: int
    offset: int = 0

    def matrix(self, base: Pointer, batch: Index) -> Matrix:
        return Matrix(base.at(offset_of(batch, self.batch) + self.offset), self.pitch, self.step)


class Problem(NamedTuple):
    attention: g.Attention
    batches: int
    queries: int
    keys: int
    features: int
    values: int
    operands: tuple[Strides, ...]
    """The strides of the query, the key, the value and the masks."""
    changes_key: bool = False
    """Whether dropout has more scores to draw for than one key serves."""

    @property
    def visible(self) -> int:
        """Count the scores within the band."""
        low, high = self.attention.band
        rows = (min(q + high + 1, self.keys) - max(q + low, 0) for q in range(self.queries))
        return self.batches * sum(max(count, 0) for count in rows)


class Blocks(NamedTuple):
    """How the scores are cut: `down` by `across` blocks, of `rows` queries and `columns` keys.

    The cut orders sums, so it is the same on every processor.
    """

    rows: int
    columns: int
    down: int
    across: int

    @staticmethod
    def of(problem: Problem) -> Blocks:
        queries, keys = problem.queries, problem.keys
        rows = round_up(ceil_div(queries, ceil_div(queries, MAX_BLOCK_ROWS)), _WIDEST_TILE)
        columns = round_up(ceil_div(keys, ceil_div(keys, MAX_BLOCK_COLUMNS)), 4)
        return Blocks(rows, columns, ceil_div(queries, rows), ceil_div(keys, columns))


class AttentionEmitter:
    """The base of the emitters for attention and for its gradient.

    Rows past the end of a tensor repeat its last one, and get no weight.
    """

    def __init__(
        self, problem: Problem, frame: KernelFunction, operands: Sequence[Pointer], batch: Index
    ) -> None:
        self.problem, self.attention, self.blocks = problem, problem.attention, Blocks.of(problem)
        self.frame, self.f, self.batch = frame, frame.function, batch
        self.tile = Tile.of(frame.target)
        self.lanes = self.tile.lanes
        self.query, self.key, self.value, *self._masks = (
            x.matrix(base, batch) for x, base in zip(problem.operands, operands, strict=False)
        )
        self._random_key = operands[-1].load() if self.attention.dropout else None
        self.skips = True
        """Whether the scores that are hidden may be left out."""

        rows, columns = self.room = (
            self.blocks.rows if isinstance(self.blocks.rows, int) else MAX_BLOCK_ROWS,
            self.blocks.columns if isinstance(self.blocks.columns, int) else MAX_BLOCK_COLUMNS,
        )
        """The queries and the keys that scratch memory holds."""
        self.queries = self.scratch(rows, problem.features)
        self.queries_across = self.scratch(problem.features, rows)
        self.keys = self.scratch(columns, problem.features)
        self.values = self.scratch(columns, problem.values)
        self.largest = self.scratch(1, rows)
        """Each query's largest score, so far."""
        self._mask_rows = [self.scratch(rows if x.pitch else 1, columns) for x in self._masks]
        self._mask_blocks = [self.scratch(columns, rows if x.pitch else 1) for x in self._masks]

    def scratch(self, rows: int, columns: int) -> Matrix:
        """Reserve whole squares, and room for a last tile that reaches past the rows."""
        pitch = spread_pitch(columns)
        return Matrix(
            self.frame.reserve(round_up(rows + self.tile.rows - 1, LINE) * pitch, FLOAT32), pitch
        )

    def constant(self, number: float) -> Reg:
        return self.f.constant(number, FLOAT32).splat(self.lanes)

    def vectors(self, first: Index) -> list[Index]:
        """Return where the vectors of a panel, the queries of one tile, start."""
        return [first + at for at in range(0, self.tile.width, self.lanes)]

    def fill(self, matrix: Matrix, rows: int, columns: int, number: float) -> None:
        with self.f.loop(0, rows) as row, self.f.loop(0, columns, self.lanes) as at:
            matrix.at(row, at).store(self.constant(number))

    def read(self, source: Matrix, row: Index, column: Index, count: int, filler: float = 0) -> Reg:
        place = source.at(row, column)
        loaded = place.load(count, source.step) if source.step else place.load().splat(count)
        return half.widen(loaded, self.frame.target).cast(FLOAT32).padded(self.lanes, filler)

    def load_rows(
        self,
        source: Matrix,
        first: Index,
        total: int,
        into: Matrix,
        shape: tuple[int, int],
        factor: float = 1,
    ) -> None:
        with self.f.loop(0, shape[0]) as i:
            row = smaller(first + i, total - 1)
            for at, count in pieces(self.f, shape[1], self.lanes):
                into.at(i, at).store(self.read(source, row, at, count) * factor)

    def store_rows(
        self,
        source: Matrix,
        into: Matrix,
        rows: Index,
        columns: int,
        finish: Callable[[Reg], Reg] = lambda x: x,
    ) -> None:
        with self.f.loop(0, rows) as i:
            for at, count in pieces(self.f, columns, self.lanes):
                into.at(i, at).store(finish(source.at(i, at).load(count)))

    def begin_queries(self, block: Index) -> None:
        problem, rows = self.problem, self.blocks.rows
        self.first_query = self.f.index(block * rows)
        self.query_count = (problem.queries - self.first_query).at_most(rows)
        shape, scale = (rows, problem.features), self.attention.scale
        self.load_rows(self.query, self.first_query, problem.queries, self.queries, shape, scale)
        transpose(self.queries, self.queries_across, *shape, self.lanes)

    @contextmanager
    def visible_blocks(self) -> Iterator[tuple[Reg, Reg]]:
        """Loop over blocks of keys. Yields the span of the panels that see any key of one."""
        f, problem, columns, width = self.f, self.problem, self.blocks.columns, self.tile.width
        low, high = self.attention.band if self.skips else (-problem.queries, problem.keys)
        start = (self.first_query + low).at_least(0) // columns * columns
        stop = (self.first_query + self.query_count + high).at_most(problem.keys)
        with f.loop(start, stop, columns) as first_key, f.when(self._load_masks(first_key)):
            self.first_key = f.index(first_key)
            self.load_rows(
                self.key, first_key, problem.keys, self.keys, (columns, problem.features)
            )
            self.load_rows(
                self.value, first_key, problem.keys, self.values, (columns, problem.values)
            )
            for mask, rows, block in zip(
                self._masks, self._mask_rows, self._mask_blocks, strict=True
            ):
                if mask.pitch:
                    transpose(rows, block, self.blocks.rows, columns, self.lanes)
            distance = self.first_key - self.first_query
            first = (distance - high).at_least(0) // width * width
            end = (distance + columns - low).at_most(self.query_count).at_least(first + 1)
            yield first, (end + width - 1) // width * width

    def _load_masks(self, first_key: Index) -> Reg | bool:
        """Return whether any score of the block could get a weight."""
        is_visible: Reg | bool = True
        fills = self.attention.fills
        for i, (mask, rows) in enumerate(zip(self._masks, self._mask_rows, strict=True)):
            largest = self._load_mask(mask, rows, self.f.index(first_key))
            if (fill := fills[i]) is not None:
                largest = (largest > 0).select(self.f.constant(0, FLOAT32), fill)
            largest = largest.at_least(
                max([-math.inf, *[x for x in fills[i + 1 :] if x is not None]])
            )
            is_hidden = (largest <= HIDING) & (self._least_largest() > largest * 0.5)
            is_visible = ~is_hidden & is_visible if self.skips else True
        return is_visible

    def _load_mask(self, mask: Matrix, into: Matrix, first_key: Reg) -> Reg:
        """Copy a block of the mask to scratch memory, and return its largest element, or NaN."""
        f, problem, columns = self.f, self.problem, self.blocks.columns
        largest, last = Variable(self.constant(-math.inf)), (self.blocks.across - 1) * columns

        def copy_some(i: Index, row: Index, at: Index, count: int) -> None:
            vector = self.read(mask, row, first_key + at, count, -math.inf)
            into.at(i, at).store(vector)
            largest.set(_larger(vector, largest.get()))

        def copy(width: int) -> None:
            with f.loop(0, self.blocks.rows if mask.pitch else 1) as i:
                row = smaller(self.first_query + i, problem.queries - 1)
                vector_loop(f, 0, width, width, self.lanes, partial(copy_some, i, row))

        with f.when(first_key < last):
            copy(columns)
        with f.when(first_key >= last):
            copy(problem.keys - last)
        return across_lanes(largest.get(), _larger)

    def _least_largest(self) -> Reg:
        least = Variable(self.constant(math.inf))
        with self.f.loop(0, self.query_count, self.lanes) as at:
            least.set(least.get().at_most(self.largest.at(0, at).load(self.lanes)))
        return across_lanes(least.get(), Reg.at_most)

    def score(self, panel: Index, scores: Matrix) -> Reg:
        """Compute the masked scores of the panel's queries, and return for how many keys.

        The block's other keys lie past the band or the end. The count is a multiple of four.
        """
        f, problem, tile, columns = self.f, self.problem, self.tile, self.blocks.columns
        (low, high), corner = self.attention.band, self.first_key - (self.first_query + panel)
        left = problem.keys - self.first_key
        seen = left.at_most(high + tile.width - corner) if self.skips else left
        count = ((seen.at_least(1) + 3) // 4 * 4).at_most(columns)
        queries = self.queries_across.part(0, panel)
        multiply(tile, self.keys, queries, scores, count, tile.vectors, problem.features)
        if self._masks:
            with f.loop(0, count) as key:
                for at in self.vectors(0):
                    score = scores.at(key, at).load(self.lanes)
                    for mask, fill in self.masks_at(key, panel + at):
                        score = score + mask if fill is None else (mask > 0).select(score, fill)
                    scores.at(key, at).store(score)

        near, far = (f.index(bound).cast(INT32) for bound in (low, high))
        seen_by_all = left.at_most(high + 1 - corner).at_least(0)
        with f.loop((corner - (tile.width - 1) < low).select(0, seen_by_all), count) as key:
            exists = (left > key).splat(self.lanes)
            for at in range(0, tile.width, self.lanes):
                lanes = f.constants(range(at, at + self.lanes), INT32)
                distance = (corner + key).cast(INT32) - lanes
                is_seen = exists & (distance >= near) & (distance <= far)
                place = scores.at(key, at)
                place.store(is_seen.select(place.load(self.lanes), -math.inf))
        return count

    def fetch_ahead(self, panel: Index, key: Index) -> None:
        """Prefetch a part of the next block, whose rows lie too far apart for the processor."""
        row = self.first_key + key + self.blocks.columns
        panels = self.room[0] // self.tile.width
        for source, size in (self.key, self.problem.features), (self.value, self.problem.values):
            share = ceil_div(size, panels)
            for at in range(0, share, LINE):
                source.at(row, panel // self.tile.width * share + at).prefetch()

    def masks_at(self, key: Index, query: Index) -> Iterator[tuple[Reg, float | None]]:
        parts = self._masks, self._mask_rows, self._mask_blocks, self.attention.fills
        for mask, rows, block, fill in zip(*parts, strict=True):
            if mask.pitch:
                yield block.at(key, query).load(self.lanes), fill
            else:
                yield rows.at(0, key).load().splat(self.lanes), fill

    def dropped(self, key: Index, query: Index, *vectors: Reg) -> list[Reg]:
        """Apply the dropout that `Survivors` gives these scores."""
        if self._random_key is None:
            return list(vectors)
        f, problem = self.f, self.problem
        row = self.first_query + query + self.batch * problem.queries
        steps = f.multiples(problem.keys, self.lanes, UINT32)
        position = (row * problem.keys + self.first_key + key).cast(UINT32) + steps
        dice = self._random_key
        if problem.changes_key:
            rows = f.constants(range(self.lanes), INT64) + row
            dice = key_at((rows * problem.keys + self.first_key + key).cast(dice.dtype), dice)
        bits = hashed(position, dice.cast(UINT32), (dice >> 32).cast(UINT32))
        least = math.ceil(float(FLOAT32.type(self.attention.dropout)) * 2**24)
        survives = (bits >> 8).cast(INT32) >= least
        return [survives.select(vector, 0) for vector in vectors]


def _larger(a: Reg, b: Reg) -> Reg:
    return (a.differs(a) | (a > b)).select(a, b)
