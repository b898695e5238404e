"""Emits attention's gradient for some blocks of queries, whose scores it computes again."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from staticflow._engine.backends.cpu.kernels.emit.attention import (
    AttentionEmitter,
    Problem,
    Strides,
)
from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction
from staticflow._engine.backends.cpu.kernels.emit.tiles import (
    Matrix,
    across_lanes,
    multiply,
    pieces,
    transpose,
)
from staticflow._engine.llvm.builder import Index, Pointer, Reg, Variable, smaller, unravel
from staticflow._engine.llvm.transcendental import exp
from staticflow._engine.loops.loop_ops import round_up


class Backward(AttentionEmitter):
    """Emits one chunk of attention's gradient.

    The incoming gradient is divided by each query's softmax sum, so the exponentials of the scores
    serve as weights.
    """

    def __init__(
        self, problem: Problem, frame: KernelFunction, operands: Sequence[Pointer], splits: int
    ) -> None:
        self._splits = splits
        self._split, batch = unravel(frame.chunk, [splits, problem.batches])
        super().__init__(problem, frame, operands, batch)
        (rows, columns), keys = self.room, self.blocks.across * self.blocks.columns
        self._grads = self.scratch(rows, problem.values)
        self._grads_across = self.scratch(problem.values, rows)
        self._means = self.scratch(1, rows)
        """For each query, the mean of its weights' gradients, weighted by those weights."""
        self._powers, self._by_score = (self.scratch(columns, rows) for _ in range(2))
        self._by_query = self.scratch(problem.features, rows)
        self._by_key = self.scratch(keys, problem.features)
        self._by_value = self.scratch(keys, problem.values)

    def emit(
        self, given: Sequence[tuple[Pointer, Strides]], result: Pointer, results: Sequence[Strides]
    ) -> None:
        f, problem, (rows, columns, down, across) = self.f, self.problem, self.blocks
        by_query, *by_score = (x.matrix(result, self.batch) for x in (results[0], *results[3:]))
        by_key, by_value = (x.matrix(result, self.frame.chunk) for x in results[1:3])
        self.skips = not by_score
        self.fill(self._by_key, across * columns, problem.features, 0)
        self.fill(self._by_value, across * columns, problem.values, 0)
        with f.loop(
            self._split, down, self._splits
        ) as block:  # In turns, for a causal mask's sake.
            self.begin_queries(block)
            self._load_gradients(*[x.matrix(base, self.batch) for base, x in given])
            self.fill(self._by_query, problem.features, rows, 0)
            with self.visible_blocks() as (first, end):
                with f.loop(first, end, self.tile.width) as panel:
                    self._panel(panel, by_score[0] if by_score else None)
                self._add_over_queries(
                    self._powers, self._grads, self._by_value, problem.values, first, end
                )
                self._add_over_queries(
                    self._by_score, self.queries, self._by_key, problem.features, first, end
                )
            transpose(self._by_query, self.queries, problem.features, rows, self.lanes)
            self.store_rows(
                self.queries,
                by_query.part(self.first_query),
                self.query_count,
                problem.features,
                lambda x: x * self.attention.scale,
            )
        self.store_rows(self._by_key, by_key, problem.keys, problem.features)
        self.store_rows(self._by_value, by_value, problem.keys, problem.values)

    def _load_gradients(self, grads: Matrix, mixed: Matrix, statistics: Matrix) -> None:
        f, problem = self.f, self.problem
        with f.loop(0, self.blocks.rows) as i:
            row = smaller(self.first_query + i, problem.queries - 1)
            exists = self.query_count > i
            largest = statistics.at(row, 0).load()
            self.largest.at(0, i).store(exists.select(largest, math.inf))
            inverse, mean = (
                exists.select(statistics.at(row, 1).load(), 0),
                Variable(self.constant(0)),
            )
            for at, count in pieces(f, problem.values, self.lanes):
                grad = self.read(grads, row, at, count) * inverse
                self._grads.at(i, at).store(grad)
                mean.set(grad.fma(self.read(mixed, row, at, count), mean.get()))
            self._means.at(0, i).store(across_lanes(mean.get(), operator.add))
        transpose(self._grads, self._grads_across, self.blocks.rows, problem.values, self.lanes)

    def _panel(self, panel: Index, result: Matrix | None) -> None:
        """Find a panel's exponentials and score gradients, and add to the queries' gradients."""
        problem, tile, lanes = self.problem, self.tile, self.lanes
        powers, by_score = self._powers.part(0, panel), self._by_score.part(0, panel)
        columns = self.score(panel, powers)
        grads = self._grads_across.part(0, panel)
        multiply(tile, self.values, grads, by_score, columns, tile.vectors, problem.values)
        with self.f.loop(0, columns) as key:
            self.fetch_ahead(panel, key)
            for at in self.vectors(0):
                query = panel + at
                power = exp(powers.at(key, at).load(lanes) - self.largest.at(0, query).load(lanes))
                kept, by_weight = self.dropped(key, query, power, by_score.at(key, at).load(lanes))
                grad = power * (by_weight - self._means.at(0, query).load(lanes))
                if result:
                    result.at(self.first_query + query, self.first_key + key).store(grad)
                for mask, fill in self.masks_at(key, query):
                    grad = grad if fill is None else (mask > 0).select(grad, 0)
                powers.at(key, at).store(kept)
                by_score.at(key, at).store(grad)
        keys = self.blocks.columns  # A product over an open number of them takes whole tiles.
        with self.f.loop(
            columns, keys if isinstance(keys, int) else round_up(keys, tile.rows)
        ) as key:
            for matrix in (powers, by_score):
                self.fill(matrix.part(key), 1, tile.width, 0)
        totals = self._by_query.part(0, panel)
        multiply(
            tile,
            self.keys.transposed,
            by_score,
            totals,
            problem.features,
            tile.vectors,
            columns,
            self._so_far,
        )

    def _add_over_queries(
        self, factors: Matrix, rows: Matrix, totals: Matrix, width: int, first: Reg, end: Reg
    ) -> None:
        for at, count in pieces(self.f, round_up(width, self.lanes), self.tile.width):
            a, b, into = (
                factors.part(0, first),
                rows.part(first, at),
                totals.part(self.first_key, at),
            )
            vectors = count // self.lanes
            multiply(self.tile, a, b, into, self.blocks.columns, vectors, end - first, self._so_far)

    def _so_far(self, place: Pointer, _: Index) -> Reg:
        return place.load(self.lanes)
