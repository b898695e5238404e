"""Emits attention for one block of queries, with a softmax that is rescaled as keys come in."""

from __future__ import annotations

from collections.abc import Sequence

from staticflow._engine.backends.cpu.kernels.emit.attention import (
    AttentionEmitter,
    Blocks,
    Problem,
    Strides,
)
from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction
from staticflow._engine.backends.cpu.kernels.emit.tiles import Matrix, multiply, transpose
from staticflow._engine.graph.primitives.attention import LOWEST
from staticflow._engine.llvm.builder import Index, Pointer, Variable, unravel
from staticflow._engine.llvm.transcendental import exp


class Forward(AttentionEmitter):
    def __init__(
        self, problem: Problem, frame: KernelFunction, operands: Sequence[Pointer]
    ) -> None:
        batch, self._block = unravel(frame.chunk, [problem.batches, Blocks.of(problem).down])
        super().__init__(problem, frame, operands, batch)
        rows, columns = self.room
        self._scores = self.scratch(columns, self.tile.width)
        self._totals = self.scratch(1, rows)
        self._mixed = self.scratch(problem.values, rows)

    def emit(self, result: Pointer, results: Sequence[Strides]) -> None:
        rows = self.blocks.rows
        self.begin_queries(self._block)
        self.fill(self.largest, 1, rows, LOWEST)
        self.fill(self._totals, 1, rows, 0)
        self.fill(self._mixed, self.problem.values, rows, 0)
        with self.visible_blocks() as span, self.f.loop(*span, self.tile.width) as panel:
            self._mix(panel, self.score(panel, self._scores))
        self._finish(*[x.matrix(result, self.batch).part(self.first_query) for x in results])

    def _mix(self, panel: Index, columns: Index) -> None:
        f, lanes, scores = self.f, self.lanes, self._scores
        before = {at: self.largest.at(0, panel + at).load(lanes) for at in self.vectors(0)}
        running = {at: Variable(vector) for at, vector in before.items()}
        with f.loop(0, columns, 2) as key:
            for at, largest in running.items():
                pair = scores.at(key, at).load(lanes).at_least(scores.at(key + 1, at).load(lanes))
                largest.set(largest.get().at_least(pair))
        after = {at: largest.get() for at, largest in running.items()}
        decays = {at: exp(before[at] - after[at]) for at in after}
        totals = {
            at: Variable(self._totals.at(0, panel + at).load(lanes) * decays[at]) for at in after
        }
        with f.loop(0, columns) as key:
            self.fetch_ahead(panel, key)
            for at, total in totals.items():
                power = exp(scores.at(key, at).load(lanes) - after[at])
                total.set(total.get() + power)
                scores.at(key, at).store(self.dropped(key, panel + at, power)[0])
        for at, total in totals.items():
            self.largest.at(0, panel + at).store(after[at])
            self._totals.at(0, panel + at).store(total.get())
        multiply(
            self.tile,
            self.values.transposed,
            scores,
            self._mixed.part(0, panel),
            self.problem.values,
            self.tile.vectors,
            columns,
            lambda place, at: place.load(lanes) * decays[at],
        )

    def _finish(self, mixed: Matrix, statistics: Matrix) -> None:
        f, lanes, values = self.f, self.lanes, self.problem.values
        with f.loop(0, self.query_count, lanes) as at:
            total = self._totals.at(0, at).load(lanes)
            is_kept = total > 0 if self.attention.zeroes_blind_rows else None
            inverse = self.constant(1) / total
            self._totals.at(0, at).store(is_kept.select(inverse, 0) if is_kept else inverse)
            with f.loop(0, values) as row:
                scaled = self._mixed.at(row, at).load(lanes) * inverse
                self._mixed.at(row, at).store(is_kept.select(scaled, 0) if is_kept else scaled)
        rows = self.scratch(self.room[0], values)
        transpose(self._mixed, rows, values, self.blocks.rows, lanes)
        self.store_rows(rows, mixed, self.query_count, values)
        with f.loop(0, self.query_count) as query:
            for i, source in enumerate((self.largest, self._totals)):
                statistics.at(query, i).store(source.at(0, query).load())
